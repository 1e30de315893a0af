"""Step 14: the SUBMIT job's own verdict."""

from typing import Self

import attrs

from bfsubmit.bfabric.entities import ExternalJob
from bfsubmit.bfabric.reporting import Update
from bfsubmit.errors import Unavailable
from bfsubmit.execution.entry import Result
from bfsubmit.execution.outcome import Cause
from bfsubmit.execution.run import Run
from bfsubmit.flow import ledger
from bfsubmit.flow.ledger import Submit
from bfsubmit.flow.site import FAULTS, Site, explain
from bfsubmit.hooks import Report
from bfsubmit.masking import mask


@attrs.frozen
class Verdict:
    submit: Submit
    done: bool
    message: str
    results: list[Result]

    @property
    def update(self) -> Update:
        return Update(self.submit.id, "done" if self.done else "failed", self.message)

    def remarking(self, remark: str) -> Self:
        return attrs.evolve(self, message=f"{self.message} {remark}")


def due(run: Run) -> list[Submit]:
    """The open SUBMIT jobs whose jobs have all ended."""
    # Jobs mostly end in order, so an unfinished one is found at once from the back.
    opened = ledger.open_submits(run)
    return [s for s in opened if all(run.entries[key].final for key in reversed(s.keys))]


def decide(site: Site, run: Run, submit: Submit, job: ExternalJob | None) -> Verdict:
    entries = (run.entries[key] for key in submit.keys)
    results = [run.result(entry, entry.outcome) for entry in entries if entry.outcome]
    if submit.failure:
        return Verdict(submit, False, submit.failure, results)
    message = _summary(results)
    if job and job.status == "failed":
        return Verdict(submit, False, message, results)
    try:
        done = bool(site.hooks.verdict(ledger.workunit(run), results)) if results else True
    except Unavailable:
        raise
    except FAULTS as error:
        done, message = False, explain(run, error)
    return Verdict(submit, done, message, results)


def conclude(site: Site, run: Run, verdict: Verdict) -> None:
    """B-Fabric has the verdict. The hook comes after the journal, so that it is never repeated."""
    submit, message = verdict.submit, mask(verdict.message)
    ok = verdict.done and all(result.ok for result in verdict.results)
    run.commit([submit.saved(status=2 if submit.misconfigured else int(not ok), message=message)])
    run.log(f"SUBMIT job {submit.id} is {verdict.update.status}: {message}")
    if not submit.twin:
        report = Report(job_id=submit.id, ok=ok, message=message, results=verdict.results)
        try:
            site.hooks.on_run_end(ledger.workunit(run), report)
        except FAULTS as error:
            run.log(f"on_run_end failed: {explain(run, error)}")


def _summary(results: list[Result]) -> str:
    if not results:
        return "Nothing had to be run: every job is done or under way."
    failed = [result for result in results if not result.ok]
    if not failed:
        return "The job is done." if len(results) == 1 else f"All {len(results)} jobs are done."
    ranks = {Cause.REFUSED: 0, Cause.SKIPPED: 2}
    first = min(failed, key=lambda result: ranks.get(result.outcome.cause, 1))
    if len(results) == 1:
        return first.message
    return f"{len(failed)} of {len(results)} jobs failed. {first.message}"
