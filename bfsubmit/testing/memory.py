"""A workspace with no disk."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping

from bfsubmit.execution.workspace import Chunk, Workspace


class MemoryWorkspace(Workspace):
    root = "/memory"

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._folders: dict[str, set[str]] = defaultdict(set)

    def write(self, files: Mapping[str, bytes]) -> None:
        self.files |= files
        for path in files:
            folder, name = posixpath.split(path)
            while name and name not in self._folders[folder]:
                self._folders[folder].add(name)
                folder, name = posixpath.split(folder)

    def read(self, paths: Collection[str], limit: int) -> dict[str, Chunk]:
        found = {path: self.files[path] for path in paths if path in self.files}
        return {path: Chunk(data[-limit:], len(data)) for path, data in found.items()}

    def names(self, folder: str) -> list[str]:
        return sorted(self._folders.get(folder, ()))

    def create(self, paths: Collection[str], content: bytes) -> None:
        free = (path for path in paths if path not in self.files)
        self.write({path: content for path in free if posixpath.dirname(path) in self._folders})

    def delete(self, paths: Collection[str]) -> None:
        for path in paths:
            self.delete([f"{path}/{name}" for name in self._folders.pop(path, ())])
            self.files.pop(path, None)
            folder, name = posixpath.split(path)
            self._folders.get(folder, set()).discard(name)
