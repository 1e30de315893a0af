"""B-Fabric has no cancel. Its only signs are a `failed` SUBMIT job and a deleted workunit."""

from collections.abc import Collection, Iterable, Mapping

from bfsubmit.bfabric.client import Client
from bfsubmit.bfabric.entities import ExternalJob
from bfsubmit.execution.run import Run
from bfsubmit.execution.supervisor import Supervisor
from bfsubmit.flow import ledger
from bfsubmit.flow.ledger import Submit

INTERVAL = 120
"""Seconds between two looks for those signs."""


def cancel(supervisor: Supervisor, run: Run, submits: Iterable[Submit], reason: str) -> None:
    """End the jobs of these SUBMIT jobs, which then fail."""
    for submit in submits:
        if not submit.failure:
            supervisor.cancel(run, submit.keys, reason)
            run.commit([submit.saved(failure=f"The run was cancelled: {reason}.")])
            supervisor.wake(run)


def notice_failed(supervisor: Supervisor, run: Run, jobs: Mapping[int, ExternalJob]) -> bool:
    """Cancel the open SUBMIT jobs that someone has set to `failed`, and say if there are any."""
    failed = [s for s in ledger.open_submits(run) if s.id in jobs and jobs[s.id].status == "failed"]
    cancel(supervisor, run, failed, "its SUBMIT job was set to failed in B-Fabric")
    return bool(failed)


def look(client: Client, runs: Collection[Run]) -> tuple[dict[int, ExternalJob], set[int]]:
    """The SUBMIT jobs that are `failed`, and the workunits that are deleted."""
    ids = [submit.id for run in runs for submit in ledger.open_submits(run)]
    # With the filter, this finds nothing as a rule, and so writes to no job's log.
    failed = client.jobs(id=ids, status="failed")
    workunits = {ledger.workunit_id(run.id) for run in runs}
    missing = workunits - client.outlines(workunits).keys()
    # A workunit that we may no longer read is missing too, but its jobs are not.
    return failed, missing - {job.client_id for job in client.jobs_of(missing).values()}
