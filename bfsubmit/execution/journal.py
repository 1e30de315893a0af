"""A run's append-only files. docs/journal.md gives the format."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bfsubmit.errors import BfsubmitError
from bfsubmit.files import sync_folder

VERSION = 1
Event = dict[str, Any]


class Damaged(BfsubmitError):
    """Something other than a crash has changed the run's files."""


class Journal:
    """Events, one JSON object a line. A batch counts whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "journal.jsonl"
        self._payloads = folder / "payloads"
        self._end = 0

    def read(self) -> Iterator[Event]:
        """The events of every whole batch since the last call."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            position = file.seek(self._end)
            batch = []
            for line in file:
                if not line.endswith(b"\n"):
                    return
                try:
                    batch.append(json.loads(line))
                except ValueError:
                    # A power cut can leave zeros anywhere in the last batch, but nothing else.
                    if b"\0" not in line or sum(b'"more": true' not in rest for rest in file) > 1:
                        raise Damaged(f"{self.path} is damaged at byte {position}.") from None
                    return
                position += len(line)
                if not batch[-1].pop("more", False):
                    yield from batch
                    batch, self._end = [], position

    def append(self, events: Sequence[Event]) -> None:
        """Write and sync a batch, over whatever an interrupted write left behind."""
        lines = [json.dumps(event | {"more": True}) for event in events[:-1]]
        data = "\n".join([*lines, json.dumps(events[-1]), ""]).encode()
        _write_at(self.path, self._end, data)
        self._end += len(data)

    def store(self, content: bytes) -> int:
        """Keep the jobs' files outside the journal and outside memory. Returns their offset."""
        offset = self._payloads.stat().st_size if self._payloads.exists() else 0
        if content:
            _write_at(self._payloads, offset, content)
        return offset

    def load(self, offset: int, size: int) -> bytes:
        if not size:
            return b""
        with self._payloads.open("rb") as file:
            file.seek(offset)
            content = file.read(size)
        if len(content) != size:
            raise Damaged(f"{self._payloads} is damaged: it ends too early.")
        return content


def _write_at(path: Path, offset: int, data: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.truncate(offset)
        file.seek(offset)
        file.write(data)
        file.flush()
        os.fdatasync(file.fileno())
    if offset == 0:
        sync_folder(path.parent)
        sync_folder(path.parent.parent)
