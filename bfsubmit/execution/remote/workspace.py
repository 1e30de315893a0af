"""A workspace behind a host's shell. An operation is one request, however many files it names."""

import errno
import functools
import io
import os
import secrets
import tarfile
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager

from bfsubmit.errors import Unavailable
from bfsubmit.execution.remote.shell import Answer, Shell
from bfsubmit.execution.workspace import Chunk, Workspace

_HARMLESS = tuple(map(os.strerror, (errno.ENOENT, errno.ENOTDIR, errno.EEXIST)))


class ShellWorkspace(Workspace):
    """`folder` is absolute, or begins with `~/` for the home folder on the host."""

    marker_interval = 0.5

    def __init__(
        self, shell: Callable[[], AbstractContextManager[Shell]], folder: str, patience: float
    ) -> None:
        self._shell = shell
        self._folder = folder
        self._patience = patience
        self._broken_off: list[str] = []

    @functools.cached_property
    def root(self) -> str:  # type: ignore[override]
        if not self._folder.startswith("~"):
            return self._folder
        with self._shell() as shell:
            return shell.environment(self._patience)["HOME"].rstrip("/") + self._folder[1:]

    def put(self, name: str, files: Mapping[str, bytes]) -> None:
        # No journal knows of an upload that broke off, so nobody else would remove it.
        self.delete(self._broken_off)
        self._broken_off = [name]
        super().put(name, files)
        self._broken_off = []

    def write(self, files: Mapping[str, bytes]) -> None:
        archive, root = io.BytesIO(), self.root
        # This format holds names as bytes, so the host's locale does not matter.
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(content), 0o700
                tar.addfile(member, io.BytesIO(content))
        with self._shell() as shell:
            answer = shell.feed("unpack", root, data=archive.getvalue(), patience=self._patience)
        if answer.status:
            raise _failure(answer.errors or f"tar ended with status {answer.status}")

    def read(self, paths: Collection[str], limit: int) -> dict[str, Chunk]:
        # One more byte shows which files are longer. Only those cost a process each.
        ends = self._ends("ends", paths, limit + 1)
        found = {path: Chunk(data, len(data)) for path, data in ends.items() if len(data) <= limit}
        for path, text in self._ends("sized_ends", ends.keys() - found.keys(), limit).items():
            start, _, data = text.partition(b"\n")
            found[path] = Chunk(data, int(start) + len(data))
        return found

    def names(self, folder: str) -> list[str]:
        paths = self._call("names", f"./{folder}").output.split(b"\0")[:-1]
        return [os.fsdecode(path.rpartition(b"/")[2]) for path in paths]

    def create(self, paths: Collection[str], content: bytes) -> None:
        if paths:
            escaped = "".join(f"\\0{byte:03o}" for byte in content)
            self._call("create", escaped, *(f"./{path}" for path in paths))

    def delete(self, paths: Collection[str]) -> None:
        if paths:
            self._call("delete", *(f"./{path}" for path in paths))

    def _ends(self, function: str, paths: Collection[str], limit: int) -> dict[str, bytes]:
        if not paths:
            return {}
        # tail heads each file with its path. A random spelling of "./" keeps a file's content
        # from passing for a heading.
        here = "".join(secrets.choice(("./", ".//")) for _ in range(32))
        output = self._call(function, str(limit), *(here + path for path in paths)).output
        parts = (part.partition(b" <==\n") for part in output.split(f"\n==> {here}".encode())[1:])
        return {os.fsdecode(path): data for path, _, data in parts}

    def _call(self, *words: str) -> Answer:
        root = self.root
        with self._shell() as shell:
            answer = shell.call("inside", root, *words, patience=self._patience)
        if errors := [line for line in answer.errors.splitlines() if not line.endswith(_HARMLESS)]:
            raise _failure(errors[0])
        if answer.status and not answer.errors:
            raise Unavailable(f"A command in {root} ended with status {answer.status}.")
        return answer


def _failure(errors: str) -> OSError:
    """The error that the same operation would raise in a local folder."""
    line = errors.splitlines()[0]
    code = next((code for code in errno.errorcode if line.endswith(os.strerror(code))), errno.EIO)
    return OSError(code, line)
