"""A workspace in a folder of this machine, which the nodes may share."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from bfsubmit.execution.workspace import Chunk, Workspace
from bfsubmit.files import names_in


class FolderWorkspace(Workspace):
    def __init__(self, root: str) -> None:
        self.root = root

    def write(self, files: Mapping[str, bytes]) -> None:
        made = {self.root}
        os.makedirs(self.root, mode=0o700, exist_ok=True)

        def make(folder: str) -> None:
            if folder not in made:
                make(os.path.dirname(folder))
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder, 0o700)
                made.add(folder)

        for name, content in files.items():
            path = os.path.join(self.root, name)
            make(os.path.dirname(path))
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb") as file:
                file.write(content)

    def read(self, paths: Collection[str], limit: int) -> dict[str, Chunk]:
        found = {}
        for name in paths:
            path = os.path.join(self.root, name)
            # A job's log may be a link to a pipe, which would block us.
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                if stat.S_ISREG(os.stat(path).st_mode):
                    with open(path, "rb", buffering=0) as file:
                        start = file.seek(max(0, file.seek(0, os.SEEK_END) - limit))
                        data = file.read(limit)
                    found[name] = Chunk(data, start + len(data))
        return found

    def names(self, folder: str) -> list[str]:
        return names_in(Path(self.root, folder))

    def create(self, paths: Collection[str], content: bytes) -> None:
        for name in paths:
            path = Path(self.root, name)
            # A link appears with its content, and is atomic on NFS too.
            with (
                contextlib.suppress(FileExistsError, FileNotFoundError),
                tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", buffering=0) as draft,
            ):
                draft.write(content)
                os.link(draft.name, path)

    def delete(self, paths: Collection[str]) -> None:
        for name in paths:
            path = Path(self.root, name)
            with contextlib.suppress(FileNotFoundError):
                if path.is_dir() and not path.is_symlink():
                    _remove_tree(path)
                else:
                    path.unlink()


def _remove_tree(path: Path) -> None:
    try:
        shutil.rmtree(path)
    except PermissionError:
        # A job may leave read-only folders behind.
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(0o700)
        shutil.rmtree(path)
