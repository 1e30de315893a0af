"""Posts tasks for a crew of agents, and keeps that crew staffed."""

import functools
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar, Self

import attrs
from attrs import validators

from bfsubmit import units
from bfsubmit.conversion import unstructure
from bfsubmit.errors import ConfigError
from bfsubmit.execution import registry
from bfsubmit.execution.executor import (
    Accepted,
    Attempt,
    Deferred,
    Directives,
    Executor,
    Phase,
    Refused,
    Reply,
    Status,
    Submission,
)
from bfsubmit.execution.folder import FolderWorkspace
from bfsubmit.execution.job import Job, Resources
from bfsubmit.execution.outcome import Cause
from bfsubmit.execution.workspace import Record, Workspace
from bfsubmit.executors.hosted import Hosted
from bfsubmit.executors.paths import absolute_path
from bfsubmit.executors.pilot.crew import TASKS, Agent, Crew, sweep
from bfsubmit.executors.pilot.site import call_site_scripts
from bfsubmit.executors.pilot.table import as_table, from_table
from bfsubmit.executors.tether import TETHER

_AGENT = Path(__file__).with_name("agent.sh")
_MARGIN = timedelta(minutes=1)
_QUEUED_AN_AGENT = 4
_WITH_THE_AGENT = (Cause.LOST, Cause.KILLED)


@attrs.frozen(kw_only=True, slots=False)
class Pilot(Executor):
    """Jobs with the same label and resources share agents, which ask for those resources."""

    name: ClassVar[str] = "pilot"
    title: ClassVar[str] = "pilot"
    contained: ClassVar[bool] = True

    runs_on: Any = attrs.field(converter=as_table, hash=False)
    """The agents' executor: an instance, a name, or a table of its `name` and options."""
    agents: int = attrs.field(default=4, validator=validators.ge(1))
    """The most agents for jobs of one kind."""
    idle: timedelta = timedelta(seconds=10)
    """An agent leaves after this long without a task."""
    lifetime: timedelta = attrs.field(
        default=timedelta(minutes=10), validator=validators.gt(timedelta())
    )
    """An older agent takes no further task, and is replaced."""
    folder: str | None = attrs.field(default=None, converter=absolute_path)
    """A workflow's folder. Its jobs share agents whatever their labels."""
    site_scripts: str | None = attrs.field(default=None, converter=absolute_path)
    """Where `startMaster.sh` and `startAgents.sh` may lie. They are called once for `folder`."""
    proxy: str | None = attrs.field(default=None, converter=absolute_path)
    """Tasks and site scripts get it as `X509_USER_PROXY`."""
    poll_interval: timedelta = timedelta(seconds=10)

    @functools.cached_property
    def backend(self) -> Executor:
        """`runs_on` as an executor."""
        return from_table(self.runs_on)

    @functools.cached_property
    def workspace(self) -> Workspace:
        return self.backend.workspace

    @property
    def defaults(self) -> Resources:
        return self.backend.defaults

    @property
    def place(self) -> str:
        return f"{self.backend.name}:{self.backend.place}"

    def destinations(self) -> Sequence[Executor]:
        members = self.backend.destinations()
        if list(members) == [self.backend]:
            return (self,)
        # Without a cap, the first host would get all tasks.
        cap = _QUEUED_AN_AGENT * self.agents if len(members) > 1 else None
        return [
            attrs.evolve(self, runs_on=member, work_dir=member.work_dir, max_running=cap)
            for member in members
        ]

    def settled(self, state_dir: Path) -> Self:
        backend = self.backend
        if self.work_dir and backend.work_dir is None:
            backend = attrs.evolve(backend, work_dir=self.work_dir)
        backend = backend.settled(state_dir)
        ours = attrs.evolve(backend, work_dir=self.work_dir or backend.work_dir)
        if ours.settled(state_dir) != backend:
            raise ConfigError("The pilot and runs_on share their work_dir: give it only once.")
        in_a_folder = isinstance(backend, Hosted) or isinstance(backend.workspace, FolderWorkspace)
        if not (backend.shares_claims and in_a_folder) or isinstance(backend, Pilot):
            raise ConfigError(
                f"The pilot cannot run on {backend.name}: its agents need a shared work_dir, "
                "as on local, gridengine, slurm and ssh."
            )
        if self.site_scripts and not self.folder:
            raise ConfigError("site_scripts needs folder, which gets their logs.")
        return attrs.evolve(self, runs_on=backend, work_dir=backend.work_dir)

    def submit(self, submission: Submission) -> Reply:
        if self.site_scripts and self.folder:
            call_site_scripts(Path(self.site_scripts), Path(self.folder), self.proxy)
        crew = self._crew(submission.name, submission.resources)
        ticket = crew.post(submission)
        if not (present := crew.headcount()):
            sweep(self.workspace)
        reply = crew.hire(present, submission.size)
        if isinstance(reply, Refused | Deferred) and not present:
            self.workspace.delete([ticket.path])
            return type(reply)(f"{self.backend.title} takes no agents: {reply.reason}")
        return Accepted()

    def poll(self, attempts: Sequence[Attempt]) -> Mapping[str, Status]:
        return {
            attempt_id: status
            for crew, tasks in self._crews(attempts)
            for attempt_id, status in self._statuses(crew, tasks).items()
        }

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        self.workspace.create([f"{attempt.id}/stop" for attempt in attempts], b"")
        for crew, _ in self._crews(attempts):
            if not crew.waiting():
                crew.discharge([agent for agent in crew.survey() if not agent.record.claimed])

    def release(self, attempts: Sequence[Attempt]) -> None:
        # An agent that died with its task was remembered until now.
        ids = {a.id for a in attempts if a.outcome and a.outcome.cause in _WITH_THE_AGENT}
        for crew, _ in self._crews([attempt for attempt in attempts if attempt.id in ids]):
            agents = crew.survey()
            spared = {agent.ticket for agent in agents if agent.task and agent.task not in ids}
            crew.discharge([agent for agent in agents if not agent.live], spared)

    def read_script(self, script: bytes) -> Directives:
        return self.backend.read_script(script)

    def read_flags(self, flags: Sequence[str]) -> Directives:
        return self.backend.read_flags(flags)

    def preview(self, submission: Submission) -> str:
        agent = self._agent("CREW", submission.name, submission.resources)
        jobs = [agent] * min(self._size, submission.size)
        folder = f"{submission.folder}-agents"
        agents = Submission(name=f"{submission.name}-agents", jobs=jobs, folder=folder)
        return self.backend.preview(agents)

    def describe(self, attempt: Attempt) -> str:
        return f"{self.title} task {attempt.id}"

    def check(self) -> Sequence[str]:
        return self.backend.check()

    @property
    def _size(self) -> int:
        return min(self.agents, self.backend.max_running or self.agents)

    def _agent(self, key: str, name: str, resources: Resources) -> Job:
        # The last task that an agent takes must have all its time.
        time = resources.time and resources.time + self.lifetime + _MARGIN
        seconds = [str(units.whole_seconds(limit)) for limit in (self.idle, self.lifetime)]
        return Job(
            key="agent",
            label=f"{name.rpartition('-')[0][:34]}-agent",
            files={path.name: path.read_bytes() for path in (_AGENT, TETHER)},
            argv=("/bin/sh", _AGENT.name, key, *seconds),
            environment={"X509_USER_PROXY": self.proxy} if self.proxy else {},
            resources=attrs.evolve(resources, time=time),
        )

    def _crew(self, name: str, resources: Resources) -> Crew:
        kind = [registry.spec_of(self), self._group(name), unstructure(resources)]
        key = registry.key_of({"crew": kind})
        return Crew(key, self.backend, self._agent(key, name, resources), self._size)

    def _group(self, name: str) -> str:
        return self.folder or name.rpartition("-")[0]

    def _crews(self, attempts: Sequence[Attempt]) -> Iterator[tuple[Crew, list[Attempt]]]:
        kinds = defaultdict(list)
        for attempt in attempts:
            kinds[self._group(attempt.name), attempt.resources].append(attempt)
        for tasks in kinds.values():
            yield self._crew(tasks[0].name, tasks[0].resources), tasks

    def _statuses(self, crew: Crew, tasks: Sequence[Attempt]) -> dict[str, Status]:
        # In this order, a task that an agent takes meanwhile is never missed.
        posted = {ticket.name for ticket in crew.tickets(TASKS)}
        records = self.workspace.records([task.id for task in tasks])
        agents = crew.survey()
        free = [t.id for t in tasks if t.name in posted and records[t.id] == Record()]
        statuses = dict.fromkeys(free, self._staff(crew, agents, records, needed=bool(free)))
        for agent in agents:
            if agent.live and agent.task in records and records[agent.task].claimed:
                statuses[agent.task] = Status(Phase.RUNNING, node=agent.record.node)
        return statuses

    def _staff(
        self, crew: Crew, agents: Sequence[Agent], asked: Container[str], *, needed: bool
    ) -> Status:
        """Replace the agents that have gone. Returns the status of a task that waits for one."""
        live = [agent for agent in agents if agent.live]
        duds = [agent for agent in agents if not agent.live and agent.task is None]
        failure = crew.complaint(duds[0]) if duds and len(duds) == len(agents) else ""
        # While others live, one that never worked keeps its seat: its successor would fare alike.
        seated = live + duds if live else []
        # The back end may have missed an agent, so one is remembered while its task is in doubt.
        spared = {
            agent.ticket for agent in agents if agent in seated or (agent.task or "") in asked
        }
        crew.discharge([agent for agent in agents if not agent.live], spared)
        if failure:
            return Status(Phase.ENDED, cause=Cause.NOT_STARTED, reason=failure)
        unoccupied = sum(not agent.task for agent in live)
        reply = crew.hire(len(seated), len(crew.waiting()) - unoccupied) if needed else None
        if isinstance(reply, Refused | Deferred) and not live:
            reason = f"{self.backend.title} takes no agents: {reply.reason}"
            if isinstance(reply, Refused):
                return Status(Phase.ENDED, cause=Cause.NOT_STARTED, reason=reason)
            return Status(Phase.QUEUED, reason=reason)
        if any(agent.record.claimed for agent in live):
            return Status(Phase.QUEUED)
        reasons = (agent.status.reason for agent in live if agent.status)
        return Status(Phase.QUEUED, reason=next(filter(None, reasons), ""))
