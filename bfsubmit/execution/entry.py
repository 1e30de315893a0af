"""One job of a run, with its attempts."""

import enum

import attrs

from bfsubmit.execution.executor import Attempt
from bfsubmit.execution.job import Job, Resources
from bfsubmit.execution.outcome import Outcome


class JobState(enum.Enum):
    PENDING = "pending"
    """Not submitted yet, or waiting for its next attempt."""
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


@attrs.define(kw_only=True, eq=False)
class Entry:
    """What the journal says of a job. Only `Run` changes it."""

    job: Job
    """Without its files, which stay on disk."""
    executor: str
    files: dict[str, list[int]]
    """The offset and size of each file among the journal's payloads."""
    resources: Resources
    """For the next attempt: a retry may have raised them."""
    added: float
    pending_since: float
    attempts: list[Attempt] = attrs.field(factory=list)
    earlier: int = 0
    """How many of the attempts were made before the job was added again."""
    outcome: Outcome | None = None
    """The latest, until the next attempt is submitted."""
    final: bool = False

    @property
    def attempt(self) -> Attempt | None:
        """The latest attempt since the job was last added."""
        return self.attempts[-1] if len(self.attempts) > self.earlier else None

    @property
    def live(self) -> Attempt | None:
        attempt = self.attempt
        return attempt if attempt and attempt.outcome is None else None

    @property
    def runs(self) -> int:
        """How many attempts count against `Retry.count`."""
        attempts = self.attempts[self.earlier :]
        return sum(not (attempt.outcome and attempt.outcome.never_started) for attempt in attempts)

    @property
    def state(self) -> JobState:
        if self.final:
            return JobState.DONE if self.outcome and self.outcome.ok else JobState.FAILED
        if attempt := self.live:
            return JobState.QUEUED if attempt.started is None else JobState.RUNNING
        return JobState.PENDING


@attrs.frozen(kw_only=True)
class Result:
    """An ended attempt, as hooks see it."""

    job: Job
    """Without its files."""
    outcome: Outcome
    attempt: int
    """Counts the job's runs from 1; 0 if it never ran."""
    node: str
    message: str
    """One line that says what happened, and where."""

    @property
    def ok(self) -> bool:
        return self.outcome.ok
