"""A set of jobs whose every change is journalled before it takes effect."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from bfsubmit.clock import Clock
from bfsubmit.conversion import structure, unstructure
from bfsubmit.errors import BfsubmitError
from bfsubmit.execution import registry
from bfsubmit.execution.entry import Entry, Result
from bfsubmit.execution.executor import Attempt, Executor
from bfsubmit.execution.job import Job, Resources
from bfsubmit.execution.journal import VERSION, Event, Journal
from bfsubmit.execution.outcome import Cause, Outcome
from bfsubmit.execution.slots import slot_key
from bfsubmit.masking import mask

Kind = tuple[str, Resources, str]
"""Executor, resources and label: jobs that agree in these can share a submission."""


def ended(key: str, outcome: Outcome, retry: Resources | None = None) -> Event:
    """The event for an attempt's end. With `retry`, another attempt follows."""
    event = {"event": "ended", "key": key, "outcome": unstructure(outcome)}
    return event if retry is None else event | {"retry": unstructure(retry)}


def note(name: str, value: Any) -> Event:
    """The event that sets one of `Run.notes`. `None` removes it."""
    return {"event": "note", "name": name, "value": value}


class Run:
    """The journal in `folder`, replayed. Anyone may read; only the run's owner may `commit`.

    With `confirms`, news of a job stays in `unconfirmed` until `confirm` is called, and neither
    a retry nor a later stage starts before that. A new journal takes the setting from here.
    """

    def __init__(self, folder: Path, clock: Clock | None = None, *, confirms: bool = False) -> None:
        self.id = folder.name
        self.folder = folder
        self.confirms = confirms
        self.entries: dict[str, Entry] = {}
        self.notes: dict[str, Any] = {}
        """What the caller keeps with the run."""
        self.unconfirmed: dict[str, Entry] = {}
        self.live: dict[str, Entry] = {}
        self.held = ""
        """Why jobs that are ready have not been submitted."""
        self.trouble = ""
        """Why the back end cannot be asked about the live jobs."""
        self.created: float | None = None
        self.revision = 0
        """Grows with every event."""
        self.slots: dict[str, str] = {}
        """For each executor with a `max_running`, the name under which its jobs are counted."""
        self.submissions: dict[str, str] = {}
        """Every name that was ever submitted, with its destination."""
        self._pending: dict[int, dict[Kind, dict[str, Entry]]] = {}
        self._unsettled: Counter[int] = Counter()
        self._specs: dict[str, Any] = {}
        self._executors: dict[str, Executor] = {}
        self._clock = clock or Clock()
        self._journal = Journal(folder)
        self.refresh()

    def refresh(self) -> None:
        """For a reader: take in what the owner has written since."""
        for event in self._journal.read():
            self._apply(event)

    def commit(self, events: Iterable[Event]) -> None:
        """Journal the events, all or none, then apply them."""
        if not (batch := list(events)):
            return
        if self.created is None:
            batch.insert(0, {"event": "journal", "version": VERSION, "confirms": self.confirms})
        now = round(self._clock.now(), 3)
        batch = [{"at": now} | event for event in batch]
        self._journal.append(batch)
        for event in batch:
            self._apply(event)

    def log(self, text: str) -> None:
        """Add to the run's log, which is for people. A full disk must not stop the run."""
        stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self._clock.now()))
        with contextlib.suppress(OSError), (self.folder / "log").open("ab") as file:
            file.write(f"{stamp} {mask(text)}\n".encode(errors="replace"))

    @property
    def finished(self) -> bool:
        return not self._unsettled

    def settled(self, key: str) -> bool:
        """The job has ended for good, and that is confirmed."""
        return self.entries[key].final and key not in self.unconfirmed

    def ready(self) -> Mapping[Kind, Mapping[str, Entry]]:
        """The jobs that may be submitted now."""
        return self._pending.get(min(self._unsettled), {}) if self._pending else {}

    def confirm(self, keys: Iterable[str]) -> None:
        if news := [key for key in keys if key in self.unconfirmed]:
            self.commit([{"event": "confirmed", "keys": news}])

    def executor(self, key: str) -> Executor:
        """An executor as it was configured when its jobs were added."""
        if key not in self._executors:
            self._executors[key] = registry.from_spec(self._specs[key])
        return self._executors[key]

    def introduce(self, executor: Executor) -> tuple[str, list[Event]]:
        """An executor's key, and the event that must go before its first use."""
        spec = registry.spec_of(executor)
        key = registry.key_of(spec)
        self._executors.setdefault(key, executor)
        event = {"event": "executor", "id": key, "spec": spec}
        if executor.max_running:
            event["slots"] = slot_key(executor)
        return key, [] if key in self._specs else [event]

    def additions(self, jobs: Sequence[Job], executor: Executor | None) -> Iterator[Event]:
        """Store the jobs' files, and give the events that add the jobs."""
        key, introduction = self.introduce(executor) if executor else ("", [])
        yield from introduction
        places: dict[bytes, int] = {}
        size = 0
        for content in (content for job in jobs for content in job.files.values()):
            if content not in places:
                places[content], size = size, size + len(content)
        start = self._journal.store(b"".join(places))
        for job in jobs:
            files = {name: [start + places[data], len(data)] for name, data in job.files.items()}
            plain = unstructure(attrs.evolve(job, files={}))
            yield {"event": "job", "job": plain, "executor": key, "files": files}
        for job in jobs:
            if job.refusal is not None:
                yield ended(job.key, Outcome(cause=Cause.REFUSED, detail=mask(job.refusal)))

    def next_job(self, entry: Entry) -> Job:
        """The job as its next attempt runs it, files included."""
        files = {name: self._journal.load(*place) for name, place in entry.files.items()}
        return attrs.evolve(entry.job, files=files, resources=entry.resources)

    def result(self, entry: Entry, outcome: Outcome) -> Result:
        """`outcome` as the end of the entry's latest attempt."""
        attempt, job = entry.attempt, entry.job
        runs = entry.runs - bool(entry.live and outcome.never_started)
        message = f"{job.name} {outcome.describe(attempt.resources if attempt else job.resources)}"
        if attempt and attempt.node:
            message += f" on {attempt.node}"
        if attempt and attempt.accepted and attempt.outcome in (None, outcome):
            message += f", {self.executor(attempt.destination).describe(attempt)}"
        if runs and (job.retry.count or runs > 1):
            message += f", attempt {runs} of {max(runs, job.retry.count + 1)}"
        message += f": {outcome.detail.rstrip('.')}." if outcome.detail else "."
        node = attempt.node if attempt else ""
        return Result(job=job, outcome=outcome, attempt=runs, node=node, message=message)

    def _apply(self, event: Event) -> None:
        self.revision += 1
        getattr(self, f"_on_{event['event']}")(event)

    def _on_journal(self, event: Event) -> None:
        if event["version"] > VERSION:
            raise BfsubmitError(f"{self._journal.path} was written by a newer bfsubmit: upgrade.")
        self.created, self.confirms = event["at"], event["confirms"]

    def _on_note(self, event: Event) -> None:
        self.notes[event["name"]] = event["value"]
        if event["value"] is None:
            del self.notes[event["name"]]

    def _on_executor(self, event: Event) -> None:
        self._specs[event["id"]] = event["spec"]
        if "slots" in event:
            self.slots[event["id"]] = event["slots"]

    def _on_held(self, event: Event) -> None:
        self.held = event["reason"]

    def _on_trouble(self, event: Event) -> None:
        self.trouble = event["reason"]

    def _on_job(self, event: Event) -> None:
        job = structure(event["job"], Job)
        attempts = self.entries[job.key].attempts if job.key in self.entries else []
        entry = self.entries[job.key] = Entry(
            job=job,
            executor=event["executor"],
            files=event["files"],
            resources=job.resources,
            added=event["at"],
            pending_since=event["at"],
            attempts=attempts,
            earlier=len(attempts),
        )
        self._unsettled[job.stage] += 1
        self._enqueue(entry)

    def _on_submitting(self, event: Event) -> None:
        self.submissions[event["name"]] = event["destination"]
        for index, key in enumerate(event["keys"], 1):
            entry = self.live[key] = self.entries[key]
            self._dequeue(entry)
            entry.outcome = None
            attempt = Attempt(
                name=event["name"],
                index=index,
                resources=entry.resources,
                destination=event["destination"],
                submitted=event["at"],
            )
            entry.attempts.append(attempt)

    def _on_accepted(self, event: Event) -> None:
        for key, native_id in event["ids"].items():
            attempt = self.entries[key].attempts[-1]
            attempt.accepted, attempt.native_id = True, native_id
            attempt.handle = event.get("handle")
            self._tell(self.entries[key])
        if not self.ready():
            self.held = ""

    def _on_deferred(self, event: Event) -> None:
        for key in event["keys"]:
            entry = self.live.pop(key)
            entry.attempts.pop()
            self._enqueue(entry)

    def _on_waiting(self, event: Event) -> None:
        entry = self.entries[event["key"]]
        entry.attempts[-1].waiting = event["reason"]
        self._tell(entry)

    def _on_started(self, event: Event) -> None:
        attempt = self.entries[event["key"]].attempts[-1]
        attempt.started, attempt.node, attempt.waiting = event["started"], event["node"], ""

    def _on_stopping(self, event: Event) -> None:
        self.entries[event["key"]].attempts[-1].stop = (Cause(event["cause"]), event["detail"])

    def _on_ended(self, event: Event) -> None:
        entry = self.entries[event["key"]]
        outcome = structure({"ended": event["at"]} | event["outcome"], Outcome)
        if attempt := entry.live:
            attempt.outcome, attempt.node = outcome, attempt.node or event.get("node", "")
            del self.live[entry.job.key]
        if "retry" in event:
            entry.outcome, entry.pending_since = outcome, event["at"]
            entry.resources = structure(event["retry"], Resources)
            self._conclude(entry, tell=not outcome.never_started)
        else:
            self._finish(entry, outcome)

    def _on_overruled(self, event: Event) -> None:
        entry = self.entries[event["key"]]
        outcome = entry.outcome or Outcome(cause=Cause.OVERRULED)
        entry.outcome = attrs.evolve(outcome, cause=Cause.OVERRULED, detail=event["detail"])
        entry.attempts[-1].outcome = entry.outcome

    def _on_confirmed(self, event: Event) -> None:
        for key in event["keys"]:
            entry = self.unconfirmed.pop(key)
            if entry.outcome:
                self._move_on(entry)

    def _finish(self, entry: Entry, outcome: Outcome) -> None:
        self._dequeue(entry)
        entry.outcome, entry.final = outcome, True
        self._conclude(entry, tell=True)

    def _tell(self, entry: Entry) -> None:
        if self.confirms:
            self.unconfirmed[entry.job.key] = entry

    def _conclude(self, entry: Entry, *, tell: bool) -> None:
        if tell and self.confirms:
            self._tell(entry)
        else:
            self.unconfirmed.pop(entry.job.key, None)
            self._move_on(entry)

    def _move_on(self, entry: Entry) -> None:
        if not entry.final:
            self._enqueue(entry)
            return
        stage, outcome = entry.job.stage, entry.outcome
        self._unsettled[stage] -= 1
        if not self._unsettled[stage]:
            del self._unsettled[stage]
        if outcome and outcome.cause not in (Cause.SUCCESS, Cause.SKIPPED):
            detail = f"{entry.job.name}, of an earlier stage, failed"
            skipped = Outcome(cause=Cause.SKIPPED, detail=detail, ended=outcome.ended)
            later = [kinds for number, kinds in self._pending.items() if number > stage]
            for waiting in [e for kinds in later for like in kinds.values() for e in like.values()]:
                self._finish(waiting, skipped)
        if not self._pending:
            self.held = ""

    def _enqueue(self, entry: Entry) -> None:
        kinds = self._pending.setdefault(entry.job.stage, {})
        kinds.setdefault(_kind(entry), {})[entry.job.key] = entry

    def _dequeue(self, entry: Entry) -> None:
        kinds = self._pending.get(entry.job.stage, {})
        like = kinds.get(_kind(entry), {})
        if like.pop(entry.job.key, None) and not like:
            del kinds[_kind(entry)]
            if not kinds:
                del self._pending[entry.job.stage]


def _kind(entry: Entry) -> Kind:
    return entry.executor, entry.resources, entry.job.label
