"""Finds an attempt's job and says where it stands. DRMAA knows a job only by its id."""

import contextlib
import json
import time
from collections.abc import Collection, Iterator, Sequence

import attrs

from bfsubmit.errors import BfsubmitError
from bfsubmit.execution.executor import Attempt, Phase, Status
from bfsubmit.execution.workspace import Record, Workspace
from bfsubmit.executors.drmaa.session import IDS_FILE, JobState, Session
from bfsubmit.executors.drmaa.systems import System

RELEASED = "released"
"""The handle of jobs that were submitted on hold and have been let go."""

_IDS_BYTES = 10_000_000
_WORTH_A_LISTING = 50
_LIVE = (Phase.QUEUED, Phase.RUNNING)
_GONE = JobState(state="gone")


@attrs.frozen
class Finder:
    session: Session
    system: System
    workspace: Workspace

    def noted_ids(self, names: Collection[str]) -> dict[str, list[str]]:
        """The ids that the session's process wrote down for these submissions."""
        found = self.workspace.read([f"{name}/{IDS_FILE}" for name in names], _IDS_BYTES)
        return {path.partition("/")[0]: json.loads(chunk.data) for path, chunk in found.items()}

    def statuses(self, attempts: Sequence[Attempt]) -> dict[str, Status]:
        listed = self._listed(attempts) if len(attempts) >= _WORTH_A_LISTING else {}
        return listed | self._asked([attempt for attempt in attempts if attempt.id not in listed])

    def _listed(self, attempts: Sequence[Attempt]) -> dict[str, Status]:
        """DRMAA needs a round trip for each job. The system's own command needs one for all."""
        with contextlib.suppress(BfsubmitError):
            rows = self.system.scheduler.listing(attempts) if self.system.scheduler else ()
            return {f"{r.name}/{r.index}": r.status for r in rows if r.status.phase in _LIVE}
        return {}

    def _asked(self, attempts: Sequence[Attempt]) -> dict[str, Status]:
        ids = self._ids(attempts)
        root = self.workspace.root
        states = self.session.states({f"{root}/{attempt}": ids[attempt] for attempt in ids})
        jobs = {a.id: states.get(f"{root}/{a.id}", _GONE) for a in attempts}
        if self.system.holds:
            held = [a for a in attempts if jobs[a.id].state == "user_on_hold" and not a.stop]
            self.session.control([ids[a.id] for a in held if a.handle != RELEASED], "release")
        if self.system.stages:
            self._claim_for_nodes(jobs, ids)
        wanted = [i for i, job in jobs.items() if self.system.stages or not job.live]
        records = self.workspace.records(wanted)
        statuses = {
            a.id: self._status(a, ids[a.id], jobs[a.id], records.get(a.id, Record()))
            for a in attempts
            if jobs[a.id].state != "gone"
        }
        puzzling = [a for a in attempts if not jobs[a.id].live and self._is_open(records[a.id])]
        for attempt_id, status in self._second_opinions(puzzling):
            if status.cause or status.phase is not Phase.ENDED or attempt_id not in statuses:
                statuses[attempt_id] = status
        return statuses

    def _ids(self, attempts: Sequence[Attempt]) -> dict[str, str]:
        """From the journal, else from the note, else from the claim of a job that has started."""
        ids = {attempt.id: attempt.native_id for attempt in attempts if attempt.native_id}
        unknown = [attempt for attempt in attempts if attempt.id not in ids]
        noted = self.noted_ids({attempt.name for attempt in unknown})
        ids |= {a.id: noted[a.name][a.index - 1] for a in unknown if a.name in noted}
        if scheduler := self.system.scheduler:
            unknown = [attempt for attempt in unknown if attempt.id not in ids]
            records = self.workspace.records([attempt.id for attempt in unknown])
            for attempt in (attempt for attempt in unknown if records[attempt.id].id):
                in_bulk = self.workspace.names(f"{attempt.name}/2")
                pattern = scheduler.task_pattern if in_bulk else "{job}"
                ids[attempt.id] = pattern.format(job=records[attempt.id].id, index=attempt.index)
        return ids

    def _claim_for_nodes(self, jobs: dict[str, JobState], ids: Collection[str]) -> None:
        """The nodes' own claims come back only with their results."""
        running = [f"{i}/claim" for i, job in jobs.items() if job.state == "running"]
        unclaimed = set(running) - self.workspace.read(running, 1).keys()
        self.workspace.create(unclaimed, f"started={int(time.time())}\n".encode())
        # A job whose id we never learnt is on hold for good, so it is proven never to start.
        self.workspace.withdraw([attempt for attempt in jobs if attempt not in ids])

    def _status(self, attempt: Attempt, job_id: str, job: JobState, record: Record) -> Status:
        if job.live:
            held = "hold" in job.state
            waits = held or job.state == "queued_active"
            waits |= job.state == "undetermined" and attempt.started is None
            phase = Phase.QUEUED if waits else Phase.RUNNING
            return Status(phase, job_id, reason="on hold" if held else "", node=record.node)
        verdict = self.system.verdict(attempt, job, record) if self._is_open(record) else None
        cause, reason = verdict or (None, "")
        return Status(Phase.ENDED, job_id, cause, reason, record.node)

    def _is_open(self, record: Record) -> bool:
        """Whether the wrapper's record leaves anything to be said about the job's end."""
        scheduler = self.system.scheduler
        if record.exit_code is None or record.stopped:
            return True
        return bool(scheduler and scheduler.awaits_verdict(record))

    def _second_opinions(self, attempts: Sequence[Attempt]) -> Iterator[tuple[str, Status]]:
        """The system's own commands, where they work, give reasons and outlast a session."""
        if attempts and self.system.scheduler:
            with contextlib.suppress(BfsubmitError):
                statuses = self.system.scheduler.poll(attempts)
                yield from ((a.id, statuses[a.id]) for a in attempts if a.id in statuses)
