"""What a back end must do: submit, poll and cancel. All policy is the supervisor's."""

import abc
import enum
import functools
import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar, Self

import attrs
from attrs import validators

from bfsubmit.errors import ConfigError
from bfsubmit.execution.folder import FolderWorkspace
from bfsubmit.execution.job import Job, Resources, optional_path
from bfsubmit.execution.outcome import Cause, Outcome
from bfsubmit.execution.workspace import Record, Workspace
from bfsubmit.execution.wrapper import WRAPPER


@attrs.frozen(kw_only=True)
class Submission:
    """Like jobs, whose files are in the workspace. Task i runs `sh WRAPPER i`, from 1 to `size`."""

    name: str
    """Unique, at most 60 of `A-Za-z0-9-`, a letter first. The back end must find it by this."""
    jobs: Sequence[Job]
    folder: str
    """The submission's folder, as the nodes see it."""
    setbacks: frozenset[Cause] = frozenset()
    """How earlier attempts of these jobs ended."""

    @property
    def size(self) -> int:
        return len(self.jobs)

    @property
    def resources(self) -> Resources:
        return self.jobs[0].resources

    @property
    def wrapper(self) -> str:
        return f"{self.folder}/{WRAPPER}"


@attrs.frozen
class Accepted:
    """The back end has the submission."""

    ids: Sequence[str] = ()
    """The back end's name for each task, if it has one."""
    handle: Any = None
    """Anything that JSON can hold. It comes back as `Attempt.handle`."""


@attrs.frozen
class Refused:
    """The back end will never take the submission. Its jobs fail."""

    reason: str


@attrs.frozen
class Deferred:
    """The back end has not taken the submission, but may later: it is full, drained or down."""

    reason: str


@attrs.frozen
class Unclear:
    """The back end may or may not have the submission. The supervisor looks for its name."""

    reason: str


Reply = Accepted | Refused | Deferred | Unclear


class Phase(enum.Enum):
    """Where the back end has a task."""

    QUEUED = "queued"
    RUNNING = "running"
    STUCK = "stuck"
    """It will never end by itself. The supervisor cancels it, and it fails with its `cause`."""
    ENDED = "ended"
    """Its end is known, and the back end will have no more to say."""


@attrs.frozen
class Status:
    """The back end's word on one task."""

    phase: Phase
    id: str = ""
    """The back end's name for the task. It comes back as `Attempt.native_id`."""
    cause: Cause | None = None
    """Set only if the back end killed the task or could not start it. It never says success."""
    reason: str = ""
    """Why the task waits, or the back end's words for the cause."""
    node: str = ""


@attrs.define(kw_only=True, eq=False)
class Attempt:
    """One task of one submission. Executors read it; only the supervisor changes it."""

    name: str
    index: int
    resources: Resources
    destination: str
    """The key of the executor that it was sent to."""
    submitted: float
    accepted: bool = False
    """False after an unclear submit or a crash: then only `name` and `index` can find it."""
    handle: Any = None
    native_id: str = ""
    waiting: str = ""
    """The back end's reason for not starting it yet."""
    started: float | None = None
    node: str = ""
    stop: tuple[Cause, str] | None = None
    """Why the supervisor is ending it."""
    outcome: Outcome | None = None

    @property
    def id(self) -> str:
        return f"{self.name}/{self.index}"

    @property
    def cancelled(self) -> bool:
        """Someone has asked for its end."""
        return self.stop is not None and self.stop[0] is Cause.CANCELLED


@attrs.frozen(kw_only=True)
class Directives:
    """What a script's own scheduler lines, or a site's flags, ask for."""

    resources: Resources = Resources()
    stdout: str | None = None
    stderr: str | None = None
    directory: str | None = None
    environment: dict[str, str] = attrs.field(factory=dict)
    retry_count: int | None = None
    """Only `Executor.site_defaults` sets it."""
    dropped: tuple[str, ...] = ()
    """The options that have no effect, for the log."""


@attrs.frozen(kw_only=True, slots=False)
class Executor(abc.ABC):
    """A back end. A subclass is declared with `@attrs.frozen(kw_only=True, slots=False)`.

    Its fields are its options. They are what `[executor]` takes, and they are stored with each
    run, so they must be plain values and never secrets. A constructor does no work; connections
    belong in a `functools.cached_property`.
    """

    name: ClassVar[str]
    """What `--executor` and `[executor]` call it."""
    title: ClassVar[str]
    """What messages call it."""
    contained: ClassVar[bool] = False
    """The wrapper leads a process group of its own, and enforces the time limit on it."""
    shares_claims: ClassVar[bool] = True
    """The nodes and the supervisor see the same claim, so "never started" can be proven."""
    visible_after: ClassVar[timedelta] = timedelta()
    """How long a submission can stay out of `poll`'s sight."""
    written_off_after: ClassVar[timedelta | None] = None
    """After an outage this long, a cancelled job ends with an unknown fate. `None` is never."""

    work_dir: str | None = attrs.field(default=None, converter=optional_path)
    """The workspace, which the nodes must see. The default is in the state folder."""
    max_running: int | None = attrs.field(
        default=None, validator=validators.optional(validators.ge(1))
    )
    """How many jobs may be queued or running at once, over all runs and processes."""
    slot_group: str = ""
    """Only jobs with the same group count towards each other's `max_running`."""
    poll_interval: timedelta = timedelta(seconds=30)
    """The time between two listings of all jobs, once nothing is happening."""
    grace: timedelta = timedelta(seconds=90)
    """How long to wait for a late record or verdict."""

    @abc.abstractmethod
    def submit(self, submission: Submission) -> Reply:
        """Hand the tasks over, once. `Unavailable` counts as `Unclear`."""

    @abc.abstractmethod
    def poll(self, attempts: Sequence[Attempt]) -> Mapping[str, Status]:
        """The status by `Attempt.id`. Leave out only what the back end surely does not know.

        Raises `Unavailable` if the back end could not be asked.
        """

    @abc.abstractmethod
    def cancel(self, attempts: Sequence[Attempt]) -> None:
        """Ask for the end of tasks that `poll` has just seen. It is repeated until they go."""

    def release(self, attempts: Sequence[Attempt]) -> None:  # noqa: B027
        """Free what tasks may still hold once their ends are journalled. It is tried once."""

    @property
    def defaults(self) -> Resources:
        """What a job gets for the settings that it leaves open."""
        return Resources()

    @functools.cached_property
    def workspace(self) -> Workspace:
        return FolderWorkspace(str(self.work_dir))

    @property
    def max_batch(self) -> int:
        """The most tasks in one submission."""
        return 10_000

    @property
    def place(self) -> str:
        """What tells this back end from another of its kind, such as a host's name."""
        return ""

    def destinations(self) -> Sequence["Executor"]:
        """A pool answers with its members. Jobs are submitted to those, never to the pool."""
        return (self,)

    def settled(self, state_dir: Path) -> Self:
        """This executor with the defaults that depend on the installation filled in."""
        folder = os.path.normpath(os.path.expanduser(self.work_dir or state_dir / "work"))
        if not os.path.isabs(folder):
            raise ConfigError(f'work_dir is "{folder}": give an absolute path.')
        return self if folder == self.work_dir else attrs.evolve(self, work_dir=folder)

    def awaits_verdict(self, record: Record) -> bool:
        """Whether `poll` can still overturn or explain this record of a task's end."""
        return False

    def site_defaults(self) -> Directives:
        """What the back end's own settings file asks for each job. It beats the site's tables."""
        return Directives()

    def read_script(self, script: bytes) -> Directives:
        """The script's own scheduler lines. Raises `Refusal` for one that cannot be honoured."""
        return Directives()

    def read_flags(self, flags: Sequence[str]) -> Directives:
        """The meaning of a site's raw options."""
        return Directives(resources=Resources(flags=flags))

    def preview(self, submission: Submission) -> str:
        """What `submit` would do, for a dry run."""
        return f"sh {submission.wrapper} INDEX"

    def describe(self, attempt: Attempt) -> str:
        """What finds the attempt at the back end, such as "Slurm job 5512"."""
        return f"{self.title} job {attempt.native_id or attempt.name}"

    def check(self) -> Sequence[str]:
        """For `doctor`: raise a `BfsubmitError` with the remedy, or return remarks."""
        self.poll(())
        return ()
