"""Follows the live attempts at one destination, for all runs at once."""

import contextlib
import traceback
from collections.abc import Collection, Iterator, Mapping

from bfsubmit import units
from bfsubmit.clock import Backoff, Clock
from bfsubmit.errors import BfsubmitError, one_line
from bfsubmit.execution import witnesses
from bfsubmit.execution.entry import Entry
from bfsubmit.execution.executor import Executor, Phase, Status
from bfsubmit.execution.journal import Event
from bfsubmit.execution.outcome import Cause, Outcome
from bfsubmit.execution.recorder import Recorder, Sighting, Tracked
from bfsubmit.execution.run import Run
from bfsubmit.execution.workspace import Record
from bfsubmit.masking import mask

REASON_AFTER = 10
"""Seconds in the queue before its reason is worth telling."""
REASON_INTERVAL = 600
"""A reason that keeps changing is told at most this often."""

_NO_RECORD = Record()


class Tracker:
    """Reads markers often, asks about doubtful attempts soon, and lists everything seldom."""

    def __init__(self, executor: Executor, clock: Clock, recorder: Recorder) -> None:
        self.tracked: dict[str, Tracked] = {}
        self._executor = executor
        self._clock = clock
        self._recorder = recorder
        self._unread: dict[str, bool] = {}
        self._urgent: set[str] = set()
        self._troubled: dict[str, str] = {}
        self._heard_at = clock.now()
        interval = executor.poll_interval.total_seconds()
        self._listing = Backoff(clock, min(1, interval), interval)
        self._inquiry = Backoff(clock, min(0.05, interval), min(5, interval))
        self._look = Backoff(clock, 0)
        self._outages = {part: Backoff(clock, 1, 60) for part in ("markers", "poll")}

    def track(self, run: Run, entry: Entry, *, adopted: bool = False) -> None:
        attempt = entry.attempts[-1]
        due = attempt.submitted + REASON_AFTER
        if not self.tracked:
            self._heard_at = self._clock.now()
            self._listing.reset()
            self._listing.postpone()
        self.tracked[attempt.id] = Tracked(run, entry, attempt, reason_due=due)
        if adopted:
            # The last owner may have taken the markers and died.
            self._unread[attempt.id] = False
        if attempt.stop or not attempt.accepted:
            self.hurry(attempt.id)

    def forget(self, attempt_id: str) -> None:
        self.tracked.pop(attempt_id, None)
        self._unread.pop(attempt_id, None)
        self._urgent.discard(attempt_id)

    def hurry(self, attempt_id: str) -> None:
        """Ask the back end about this attempt soon, and again until the matter is settled."""
        if attempt_id not in self._urgent:
            self._urgent.add(attempt_id)
            self._inquiry.restart()
            if len(self._urgent) == 1:
                self._inquiry.reset()

    def step(self) -> None:
        if self.tracked and self._look.due and self._outages["markers"].due:
            with self._guarded("markers"):
                self._read_markers()
        if self.tracked and self._outages["poll"].due:
            if self._listing.due:
                self._poll(list(self.tracked), self._listing, duty=0.01)
            elif self._urgent and self._inquiry.due:
                self._poll(sorted(self._urgent), self._inquiry, duty=0.2)
            if "poll" in self._troubled:
                self._write_off()

    def _write_off(self) -> None:
        """End the cancelled attempts at a destination that seems to be gone for good."""
        limit = self._executor.written_off_after
        if not limit or self._clock.now() - self._heard_at < limit.total_seconds():
            return
        detail = (
            f"it was cancelled, but its host has not answered for {units.format_duration(limit)}, "
            "so it may still be running"
        )
        outcome = Outcome(cause=Cause.UNKNOWN, detail=detail)
        cancelled = (t for t in self.tracked.values() if t.attempt.cancelled)
        self._record([Sighting(tracked, outcome=outcome) for tracked in cancelled])

    def _read_markers(self) -> None:
        workspace = self._executor.workspace
        for attempt_id, is_end in workspace.take_markers(self.tracked).items():
            self._unread[attempt_id] = is_end or self._unread.get(attempt_id, False)
        self._look.postpone(workspace.marker_interval)
        news = [a for a in self._unread if self._recorder.is_ready(self.tracked[a].run)]
        sightings = []
        for attempt_id, record in workspace.records(news).items():
            sightings.append(sighting := Sighting(self.tracked[attempt_id], record))
            if record.exit_code is not None and not self._executor.awaits_verdict(record):
                sighting.outcome = witnesses.recorded_outcome(
                    sighting.tracked.attempt, record, None
                )
            elif record.exit_code is not None or self._unread[attempt_id]:
                self.hurry(attempt_id)
        for sighting in self._record(sightings):
            self._unread.pop(sighting.tracked.attempt.id, None)

    def _poll(self, ids: list[str], timer: Backoff, *, duty: float) -> None:
        began = self._clock.now()
        with self._guarded("poll"):
            # The order matters: a task that the listing misses has written all it ever will.
            statuses = self._executor.poll([self.tracked[i].attempt for i in ids])
            self._heard_at = self._clock.now()
            wanted = [i for i in ids if self._needs_record(i, statuses.get(i))]
            records = self._executor.workspace.records(wanted)
            hopeless = [i for i, record in records.items() if self._gives_up(i, record, statuses)]
            if self._executor.shares_claims:
                free = [i for i in hopeless if not records[i].withdrawn]
                records |= self._executor.workspace.withdraw(free)
            self._weigh(ids, statuses, records, set(hopeless))
            # A back end that is slow to answer is asked less often.
            longest = 4 * self._executor.poll_interval.total_seconds()
            timer.postpone(min((self._clock.now() - began) / duty, longest))

    def _needs_record(self, attempt_id: str, status: Status | None) -> bool:
        tracked = self.tracked[attempt_id]
        if status is None or attempt_id in self._urgent:
            return True
        if status.phase is Phase.QUEUED:
            return tracked.attempt.started is not None or self._waited_out(tracked)
        return status.phase is not Phase.RUNNING or tracked.attempt.started is None

    def _gives_up(self, attempt_id: str, record: Record, statuses: Mapping[str, Status]) -> bool:
        """Whether to make sure that an attempt which has not started never does."""
        tracked, status = self.tracked[attempt_id], statuses.get(attempt_id)
        if record.claimed or tracked.attempt.started is not None:
            return False
        if _is_live(status):
            return bool(tracked.attempt.stop) or self._waited_out(tracked, status)
        return self._is_over(tracked, record, status)

    def _waited_out(self, tracked: Tracked, status: Status | None = None) -> bool:
        limit = tracked.entry.job.retry.max_wait
        if limit is None or (status and status.phase is not Phase.QUEUED):
            return False
        return self._clock.now() - tracked.attempt.submitted >= limit.total_seconds()

    def _is_over(self, tracked: Tracked, record: Record, status: Status | None) -> bool:
        """Whether there is no more to wait for, for an attempt that the back end has let go."""
        attempt = tracked.attempt
        if witnesses.verdict_of(status) or record.withdrawn:
            return True
        if attempt.accepted or record.claimed:
            return bool(attempt.stop) or self._outlasted_grace(tracked)
        if not self._executor.shares_claims and not self._outlasted_grace(tracked):
            return False
        return self._clock.now() - attempt.submitted >= self._executor.visible_after.total_seconds()

    def _outlasted_grace(self, tracked: Tracked) -> bool:
        if tracked.doubted_since is None:
            tracked.doubted_since = self._clock.now()
        return self._clock.now() - tracked.doubted_since >= self._executor.grace.total_seconds()

    def _weigh(
        self,
        ids: Collection[str],
        statuses: Mapping[str, Status],
        records: Mapping[str, Record],
        hopeless: Collection[str],
    ) -> None:
        sightings, doomed = [], []
        for attempt_id in ids:
            tracked, status = self.tracked[attempt_id], statuses.get(attempt_id)
            sighting = Sighting(tracked, records.get(attempt_id, _NO_RECORD))
            given_up = attempt_id in hopeless
            if status:
                tracked.attempt.native_id = status.id or tracked.attempt.native_id
                waited = given_up and not sighting.record.claimed
                sighting.events += self._news(tracked, status, waited=waited)
                sighting.node = status.node
            if sighting.record.exit_code is not None:
                sighting.outcome = self._recorded_end(tracked, sighting.record, status)
                # A back end may have put the task in its queue again.
                doomed += [tracked.attempt] if sighting.outcome and _is_waiting(status) else []
            elif _is_live(status):
                self._follow(sighting)
                doomed += [tracked.attempt] if tracked.attempt.stop else []
            elif given_up and sighting.record.claimed:
                tracked.doubted_since = None  # it has started since the listing
            elif given_up or sighting.record.claimed or tracked.attempt.started is not None:
                sighting.outcome = self._unrecorded_end(tracked, sighting.record, status)
            else:
                self.hurry(attempt_id)  # even if its time has just run out: the claim comes first
            if attempt_id in records or sighting.events:
                sightings.append(sighting)
        self._record(sightings)
        if doomed:
            self._executor.cancel(doomed)

    def _recorded_end(
        self, tracked: Tracked, record: Record, status: Status | None
    ) -> Outcome | None:
        doubtful, verdict = self._executor.awaits_verdict(record), witnesses.verdict_of(status)
        # The command may get the back end's signal, and end, before the wrapper does.
        if status and status.cause and (doubtful or record.stopped):
            verdict = status.cause, status.reason
        silent = not status or status.phase not in (Phase.ENDED, Phase.STUCK)
        if silent and doubtful and not self._outlasted_grace(tracked):
            self.hurry(tracked.attempt.id)
            return None
        return witnesses.recorded_outcome(tracked.attempt, record, verdict)

    def _unrecorded_end(
        self, tracked: Tracked, record: Record, status: Status | None
    ) -> Outcome | None:
        if not self._is_over(tracked, record, status):
            self.hurry(tracked.attempt.id)
            return None
        return witnesses.unrecorded_outcome(tracked.attempt, record, witnesses.verdict_of(status))

    def _follow(self, sighting: Sighting) -> None:
        """A live attempt needs no special attention, unless it is being ended."""
        tracked = sighting.tracked
        tracked.doubted_since = None
        if tracked.attempt.stop or any(event["event"] == "stopping" for event in sighting.events):
            self.hurry(tracked.attempt.id)
        else:
            self._urgent.discard(tracked.attempt.id)

    def _news(self, tracked: Tracked, status: Status, *, waited: bool) -> Iterator[Event]:
        attempt, key = tracked.attempt, tracked.entry.job.key
        reason = mask(status.reason)
        if not attempt.accepted:
            yield {"event": "accepted", "ids": {key: attempt.native_id}}
        if attempt.stop:
            return
        limit = tracked.entry.job.retry.max_wait
        if status.phase is Phase.STUCK:
            yield stopping(key, status.cause or Cause.NOT_STARTED, reason)
        elif status.phase is Phase.QUEUED and waited and limit:
            why = reason or attempt.waiting or "no reason given"
            yield stopping(
                key, Cause.WAITED, f"still queued after {units.format_duration(limit)} ({why})"
            )
        elif status.phase is Phase.QUEUED and reason not in ("", attempt.waiting):
            if self._clock.now() < tracked.reason_due:
                return
            tracked.reason_due = self._clock.now() + REASON_INTERVAL
            yield {"event": "waiting", "key": key, "reason": reason}

    def _record(self, sightings: Collection[Sighting]) -> list[Sighting]:
        written = self._recorder.record(sightings)
        for sighting in written:
            if sighting.outcome:
                self.forget(sighting.tracked.attempt.id)
        return written

    @contextlib.contextmanager
    def _guarded(self, part: str) -> Iterator[None]:
        """Whatever goes wrong here means "could not ask", and never decides a job's fate."""
        began = self._clock.now()
        try:
            yield
        except Exception as error:
            self._outages[part].postpone(self._clock.now() - began)
            trouble = mask(f"{self._executor.title} cannot be asked: {one_line(error)}")
            expected = isinstance(error, BfsubmitError | OSError)
            if self._troubled.get(part) != trouble:
                self._troubled[part] = trouble
                self._report(trouble, "" if expected else "\n" + traceback.format_exc())
        else:
            self._outages[part].reset()
            if self._troubled.pop(part, None) or part == "poll":
                self._report(next(iter(self._troubled.values()), ""))

    def _report(self, trouble: str, details: str = "") -> None:
        for run in {tracked.run for tracked in self.tracked.values()}:
            if run.trouble != trouble:
                run.log((trouble or f"{self._executor.title} answers again.") + details)
                with contextlib.suppress(OSError):
                    run.commit([{"event": "trouble", "reason": trouble}])


def stopping(key: str, cause: Cause, detail: str) -> Event:
    """The event that has the supervisor end a live attempt."""
    return {"event": "stopping", "key": key, "cause": cause.value, "detail": detail}


def _is_waiting(status: Status | None) -> bool:
    return status is not None and status.phase in (Phase.QUEUED, Phase.STUCK)


def _is_live(status: Status | None) -> bool:
    return status is not None and status.phase is not Phase.ENDED
