"""Steps 1, 2, 4 and 5: is this a submitter's job, and for which workunit?"""

import contextlib

import attrs

from bfsubmit.bfabric import reporting
from bfsubmit.bfabric.entities import Executable, ExternalJob, Workunit
from bfsubmit.errors import Refusal
from bfsubmit.flow.site import Exit, Site

FINISHED = ("done", "failed", "resubmitted")
APPEARS_WITHIN = 15
"""The server starts us before it commits the job, so its row may be this many seconds late."""


@attrs.frozen
class Accepted:
    workunit_id: int
    workunit: Workunit | None
    """What was read on the way, so that it need not be read again."""


def accept(site: Site, job: ExternalJob) -> Accepted | Exit:
    """A job that is not ours is left as it is."""
    if job.action.upper() != "SUBMIT":  # 2
        return Exit(2, f"External job {job.id} is not a submitter's: its action is {job.action}.")
    for_workunit = job.client_class.lower() == "workunit"  # 4, 5
    workunit = None
    # A refusal here is met again, and reported, when the run is opened.
    with contextlib.suppress(Refusal):
        if for_workunit and job.status not in FINISHED:
            workunit = site.client.workunit(job.client_id)
    # A wrapper creator may give its executables' jobs the action SUBMIT too.
    if (context := _context(site, job, workunit)) != "SUBMITTER":
        reason = f"its executable's context is {context}"
        return Exit(2, f"External job {job.id} is not a submitter's: {reason}.")
    if job.status in FINISHED:
        return finished(job)
    if not for_workunit:
        return turn_away(site, job, f"A submitter needs a workunit, not a {job.client_class}.")
    holder = site.state.holder(site.run_id(job.client_id))
    if holder and holder["scope"] != site.scope:
        other = holder["scope"].rpartition("@")[0]
        reason = (
            f"The submitter {other} is still running this workunit. Resubmit when it has ended."
        )
        return turn_away(site, job, reason) if job.status == "new" else Exit(2, reason)
    return Accepted(job.client_id, workunit)


def missing(site: Site, job_id: int) -> Exit:
    return Exit(2, f"There is no external job {job_id} at {site.client.credentials.base_url}.")


def finished(job: ExternalJob) -> Exit:
    return Exit(int(job.status != "done"), f"External job {job.id} is {job.status} already.")


def turn_away(site: Site, job: ExternalJob, reason: str) -> Exit:
    for rejection in reporting.send(
        site.client, [reporting.Update(job.id, "failed", reason)]
    ).values():
        raise rejection
    return Exit(1, reason)


def _context(site: Site, job: ExternalJob, workunit: Workunit | None) -> str:
    if job.executable_id is None:
        return "unknown"
    if workunit and job.executable_id == workunit.submitter_executable_id:
        return "SUBMITTER"
    found = site.client.read("executable", id=job.executable_id)
    return Executable.of(found[0]).context if found else "unknown"
