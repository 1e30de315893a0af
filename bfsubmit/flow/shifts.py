"""How long a process stays at the desk: for one SUBMIT job, for a cancellation, or for good."""

import contextlib
import errno
import getpass
import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import attrs

from bfsubmit.clock import Backoff
from bfsubmit.errors import BfsubmitError, ConfigError, one_line
from bfsubmit.execution import housekeeping
from bfsubmit.execution.run import Run
from bfsubmit.execution.state import Owner
from bfsubmit.flow import ledger, publishing
from bfsubmit.flow.desk import Desk, Ticket
from bfsubmit.flow.opening import Request
from bfsubmit.flow.site import Exit, Site

T = TypeVar("T")
Observer = Callable[[Run], None]

log = logging.getLogger("bfsubmit")


def watcher_lock(site: Site, *, until_idle: bool = False) -> str:
    """Only a watcher that stays is handed work, so the two kinds have a lock each."""
    kind = "healer" if until_idle else "watcher"
    return f"{kind}-{hashlib.sha256(site.scope.encode()).hexdigest()[:12]}"


def serve(
    site: Site,
    requests: Sequence[Request],
    *,
    observe: Observer | None = None,
    heal: Callable[[], None] | None = None,
    patient: bool = True,
) -> list[Exit]:
    """`-j`: see SUBMIT jobs to their ends or to the watcher. Unless `patient`, an outage raises."""
    with _desk(site) as (owner, desk):
        tickets = [
            _despite_full_disk(site, partial(_begin, site, owner, desk, r)) for r in requests
        ]
        watched = site.state.alive(watcher_lock(site))
        check, busy = Backoff(site.clock, 10, 3600), bool(desk.tickets or desk.runs)
        while desk.tickets or desk.runs:
            desk.turn()
            # A ticket stays on disk, so its job is taken up once the credentials are mended.
            locked_out = desk.tickets and isinstance(desk.outage, ConfigError)
            if desk.outage and (locked_out or not patient):
                raise desk.outage
            if observe:
                for run in desk.runs.values():
                    observe(run)
            if watched and not desk.tickets:
                watched = site.state.alive(watcher_lock(site))
                if watched and (desk.outage or all(map(desk.is_told, desk.runs.values()))):
                    break
            if heal and not desk.tickets and check.due:
                # A run that no watcher can heal must not have one started all the time.
                if not _heal(site, owner, heal):
                    check.restart()
                check.postpone()
            if desk.tickets or desk.runs:
                desk.supervisor.nap()
        if heal and not busy:
            _heal(site, owner, heal)
        exits = [ticket.exit or _exit(site, desk, ticket.request.submit) for ticket in tickets]
        if busy and not watched:
            _sweep(site)
        return exits


def _begin(site: Site, owner: Owner, desk: Desk, request: Request) -> Ticket:
    """Note the job on disk or, if it has a run already, take that up."""
    name = site.ticket(request.submit)
    if run_id := site.state.resolve(name):
        if owner.acquire(name, create=False):
            owner.drop(name)
        if owner.acquire(run_id, create=False):
            desk.take(run_id)
        return Ticket(request)
    if not owner.acquire(name, attrs.asdict(request)):
        stop = Exit(0, f"External job {request.submit} is in the hands of another process.")
        return Ticket(request, exit=stop)
    desk.take(name)
    return desk.tickets[name]


def _heal(site: Site, owner: Owner, start: Callable[[], None]) -> bool:
    with contextlib.suppress(OSError):
        locks = (watcher_lock(site), watcher_lock(site, until_idle=True))
        if not any(map(site.state.alive, locks)) and owner.orphans():
            start()
            return True
    return False


def _exit(site: Site, desk: Desk, job_id: int) -> Exit:
    run_id = str(site.state.resolve(site.ticket(job_id)))
    if run_id in desk.unreadable:
        return Exit(1, desk.unreadable[run_id])
    run = desk.runs.get(run_id) or desk.finished.get(run_id) or Run(site.state.run_folder(run_id))
    submit = ledger.submits(run).get(job_id)
    if submit and submit.status is not None:
        return Exit(submit.status, submit.message)
    workunit = f"Workunit {ledger.workunit_id(run.id)}"
    holder = site.state.holder(run.id)
    if holder and holder["scope"] != site.scope:
        return Exit(2, f"{workunit} belongs to the submitter {holder['scope'].rpartition('@')[0]}.")
    if run_id in desk.runs or not holder or not holder["owner"]:
        return Exit(0, f"{workunit} is handed over to the watcher.")
    return Exit(0, f"{workunit} is in the hands of process {holder['owner'].partition('-')[0]}.")


def watch(site: Site, *, until_idle: bool) -> Exit:
    """Adopt every unfinished run of this submitter that has no live owner."""
    with _desk(site) as (owner, desk):
        if not owner.hold(watcher_lock(site, until_idle=until_idle)):
            return Exit(0 if until_idle else 2, f"{site.name} has a watcher already.")
        log.info("Watching the runs of %s in %s.", site.name, site.state.root)
        scan, chores = Backoff(site.clock, 0.2), Backoff(site.clock, 60)
        while True:
            idle = not desk.runs and not desk.tickets
            if scan.due or (idle and until_idle):
                scan.postpone()
                _adopt(owner, desk)
            if chores.due:
                chores.postpone()
                _sweep(site)
                for item in list(desk.unreadable):
                    desk.take(item)
            if until_idle and not desk.runs and not desk.tickets:
                problems = " ".join(desk.unreadable.values())
                return Exit(int(bool(problems)), problems or "No run is unfinished.")
            try:
                desk.turn()
            except OSError as error:
                log.error("The state folder cannot be used: %s", error)
                site.clock.sleep(5)
            desk.finished.clear()
            desk.supervisor.nap()


def _adopt(owner: Owner, desk: Desk) -> None:
    with contextlib.suppress(OSError):
        for item in owner.orphans(desk.runs):
            if owner.acquire(item, create=False):
                log.info("Adopted %s.", item)
                desk.take(item)


def cancel(site: Site, run_id: str, key: str | None, heal: Callable[[], None] | None) -> Exit:
    """Leave the request, and see to it ourselves if the run has no owner."""
    what = f"Workunit {ledger.workunit_id(run_id)}"
    if site.state.holder(run_id) is None:
        return Exit(1, f"{what} has no unfinished run here.")
    if key:
        entry = Run(site.state.run_folder(run_id)).entries[key]
        what = entry.job.name
        if entry.final:
            return Exit(1, f"{what} has ended already.")
    reason = f"{getpass.getuser()} asked for it"
    site.state.post(run_id, site.scope, {"cancel": key and [key], "reason": reason})
    with _desk(site) as (owner, desk):
        if not owner.acquire(run_id, create=False):
            holder = site.state.holder(run_id)
            if holder and not site.state.alive(holder["owner"]):
                other = holder["scope"].rpartition("@")[0]
                return Exit(
                    1, f"{what} has no owner. Run the watch command of {other} to cancel it."
                )
            return Exit(0, f"{what}: the run's owner is asked to cancel.")
        desk.take(run_id)
        if run_id in desk.unreadable:
            return Exit(1, desk.unreadable[run_id])
        run = desk.runs[run_id]
        while run_id in desk.runs and not (key and run.settled(key)):
            desk.turn()
            desk.supervisor.nap()
            ended = key in run.entries and run.entries[key].final if key else not run.live
            if desk.outage and ended:
                break
        left = run_id in desk.runs
    if left and heal:
        heal()
    return Exit(0, f"{what}: cancelled.")


@contextlib.contextmanager
def _desk(site: Site) -> Iterator[tuple[Owner, Desk]]:
    with contextlib.closing(
        _despite_full_disk(site, lambda: Owner(site.state, site.scope))
    ) as owner:
        desk = Desk(site, owner)
        yield owner, desk
    desk.publisher.close()


def _despite_full_disk(site: Site, action: Callable[[], T]) -> T:
    """The server starts us only once, so giving up would lose the job."""
    while True:
        try:
            return action()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise ConfigError(f"The state folder cannot be used: {one_line(error)}") from None
            site.clock.sleep(1)


def _sweep(site: Site) -> None:
    with contextlib.suppress(OSError, BfsubmitError):
        config = site.load_config(None)
        housekeeping.sweep(site.state, config.keep, site.clock)
        publishing.drop_removed_runs(site.state, config.page)
