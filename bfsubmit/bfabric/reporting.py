"""Writing back: statuses and log entries of external jobs, and the workunit's status."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from bfsubmit.bfabric.client import BATCH, Client
from bfsubmit.bfabric.entities import ExternalJob, Workunit
from bfsubmit.bfabric.errors import Fault, Rejected
from bfsubmit.errors import BfsubmitError
from bfsubmit.slicing import sliced
from bfsubmit.text import plain

_MAX_TEXT = 20_000
_MAX_PROGRESS = 64


@attrs.frozen
class Update:
    job_id: int
    status: str | None = None
    text: str = ""

    def item(self, *, status: bool = True, text: bool = True) -> dict[str, Any]:
        item: dict[str, Any] = {"id": self.job_id}
        if status and self.status:
            item["status"] = self.status
        if text and self.text:
            item["logthis"] = clean_text(self.text)
        return item


def clean_text(text: str) -> str:
    """Fit for XML and for reading: no colour codes, control characters or secrets."""
    return plain(text)[:_MAX_TEXT]


def send(client: Client, updates: Sequence[Update]) -> dict[int, Rejected]:
    """Save the updates in order. Returns the jobs whose status B-Fabric refused.

    A status is never lost because of its text, and a job that was deleted needs none.
    """
    refused = {}
    for batch in sliced(updates, BATCH):
        try:
            results = client.try_save("externaljob", [update.item() for update in batch])
            again = [u for u, result in zip(batch, results, strict=True) if _is_refusal(result)]
        except (Fault, Rejected):
            again = list(batch)
        bare = [update for update in again if update.status]
        results = client.try_save("externaljob", [update.item(text=False) for update in bare])
        for update, result in zip(bare, results, strict=True):
            if isinstance(result, Rejected) and _is_refusal(result):
                refused[update.job_id] = result
        texts = [u.item(status=False) for u in again if u.text and u.job_id not in refused]
        with contextlib.suppress(BfsubmitError):
            client.try_save("externaljob", texts)
    return refused


def workunit_change(
    workunit: Workunit, jobs: Iterable[ExternalJob], *, busy: bool = False, remark: str = ""
) -> dict[str, Any] | None:
    """The save that makes the workunit agree with its jobs, if it needs one.

    `busy` says that the submitter still has work; `remark` stands in for the count of jobs.
    """
    executables = {executable.id for executable in workunit.executables}
    jobs = list(jobs)
    work = [job.status for job in jobs if job.executable_id in executables]
    done = work.count("done")
    change: dict[str, Any]
    if any(job.status == "failed" for job in jobs):
        change = {} if workunit.status == "FAILED" else {"status": "failed"}
    elif busy or done < len(work):
        progress = " ".join(clean_text(remark or f"{done} of {len(work)} jobs done").split())
        # The server counts UTF-16 units.
        progress = progress.encode("utf-16-le")[: 2 * _MAX_PROGRESS].decode("utf-16-le", "ignore")
        current = (workunit.status, workunit.progress) == ("PROCESSING", progress.strip())
        change = {} if current else {"status": "processing", "progress": progress}
    else:
        # The server turns this into what the resources say, such as PENDING.
        change = {"status": "available"} if workunit.status == "PROCESSING" else {}
    if not change:
        return None
    # A save without it would reset the workunit to its application's setting.
    archiving = {} if workunit.archiving is None else {"archiving": workunit.archiving}
    return {"id": workunit.id, **change, **archiving}


def save_workunits(client: Client, changes: Sequence[dict[str, Any]]) -> dict[int, Rejected]:
    """Returns those that were refused twice. Once may be a clash with another's save."""
    refused: dict[int, Rejected] = {}
    for _ in range(2):
        results = zip(changes, client.try_save("workunit", changes), strict=True)
        refused = {change["id"]: r for change, r in results if isinstance(r, Rejected)}
        changes = [change for change in changes if change["id"] in refused]
    return refused


def _is_refusal(result: object) -> bool:
    return isinstance(result, Rejected) and "There is no externaljob with id" not in str(result)
