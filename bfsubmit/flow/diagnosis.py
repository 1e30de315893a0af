"""Why a workunit is stuck: what the state folder says, and what B-Fabric adds."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import attrs

from bfsubmit.bfabric.client import Client
from bfsubmit.bfabric.entities import ExternalJob, Workunit
from bfsubmit.execution.folder import FolderWorkspace
from bfsubmit.execution.run import Run
from bfsubmit.execution.state import State
from bfsubmit.flow import closing, ledger, overview

_NAMED = 5
_SETBACK = r"(?:is put off, and nothing is lost\.|This will be tried again:) (.*)"


@attrs.frozen
class Finding:
    kind: str
    """For programs. docs/monitoring.md lists them."""
    text: str


@attrs.frozen
class Custody:
    """Who has unfinished work."""

    submitter: str
    process: int | None
    """`None` if no live process has it."""
    remedy: str
    """What would take it up."""


def custody_of(state: State, item: str) -> Custody | None:
    with contextlib.suppress(ValueError, LookupError, TypeError, OSError):
        if holder := state.holder(item):
            owner = holder["owner"]
            process = int(owner.partition("-")[0]) if state.alive(owner) else None
            if submitter := holder["scope"].rpartition("@")[0]:
                return Custody(submitter, process, f"the watch command of {submitter}")
            return Custody(holder["scope"], process, f"{holder['scope']} resume {item}")
    return None


def local_findings(state: State, run: Run) -> Iterator[Finding]:
    """`run` is empty if it stands for a ticket."""
    if (custody := custody_of(state, run.id)) is None:
        return
    if custody.process is None:
        yield Finding(
            "no-owner",
            "No live process has this run: submitted jobs go on, but nothing more is submitted or "
            f"reported. Run {custody.remedy}.",
        )
    if overview.submit_job_of(run.id):
        text = "The SUBMIT job is noted here, but could not be read from B-Fabric yet"
        yield Finding("request-waits", f"{text}. {state.root / 'log'} may say why.")
    if run.id in state.requests():
        text = "A SUBMIT job or a cancellation is noted, and not taken up yet."
        yield Finding("request-waits", text + _last_setback(run))
    if run.trouble and run.live:
        yield Finding("back-end-down", run.trouble)
    if run.held:
        yield Finding("held", run.held)
    attempts = (entry.attempts[-1] for entry in run.live.values())
    reasons = Counter(attempt.waiting for attempt in attempts if attempt.started is None)
    for reason, count in reasons.most_common(_NAMED):
        why = reason or "the back end has given no reason so far."
        yield Finding("queued", f"{count} job(s) wait in the queue: {why}")
    results = sum(entry.outcome is not None for entry in run.unconfirmed.values())
    if results or closing.due(run):
        what = f"The result of {results} job(s)" if results else "The SUBMIT job's verdict"
        text = f"{what} is in the journal, and not yet delivered to B-Fabric."
        yield Finding("undelivered", text + _last_setback(run))


def _last_setback(run: Run) -> str:
    for chunk in FolderWorkspace(str(run.folder)).read(["log"], 20_000).values():
        if found := re.findall(_SETBACK, chunk.data.decode(errors="replace")):
            return f" The last obstacle: {found[-1]}"
    return ""


def remote_findings(client: Client, state: State, workunit: Workunit) -> Iterator[Finding]:
    """Raises `BfsubmitError` if B-Fabric cannot be asked."""
    jobs = list(client.jobs_of([workunit.id]).values())
    executables = {executable.id for executable in workunit.executables}
    work = [job for job in jobs if job.executable_id in executables]
    others = [job for job in jobs if job.executable_id not in executables]
    submits = [job for job in others if job.action.upper() == "SUBMIT"]
    instance = client.credentials.instance
    unfinished = [job for job in submits if job.status in ("new", "running")]
    busy = custody_of(state, f"{instance}-WU{workunit.id}") is not None
    if not submits:
        yield _before_submit(others)
    for job in unfinished:
        yield from _open_submit(state, instance, job, busy=busy)
    if busy or unfinished or not submits:
        return
    if failed := [job for job in jobs if job.status == "failed"]:
        remedy = f"Mend the cause, then press Resubmit or run: resubmit --workunit {workunit.id}"
        yield Finding("failed", f"External job {_ids(failed)} failed. {remedy}")
    elif left := [job for job in work if job.status != "done"]:
        yield Finding(
            "abandoned",
            f"External job {_ids(left)} has not ended, and no run here has it. If it runs nowhere, "
            "set it to failed and press Resubmit.",
        )
    elif workunit.status != "AVAILABLE":
        yield _after_jobs(client, workunit)


def _before_submit(creators: Sequence[ExternalJob]) -> Finding:
    if job := next((job for job in reversed(creators) if job.status != "done"), None):
        cause = "the server has not started it" if job.status == "new" else "see its log"
        text = f"There is no SUBMIT job yet: the wrapper creator's job {job.id} is {job.status}"
        return Finding("no-submit-job", f"{text}; {cause}.")
    return Finding(
        "no-submit-job",
        "B-Fabric has made no SUBMIT job. Check that the application has a submitter. "
        "A workunit that was saved through the API starts none.",
    )


def _open_submit(state: State, instance: str, job: ExternalJob, *, busy: bool) -> Iterator[Finding]:
    ticket = f"{instance}-job{job.id}"
    if state.holder(ticket):
        yield from local_findings(state, overview.read_run(state, ticket))
    elif busy and (state.resolve(ticket) or _is_twin(state, instance, job)):
        return
    elif job.status == "new":
        yield Finding(
            "never-started",
            f"SUBMIT job {job.id} is new, and no submitter has noted it in {state.root}: the "
            "server never started one, or it died at once. Check the master with the doctor "
            f"command, and start it with: -j {job.id}",
        )
    else:
        yield Finding(
            "unknown-here",
            f"SUBMIT job {job.id} is running, but no run in {state.root} has it. Another host, "
            f"user or state folder may. If none does, take it up with: -j {job.id}",
        )


def _is_twin(state: State, instance: str, job: ExternalJob) -> bool:
    return job.id in ledger.submits(overview.read_run(state, f"{instance}-WU{job.client_id}"))


def _after_jobs(client: Client, workunit: Workunit) -> Finding:
    resources = client.read("resource", workunitid=workunit.id)
    statuses = {resource: (resource.get("status") or "").lower() for resource in resources}
    if open_ := [(r, status) for r, status in statuses.items() if status != "available"]:
        named = ", ".join(f"{r.id} ({r.get('name')}) is {status}" for r, status in open_[:_NAMED])
        more = f", and {len(open_) - _NAMED} more" if len(open_) > _NAMED else ""
        return Finding(
            "resource",
            f"All jobs are done, but resource {named}{more}. The workunit turns AVAILABLE when "
            "the application saves each resource as available.",
        )
    if not resources:
        text = "All jobs are done, but they saved no resource, so B-Fabric leaves the workunit"
        return Finding("no-resource", f"{text} {workunit.status}.")
    text = "All jobs are done and all resources are available, so the status"
    return Finding("status", f"{text} {workunit.status} was set by someone else or by the server.")


def _ids(jobs: Sequence[ExternalJob]) -> str:
    more = f" and {len(jobs) - _NAMED} more" if len(jobs) > _NAMED else ""
    return ", ".join(str(job.id) for job in jobs[:_NAMED]) + more
