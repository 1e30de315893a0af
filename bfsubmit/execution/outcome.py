"""How an attempt ended, and the sentence that says so."""

import enum
import signal

import attrs

from bfsubmit import units
from bfsubmit.execution.job import Resources


class Cause(enum.Enum):
    """Why an attempt ended."""

    SUCCESS = "success"
    EXIT = "exit"
    """The command's exit status was not 0."""
    KILLED = "killed"
    MEMORY = "memory"
    TIME = "time"
    NODE = "node"
    PREEMPTED = "preempted"
    CANCELLED = "cancelled"
    LOST = "lost"
    """Gone from the back end, with no record of its end."""
    UNKNOWN = "unknown"
    """It cannot be known whether the back end ever took the job."""
    NOT_STARTED = "not-started"
    WAITED = "waited"
    """It was still waiting when `Retry.max_wait` ran out."""
    REFUSED = "refused"
    SKIPPED = "skipped"
    """An earlier stage failed."""
    OVERRULED = "overruled"
    """The exit status was 0, but the job itself or a hook declared a failure."""


@attrs.frozen(kw_only=True)
class Outcome:
    """The end of one attempt."""

    cause: Cause
    exit_code: int | None = None
    """As a shell gives it: 128 + n after signal n. `None` if the command left none."""
    detail: str = ""
    """The back end's own words, or the reason for a refusal."""
    tail: str = ""
    """The end of a failed attempt's output."""
    ended: float = 0.0
    """Seconds since the epoch."""
    never_started: bool = False
    """It is proven that the command did not run, and never will."""

    @property
    def ok(self) -> bool:
        return self.cause is Cause.SUCCESS

    def describe(self, resources: Resources) -> str:
        """The words that follow the job's name, such as "ran out of memory (4 GiB)"."""
        if self.cause is Cause.EXIT:
            return f"exited with status {self.exit_code}{_signal_name(self.exit_code)}"
        if self.cause is Cause.MEMORY and resources.total_memory:
            return f"ran out of memory ({units.format_size(resources.total_memory)})"
        if self.cause is Cause.TIME and resources.time:
            return f"ran out of time ({units.format_duration(resources.time)})"
        return _PHRASES[self.cause]


_PHRASES = {
    Cause.SUCCESS: "finished",
    Cause.KILLED: "was killed",
    Cause.MEMORY: "ran out of memory",
    Cause.TIME: "ran out of time",
    Cause.NODE: "was ended by a node failure",
    Cause.PREEMPTED: "was pre-empted",
    Cause.CANCELLED: "was cancelled",
    Cause.LOST: "was lost",
    Cause.UNKNOWN: "has an unknown fate",
    Cause.NOT_STARTED: "could not start",
    Cause.WAITED: "waited too long to start",
    Cause.REFUSED: "was not submitted",
    Cause.SKIPPED: "was not run",
    Cause.OVERRULED: "failed",
}


def _signal_name(exit_code: int | None) -> str:
    number = (exit_code or 0) - 128
    return f" ({signal.Signals(number).name})" if 0 < number < 32 else ""
