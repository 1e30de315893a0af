"""Steps 12 to 14: one round of telling B-Fabric, for any number of runs in the same requests."""

import contextlib
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator

import attrs

from bfsubmit.bfabric import reporting
from bfsubmit.bfabric.entities import ExternalJob
from bfsubmit.bfabric.reporting import Update
from bfsubmit.errors import Unavailable
from bfsubmit.execution.entry import Entry
from bfsubmit.execution.run import Run, note
from bfsubmit.flow import closing, ledger
from bfsubmit.flow.site import FAULTS, Site, explain
from bfsubmit.masking import mask

_WORKUNIT_TRIES = 8
"""A workunit in a closed container can never be saved, and must not hold its run for ever."""


@attrs.define
class Memory:
    """What a process remembers from round to round. Losing it only repeats something."""

    hooked: weakref.WeakSet[Entry] = attrs.field(factory=weakref.WeakSet)
    refusals: Counter[str] = attrs.field(factory=Counter)


def has_news(run: Run) -> bool:
    return bool(run.unconfirmed) or run.held != run.notes.get("held", "") or bool(closing.due(run))


class Round:
    """Raises only if B-Fabric itself fails. A run that fails goes to `failed`, and is left out."""

    def __init__(
        self, site: Site, memory: Memory, failed: Callable[[Run, BaseException], None]
    ) -> None:
        self._site = site
        self._memory = memory
        self._failed = failed
        self._runs: list[Run] = []
        self._jobs: dict[int, ExternalJob] = {}

    def deliver(self, runs: Collection[Run], refresh: Collection[Run]) -> list[Run]:
        """Report the runs' news. Returns those whose workunit's status was also brought up to date.

        That is done for the runs in `refresh`, and for those where it cannot wait.
        """
        self._runs = list(runs)
        whole = {run for run in runs if run in refresh or _changes_workunit(run)}
        self._read(whole)
        # An attempt that set itself to failed has made the workunit FAILED, which its retry undoes.
        if undone := {run for run in runs if run not in whole and self._retries_a_failed(run)}:
            whole |= undone
            self._read(whole)
        self._report()  # 12, 13
        verdicts = self._decide(whole)  # 14
        self._update_workunits([run for run in self._runs if run in whole], verdicts)
        self._close(verdicts)  # 14
        return [run for run in self._runs if run in whole]

    @contextlib.contextmanager
    def _isolated(self, run: Run) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._runs = [other for other in self._runs if other is not run]
            self._failed(run, error)

    def _read(self, whole: Collection[Run]) -> None:
        """A `failed` that the executable wrote itself must be seen before `done` is written."""
        self._jobs = self._site.client.jobs_of([ledger.workunit_id(run.id) for run in whole])
        wanted = {
            job_id
            for run in self._runs
            for key, entry in run.unconfirmed.items()
            if entry.outcome and (entry.outcome.ok or not entry.final)
            for job_id in ledger.targets(run)[key]
        }
        self._jobs |= self._site.client.jobs(id=sorted(wanted - self._jobs.keys()))

    def _retries_a_failed(self, run: Run) -> bool:
        retried = (key for key, e in run.unconfirmed.items() if e.outcome and not e.final)
        jobs = (self._jobs.get(job_id) for key in retried for job_id in ledger.targets(run)[key])
        return any(job and job.status == "failed" for job in jobs)

    def _report(self) -> None:
        updates: dict[Run, dict[str, list[Update]]] = {}
        remarks = []
        for run in self._runs:
            with self._isolated(run):
                updates[run] = {k: self._updates(run, e) for k, e in run.unconfirmed.items()}
                if run.held and run.held != run.notes.get("held"):
                    remarks += [Update(s.id, text=run.held) for s in ledger.open_submits(run)]
        batch = [update for news in updates.values() for own in news.values() for update in own]
        refused = reporting.send(self._site.client, batch + remarks)
        self._assume([update for update in batch if update.job_id not in refused])
        for run, news in updates.items():
            with self._isolated(run):
                rejections = {
                    k: refused[u.job_id] for k in news for u in news[k] if u.job_id in refused
                }
                run.confirm(key for key in news if key not in rejections)
                if run.held != run.notes.get("held", ""):
                    run.commit([note("held", run.held or None)])
                for rejection in rejections.values():
                    raise rejection

    def _assume(self, updates: Collection[Update]) -> None:
        for update in updates:
            if update.status and (job := self._jobs.get(update.job_id)):
                self._jobs[job.id] = attrs.evolve(job, status=update.status)

    def _updates(self, run: Run, entry: Entry) -> list[Update]:
        ids = ledger.targets(run)[entry.job.key]
        if entry.outcome is None:
            return [Update(job_id, text=_waiting_text(run, entry)) for job_id in ids]
        statuses = {job_id: self._jobs[job_id].status for job_id in ids if job_id in self._jobs}
        if entry.outcome.ok and "failed" in statuses.values():
            _overrule(run, entry, "its external job was set to failed, though it exited with 0")
        remark = self._call_hook(run, entry) if entry.final else "It will be run again."
        result = run.result(entry, entry.outcome)
        run.log(result.message)
        text = "\n".join(filter(None, [result.message, remark, result.outcome.tail]))
        if entry.final:
            return [Update(job_id, "done" if result.ok else "failed", text) for job_id in ids]
        # What the executable wrote itself stands only for the attempt that wrote it.
        ended = {job_id for job_id, status in statuses.items() if status in ("done", "failed")}
        return [Update(id_, "resubmitted" if id_ in ended else None, text) for id_ in ids]

    def _call_hook(self, run: Run, entry: Entry) -> str:
        if entry in self._memory.hooked or entry.outcome is None:
            return ""
        remark = ""
        try:
            self._site.hooks.on_job_end(ledger.workunit(run), run.result(entry, entry.outcome))
        except Unavailable:
            raise
        except FAULTS as error:
            remark = explain(run, error)
            if entry.outcome.ok:
                _overrule(run, entry, remark)
                remark = ""
        self._memory.hooked.add(entry)
        return remark

    def _decide(self, whole: Collection[Run]) -> dict[Run, list[closing.Verdict]]:
        verdicts = {}
        for run in [run for run in self._runs if run in whole]:
            with self._isolated(run):
                due = [submit for submit in closing.due(run) if all(map(run.settled, submit.keys))]
                verdicts[run] = [
                    closing.decide(self._site, run, s, self._jobs.get(s.id)) for s in due
                ]
                self._assume([verdict.update for verdict in verdicts[run]])
        return verdicts

    def _update_workunits(
        self, runs: list[Run], verdicts: dict[Run, list[closing.Verdict]]
    ) -> None:
        workunits = self._site.client.outlines([ledger.workunit_id(run.id) for run in runs])
        jobs = defaultdict(list)
        for job in self._jobs.values():
            jobs[job.client_id].append(job)
        changes: dict[Run, dict[str, object]] = {}
        for run in runs:
            if workunit := workunits.get(ledger.workunit_id(run.id)):
                busy = len(verdicts[run]) < len(ledger.open_submits(run))
                remark = "" if run.live else run.held
                change = reporting.workunit_change(
                    workunit, jobs[workunit.id], busy=busy, remark=remark
                )
                changes |= {run: change} if change else {}
        refused = reporting.save_workunits(self._site.client, list(changes.values()))
        for run in changes:
            # Only the last save must arrive: any other is made good by a later one.
            if (result := refused.get(ledger.workunit_id(run.id))) and verdicts[run]:
                self._memory.refusals[run.id] += 1
                with self._isolated(run):
                    if self._memory.refusals[run.id] < _WORKUNIT_TRIES:
                        raise result
                    verdicts[run] = [verdict.remarking(str(result)) for verdict in verdicts[run]]

    def _close(self, verdicts: dict[Run, list[closing.Verdict]]) -> None:
        due = [(run, verdict) for run in self._runs for verdict in verdicts.get(run, ())]
        refused = reporting.send(self._site.client, [verdict.update for _, verdict in due])
        for run, verdict in due:
            with self._isolated(run):
                if rejection := refused.get(verdict.update.job_id):
                    raise rejection
                closing.conclude(self._site, run, verdict)
                self._memory.refusals.pop(run.id, None)


def _changes_workunit(run: Run) -> bool:
    stalled = run.held != run.notes.get("held", "") and not run.live
    return stalled or bool(closing.due(run))


def _waiting_text(run: Run, entry: Entry) -> str:
    attempt = entry.attempts[-1]
    where = run.executor(attempt.destination).describe(attempt)
    if attempt.waiting:
        return f"{entry.job.name} waits as {where}: {attempt.waiting}"
    return f"{entry.job.name} is submitted as {where}."


def _overrule(run: Run, entry: Entry, detail: str) -> None:
    run.commit([{"event": "overruled", "key": entry.job.key, "detail": mask(detail)}])
