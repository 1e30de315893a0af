"""The loop of `-j`, `watch` and `cancel`: takes what this process owns through the steps."""

import contextlib
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from bfsubmit.bfabric.entities import Workunit
from bfsubmit.clock import Backoff
from bfsubmit.errors import Unavailable, for_the_log, one_line
from bfsubmit.execution.entry import Result
from bfsubmit.execution.journal import Damaged
from bfsubmit.execution.run import Run
from bfsubmit.execution.slots import Slots
from bfsubmit.execution.state import Owner
from bfsubmit.execution.supervisor import Supervisor
from bfsubmit.files import private_folder
from bfsubmit.flow import cancelling, intake, ledger
from bfsubmit.flow.courier import Courier
from bfsubmit.flow.delivery import has_news
from bfsubmit.flow.opening import Opening, Request
from bfsubmit.flow.publishing import Publisher
from bfsubmit.flow.site import FAULTS, Exit, Site, explain
from bfsubmit.masking import mask

log = logging.getLogger("bfsubmit")


@attrs.define
class Ticket:
    """A SUBMIT job that is noted on disk, and has not joined a run yet."""

    request: Request
    missing_since: float | None = None
    exit: Exit | None = None
    """Set if it never will."""


class Desk:
    """`turn` never sleeps, and one bad run never stops the others."""

    def __init__(self, site: Site, owner: Owner) -> None:
        self.supervisor = Supervisor(site.state, site.clock, self._decide_retry)
        self.runs = self.supervisor.runs
        self.publisher = Publisher(site, self.runs)
        self.tickets: dict[str, Ticket] = {}
        self.finished: dict[str, Run] = {}
        self.unreadable: dict[str, str] = {}
        """Runs that are ours but cannot be taken up, with the reason."""
        self.outage: BaseException | None = None
        """Why B-Fabric could not be used, until it can again."""
        self._site = site
        self._owner = owner
        self._courier = Courier(site, self._set_back)
        self._fetched: dict[int, Workunit | None] = {}
        self._setbacks: dict[str, Backoff] = {}
        self._ending: set[Run] = set()
        self._reconnect = Backoff(site.clock, 1, 60)
        self._signs = Backoff(site.clock, cancelling.INTERVAL)
        self._signs.postpone()

    def take(self, item: str) -> None:
        """Take up a run or a ticket that `Owner.acquire` has given us."""
        self.unreadable.pop(item, None)
        try:
            if data := (self._site.state.holder(item) or {}).get("data"):
                self.tickets[item] = Ticket(Request(**data))
            elif item not in self.runs:
                folder = private_folder(self._site.state.run_folder(item))
                self.supervisor.adopt(Run(folder, self._site.clock, confirms=True))
        except Exception as error:
            self.unreadable[item] = f"Run {item} cannot be taken up: {one_line(error)}"
            log.error("%s", mask(self.unreadable[item]))
            if isinstance(error, Damaged):
                Slots(self._site.state).forget(item)

    def turn(self) -> None:
        for name in [name for name in self.tickets if self._may(name)]:
            with self._asking_bfabric(name):
                self._accept(name, self.tickets[name])
        opened = self._take_requests()
        for run in self.supervisor.step():
            self._courier.notice(run)
            self.publisher.notice(run)
            self._ending.add(run)
        for run in opened:
            self._courier.hasten(run)
        if self._reconnect.due:
            with self._asking_bfabric():
                self._deliver()
                self._look_for_signs()
        self._finish()
        self.publisher.turn(lambda run: has_news(run) and not self.outage)

    def is_told(self, run: Run) -> bool:
        """Nothing waits to be opened or reported. Otherwise the next turn sees to it."""
        if has_news(run):
            self._courier.hasten(run)
            return False
        return run.id not in self._site.state.requests()

    def _may(self, item: str) -> bool:
        """Whether B-Fabric may be asked about this item now."""
        return self._reconnect.due and (item not in self._setbacks or self._setbacks[item].due)

    @contextlib.contextmanager
    def _asking_bfabric(self, item: str | None = None) -> Iterator[None]:
        began = self._site.clock.now()
        try:
            yield
        except Exception as error:
            # A hanging server must leave at least as much time for the jobs as it takes.
            spent = self._site.clock.now() - began
            self._reconnect.postpone(spent)
            if item:
                # The fault may be this item's alone, so it waits longer than the others.
                self._setbacks.setdefault(item, Backoff(self._site.clock, 2, 120)).postpone(
                    2 * spent
                )
            if str(error) != str(self.outage):
                text = f"Work with B-Fabric is put off, and nothing is lost. {for_the_log(error)}"
                log.warning("%s", mask(text))
                for run in self.runs.values():
                    run.log(text)
            self.outage = error

    def _answered(self) -> None:
        self.outage = None
        self._reconnect.reset()

    def _set_back(self, run: Run, error: BaseException) -> None:
        run.log(f"This will be tried again: {for_the_log(error)}")
        log.warning("Run %s: %s", run.id, mask(one_line(error)))
        self._setbacks.setdefault(run.id, Backoff(self._site.clock, 1, 300)).postpone()

    def _accept(self, name: str, ticket: Ticket) -> None:
        site, job_id = self._site, ticket.request.submit
        if not self._reconnect.due:
            return
        if (run_id := site.state.resolve(name)) is None:
            job = site.client.jobs(id=job_id).get(job_id)  # 1
            accepted = intake.accept(site, job) if job else self._missing(ticket)
            self._answered()
            if accepted is None:
                self._setbacks.setdefault(name, Backoff(site.clock, 0.05, 2)).postpone()
                return
            if isinstance(accepted, Exit):
                ticket.exit = accepted
            else:
                run_id = site.run_id(accepted.workunit_id)
                private_folder(site.state.run_folder(run_id))
                # Owned before the request is there, so that no watcher sees an orphan.
                self._owner.acquire(run_id)
                self._fetched[job_id] = accepted.workunit
                site.state.post(run_id, site.scope, attrs.asdict(ticket.request))
                site.state.alias(name, run_id)
        # Asked only now, because an owner may have finished just before the request arrived.
        if run_id and self._owner.acquire(run_id, create=False):
            self.take(run_id)
        self._owner.drop(name)
        self._setbacks.pop(name, None)
        del self.tickets[name]

    def _missing(self, ticket: Ticket) -> Exit | None:
        now = self._site.clock.now()
        ticket.missing_since = now if ticket.missing_since is None else ticket.missing_since
        if now - ticket.missing_since < intake.APPEARS_WITHIN:
            return None
        return intake.missing(self._site, ticket.request.submit)

    def _take_requests(self) -> list[Run]:
        opened = []
        for run_id, paths in self._site.state.requests().items():
            if run := self.runs.get(run_id):
                try:
                    opened += [run] if self._serve(run, paths) else []
                except Exception as error:
                    self._set_back(run, error)
                self._ending.add(run)
        self._fetched.clear()
        return opened

    def _serve(self, run: Run, paths: list[Path]) -> bool:
        opened = waiting = False
        for path in paths:
            data: dict[str, Any] = json.loads(path.read_bytes())
            if "cancel" in data:
                self._cancel(run, data["cancel"], data["reason"])
                # It also holds for the jobs of a SUBMIT job that is not opened yet.
                served = not waiting
            elif data["submit"] in ledger.submits(run):
                served = True
            else:
                served = not waiting and self._open(run, Request(**data))
                opened, waiting = opened or served, not served
            if served:
                path.unlink()
        return opened

    def _cancel(self, run: Run, keys: list[str] | None, reason: str) -> None:
        revision = run.revision
        if keys is None:
            cancelling.cancel(self.supervisor, run, ledger.open_submits(run), reason)
        else:
            self.supervisor.cancel(run, [key for key in keys if key in run.entries], reason)
        if run.revision != revision:
            run.log(f"Cancelling: {reason}.")

    def _open(self, run: Run, request: Request) -> bool:
        # What has ended must be in B-Fabric first, since B-Fabric says what is left to run.
        if has_news(run):
            self._courier.hasten(run)
            return False
        cancelled = any(submit.failure for submit in ledger.open_submits(run))
        if cancelled or not self._may(run.id):
            return False
        opening = Opening(self._site, self.supervisor, run, request)
        with self._asking_bfabric(run.id):
            opened = opening.open(self._fetched.pop(request.submit, None))
            self._answered()
            return opened
        return False

    def _deliver(self) -> None:
        for run in self._courier.deliver(lambda run: self._may(run.id)):
            self._answered()
            if self._may(run.id):
                self._setbacks.pop(run.id, None)
            self.supervisor.wake(run)

    def _look_for_signs(self) -> None:
        if not self._signs.due:
            return
        runs = [run for run in self.runs.values() if not run.finished]
        failed, deleted = cancelling.look(self._site.client, runs)
        self._signs.postpone()
        for run in runs:
            try:
                cancelling.notice_failed(self.supervisor, run, failed)
                if ledger.workunit_id(run.id) in deleted:
                    self._cancel(run, None, "its workunit was deleted")
            except Exception as error:
                self._set_back(run, error)

    def _finish(self) -> None:
        ending, self._ending = self._ending, set()
        for run in ending:
            if run.id not in self.runs or not run.finished or ledger.open_submits(run):
                continue
            try:
                self.supervisor.recount(run)
                if not self.publisher.conclude(run):
                    self._ending.add(run)
                elif self._owner.finish(run.id):
                    self.supervisor.release(run)
                    self.finished[run.id] = run
                    self._courier.forget(run)
                    self._setbacks.pop(run.id, None)
            except OSError:
                self._ending.add(run)

    def _decide_retry(self, run: Run, result: Result, default: bool) -> bool:
        try:
            return bool(self._site.hooks.should_retry(ledger.workunit(run), result, default))
        except Unavailable:
            raise
        except FAULTS as error:
            run.log(f"should_retry failed, so the job is not run again: {explain(run, error)}")
            return False
