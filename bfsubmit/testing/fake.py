"""An executor that runs nothing: it records jobs and plays the endings that a test scripts."""

import functools
import itertools
import weakref
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal, Self

import attrs

from bfsubmit.errors import Unavailable
from bfsubmit.execution.executor import (
    Accepted,
    Attempt,
    Executor,
    Phase,
    Reply,
    Status,
    Submission,
)
from bfsubmit.execution.folder import FolderWorkspace
from bfsubmit.execution.job import Job
from bfsubmit.execution.outcome import Cause
from bfsubmit.execution.workspace import MARKERS, Record, Workspace
from bfsubmit.testing.memory import MemoryWorkspace

HANG: Literal["hang"] = "hang"
"""The ending of a job that runs until the test calls `finish` on its task, or it is cancelled."""

Ending = int | Cause | Literal["hang"]
"""An exit status, or what the back end does to the job: `Cause.MEMORY` or `Cause.LOST`, say."""


@attrs.define(eq=False)
class FakeTask:
    """One attempt, as the fake back end has it. It keeps to the real wrapper's protocol."""

    id: str
    job: Job
    _workspace: Workspace = attrs.field(repr=False)
    status: Status | None = Status(Phase.QUEUED)
    """`None` once the back end has forgotten it."""
    ran: bool = False
    """It won its claim."""
    ending: Ending | None = None

    @property
    def live(self) -> bool:
        return self.status is not None and self.status.phase is not Phase.ENDED

    def start(self) -> None:
        claim = f"node=fake-node id={id(self)} started=0\n".encode()
        self._workspace.create([f"{self.id}/claim"], claim)
        held = self._workspace.read([f"{self.id}/claim"], len(claim) + 1)
        self.ran = any(chunk.data == claim for chunk in held.values())
        self.status = Status(Phase.RUNNING if self.ran else Phase.ENDED)
        if self.ran:
            self._mark("start")

    def finish(self, ending: Ending = 0, output: str = "") -> None:
        if ending is Cause.NOT_STARTED:
            self.status = Status(Phase.STUCK, cause=ending, reason=output)
            return
        if self.status and self.status.phase is Phase.QUEUED:
            self.start()
        if not self.live or ending == HANG:
            return
        self.ending = ending
        self._workspace.write({f"{self.id}/stderr": output.encode()})
        if isinstance(ending, Cause):
            self.status = None if ending is Cause.LOST else Status(Phase.ENDED, cause=ending)
        else:
            self._workspace.write({f"{self.id}/exit": f"exit={ending} stopped=\n".encode()})
            self.status = Status(Phase.ENDED)
        self._mark("end")

    def _mark(self, kind: str) -> None:
        self._workspace.write({f"{MARKERS}/{self.id.replace('/', '.')}.{kind}": b""})


@attrs.define(eq=False)
class FakeBackEnd:
    """What a `FakeExecutor` has seen and will do. It outlives a submitter, as a cluster does."""

    workspace: Workspace
    tasks: list[FakeTask] = attrs.field(factory=list)
    submissions: list[Submission] = attrs.field(factory=list)
    replies: deque[tuple[Reply, bool]] = attrs.field(factory=deque)
    """Answers to the next submits, each with whether the jobs are queued all the same."""
    endings: dict[str | None, deque[tuple[Ending, str]]] = attrs.field(
        factory=lambda: defaultdict(deque)
    )
    manual: bool = False
    """Tasks stay queued until the test starts or finishes them."""
    down: bool = False
    polls: int = 0


_back_ends: weakref.WeakValueDictionary[int, FakeBackEnd] = weakref.WeakValueDictionary()
_numbers = itertools.count(1)


@attrs.frozen(kw_only=True, slots=False)
class FakeExecutor(Executor):
    """Every job succeeds at once, unless `play` says otherwise.

    The workspace is in memory, unless `work_dir` is given.
    """

    name: ClassVar[str] = "fake"
    title: ClassVar[str] = "fake"

    overturns: bool = False
    """Like Slurm, the back end may overturn an exit status of 0, so its verdict is awaited."""
    number: int = attrs.field(factory=_numbers.__next__, repr=False)
    """Lets a resumed run find the same back end."""

    def __attrs_post_init__(self) -> None:
        self.back_end  # noqa: B018 - kept alive by every executor that stands for it

    @functools.cached_property
    def back_end(self) -> FakeBackEnd:
        workspace = FolderWorkspace(self.work_dir) if self.work_dir else MemoryWorkspace()
        return _back_ends.setdefault(self.number, FakeBackEnd(workspace))

    @functools.cached_property
    def workspace(self) -> Workspace:
        return self.back_end.workspace

    @property
    def jobs(self) -> list[Job]:
        """Every job that was submitted, once for each attempt."""
        return [task.job for task in self.back_end.tasks]

    @property
    def tasks(self) -> list[FakeTask]:
        return self.back_end.tasks

    def play(self, *endings: Ending, key: str | None = None, output: str = "") -> None:
        """Script the endings of the next attempts: of the job with this key, or of any job."""
        self.back_end.endings[key].extend((ending, output) for ending in endings)

    def settled(self, state_dir: Path) -> Self:
        return self

    def awaits_verdict(self, record: Record) -> bool:
        return self.overturns

    def submit(self, submission: Submission) -> Reply:
        back_end = self._reach()
        first = len(back_end.tasks) + 1
        accepted = Accepted([str(first + index) for index in range(submission.size)])
        reply, queued = back_end.replies.popleft() if back_end.replies else (accepted, True)
        back_end.submissions.append(submission)
        for index, job in enumerate(submission.jobs if queued else (), 1):
            task = FakeTask(f"{submission.name}/{index}", job, self.workspace)
            back_end.tasks.append(task)
            if not back_end.manual:
                script = back_end.endings[job.key] or back_end.endings[None]
                task.finish(*(script.popleft() if script else (0, "")))
        return reply

    def poll(self, attempts: Sequence[Attempt]) -> Mapping[str, Status]:
        self.back_end.polls += 1
        return {task.id: task.status for task in self._reach().tasks if task.status}

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        ids = {attempt.id for attempt in attempts}
        for task in self._reach().tasks:
            if task.id in ids and task.live:
                task.status, task.ending = None, Cause.CANCELLED

    def _reach(self) -> FakeBackEnd:
        if self.back_end.down:
            raise Unavailable("The fake back end is down.")
        return self.back_end
