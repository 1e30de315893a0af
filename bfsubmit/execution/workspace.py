"""Where a job's files and records lie, as the submitter sees them.

    NAME/wrapper.sh
    NAME/INDEX/task.sh, work/…        what the submitter puts there
    NAME/INDEX/claim, exit            the wrapper's records
    NAME/INDEX/stdout, stderr
    markers/NAME.INDEX.start, .end    empty files that say where to look

An attempt's id is `NAME/INDEX`.
"""

import abc
import re
from collections.abc import Collection, Container, Mapping

import attrs

MARKERS = "markers"
WITHDRAWN = b"withdrawn=yes\n"
TAIL_BYTES = 3000
_RECORD_BYTES = 1000


@attrs.frozen(kw_only=True)
class Record:
    """What the wrapper has written so far."""

    claimed: bool = False
    """A wrapper holds the claim, so the command has started or is about to."""
    withdrawn: bool = False
    """The supervisor holds the claim, so the command never runs."""
    node: str = ""
    id: str = ""
    """The back end's name for the job that holds the claim, or else the wrapper's process id."""
    started: float | None = None
    exit_code: int | None = None
    stopped: str = ""
    """`time` if the wrapper enforced the time limit, `signal` if it was told to stop."""
    ended: float | None = None

    @property
    def clean(self) -> bool:
        return self.exit_code == 0 and not self.stopped


@attrs.frozen
class Chunk:
    """The end of a file."""

    data: bytes
    size: int
    """The size of the whole file."""


class Workspace(abc.ABC):
    """A tree of files under a root. A subclass supplies five operations on relative paths.

    They raise `Unavailable` or `OSError` when the place cannot be reached: "could not ask" is
    never "not there".
    """

    root: str
    """The root as the nodes see it."""
    marker_interval: float = 0
    """The least number of seconds between two looks at the markers."""

    @abc.abstractmethod
    def write(self, files: Mapping[str, bytes]) -> None:
        """Write private, executable files, and the folders that they need."""

    @abc.abstractmethod
    def read(self, paths: Collection[str], limit: int) -> dict[str, Chunk]:
        """The last `limit` bytes of those paths that are regular files, or links to such."""

    @abc.abstractmethod
    def names(self, folder: str) -> list[str]:
        """The names in a folder; none if it is missing."""

    @abc.abstractmethod
    def create(self, paths: Collection[str], content: bytes) -> None:
        """Create each file atomically, unless it exists or its folder does not."""

    @abc.abstractmethod
    def delete(self, paths: Collection[str]) -> None:
        """Remove files and whole folders. Missing ones are no error."""

    def put(self, name: str, files: Mapping[str, bytes]) -> None:
        staged = {f"{name}/{path}": content for path, content in files.items()}
        self.write({f"{MARKERS}/.keep": b""} | staged)

    def take_markers(self, attempts: Container[str]) -> dict[str, bool]:
        """Which of these attempts have news, and whether it is their end. Removes the markers."""
        news: dict[str, bool] = {}
        taken = []
        for marker in self.names(MARKERS):
            stem, _, kind = marker.rpartition(".")
            if (attempt := stem.replace(".", "/")) in attempts:
                news[attempt] = news.get(attempt, False) or kind == "end"
                taken.append(f"{MARKERS}/{marker}")
        if taken:
            self.delete(taken)
        return news

    def records(self, attempts: Collection[str]) -> dict[str, Record]:
        paths = [f"{attempt}/{name}" for attempt in attempts for name in ("claim", "exit")]
        found = self.read(paths, _RECORD_BYTES) if paths else {}
        return {a: _record(found.get(f"{a}/claim"), found.get(f"{a}/exit")) for a in attempts}

    def withdraw(self, attempts: Collection[str]) -> dict[str, Record]:
        """Take the claims that are still free. The records say who holds each."""
        if attempts:
            self.create([f"{attempt}/claim" for attempt in attempts], WITHDRAWN)
        return self.records(attempts)

    def tails(self, attempts: Collection[str]) -> dict[str, str]:
        """The end of each attempt's output and errors, as one text."""
        streams = ("stdout", "stderr")
        paths = [f"{attempt}/{stream}" for attempt in attempts for stream in streams]
        try:
            found = self.read(paths, TAIL_BYTES) if paths else {}
        except OSError as error:
            # A log may be a link to anywhere, and must not hold up any result.
            if len(attempts) > 1:
                return {attempt: self.tails([attempt])[attempt] for attempt in attempts}
            return dict.fromkeys(attempts, f"[its output cannot be read: {error.strerror}]")
        tails = {}
        for attempt in attempts:
            # Both streams may go to one file.
            chunks = {found.get(f"{attempt}/{stream}"): stream for stream in streams}
            parts = (_tail(name, chunk) for chunk, name in chunks.items() if chunk and chunk.data)
            tails[attempt] = "\n".join(parts)
        return tails

    def remove(self, submissions: Collection[str]) -> None:
        markers = (m for m in self.names(MARKERS) if m.partition(".")[0] in submissions)
        self.delete([*submissions, *(f"{MARKERS}/{marker}" for marker in markers)])


def _tail(stream: str, chunk: Chunk) -> str:
    text = chunk.data.decode(errors="replace").rstrip()
    if chunk.size > len(chunk.data):
        # Half a word may be half a secret, which nobody could recognise and mask.
        text = "…" + re.sub(r"^\S{1,1000}", "", text)
    return f"[{stream}]\n{text}"


def _record(claim: Chunk | None, end: Chunk | None) -> Record:
    if claim and claim.data == WITHDRAWN:
        return Record(withdrawn=True)
    # On a shared disk a file can show up before its content does: only whole lines count.
    lines = (chunk.data for chunk in (claim, end) if chunk and chunk.data.endswith(b"\n"))
    fields = dict(re.findall(r"(\w+)=(\S*)", b"".join(lines).decode(errors="replace")))

    def number(name: str) -> int | None:
        return int(fields[name]) if fields.get(name, "").isdecimal() else None

    return Record(
        claimed=bool(claim or end),
        node=fields.get("node", ""),
        id=fields.get("id", ""),
        started=number("started"),
        exit_code=number("exit"),
        stopped=fields.get("stopped", ""),
        ended=number("ended"),
    )
