"""The agents that serve jobs of one kind, and what the workspace says of them.

pilot/tasks/CREW.TIME.NAME.SIZE    a submission with tasks that nobody has claimed
pilot/agents/CREW.TIME.NAME.SIZE   a submission of agents; it holds the back end's reply
NAME/INDEX/current                 the task that this agent runs
"""

import json
import time
from collections.abc import Container, Iterable, Sequence
from typing import Self

import attrs

from bfsubmit.errors import ConfigError, Refusal
from bfsubmit.execution.dispatcher import unique_name
from bfsubmit.execution.executor import (
    Accepted,
    Attempt,
    Deferred,
    Executor,
    Phase,
    Refused,
    Reply,
    Status,
    Submission,
)
from bfsubmit.execution.job import Job
from bfsubmit.execution.workspace import Record, Workspace
from bfsubmit.execution.wrapper import submission_files
from bfsubmit.slicing import sliced

TASKS, AGENTS = "pilot/tasks", "pilot/agents"
_REPLY_BYTES = 2**20


@attrs.frozen(order=True)
class Ticket:
    """An entry in the pilot's folder. All that agents need is in its name, which appears whole."""

    kind: str
    crew: str
    nanoseconds: int = attrs.field(converter=int)
    name: str
    size: int = attrs.field(converter=int)

    @classmethod
    def all(cls, workspace: Workspace, kind: str, crew: str = "") -> list[Self]:
        parts = (name.split(".") for name in workspace.names(kind) if name.startswith(crew))
        return sorted(cls(kind, *fields) for fields in parts if len(fields) == 4)

    @property
    def path(self) -> str:
        return f"{self.kind}/{self.crew}.{self.nanoseconds}.{self.name}.{self.size}"

    @property
    def ids(self) -> list[str]:
        return [f"{self.name}/{index}" for index in range(1, self.size + 1)]


@attrs.frozen
class Agent:
    ticket: Ticket
    attempt: Attempt
    record: Record
    status: Status | None
    live: bool
    task: str | None
    """The id of the task in hand, empty between two. `None` until it has begun to work."""


class Crew:
    """`agent` is the job that each agent is, and `size` how many there may be."""

    def __init__(self, key: str, backend: Executor, agent: Job, size: int) -> None:
        self.key = key
        self._backend = backend
        self._workspace = backend.workspace
        self._agent = agent
        self._size = size

    def tickets(self, kind: str) -> list[Ticket]:
        return Ticket.all(self._workspace, kind, self.key)

    def post(self, submission: Submission) -> Ticket:
        ticket = Ticket(TASKS, self.key, time.time_ns(), submission.name, submission.size)
        self._workspace.write({ticket.path: b""})
        return ticket

    def waiting(self) -> list[str]:
        """The tasks that nobody has claimed, up to the crew's size. Spent tickets are removed."""
        found: list[str] = []
        for ticket in self.tickets(TASKS):
            # Tasks are taken in order, so the last are the likeliest to be free.
            ids, before = ticket.ids[::-1], len(found)
            for some in sliced(ids, 50):
                records = self._workspace.records(some)
                found += [i for i, record in records.items() if record == Record()]
                if len(found) >= self._size:
                    return found[: self._size]
            if len(found) == before:
                self._workspace.delete([ticket.path])
        return found

    def headcount(self) -> int:
        """How many agents have not recorded their end. The back end is not asked."""
        ids = [i for ticket in self.tickets(AGENTS) for i in ticket.ids]
        return sum(map(_may_live, self._workspace.records(ids).values()))

    def hire(self, present: int, wanted: int) -> Reply | None:
        """Submit up to `wanted` more agents, if the crew has room."""
        count, reply = min(wanted, self._size - present, self._backend.max_batch), None
        while count > 0 and isinstance(reply := self._submit(count), Deferred):
            count //= 2
        return reply

    def survey(self) -> list[Agent]:
        """Ask the back end about all agents."""
        tickets = self.tickets(AGENTS)
        replies = self._workspace.read([ticket.path for ticket in tickets], _REPLY_BYTES)
        attempts = {
            attempt: ticket
            for ticket in tickets
            if ticket.path in replies
            for attempt in self._attempts(ticket, replies[ticket.path].data)
        }
        statuses = self._backend.poll(list(attempts)) if attempts else {}
        records = self._workspace.records([attempt.id for attempt in attempts])
        tasks = self._workspace.read([f"{attempt.id}/current" for attempt in attempts], 200)
        agents = []
        for attempt, ticket in attempts.items():
            status, record = statuses.get(attempt.id), records[attempt.id]
            if status:
                attempt.native_id = status.id or attempt.native_id
                listed = status.phase in (Phase.QUEUED, Phase.RUNNING)
            else:
                age = time.time() - attempt.submitted
                listed = age < self._backend.visible_after.total_seconds()
            current = tasks.get(f"{attempt.id}/current")
            task = current.data.decode(errors="replace").strip() if current else None
            agents.append(
                Agent(ticket, attempt, record, status, listed and _may_live(record), task)
            )
        return agents

    def discharge(self, agents: Sequence[Agent], spared: Container[Ticket] = ()) -> None:
        """Make sure that agents which have not started never do, and forget those that are gone."""
        records = self._workspace.withdraw([agent.attempt.id for agent in agents])
        unwanted = [a for a in agents if records[a.attempt.id].withdrawn or not a.live]
        if listed := [a.attempt for a in unwanted if _is_stranded(a)]:
            self._backend.cancel(listed)
        # One that has started since the survey is at work.
        started = {a.ticket for a in agents if records[a.attempt.id].claimed != a.record.claimed}
        gone = {agent.attempt.id for agent in unwanted}
        tickets = {agent.ticket for agent in agents} - started
        forget(self._workspace, [t for t in tickets if t not in spared and gone >= set(t.ids)])

    def complaint(self, agent: Agent) -> str:
        """Why an agent did no work."""
        tail = self._workspace.tails([agent.attempt.id])[agent.attempt.id]
        reason = (agent.status and agent.status.reason) or " ".join(tail.split()[1:])
        reason = reason or "it vanished; do the nodes see work_dir?"
        return f"its agent, {self._backend.describe(agent.attempt)}, did not start: {reason}"

    def _submit(self, count: int) -> Reply:
        name, jobs = unique_name(self._agent.label), [self._agent] * count
        ticket = Ticket(AGENTS, self.key, time.time_ns(), name, count)
        self._workspace.put(name, submission_files(jobs, contained=self._backend.contained))
        # Written first, so that the agents are looked for by name after a crash.
        self._workspace.write({ticket.path: b""})
        folder = f"{self._workspace.root}/{name}"
        try:
            reply = self._backend.submit(Submission(name=name, jobs=jobs, folder=folder))
        except (ConfigError, Refusal) as error:
            reply = Refused(str(error))
        if isinstance(reply, Accepted):
            self._workspace.write({ticket.path: json.dumps([reply.ids, reply.handle]).encode()})
        elif isinstance(reply, Refused | Deferred) and all(
            record.withdrawn for record in self._workspace.withdraw(ticket.ids).values()
        ):
            forget(self._workspace, [ticket])
        return reply

    def _attempts(self, ticket: Ticket, reply: bytes) -> Iterable[Attempt]:
        accepted = reply.endswith(b"]")
        ids, handle = json.loads(reply) if accepted else ((), None)
        for index in range(1, ticket.size + 1):
            yield Attempt(
                name=ticket.name,
                index=index,
                resources=self._agent.resources,
                destination="",
                submitted=ticket.nanoseconds / 1e9,
                accepted=accepted,
                handle=handle,
                native_id=ids[index - 1] if ids else "",
            )


def forget(workspace: Workspace, tickets: Sequence[Ticket]) -> None:
    """Remove all traces of submissions of agents."""
    if tickets:
        workspace.remove({ticket.name for ticket in tickets})
        workspace.delete([ticket.path for ticket in tickets])


def sweep(workspace: Workspace) -> None:
    """Agents leave after their last task's end, when nobody is looking. This clears up."""
    posted, submissions = Ticket.all(workspace, TASKS), set(workspace.names(""))
    workspace.delete([ticket.path for ticket in posted if ticket.name not in submissions])
    tickets = Ticket.all(workspace, AGENTS)
    records = workspace.records([i for ticket in tickets for i in ticket.ids])
    forget(workspace, [t for t in tickets if all(records[i].clean for i in t.ids)])


def _may_live(record: Record) -> bool:
    return record.exit_code is None and not record.withdrawn


def _is_stranded(agent: Agent) -> bool:
    """The back end still has it, and it is not just on its way out."""
    listed = agent.status is not None and agent.status.phase is not Phase.ENDED
    return listed and agent.record.exit_code is None
