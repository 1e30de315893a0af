"""A run in one line. It is kept beside the journal, so that a list of runs replays few."""

import contextlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import attrs

from bfsubmit.execution.entry import JobState
from bfsubmit.execution.run import Run
from bfsubmit.files import replace_file
from bfsubmit.monitor.jobs import failures

_FILE = "summary.json"


@attrs.frozen(kw_only=True)
class Background:
    """What the maker of a run knows of it, beyond its jobs."""

    facts: Mapping[str, str] = attrs.field(factory=dict)
    external_jobs: Mapping[str, Sequence[int]] = attrs.field(factory=dict)
    """By job key."""
    unreported: bool = False
    """Even once all jobs have ended, the run has not."""
    failure: str = ""
    """Why the run has failed, whatever its jobs did."""
    published: str = ""
    """The path of its public page."""


@attrs.frozen(kw_only=True)
class Summary:
    id: str
    title: str
    state: str
    """A job state, or `reporting`, `new` or `unreadable`."""
    counts: dict[str, int] = attrs.field(factory=dict)
    """Jobs by state, without the zeros."""
    started: float | None = None
    ended: float | None = None
    remark: str = ""
    """Why it waits, or has failed."""
    published: str = ""

    @classmethod
    def of(cls, run: Run, title: str, background: Background) -> Self:
        found = Counter(entry.state for entry in run.entries.values())
        state = _state(run, found, background)
        ends = (entry.outcome.ended for entry in run.entries.values() if entry.outcome)
        failed = next((f"{len(keys)} × {what}" for what, keys in failures(run).items()), "")
        waits = next(filter(None, (entry.attempts[-1].waiting for entry in run.live.values())), "")
        delay = "" if run.finished else run.trouble or run.held or waits
        return cls(
            id=run.id,
            title=title,
            state=state,
            counts={state.value: found[state] for state in JobState if found[state]},
            started=run.created,
            ended=max(ends, default=run.created) if state in ("done", "failed") else None,
            remark=delay or background.failure or failed,
            published=background.published,
        )

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def tally(self) -> str:
        return ", ".join(f"{count} {state}" for state, count in self.counts.items())

    def took(self, now: float) -> float | None:
        return None if self.started is None else (self.ended or now) - self.started

    def keep(self, folder: Path) -> None:
        """Only for the run's owner, since nobody else knows that the journal stands still."""
        kept = {"journal": _stamp(folder), "summary": attrs.asdict(self)}
        replace_file(folder / _FILE, json.dumps(kept).encode(), sync=False)

    @classmethod
    def kept(cls, folder: Path) -> Self | None:
        """The summary in a run's folder, unless the journal has changed since."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            kept = json.loads((folder / _FILE).read_bytes())
            if kept["journal"] == _stamp(folder):
                return cls(**kept["summary"])
        return None


def _stamp(folder: Path) -> list[int]:
    status = (folder / "journal.jsonl").stat()
    return [status.st_size, status.st_mtime_ns]


def _state(run: Run, found: Counter[JobState], background: Background) -> str:
    for state in (JobState.RUNNING, JobState.QUEUED, JobState.PENDING):
        if found[state]:
            return str(state.value)
    if background.unreported or not run.finished:
        return "reporting"
    if found[JobState.FAILED] or background.failure:
        return "failed"
    return "done" if found or background.facts else "new"
