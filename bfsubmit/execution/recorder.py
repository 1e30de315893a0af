"""Journals what a tracker has found out, with one write for each run."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

import attrs

from bfsubmit.clock import Backoff, Clock
from bfsubmit.errors import one_line
from bfsubmit.execution.entry import Entry
from bfsubmit.execution.executor import Attempt, Executor
from bfsubmit.execution.journal import Event
from bfsubmit.execution.outcome import Cause, Outcome
from bfsubmit.execution.run import Run
from bfsubmit.execution.workspace import Record
from bfsubmit.masking import mask


@attrs.define(eq=False)
class Tracked:
    run: Run
    entry: Entry
    attempt: Attempt
    doubted_since: float | None = None
    """When a poll first failed to settle an attempt that seems to have ended."""
    reason_due: float = 0


@attrs.define
class Sighting:
    """What one look has shown of an attempt."""

    tracked: Tracked
    record: Record = Record()
    events: list[Event] = attrs.field(factory=list)
    outcome: Outcome | None = None
    node: str = ""
    """Where the back end says that it ran."""


class Recorder:
    """`conclude` turns an outcome into its event; `changed` hears of each run written to."""

    def __init__(
        self,
        executor: Executor,
        clock: Clock,
        conclude: Callable[[Run, Entry, Outcome], Event],
        changed: Callable[[Run], None],
    ) -> None:
        self._executor = executor
        self._clock = clock
        self._conclude = conclude
        self._changed = changed
        self._setbacks: weakref.WeakKeyDictionary[Run, Backoff] = weakref.WeakKeyDictionary()

    def is_ready(self, run: Run) -> bool:
        """False for a while after a write to this run has failed."""
        return run not in self._setbacks or self._setbacks[run].due

    def record(self, sightings: Collection[Sighting]) -> list[Sighting]:
        """Returns those that are now in their journals."""
        sightings = [s for s in sightings if self.is_ready(s.tracked.run)]
        failed = [s.tracked.attempt.id for s in sightings if _has_output(s.outcome)]
        tails = self._executor.workspace.tails(failed)
        by_run = defaultdict(list)
        for sighting in sightings:
            by_run[sighting.tracked.run].append(sighting)
        written = [s for run, own in by_run.items() if self._write(run, own, tails) for s in own]
        self._release([s.tracked for s in written if s.outcome])
        return written

    def _write(self, run: Run, sightings: list[Sighting], tails: dict[str, str]) -> bool:
        began, revision = self._clock.now(), run.revision
        try:
            run.commit(event for sighting in sightings for event in self._events(sighting, tails))
        except Exception as error:
            run.log(f"News of the jobs cannot be recorded yet: {one_line(error)}")
            setback = self._setbacks.setdefault(run, Backoff(self._clock, 1, 60))
            setback.postpone(self._clock.now() - began)
            return False
        self._setbacks.pop(run, None)
        if run.revision != revision:
            self._changed(run)
        return True

    def _events(self, sighting: Sighting, tails: dict[str, str]) -> Iterator[Event]:
        tracked, record = sighting.tracked, sighting.record
        attempt, now = tracked.attempt, self._clock.now()
        yield from sighting.events
        # A claim with neither is one whose content is still on its way.
        if attempt.started is None and (record.started, record.exit_code) != (None, None):
            # The node's clock has whole seconds, and may differ from ours.
            started = round(min(max(record.started or now, attempt.submitted), now), 3)
            key = tracked.entry.job.key
            yield {"event": "started", "key": key, "node": record.node, "started": started}
        if outcome := sighting.outcome:
            tail = mask(tails.get(attempt.id, ""))
            outcome = attrs.evolve(outcome, tail=tail, detail=mask(outcome.detail))
            where = {"node": sighting.node} if sighting.node else {}
            yield self._conclude(tracked.run, tracked.entry, outcome) | where

    def _release(self, concluded: Collection[Tracked]) -> None:
        try:
            if concluded:
                self._executor.release([tracked.attempt for tracked in concluded])
        except Exception as error:
            for run in {tracked.run for tracked in concluded}:
                run.log(f"{self._executor.title} did not release ended jobs: {one_line(error)}")


def _has_output(outcome: Outcome | None) -> bool:
    """Whether it is a failure whose output can be asked for."""
    if outcome is None or outcome.never_started:
        return False
    return outcome.cause not in (Cause.SUCCESS, Cause.UNKNOWN)
