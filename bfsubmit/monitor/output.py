"""Reads jobs' output through their workspaces, in bounded memory, as it grows."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import attrs

from bfsubmit.execution.executor import Attempt
from bfsubmit.execution.run import Run
from bfsubmit.execution.workspace import Chunk, Workspace
from bfsubmit.slicing import sliced
from bfsubmit.text import plain
from bfsubmit.units import MIB

MOST = 16 * MIB
"""The most bytes that are read at once."""

_STREAMS = ("stdout", "stderr")
_GLANCE = 4096
_MARK = 512
_LONGEST_LINE = 65536


@attrs.frozen
class Piece:
    attempt: Attempt
    stream: str
    path: str
    """As the nodes see it."""
    skipped: int
    """The bytes before this piece that were left out."""
    text: str
    """Safe to show."""


@attrs.frozen
class _Place:
    """How far a file has been read."""

    offset: int
    mark: bytes
    """The bytes just before `offset`."""


class OutputReader:
    """Gives the end of each stream first, at most `size` bytes and `lines`, then what is new."""

    def __init__(self, run: Run, *, size: int, lines: int | None = None) -> None:
        self._run = run
        self._size = size
        self._lines = lines
        self._places: dict[str, _Place] = {}

    def from_start(self, attempt: Attempt) -> None:
        """Leave out nothing of an attempt that is new."""
        for stream in _STREAMS:
            self._places.setdefault(f"{attempt.id}/{stream}", _Place(0, b""))

    def read(self, attempts: Iterable[Attempt], *, growing: bool = False) -> Iterator[Piece]:
        """If `growing`, a live attempt's last line waits for its end: it may be half a secret."""
        groups = defaultdict(list)
        for attempt in attempts:
            groups[attempt.destination, f"{attempt.id}/stdout" in self._places].append(attempt)
        for (destination, known), like in groups.items():
            workspace = self._run.executor(destination).workspace
            limit = _GLANCE if known else self._size
            count = min(max(MOST // (2 * limit), 1), 100)
            for batch in sliced(like, count):
                found = workspace.read([f"{a.id}/{s}" for a in batch for s in _STREAMS], limit)
                for attempt in batch:
                    whole = not growing or attempt.outcome is not None
                    yield from self._pieces(workspace, attempt, found, whole=whole)

    def _pieces(
        self, workspace: Workspace, attempt: Attempt, found: dict[str, Chunk], *, whole: bool
    ) -> Iterator[Piece]:
        previous = None
        for stream in _STREAMS:
            path = f"{attempt.id}/{stream}"
            chunk, place = found.get(path, Chunk(b"", 0)), self._places.get(path)
            if (chunk, place) == previous:  # both streams go to one file
                self._places[path] = self._places[f"{attempt.id}/stdout"]
                continue
            previous, offset = (chunk, place), 0
            if place and path not in found:
                continue
            if place:
                chunk, offset = _resume(workspace, path, chunk, place)
            data = _after(chunk, offset)
            unfinished = 0 if whole else _unfinished(data)
            data = data[: len(data) - unfinished]
            if not place and self._lines is not None:
                data = _last_lines(data, self._lines)
            end = len(chunk.data) - unfinished
            mark = chunk.data[max(end - _MARK, 0) : end]
            self._places[path] = _Place(chunk.size - unfinished, mark)
            skipped = max(chunk.size - unfinished - len(data) - offset, 0)
            if skipped or data:
                text = plain(data.decode(errors="replace"))
                yield Piece(attempt, stream, f"{workspace.root}/{path}", skipped, text)


def _resume(workspace: Workspace, path: str, chunk: Chunk, place: _Place) -> tuple[Chunk, int]:
    """Enough of the file, and the offset of what is new in it."""
    if (wanted := chunk.size - place.offset + len(place.mark)) > len(chunk.data):
        # It may grow further before the second read.
        chunk = workspace.read([path], min(2 * wanted + _LONGEST_LINE, MOST)).get(path, chunk)
    index = place.offset - len(place.mark) - (chunk.size - len(chunk.data))
    if index < 0 or chunk.data.startswith(place.mark, index):
        return chunk, place.offset
    # The file was replaced: by the job, or by a cloud node, which sends only a log's end.
    chunk = workspace.read([path], MOST).get(path, chunk)
    index = chunk.data.rfind(place.mark)
    return chunk, 0 if index < 0 else chunk.size - len(chunk.data) + index + len(place.mark)


def _after(chunk: Chunk, offset: int) -> bytes:
    if (known := offset - (chunk.size - len(chunk.data))) >= 0:
        return chunk.data[known:]
    # Half a word may be half a secret, which nobody could recognise and mask.
    return re.sub(rb"\A(?:[^\n]{0,1000}\n|\S{1,1000})", b"", chunk.data)


def _unfinished(data: bytes) -> int:
    length = len(data) - max(data.rfind(b"\n"), data.rfind(b"\r")) - 1
    return length if length < _LONGEST_LINE else 0


def _last_lines(data: bytes, count: int) -> bytes:
    if not count:
        return b""
    start = len(data) - 1
    for _ in range(count):
        if (start := data.rfind(b"\n", 0, start)) < 0:
            break
    return data[start + 1 :]
