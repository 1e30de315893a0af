"""Submits the jobs that are ready: files, then the journal, then the back end."""

import contextlib
import errno
import itertools
import re
import secrets
import traceback
import weakref
from collections.abc import Callable, Collection, Sequence

import attrs

from bfsubmit import units
from bfsubmit.clock import Backoff, Clock
from bfsubmit.errors import BfsubmitError, Unavailable, one_line
from bfsubmit.execution.entry import Entry
from bfsubmit.execution.executor import (
    Accepted,
    Deferred,
    Executor,
    Refused,
    Reply,
    Submission,
    Unclear,
)
from bfsubmit.execution.job import Resources
from bfsubmit.execution.journal import Event
from bfsubmit.execution.outcome import Cause, Outcome
from bfsubmit.execution.run import Kind, Run, ended
from bfsubmit.execution.slots import Slots, slot_key
from bfsubmit.execution.state import State
from bfsubmit.execution.wrapper import submission_files
from bfsubmit.masking import mask

_LASTING_ERRORS = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)


def unique_name(label: str) -> str:
    """Legal on every back end: Grid Engine is the strictest."""
    word = re.sub(r"[^A-Za-z0-9]+", "-", label).strip("-")[:40]
    return f"{word if word[:1].isalpha() else 'job' + word}-{secrets.token_hex(6)}"


@attrs.define
class _Congestion:
    """A destination has no room for jobs of some kind."""

    backoff: Backoff
    since: float | None = None
    """Since when it has taken nothing."""
    batch: int = 1
    reason: str = ""


class Dispatcher:
    """`submitted` hears of each entry that has a new live attempt."""

    def __init__(self, state: State, clock: Clock, submitted: Callable[[Run, Entry], None]) -> None:
        self._state = state
        self._clock = clock
        self._submitted = submitted
        self._slots = Slots(state)
        self._congestion: dict[tuple[Executor, Resources], _Congestion] = {}
        self._members: dict[Executor, Sequence[Executor]] = {}
        # For each pool, the members that cannot take the run's files.
        self._unfit = weakref.WeakKeyDictionary[Run, dict[Executor, set[str]]]()
        self._full: set[tuple[str, int]] = set()
        self._paused: str | None = None

    def begin(self) -> None:
        """Look afresh at what other processes may have changed."""
        self._full.clear()
        self._paused = self._state.paused()

    def dispatch(self, run: Run) -> None:
        """Submit what there is room for, and journal why the rest waits."""
        held = ""
        for kind in list(run.ready()):
            if self._paused is not None:
                held = f"Submissions are paused: {self._paused}"
                break
            pool, resources = run.executor(kind[0]), kind[1]
            reasons = [self._fill(run, kind, destination) for destination in self._order(pool)]
            if (like := run.ready().get(kind)) and (
                reason := mask(next(filter(None, reasons), ""))
            ):
                held = held or reason
                refusing = (self._congestion.get((d, resources)) for d in self._order(pool))
                since = [c.since for c in refusing if c and c.since and c.reason in reasons]
                # Waiting for one of our own slots is not the back end's doing, and has no limit.
                if len(since) == len(reasons):
                    self._expire(run, like.values(), max(since), reason)
        if held and run.ready() and held != run.held:
            run.log(held)
            run.commit([{"event": "held", "reason": held}])

    def recount(self, run: Run) -> None:
        """Give back the slots of the run's attempts that have ended."""
        for key in set(run.slots.values()):
            self._slots.reserve(key, 0, run.id, _held(run, key), 0)

    def _order(self, pool: Executor) -> Sequence[Executor]:
        if pool not in self._members:
            self._members[pool] = pool.destinations()
        members = self._members[pool]
        if len(members) == 1:
            return members
        return sorted(members, key=lambda m: self._slots.used(slot_key(m)) / (m.max_running or 1))

    def _fill(self, run: Run, kind: Kind, destination: Executor) -> str:
        """Submit like jobs to one destination until it takes no more. Returns why not."""
        pool, resources, label = run.executor(kind[0]), kind[1], kind[2]
        while like := run.ready().get(kind):
            congestion = self._congestion.get((destination, resources))
            if congestion and not congestion.backoff.due:
                return congestion.reason
            # Journalled before a slot is taken, so that whoever adopts the run gives it back.
            key, introduction = run.introduce(destination)
            run.commit(introduction)
            size = min(len(like), congestion.batch) if congestion else len(like)
            for capped in dict.fromkeys([destination, pool]):
                if not (size := self._reserve(run, capped, size)):
                    if capped != destination:
                        self.recount(run)
                    return f"Waiting for a free slot (max_running is {capped.max_running})."
            entries = list(itertools.islice(like.values(), size))
            size, reply = self._submit(run, pool, key, label, entries)
            self.recount(run)
            if isinstance(reply, Deferred | Unclear):
                # A submit limit may refuse a whole array and yet take half of it.
                fresh = _Congestion(Backoff(self._clock, 1, 60))
                congestion = self._congestion.setdefault((destination, resources), fresh)
                congestion.backoff.postpone()
                congestion.since = congestion.since or self._clock.now()
                congestion.batch = max(1, size // 2) if isinstance(reply, Deferred) else size
                congestion.reason = f"{destination.title} takes no jobs now: {reply.reason}"
            elif congestion:
                congestion.since = None
                congestion.backoff.reset()
                congestion.batch *= 2
                if kind not in run.ready():
                    del self._congestion[destination, resources]
        return ""

    def _reserve(self, run: Run, executor: Executor, wanted: int) -> int:
        if not (cap := executor.max_running):
            return wanted
        key = slot_key(executor)
        if (key, cap) in self._full:
            return 0
        granted = self._slots.reserve(key, cap, run.id, _held(run, key), wanted)
        if not granted:
            self._full.add((key, cap))
        return granted

    def _submit(
        self, run: Run, pool: Executor, key: str, label: str, entries: list[Entry]
    ) -> tuple[int, Reply]:
        destination, name = run.executor(key), unique_name(label)
        try:
            if len(entries) > 1:  # the back end may have to be asked for its limit
                entries = entries[: destination.max_batch]
            jobs = [run.next_job(entry) for entry in entries]
            workspace = destination.workspace
            workspace.put(name, submission_files(jobs, contained=destination.contained))
        except Exception as error:
            failure = _staging_failure(run, destination, name, error)
            if isinstance(failure, Refused):
                unfit = self._unfit.setdefault(run, {}).setdefault(pool, set())
                unfit.add(key)
                if len(unfit) < len(self._members[pool]):
                    return len(entries), Deferred(failure.reason)  # another member may do
                run.commit(_refusals(entries, failure.reason))
            return len(entries), failure
        self._unfit.get(run, {}).get(pool, set()).discard(key)
        keys = tuple(job.key for job in jobs)
        setbacks = frozenset(a.outcome.cause for e in entries for a in e.attempts if a.outcome)
        folder = f"{workspace.root}/{name}"
        submission = Submission(name=name, jobs=jobs, folder=folder, setbacks=setbacks)
        run.commit([{"event": "submitting", "name": name, "destination": key, "keys": keys}])
        try:
            reply = _ask(run, destination, submission)
            if isinstance(reply, Accepted):
                ids = dict(zip(keys, reply.ids or [""] * len(keys), strict=True))
                run.commit([{"event": "accepted", "ids": ids, "handle": reply.handle}])
            elif not isinstance(reply, Unclear):
                self._take_back(run, destination, entries, reply)
        finally:
            for entry in entries:
                if entry.live:
                    self._submitted(run, entry)
        return len(entries), reply

    def _take_back(
        self, run: Run, destination: Executor, entries: list[Entry], reply: Refused | Deferred
    ) -> None:
        """A "no" is believed only once the claims are ours: a parser may have misread it."""
        attempts = {entry.attempts[-1].id: entry for entry in entries}
        name = entries[0].attempts[-1].name
        records = destination.workspace.withdraw(attempts)
        won = [entry for attempt, entry in attempts.items() if records[attempt].withdrawn]
        if isinstance(reply, Refused):
            run.commit(_refusals(won, f"{destination.title} refused it: {reply.reason}"))
        elif won:
            run.commit([{"event": "deferred", "keys": [entry.job.key for entry in won]}])
            if len(won) == len(entries):
                destination.workspace.delete([name])

    def _expire(self, run: Run, entries: Collection[Entry], since: float, reason: str) -> None:
        events = []
        for entry in entries:
            limit = entry.job.retry.max_wait
            # The oldest come first, and like jobs share their limit in all but rare cases.
            waited = self._clock.now() - max(entry.pending_since, since)
            if not limit or waited < limit.total_seconds():
                break
            detail = f"not submitted after {units.format_duration(limit)}. {reason}"
            events.append(ended(entry.job.key, Outcome(cause=Cause.WAITED, detail=detail)))
        run.commit(events)


def _held(run: Run, key: str) -> int:
    keys = {executor for executor, slots in run.slots.items() if slots == key}
    return sum(e.executor in keys or e.attempts[-1].destination in keys for e in run.live.values())


def _ask(run: Run, destination: Executor, submission: Submission) -> Reply:
    try:
        reply = destination.submit(submission)
    except (Unavailable, OSError) as error:
        reply = Unclear(one_line(error))
    except BfsubmitError as error:
        reply = Refused(one_line(error))
    except Exception as error:
        run.log(traceback.format_exc())
        reply = (Refused if destination.shares_claims else Unclear)(one_line(error))
    said = "accepted" if isinstance(reply, Accepted) else f"{type(reply).__name__}: {reply.reason}"
    run.log(f"Submitted {submission.name} ({submission.size}) to {destination.title}: {said}")
    return reply


def _staging_failure(
    run: Run, destination: Executor, name: str, error: Exception
) -> Refused | Deferred:
    if not isinstance(error, BfsubmitError | OSError):
        run.log("".join(traceback.format_exception(error)))
    if isinstance(error, Unavailable):
        return Deferred(one_line(error))
    if not isinstance(error, OSError):
        return Refused(one_line(error))
    with contextlib.suppress(OSError, BfsubmitError):
        destination.workspace.delete([name])
    reason = f"work_dir cannot be written to: {error.strerror}: {destination.work_dir}"
    return Refused(reason) if error.errno in _LASTING_ERRORS else Deferred(reason)


def _refusals(entries: Sequence[Entry], reason: str) -> list[Event]:
    outcome = Outcome(cause=Cause.REFUSED, detail=mask(reason), never_started=True)
    return [ended(entry.job.key, outcome) for entry in entries]
