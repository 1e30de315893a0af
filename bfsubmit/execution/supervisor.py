"""The one loop that submits, watches, retries and cancels, for any number of runs."""

from collections.abc import Callable, Iterable, Sequence

import attrs

from bfsubmit.clock import Backoff, Clock
from bfsubmit.errors import for_the_log
from bfsubmit.execution import retry
from bfsubmit.execution.dispatcher import Dispatcher
from bfsubmit.execution.entry import Entry, Result
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.job import Job
from bfsubmit.execution.journal import Event
from bfsubmit.execution.outcome import Cause, Outcome
from bfsubmit.execution.recorder import Recorder
from bfsubmit.execution.run import Run, ended
from bfsubmit.execution.state import State
from bfsubmit.execution.tracker import Tracker, stopping

RetryDecider = Callable[[Run, Result, bool], bool]
"""Gets a failed attempt and the policy's answer, and says whether the job runs again."""

_SHORTEST_NAP, _LONGEST_NAP = 0.005, 0.25


class Supervisor:
    """Drives the runs that this process owns. `step` never sleeps; the caller does, with `nap`.

    ```python
    supervisor.adopt(run)
    supervisor.add(run, jobs, executor)
    while not run.finished:
        supervisor.step()
        supervisor.nap()
    ```
    """

    def __init__(
        self, state: State, clock: Clock | None = None, decide_retry: RetryDecider | None = None
    ) -> None:
        self.runs: dict[str, Run] = {}
        self._state = state
        self._clock = clock or Clock()
        self._decide_retry = decide_retry
        self._dispatcher = Dispatcher(state, self._clock, self._track)
        self._trackers: dict[str, Tracker] = {}
        self._changed: dict[str, Run] = {}
        self._blocked: dict[str, Run] = {}
        self._faults: dict[str, Backoff] = {}
        self._recheck = Backoff(self._clock, 0.5)
        self._active_at = self._clock.now()

    def adopt(self, run: Run) -> None:
        """Take a run up wherever its journal stands."""
        # If a plug-in is gone, that must show before anything is tracked.
        for entry in run.live.values():
            run.executor(entry.attempts[-1].destination)
        self.runs[run.id] = run
        for entry in run.live.values():
            self._track(run, entry, adopted=True)
        self.wake(run)

    def recount(self, run: Run) -> None:
        """Give back the run's free slots now. Each step does so for the runs that have changed."""
        self._dispatcher.recount(run)

    def release(self, run: Run) -> None:
        """Stop supervising a run. Its jobs go on."""
        for entry in run.live.values():
            self._trackers[entry.attempts[-1].destination].forget(entry.attempts[-1].id)
        for runs in (self.runs, self._changed, self._blocked, self._faults):
            runs.pop(run.id, None)

    def add(
        self,
        run: Run,
        jobs: Iterable[Job],
        executor: Executor | None,
        *,
        again: bool = False,
        along_with: Sequence[Event] = (),
    ) -> None:
        """Add jobs. A key that the run knows is passed over, unless `again` and it has ended.

        The events in `along_with` are journalled in the same batch. `executor` may be `None`
        only if every job has a `refusal`.
        """
        new = {j.key: j for j in jobs if j.key not in run.entries or (again and run.settled(j.key))}
        settled = executor and executor.settled(self._state.root)
        if settled and (defaults := settled.defaults).given():
            new = {k: attrs.evolve(j, resources=j.resources.over(defaults)) for k, j in new.items()}
        run.commit([*(run.additions(list(new.values()), settled) if new else ()), *along_with])
        self.wake(run)

    def cancel(self, run: Run, keys: Iterable[str], reason: str) -> None:
        """End these jobs. One that has already succeeded keeps its result."""
        entries = [run.entries[key] for key in keys if not run.entries[key].final]
        outcome, revision = Outcome(cause=Cause.CANCELLED, detail=reason), run.revision
        # Later stages first, so that they end as cancelled rather than as skipped.
        run.commit(
            stopping(e.job.key, Cause.CANCELLED, reason) if e.live else ended(e.job.key, outcome)
            for e in sorted(entries, key=lambda entry: -entry.job.stage)
            if not (e.live and e.live.cancelled)
        )
        for entry in entries:
            if attempt := entry.live:
                self._trackers[attempt.destination].hurry(attempt.id)
        if run.revision != revision:
            self.wake(run)

    def wake(self, run: Run) -> None:
        """Have the next step look at a run that has changed, after `Run.confirm` for example."""
        self._changed[run.id] = run
        self._active_at = self._clock.now()

    def step(self) -> list[Run]:
        """Do what is due. Returns the runs that have changed since the last step."""
        for tracker in list(self._trackers.values()):
            tracker.step()
        changed, self._changed = self._changed, {}
        due = dict(changed)
        if self._blocked and self._recheck.due:
            self._recheck.postpone()
            due = self._blocked | due
        if due:
            self._dispatcher.begin()
        for run in due.values():
            revision = run.revision
            self._dispatch(run, recount=run.id in changed or run.id in self._faults)
            if run.revision != revision:
                changed[run.id], self._active_at = run, self._clock.now()
        return list(changed.values())

    def nap(self) -> None:
        """Sleep: briefly just after something has happened, longer once all is quiet."""
        if not self._changed:
            quiet = self._clock.now() - self._active_at
            self._clock.sleep(min(max(quiet / 4, _SHORTEST_NAP), _LONGEST_NAP))

    def _dispatch(self, run: Run, *, recount: bool) -> None:
        if (fault := self._faults.get(run.id)) and not fault.due:
            return
        try:
            if recount:
                self._dispatcher.recount(run)
            self._dispatcher.dispatch(run)
        except Exception as error:
            run.log(f"Cannot submit: {for_the_log(error)}")
            self._faults.setdefault(run.id, Backoff(self._clock, 1, 60)).postpone()
        else:
            self._faults.pop(run.id, None)
        if run.ready() or run.id in self._faults:
            self._blocked[run.id] = run
        else:
            self._blocked.pop(run.id, None)

    def _track(self, run: Run, entry: Entry, *, adopted: bool = False) -> None:
        key = entry.attempts[-1].destination
        if key not in self._trackers:
            recorder = Recorder(run.executor(key), self._clock, self._conclude, self.wake)
            self._trackers[key] = Tracker(run.executor(key), self._clock, recorder)
        self._trackers[key].track(run, entry, adopted=adopted)

    def _conclude(self, run: Run, entry: Entry, outcome: Outcome) -> Event:
        now, attempt = self._clock.now(), entry.attempts[-1]
        end = min(max(outcome.ended or now, attempt.started or attempt.submitted), now)
        outcome = attrs.evolve(outcome, ended=round(end, 3))
        again = False
        if outcome.cause not in retry.FINAL and not attempt.cancelled:
            again = retry.wants_retry(entry, outcome)
            if self._decide_retry and not outcome.never_started:
                again = self._decide_retry(run, run.result(entry, outcome), again)
            if outcome.never_started:
                run.log(run.result(entry, outcome).message)
        return ended(entry.job.key, outcome, retry.grown(entry, outcome) if again else None)
