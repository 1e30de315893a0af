"""Hands each job to the supervisor as soon as what it needs is done."""

import contextlib
import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from bfsubmit.clock import Backoff, Clock
from bfsubmit.conversion import structure
from bfsubmit.errors import BfsubmitError, one_line
from bfsubmit.execution.entry import Entry, JobState
from bfsubmit.execution.job import Job
from bfsubmit.execution.outcome import Cause, Outcome
from bfsubmit.execution.run import Run, ended, note
from bfsubmit.execution.state import Owner
from bfsubmit.execution.supervisor import Supervisor
from bfsubmit.files import replace_file
from bfsubmit.monitor.page import write_run_page
from bfsubmit.monitor.summary import Background
from bfsubmit.slicing import sliced
from bfsubmit.workflow.folder import COMPLETED
from bfsubmit.workflow.inputs import write_inputs
from bfsubmit.workflow.setup import Setup

LOG_BYTES = 2**16
"""How much of the end of each job's output and errors is kept in `out/` and `err/`."""
_BATCH = 500


class Engine:
    """Only the journal counts, so a new engine goes on wherever the last one was stopped.

    The run must have `confirms`: a job's end is confirmed once what follows from it is added.
    """

    def __init__(self, owner: Owner, run: Run, clock: Clock | None = None) -> None:
        self.setup = structure(run.notes["setup"], Setup)
        self._owner = owner
        self._run = run
        self._clock = clock or Clock()
        self._folder = self.setup.folder
        self._plan = self.setup.plan(run.folder)
        self._supervisor = Supervisor(owner.state, self._clock)
        self._page = Backoff(self._clock, 1)
        self._shown = -1
        self._missing = {key: len(needs) for key, needs in self._plan.needs.items()}
        self._dependents = defaultdict(list)
        for key, needs in self._plan.needs.items():
            for need in needs:
                self._dependents[need].append(key)
        self._done: set[str] = set()
        self._blocked: set[str] = set()

    def begin(self, *, again: bool = False) -> None:
        """With `again`, the jobs that failed or were killed get new attempts."""
        run = self._run
        self._folder.create({})
        verb = "resuming" if run.entries else "starting"
        self._folder.out(f"{verb} {self._folder.id}, which has {len(self._plan.steps)} jobs")
        self._supervisor.adopt(run)
        if again:
            failed = (e for e in run.entries.values() if e.state is JobState.FAILED)
            keys = [e.job.key for e in failed if not self._was_skipped(e.job.key)]
            run.commit([note("killed", None)])
            self._add(keys)
        self._take_requests()
        self._release(self._passed([key for key, count in self._missing.items() if not count]))
        self._move_on([key for key in run.entries if run.settled(key)])
        self._write_page()

    def finish(self) -> tuple[bool, str]:
        """Stay to the end. Returns whether every job is done, and a line that says so."""
        run = self._run
        while True:
            self._take_requests()
            self._supervisor.step()
            while news := list(itertools.islice(run.unconfirmed.values(), _BATCH)):
                self._keep_logs([entry for entry in news if entry.outcome])
                for entry in news:
                    if entry.outcome:
                        self._record(entry, entry.outcome)
                self._move_on([entry.job.key for entry in news if entry.final])
                run.confirm(entry.job.key for entry in news)
                self._supervisor.wake(run)
            if run.finished:
                self._supervisor.recount(run)
                verdict = self._conclude()
                if self._owner.finish(run.id):
                    return verdict
            elif self._page.due and self._shown != run.revision:
                self._write_page()
            self._supervisor.nap()

    def _take_requests(self) -> None:
        run = self._run
        for request in self._owner.state.requests().get(run.id, ()):
            reason = json.loads(request.read_bytes())["reason"]
            self._folder.out(f"killing the workflow: {reason}")
            run.commit([note("killed", reason)])
            self._supervisor.cancel(run, run.entries, reason)
            request.unlink()

    def _move_on(self, keys: Sequence[str]) -> None:
        """Act on jobs that have ended for good."""
        entries, ready = self._run.entries, []
        for key in keys:
            if entries[key].state is JobState.DONE:
                ready += self._passed(self._freed_by(key))
            elif entries[key].final and not self._was_skipped(key):
                self._skip(self._blocked_by(key), f"it depends on {entries[key].job.name}")
        self._release(ready)

    def _freed_by(self, key: str) -> list[str]:
        self._done.add(key)
        dependents = self._dependents.get(key, ())
        for dependent in dependents:
            self._missing[dependent] -= 1
        return [dependent for dependent in dependents if not self._missing[dependent]]

    def _passed(self, free: list[str]) -> list[str]:
        """The steps among these, and those behind the gates among them."""
        for key in free:
            if key not in self._plan.steps:
                free += self._freed_by(key)
        return [key for key in free if key in self._plan.steps]

    def _blocked_by(self, key: str) -> list[str]:
        queue = [key]
        for blocked in queue:
            new = [d for d in self._dependents.get(blocked, ()) if d not in self._blocked]
            self._blocked.update(new)
            queue += new
        return [blocked for blocked in queue[1:] if blocked in self._plan.steps]

    def _was_skipped(self, key: str) -> bool:
        outcome = self._run.entries[key].outcome
        return outcome is not None and outcome.cause is Cause.SKIPPED

    def _release(self, ready: Sequence[str]) -> None:
        keys = [key for key in ready if key not in self._run.entries or self._was_skipped(key)]
        if "killed" in self._run.notes:
            behind = [blocked for key in keys for blocked in self._blocked_by(key)]
            self._skip(keys + behind, "the workflow was killed")
        else:
            self._add(keys)

    def _add(self, keys: Sequence[str]) -> None:
        executor = self._run.executor(self.setup.executor)
        for some in sliced(keys, _BATCH):
            jobs = [self.setup.job(k, self._plan.steps[k]) for k in some]
            for name, script in (file for job in jobs for file in job.files.items()):
                self._folder.keep(f"sh/{name}", script)
            self._supervisor.add(self._run, jobs, executor, again=True)

    def _skip(self, keys: Sequence[str], why: str) -> None:
        """These jobs are added and ended in one batch, so they are shown but never submitted."""
        if new := [key for key in keys if key not in self._run.entries]:
            jobs = [Job(key=k, title=self._plan.steps[k].title, argv=("false",)) for k in new]
            ends = [ended(key, Outcome(cause=Cause.SKIPPED, detail=why)) for key in new]
            executor = self._run.executor(self.setup.executor)
            self._supervisor.add(self._run, jobs, executor, along_with=ends)

    def _record(self, entry: Entry, outcome: Outcome) -> None:
        message = self._run.result(entry, outcome).message
        self._folder.out(message)
        if not outcome.ok:
            self._folder.err(f"{message} {outcome.tail[-500:]}")

    def _keep_logs(self, entries: Sequence[Entry]) -> None:
        wanted: dict[str, dict[str, str]] = defaultdict(dict)
        for entry in entries:
            if (attempt := entry.attempt) and attempt.started is not None:
                stem = f"{Path(next(iter(entry.files))).stem}.{entry.runs}"
                for kind in ("out", "err"):
                    wanted[attempt.destination][f"{attempt.id}/std{kind}"] = f"{kind}/{stem}.{kind}"
        for destination, names in wanted.items():
            with contextlib.suppress(BfsubmitError, OSError):
                found = self._run.executor(destination).workspace.read(names, LOG_BYTES)
                for path, chunk in found.items():
                    self._folder.keep(names[path], chunk.data)

    def _conclude(self) -> tuple[bool, str]:
        results = {
            sink: [item.value for item in items if not item.needs or item.needs in self._done]
            for sink, items in self._plan.sinks.items()
        }
        replace_file(self._folder.path / "results.xml", write_inputs(results), mode=0o644)
        run, total = self._run, len(self._plan.steps)
        failed = [entry for entry in run.entries.values() if entry.state is not JobState.DONE]
        causes = [(e, e.outcome) for e in failed if e.outcome and not self._was_skipped(e.job.key)]
        if not failed:
            words = f"{COMPLETED} {run.id}: {total} of {total} jobs are done."
        else:
            words = f"{total - len(failed)} of {total} jobs are done."
            if "killed" in run.notes:
                words = f"The workflow was killed: {run.notes['killed']}. {words}"
            else:
                words += f" {len(causes)} failed, and {len(failed) - len(causes)} depend on those. "
                words += run.result(*causes[0]).message
        self._write_page()
        self._folder.out(words)
        return not failed, words

    def _write_page(self) -> None:
        began, self._shown = self._clock.now(), self._run.revision
        facts = {"Workflow": self._run.id, "Jobs in all": str(len(self._plan.steps))}
        try:
            write_run_page(
                self._run,
                self._folder.page,
                title=self._plan.title or self._run.id,
                public=True,
                background=Background(facts=facts),
            )
        except OSError as error:
            self._folder.err(f"The page cannot be written: {one_line(error)}")
        # A page costs more with every job, so its share of the time is what is bounded.
        self._page.postpone(20 * (self._clock.now() - began))
