"""The default answer to "run it again?", and with what."""

import attrs

from bfsubmit.execution.entry import Entry
from bfsubmit.execution.job import Resources
from bfsubmit.execution.outcome import Cause, Outcome

FALSE_STARTS = 3
"""How often a back end may accept a job and then not start it."""
UNCLEAR_SUBMITS = 20
"""Crashes and time-outs are not the job's fault, so they get a far higher bound."""

FINAL = frozenset({Cause.SUCCESS, Cause.CANCELLED, Cause.UNKNOWN, Cause.WAITED, Cause.REFUSED})
"""Never retried, whatever a hook says. An unknown attempt may still be running."""


def wants_retry(entry: Entry, outcome: Outcome) -> bool:
    """For the entry's live attempt, which has ended with `outcome`."""
    if not outcome.never_started:
        return entry.runs <= entry.job.retry.count
    *earlier, latest = entry.attempts[entry.earlier :]
    alike = sum(
        bool(attempt.outcome and attempt.outcome.never_started)
        for attempt in earlier
        if attempt.accepted == latest.accepted
    )
    return alike + 1 < (FALSE_STARTS if latest.accepted else UNCLEAR_SUBMITS)


def grown(entry: Entry, outcome: Outcome) -> Resources:
    """The next attempt's resources."""
    resources, policy = entry.resources, entry.job.retry
    if outcome.cause is Cause.MEMORY and resources.memory and resources.total_memory:
        ceiling = policy.max_memory / resources.total_memory if policy.max_memory else None
        factor = _bounded(policy.memory_factor, ceiling)
        return attrs.evolve(resources, memory=int(resources.memory * factor))
    if outcome.cause is Cause.TIME and resources.time:
        ceiling = policy.max_time / resources.time if policy.max_time else None
        return attrs.evolve(resources, time=resources.time * _bounded(policy.time_factor, ceiling))
    return resources


def _bounded(factor: float, ceiling: float | None) -> float:
    return max(1, min(factor, ceiling or factor))
