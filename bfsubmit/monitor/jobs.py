"""Jobs and their attempts, as `status` and the page show them."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta

import attrs

from bfsubmit import units
from bfsubmit.errors import BfsubmitError
from bfsubmit.execution.entry import Entry, JobState
from bfsubmit.execution.executor import Attempt
from bfsubmit.execution.job import Resources
from bfsubmit.execution.outcome import Cause, Outcome
from bfsubmit.execution.run import Run

_URGENCY = ("failed", "running", "queued", "pending", "done")


@attrs.frozen(kw_only=True)
class AttemptView:
    """Times are seconds since the epoch."""

    id: str
    where: str
    """What finds it at the back end, such as "Slurm job 5512"."""
    node: str
    resources: str
    submitted: float
    started: float | None
    ended: float | None
    cause: str | None
    exit_code: int | None
    remark: str

    def waited(self, now: float) -> float:
        return (self.started or self.ended or now) - self.submitted

    def ran(self, now: float) -> float | None:
        return None if self.started is None else (self.ended or now) - self.started


@attrs.frozen(kw_only=True)
class JobView:
    key: str
    name: str
    external_jobs: Sequence[int]
    state: str
    remark: str
    """Why it waits, or has failed."""
    added: float
    """When it was last added to the run, as by Resubmit."""
    ended: float | None
    attempts: Sequence[AttemptView]
    current: AttemptView | None
    """The attempt that `state` speaks of."""


def job_views(run: Run, external_jobs: Mapping[str, Sequence[int]]) -> list[JobView]:
    unloadable: set[str] = set()
    views = []
    for key, entry in run.entries.items():
        attempts = [_attempt_view(run, attempt, unloadable) for attempt in entry.attempts]
        attempt = entry.attempt
        current = attempt and (entry.live or (entry.final and attempt.outcome == entry.outcome))
        views.append(
            JobView(
                key=key,
                name=entry.job.name,
                external_jobs=external_jobs.get(key, ()),
                state=entry.state.value,
                remark=_remark(run, entry),
                added=entry.added,
                ended=entry.outcome.ended if entry.final and entry.outcome else None,
                attempts=attempts,
                current=attempts[-1] if current else None,
            )
        )
    return views


def by_urgency(jobs: Sequence[JobView]) -> list[JobView]:
    return sorted(jobs, key=lambda job: _URGENCY.index(job.state))


def failures(run: Run) -> dict[str, list[str]]:
    """The keys of the failed jobs by what happened: the commonest first, mere consequences last."""
    found = defaultdict(list)
    for key, entry in run.entries.items():
        if entry.state is JobState.FAILED and entry.outcome:
            what = entry.outcome.describe(_resources(entry))
            found[entry.outcome.cause is Cause.SKIPPED, what].append(key)
    ranked = sorted(found, key=lambda group: (group[0], -len(found[group])))
    return {what: found[skipped, what] for skipped, what in ranked}


def duration(seconds: float | None) -> str:
    """The two largest units are enough to read."""
    if seconds is None:
        return ""
    return " ".join(units.format_duration(timedelta(seconds=max(seconds, 0))).split()[:2])


def moment(seconds: float | None, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return "" if seconds is None else time.strftime(pattern, time.localtime(seconds))


def _attempt_view(run: Run, attempt: Attempt, unloadable: set[str]) -> AttemptView:
    where = attempt.native_id or attempt.name
    if attempt.destination not in unloadable:
        try:
            where = run.executor(attempt.destination).describe(attempt)
        except BfsubmitError:  # its class is in another submitter's file
            unloadable.add(attempt.destination)
    outcome = attempt.outcome
    return AttemptView(
        id=attempt.id,
        where=where,
        node=attempt.node,
        resources=_asked_for(attempt.resources),
        submitted=attempt.submitted,
        started=attempt.started,
        ended=outcome.ended if outcome else None,
        cause=outcome.cause.value if outcome else None,
        exit_code=outcome.exit_code if outcome else None,
        remark=_ending(outcome, attempt.resources) if outcome else _delay(attempt),
    )


def _remark(run: Run, entry: Entry) -> str:
    if entry.live:
        return _delay(entry.live)
    if entry.outcome is None:
        return run.held
    if entry.final:
        return "" if entry.outcome.ok else _ending(entry.outcome, _resources(entry))
    return f"{_ending(entry.outcome, _resources(entry))}; it will be run again"


def _delay(attempt: Attempt) -> str:
    if attempt.stop:
        return f"is being stopped: {attempt.stop[1]}"
    return attempt.waiting if attempt.accepted else "the back end has not confirmed it"


def _ending(outcome: Outcome, resources: Resources) -> str:
    return ": ".join(filter(None, [outcome.describe(resources), outcome.detail.rstrip(".")]))


def _resources(entry: Entry) -> Resources:
    return entry.attempt.resources if entry.attempt else entry.job.resources


def _asked_for(resources: Resources) -> str:
    parts = (
        resources.queue,
        resources.cpus and f"{resources.cpus} CPU",
        resources.gpus and f"{resources.gpus} GPU",
        resources.total_memory and units.format_size(resources.total_memory),
        resources.time and units.format_duration(resources.time),
    )
    return ", ".join(part for part in parts if part)
