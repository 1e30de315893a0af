"""What a state folder says of its runs, with no word from B-Fabric. Nothing here writes."""

import contextlib
import re
from collections.abc import Iterator, Mapping

from bfsubmit.errors import BfsubmitError, one_line
from bfsubmit.execution.run import Run
from bfsubmit.execution.state import State
from bfsubmit.files import names_in
from bfsubmit.flow import ledger
from bfsubmit.monitor.summary import Background, Summary


def read_run(state: State, run_id: str) -> Run:
    """Raises `BfsubmitError` whatever is wrong with the journal."""
    try:
        run = Run(state.run_folder(run_id))
    except BfsubmitError:
        raise
    except Exception as error:
        path = state.run_folder(run_id) / "journal.jsonl"
        raise BfsubmitError(f"{path} cannot be read: {one_line(error)}") from None
    if run.created is None and run_id not in state.active():
        raise BfsubmitError(f"The journal in {run.folder} is missing, empty or damaged.")
    return run


def workunit_of(run_id: str) -> int | None:
    return ledger.workunit_id(run_id) if re.fullmatch(r"\w+-WU[0-9]+", run_id) else None


def submit_job_of(ticket: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"\w+-job([0-9]+)", ticket)) else None


def title_of(run_id: str, run: Run | None = None) -> str:
    if job_id := submit_job_of(run_id):
        return f"SUBMIT job {job_id}"
    number = workunit_of(run_id)
    name = run.notes.get("workunit", {}).get("name") if run else None
    return ": ".join(filter(None, [f"Workunit {number}" if number else run_id, name]))


def background_of(run: Run) -> Background:
    if not (submits := list(ledger.submits(run).values())):
        return Background()
    workunit = ledger.workunit(run)
    facts = {
        "Application": workunit.application.name,
        "Container": str(workunit.container.id or ""),
        "Created by": workunit.created_by,
        "SUBMIT job": ", ".join(str(submit.id) for submit in submits),
    }
    last = submits[-1]
    # A failed job tells its own cause.
    explained = any(e.outcome and not e.outcome.ok for e in run.entries.values())
    return Background(
        facts={name: value for name, value in facts.items() if value},
        external_jobs=ledger.targets(run),
        unreported=any(submit.status is None for submit in submits),
        failure=last.failure or (last.message if last.status and not explained else ""),
        published=run.notes.get("page", ""),
    )


def summary_of(run: Run) -> Summary:
    return Summary.of(run, title_of(run.id, run), background_of(run))


def summaries(
    state: State, latest: int | None, at_hand: Mapping[str, Run] | None = None
) -> tuple[list[Summary], int]:
    """All unfinished work, then the `latest` finished runs, and how many older ones there are."""
    active, ends = set(state.active()), state.finished()
    finished = sorted(ends.keys() - active, key=ends.__getitem__, reverse=True)
    found = [_summary(state, item, (at_hand or {}).get(item)) for item in active]
    found.sort(key=lambda summary: -(summary.started or float("inf")))
    shown = finished[:latest]
    return found + [_summary(state, run_id) for run_id in shown], len(finished) - len(shown)


def _summary(state: State, run_id: str, run: Run | None = None) -> Summary:
    if not run and (kept := Summary.kept(state.run_folder(run_id))):
        return kept
    try:
        return summary_of(run or read_run(state, run_id))
    except Exception as error:
        return Summary(
            id=run_id, title=title_of(run_id), state="unreadable", remark=one_line(error)
        )


def find_job(state: State, instance: str | None, job_id: int) -> tuple[str, str | None] | None:
    """The run or ticket of an external job, and its job's key unless it is a SUBMIT job.

    With no `instance`, any B-Fabric's will do.
    """
    names = [f"{instance}-job{job_id}"] if instance else names_in(state.root / "aliases")
    for name in names:
        if name.endswith(f"-job{job_id}") and (run_id := state.resolve(name)):
            return run_id, None
    # Far cheaper than a replay of each journal.
    target = re.compile(rb'"name": "targets".*[\[ ]%d[,\]]' % job_id)
    for item in _newest_first(state):
        if not item.startswith(instance or ""):
            continue
        if submit_job_of(item) == job_id:
            return item, None
        with contextlib.suppress(OSError):
            if target.search((state.run_folder(item) / "journal.jsonl").read_bytes()):
                for key, ids in ledger.targets(read_run(state, item)).items():
                    if job_id in ids:
                        return item, key
    return None


def find_workunit(state: State, instance: str | None, workunit_id: int) -> str | None:
    runs = (run_id for run_id in _newest_first(state) if run_id.startswith(instance or ""))
    return next((run_id for run_id in runs if run_id.endswith(f"-WU{workunit_id}")), None)


def _newest_first(state: State) -> Iterator[str]:
    yield from state.active()
    ends = state.finished()
    yield from sorted(ends, key=ends.__getitem__, reverse=True)
