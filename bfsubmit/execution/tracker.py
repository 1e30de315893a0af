"""Follows the live attempts at one destination, for all runs at once."""

import contextlib
import traceback
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping

import attrs

from bfsubmit import units
from bfsubmit.clock import Backoff, Clock
from bfsubmit.errors import BfsubmitError, one_line
from bfsubmit.execution import witnesses
from bfsubmit.execution.entry import Entry
from bfsubmit.execution.executor import Attempt, Executor, Phase, Status
from bfsubmit.execution.journal import Event
from bfsubmit.execution.outcome import Cause, Outcome
from bfsubmit.execution.run import Run
from bfsubmit.execution.workspace import Record
from bfsubmit.masking import mask

REASON_AFTER = 10
"""Seconds in the queue before its reason is worth telling."""
REASON_INTERVAL = 600
"""A reason that keeps changing is told at most this often."""

_NO_RECORD = Record()


@attrs.define(eq=False)
class Tracked:
    run: Run
    entry: Entry
    attempt: Attempt
    doubted_since: float | None = None
    """When a poll first failed to settle an attempt that seems to have ended."""
    reason_due: float = 0


class Tracker:
    """Reads markers often, asks about doubtful attempts soon, and lists everything seldom.

    `conclude` turns an outcome into its event; `changed` hears of every run that was written to.
    """

    def __init__(
        self,
        executor: Executor,
        clock: Clock,
        conclude: Callable[[Run, Entry, Outcome], Event],
        changed: Callable[[Run], None],
    ) -> None:
        self.tracked: dict[str, Tracked] = {}
        self._executor = executor
        self._clock = clock
        self._conclude = conclude
        self._changed = changed
        self._unread: dict[str, bool] = {}
        self._urgent: set[str] = set()
        self._setbacks: weakref.WeakKeyDictionary[Run, Backoff] = weakref.WeakKeyDictionary()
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
        stops = {i: tracked.attempt.stop for i, tracked in self.tracked.items()}
        ids = [i for i, stop in stops.items() if stop and stop[0] is Cause.CANCELLED]
        outcome = Outcome(cause=Cause.UNKNOWN, detail=detail)
        self._journal(dict.fromkeys(ids, _NO_RECORD), {}, dict.fromkeys(ids, outcome))

    def _read_markers(self) -> None:
        workspace = self._executor.workspace
        for attempt_id, is_end in workspace.take_markers(self.tracked).items():
            self._unread[attempt_id] = is_end or self._unread.get(attempt_id, False)
        self._look.postpone(workspace.marker_interval)
        news = {a: end for a, end in self._unread.items() if self._may(self.tracked[a].run)}
        if not news:
            return
        records = workspace.records(news)
        outcomes = {}
        for attempt_id, record in records.items():
            attempt = self.tracked[attempt_id].attempt
            if record.exit_code is not None and not self._executor.awaits_verdict(record):
                outcomes[attempt_id] = witnesses.recorded_outcome(attempt, record, None)
            elif record.exit_code is not None or news[attempt_id]:
                self.hurry(attempt_id)
        for attempt_id in news.keys() - self._journal(records, {}, outcomes):
            self._unread.pop(attempt_id, None)

    def _may(self, run: Run) -> bool:
        return run not in self._setbacks or self._setbacks[run].due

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
        events: dict[str, list[Event]] = {}
        outcomes: dict[str, Outcome] = {}
        doomed = []
        for attempt_id in ids:
            tracked, status = self.tracked[attempt_id], statuses.get(attempt_id)
            attempt, record = tracked.attempt, records.get(attempt_id, _NO_RECORD)
            verdict = witnesses.verdict_of(status)
            if status:
                attempt.native_id = status.id or attempt.native_id
                waited = attempt_id in hopeless and not record.claimed
                events[attempt_id] = list(self._news(tracked, status, waited=waited))
            if record.exit_code is not None:
                doubtful = self._executor.awaits_verdict(record)
                # The command may get the back end's signal, and end, before the wrapper does.
                if status and status.cause and (doubtful or record.stopped):
                    verdict = status.cause, status.reason
                silent = not status or status.phase not in (Phase.ENDED, Phase.STUCK)
                if not (silent and doubtful) or self._outlasted_grace(tracked):
                    outcomes[attempt_id] = witnesses.recorded_outcome(attempt, record, verdict)
                    # A back end may have put the task in its queue again.
                    doomed += [attempt] if status and status.phase in _WAITING else []
                else:
                    self.hurry(attempt_id)
            elif _is_live(status):
                tracked.doubted_since = None
                if attempt.stop or any(e["event"] == "stopping" for e in events[attempt_id]):
                    doomed += [attempt] if attempt.stop else []
                    self.hurry(attempt_id)
                else:
                    self._urgent.discard(attempt_id)
            elif attempt_id in hopeless and record.claimed:
                # It has started since the listing.
                tracked.doubted_since = None
            elif self._is_over(tracked, record, status):
                outcomes[attempt_id] = witnesses.unrecorded_outcome(attempt, record, verdict)
            else:
                self.hurry(attempt_id)
        self._journal(records, events, outcomes, statuses)
        if doomed:
            self._executor.cancel(doomed)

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

    def _journal(
        self,
        records: Mapping[str, Record],
        events: Mapping[str, list[Event]],
        outcomes: Mapping[str, Outcome],
        statuses: Mapping[str, Status] | None = None,
    ) -> list[str]:
        """One write for each run. Returns the attempts whose run could not be written to."""
        failed = [i for i, outcome in outcomes.items() if not (outcome.ok or outcome.never_started)]
        tails = self._executor.workspace.tails(
            [i for i in failed if outcomes[i].cause is not Cause.UNKNOWN]
        )
        by_run = defaultdict(list)
        for attempt_id in dict.fromkeys([*records, *(i for i in events if events[i])]):
            by_run[self.tracked[attempt_id].run].append(attempt_id)
        unwritten, concluded = [], []
        for run, ids in by_run.items():
            if not self._may(run):
                unwritten += ids
                continue
            began = self._clock.now()
            try:
                batch: list[Event] = []
                for attempt_id in ids:
                    tracked = self.tracked[attempt_id]
                    batch += events.get(attempt_id, ())
                    batch += self._start(tracked, records.get(attempt_id, _NO_RECORD))
                    if outcome := outcomes.get(attempt_id):
                        outcome = attrs.evolve(
                            outcome,
                            tail=mask(tails.get(attempt_id, "")),
                            detail=mask(outcome.detail),
                        )
                        status = (statuses or {}).get(attempt_id)
                        where = {"node": status.node} if status and status.node else {}
                        batch.append(self._conclude(run, tracked.entry, outcome) | where)
                run.commit(batch)
            except Exception as error:
                run.log(f"News of the jobs cannot be recorded yet: {one_line(error)}")
                setback = self._setbacks.setdefault(run, Backoff(self._clock, 1, 60))
                setback.postpone(self._clock.now() - began)
                unwritten += ids
                continue
            self._setbacks.pop(run, None)
            for attempt_id in outcomes.keys() & ids:
                concluded.append(self.tracked[attempt_id])
                self.forget(attempt_id)
            if batch:
                self._changed(run)
        self._release(concluded)
        return unwritten

    def _release(self, concluded: Collection[Tracked]) -> None:
        try:
            if concluded:
                self._executor.release([tracked.attempt for tracked in concluded])
        except Exception as error:
            for run in {tracked.run for tracked in concluded}:
                run.log(f"{self._executor.title} did not release ended jobs: {one_line(error)}")

    def _start(self, tracked: Tracked, record: Record) -> list[Event]:
        if not record.claimed or tracked.attempt.started is not None:
            return []
        key, now = tracked.entry.job.key, self._clock.now()
        if record.started is None and record.exit_code is None:
            return []  # the claim's content is still on its way
        # The node's clock has whole seconds, and may differ from ours.
        started = round(min(max(record.started or now, tracked.attempt.submitted), now), 3)
        return [{"event": "started", "key": key, "node": record.node, "started": started}]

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


_WAITING = (Phase.QUEUED, Phase.STUCK)


def _is_live(status: Status | None) -> bool:
    return status is not None and status.phase is not Phase.ENDED
