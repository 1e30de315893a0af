"""Steps 3 and 6 to 11: from a SUBMIT job to jobs in the supervisor's hands.

Nothing is final before the last journal write, and a crash or an outage before it only means
that all of this is done again.
"""

import socket
from collections.abc import Sequence

import attrs

from bfsubmit.bfabric import reporting
from bfsubmit.bfabric.entities import Application, Container, ExternalJob, Workunit
from bfsubmit.bfabric.errors import Rejected
from bfsubmit.bfabric.reporting import Update
from bfsubmit.errors import ConfigError, Refusal, Unavailable
from bfsubmit.execution.job import Job
from bfsubmit.execution.run import Run, note
from bfsubmit.execution.supervisor import Supervisor
from bfsubmit.flow import cancelling, ledger, planning, publishing
from bfsubmit.flow.intake import FINISHED
from bfsubmit.flow.ledger import Submit
from bfsubmit.flow.planning import Plan, Planner
from bfsubmit.flow.site import FAULTS, Site, explain
from bfsubmit.flow.targets import Targets
from bfsubmit.masking import mask

_UNBUILT = Job(key="jobs-not-built", refusal="")
"""Fails in place of jobs that could not be built: only a failed job brings the Resubmit button."""


@attrs.frozen(kw_only=True)
class Request:
    """What `-j` leaves for the run's owner."""

    submit: int
    executor: str | None = None
    config: str | None = None


class Opening:
    def __init__(self, site: Site, supervisor: Supervisor, run: Run, request: Request) -> None:
        self._site = site
        self._supervisor = supervisor
        self._run = run
        self._request = request
        self._submit = Submit(id=request.submit)
        self._remarks: list[str] = []
        self._unplanned = False
        self._marked = set(run.notes.get("marked", ()))

    def open(self, workunit: Workunit | None) -> bool:
        """False if an earlier SUBMIT job turns out to be cancelled, and must end first."""
        workunit = workunit or self._read_workunit()  # 6
        known = self._site.client.jobs_of([workunit.id])  # 10
        if cancelling.notice_failed(self._supervisor, self._run, known):
            return False
        if (own := known.get(self._submit.id)) is None or own.status in FINISHED:
            self._fail("The SUBMIT job was ended or deleted before its jobs were submitted.")
        targets = Targets(self._site.client, workunit, known)
        plan = self._plan(workunit)  # 7-9
        self._remarks += plan.remarks
        jobs, strangers = self._select(plan, targets)
        if strangers and own and own.status == "running" and "marked" not in self._run.notes:
            self._stand_back(workunit)
            return True
        self._create(jobs, targets)  # 10
        if not self._submit.failure:
            self._announce(jobs, targets)  # 3, and the "running" of 11
        self._hand_over(plan, jobs, targets)  # 11
        return True

    def _fail(self, reason: str, *, misconfigured: bool = False) -> None:
        if not self._submit.failure:
            self._submit = attrs.evolve(
                self._submit, failure=mask(reason), misconfigured=misconfigured
            )

    def _read_workunit(self) -> Workunit:
        workunit_id = ledger.workunit_id(self._run.id)
        try:
            workunit = self._site.client.workunit(workunit_id)
        except Refusal as refusal:
            self._fail(str(refusal))
            workunit = self._site.client.outlines([workunit_id]).get(workunit_id)
        if workunit is None:
            self._fail(f"Workunit {workunit_id} is deleted, or the submitter may not read it.")
            return Workunit(
                id=workunit_id, application=Application(id=0), container=Container(id=0)
            )
        return workunit

    def _plan(self, workunit: Workunit) -> Plan:
        if not self._submit.failure:
            try:
                config = self._site.load_config(self._request.config)
                plan = Planner(self._site, config, workunit, self._request.executor).plan()
            except Unavailable:
                raise
            except FAULTS as error:
                self._fail(explain(self._run, error), misconfigured=isinstance(error, ConfigError))
                self._unplanned = True
            else:
                self._remarks += publishing.announce(self._run, config.page)
                if plan.jobs:
                    return plan
                self._fail("The workunit has no executables, and the submitter built no job.")
        return planning.refused_plan(workunit, str(self._submit.failure))

    def _select(self, plan: Plan, targets: Targets) -> tuple[list[Job], list[Job]]:
        """The jobs that are neither done nor under way, and those that someone else runs."""
        jobs, strangers = [], []
        for job in [*plan.jobs, *self._leftovers(plan, targets)]:
            if job.key in self._run.entries and not self._run.settled(job.key):
                continue
            external = targets.of(job.key)
            if any(j.status == "running" and j.id not in self._marked for j in external):
                strangers.append(job)
            elif not external or any(j.status != "done" for j in external):
                jobs.append(job)
        if strangers:
            names = ", ".join(job.name for job in strangers[:10])
            remark = (
                f"Not started, because B-Fabric shows it as running under someone else: {names}. "
                "If it is not, set its external job to failed and press Resubmit."
            )
            self._remarks.append(remark)
            first = min(job.stage for job in strangers)
            waits = f"an earlier stage runs under someone else ({names})"
            jobs = [attrs.evolve(job, refusal=waits) if job.stage > first else job for job in jobs]
        return jobs, strangers

    def _stand_back(self, workunit: Workunit) -> None:
        """Another state folder may have this run, and a `failed` from us would cancel its jobs."""
        remark = self._remarks[-1]
        reporting.send(self._site.client, [Update(self._submit.id, text=remark)])
        self._run.commit(
            [ledger.workunit_saved(workunit), self._submit.saved(status=1, message=remark)]
        )

    def _leftovers(self, plan: Plan, targets: Targets) -> list[Job]:
        """An external job that no job reports to would keep the workunit unfinished for ever."""
        planned = {targets.executable_id(job.key) for job in plan.jobs}
        keys = {targets.executable_id(key): key for key in self._run.entries}
        reason = self._submit.failure or "the submitter built no job for it"
        return [
            planning.titled(Job(key=keys.get(executable.id, executable.key), refusal=reason))
            for executable in targets.workunit.executables
            if executable.id not in planned and targets.of(executable.key)
            if executable.id != targets.executable_id(_UNBUILT.key)
        ]

    def _create(self, jobs: Sequence[Job], targets: Targets) -> None:
        unbuilt = [_UNBUILT] if self._unplanned and not jobs and not self._run.entries else []
        try:
            targets.create([*jobs, *unbuilt])
        except Rejected as rejection:
            self._fail(str(rejection))
        status, text = "failed", self._submit.failure
        if not text:
            status, text = "done", "The jobs are built now."
        # Once it has failed, it stays so until the jobs are built.
        stale = [job for job in targets.of(_UNBUILT.key) if job.status not in (status, "done")]
        reporting.send(self._site.client, [Update(job.id, status, text) for job in stale])
        targets.jobs |= {job.id: attrs.evolve(job, status=status) for job in stale}

    def _announce(self, jobs: Sequence[Job], targets: Targets) -> None:
        """While any job of the workunit is `failed`, each save turns it FAILED again."""
        client, workunit = self._site.client, targets.workunit
        starting = [j for job in jobs if job.refusal is None for j in targets.of(job.key)]
        submits = [self._submit.id, *self._twins(targets)]
        stale = [j for j in (*starting, *self._submit_jobs(targets)) if j.status == "failed"]
        self._run.commit([note("marked", sorted(self._marked.union(j.id for j in starting)))])
        refused = reporting.send(client, [Update(job.id, "resubmitted") for job in stale])
        after = targets.jobs | {
            j.id: attrs.evolve(j, status="running") for j in (*stale, *starting)
        }
        workunit = attrs.evolve(workunit, status="")  # our saves may have changed it
        if change := reporting.workunit_change(workunit, after.values(), busy=True):
            self._remarks += map(str, reporting.save_workunits(client, [change]).values())
        count = sum(job.refusal is None for job in jobs)
        text = f"{self._site.name} on {socket.gethostname()} takes up {count} job(s)."
        text = "\n".join([text, *self._remarks])
        updates = [Update(job_id, "running", text) for job_id in submits]
        refused |= reporting.send(client, [*updates, *(Update(j.id, "running") for j in starting)])
        for rejection in refused.values():
            # A job whose result could never be saved is better not run.
            self._fail(str(rejection))

    def _submit_jobs(self, targets: Targets) -> list[ExternalJob]:
        executables = {executable.id for executable in targets.workunit.executables}
        jobs = (job for job in targets.jobs.values() if job.executable_id not in executables)
        return [job for job in jobs if job.action.upper() == "SUBMIT" and job.id != self._submit.id]

    def _twins(self, targets: Targets) -> list[int]:
        """Further presses of Resubmit that came before this one was taken up."""
        own, seen = targets.jobs.get(self._submit.id), ledger.submits(self._run)
        return [
            job.id
            for job in self._submit_jobs(targets)
            if own and job.executable_id == own.executable_id and job.id not in seen
            if job.status == "new" or (job.status == "running" and job.id > own.id)
        ]

    def _hand_over(self, plan: Plan, jobs: Sequence[Job], targets: Targets) -> None:
        run, failure = self._run, self._submit.failure
        ids = {job.key: [external.id for external in targets.of(job.key)] for job in jobs}
        jobs = [
            attrs.evolve(job, files={}, refusal=job.refusal or failure)
            if failure or job.refusal is not None
            else planning.bound(job, ids[job.key][0])
            for job in jobs
        ]
        twins = self._twins(targets)
        events = [ledger.workunit_saved(plan.workunit), note("targets", ledger.targets(run) | ids)]
        for earlier in ledger.open_submits(run):
            events.append(earlier.saved(keys=[key for key in earlier.keys if key not in ids]))
        events += [self._submit.saved(keys=list(ids)), note("marked", None)]
        events += [
            attrs.evolve(self._submit, id=id_).saved(keys=list(ids), twin=True) for id_ in twins
        ]
        self._supervisor.add(run, jobs, plan.executor, again=True, along_with=events)
        run.log("\n".join([f"SUBMIT job {self._submit.id}: {len(jobs)} job(s).", *self._remarks]))
