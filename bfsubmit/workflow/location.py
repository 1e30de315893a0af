"""A file's place, as descriptors and inputs spell it."""

import re
from typing import Self

import attrs

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*:(?://[^/]*|(?=/)))([^?]*)(.*)", re.DOTALL)


@attrs.frozen
class Location:
    """Any text is one. With no scheme it is a logical file name (LFN)."""

    prefix: str
    """`scheme:`, and `//host` if there is one."""
    path: str
    options: str = ""
    """`?query`."""

    @classmethod
    def of(cls, text: str) -> Self:
        found = _URL.fullmatch(text)
        return cls(*found.groups()) if found else cls("", text)

    def __str__(self) -> str:
        return self.prefix + self.path + self.options

    @property
    def scheme(self) -> str:
        return self.prefix.partition(":")[0].lower() or "lfn"

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def folder(self) -> str:
        folder, slash, _ = self.path.rstrip("/").rpartition("/")
        return folder or slash
