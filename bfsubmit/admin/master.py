"""The master: runs an external job's executable, and speaks up if that cannot."""

import contextlib
import errno
import functools
import logging
import os
import shlex
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import attrs
import tenacity

from bfsubmit.admin import receipt, stub
from bfsubmit.bfabric import reporting
from bfsubmit.bfabric.entities import Executable, ExternalJob
from bfsubmit.bfabric.errors import Rejected
from bfsubmit.errors import Refusal, Unavailable, one_line
from bfsubmit.execution.folder import FolderWorkspace
from bfsubmit.execution.job import Resources
from bfsubmit.execution.outcome import Cause, Outcome
from bfsubmit.execution.state import Owner, State
from bfsubmit.files import names_in, private_folder, replace_file
from bfsubmit.flow import intake, scripts
from bfsubmit.flow.intake import APPEARS_WITHIN, FINISHED
from bfsubmit.flow.site import Exit, Site
from bfsubmit.masking import mask

T = TypeVar("T")

# The one would run users' jobs on the B-Fabric host, and the other would start itself for ever.
_NEVER_STARTED = ("WORKUNIT", "MASTER")
_TRIES_IF_REJECTED = 10
"""Our requests are sound, but the server reports its own troubles as it does a bad request."""

log = logging.getLogger("bfsubmit")


@attrs.frozen
class _Ending:
    what: str
    """The words that follow the executable's name."""
    clean: bool = False
    tail: str = ""
    state: State | None = None
    """Where the executable keeps its journals, if it is one of our submitters."""
    transparent: bool = False
    """It cannot have submitted anything without a note on disk."""


class Master:
    """The server starts it only once, so it outwaits any outage."""

    def __init__(self, site: Site) -> None:
        self._site = site

    def run(self, job_id: int) -> Exit:
        if (job := self._appeared(job_id)) is None:
            return intake.missing(self._site, job_id)
        if job.status in FINISHED:
            return intake.finished(job)
        name = f"Executable {job.executable_id}"
        try:
            executable = self._executable(job)
            if executable.context in _NEVER_STARTED:
                reason = f"its executable's context is {executable.context}"
                return Exit(2, f"External job {job_id} is not for a master: {reason}.")
            name += f', "{executable.name}",'
            ending = self._execute(executable, job_id)
        except Refusal as refusal:
            ending = _Ending(f"could not start: {str(refusal).rstrip('.')}", transparent=True)
        return self._conclude(job, f"On {socket.gethostname()}: {name} {ending.what}.", ending)

    def _appeared(self, job_id: int) -> ExternalJob | None:
        """The server starts us before it commits the job."""
        waited, delay = 0.0, 0.05
        while (job := self._read(job_id)) is None and waited < APPEARS_WITHIN:
            self._site.clock.sleep(delay)
            waited, delay = waited + delay, min(2 * delay, 2)
        return job

    def _read(self, job_id: int) -> ExternalJob | None:
        return self._patiently(lambda: self._site.client.jobs(id=job_id)).get(job_id)

    def _executable(self, job: ExternalJob) -> Executable:
        ids = [job.executable_id] if job.executable_id else []
        for entity in self._patiently(lambda: self._site.client.read("executable", id=ids)):
            return Executable.of(entity)
        raise Refusal("it is deleted, or the master's login may not read it")

    def _execute(self, executable: Executable, job_id: int) -> _Ending:
        self._site.client.close()  # the run may take days
        try:
            with _own_folder(self._site) as folder:
                ending = _wait_for([*_command(executable, folder), "-j", str(job_id)], folder)
        except OSError as error:
            raise Refusal(one_line(error)) from None
        registered = not executable.program and stub.subject_of(executable.content)
        return attrs.evolve(ending, transparent=bool(registered or ending.state))

    def _conclude(self, before: ExternalJob, message: str, ending: _Ending) -> Exit:
        job = self._read(before.id)
        if job is None or job.status in FINISHED:
            verdict = job.status if job else "deleted"
            return Exit(int(verdict != "done"), f"External job {before.id} is {verdict}.")
        ticket, status = self._site.ticket(job.id), None
        states = [state for state in (ending.state, self._site.state) if state]
        # Failing a SUBMIT job would cancel its jobs.
        if any(_has(state, ticket) for state in states):
            if ending.clean:
                return Exit(0, f"External job {job.id} is handed over.")
            message += " Nothing is lost: the submitter's watcher, or its -j, takes the job up."
        elif ending.clean:
            message += " It has not set this job to done or failed, so something else has to."
        elif before.status != "new":
            message += f" The job was {before.status} before, so it is left to whoever started it."
        else:
            status = "failed"
        update = reporting.Update(job.id, status, f"{message}\n{ending.tail}".strip())
        log.warning("External job %d: %s", job.id, mask(update.text))
        left = self._never_submitted(job) if status and ending.transparent else []
        reason = f"It was not submitted. {message}"
        updates = [*(reporting.Update(job_id, "failed", reason) for job_id in left), update]
        send = functools.partial(reporting.send, self._site.client, updates)
        for rejection in self._patiently(send).values():
            raise rejection
        return Exit(int(not ending.clean), message)

    def _never_submitted(self, submit: ExternalJob) -> list[int]:
        """B-Fabric shows Resubmit only when a workunit's own job has failed."""
        if (submit.action.upper(), submit.client_class.lower()) != ("SUBMIT", "workunit"):
            return []
        client, ids = self._site.client, [submit.client_id]
        workunits = self._patiently(lambda: client.outlines(ids)).values()
        own = {executable.id for workunit in workunits for executable in workunit.executables}
        jobs = self._patiently(lambda: client.jobs_of(ids)).values()
        return [job.id for job in jobs if job.executable_id in own and job.status == "new"]

    def _patiently(self, ask: Callable[[], T]) -> T:
        return tenacity.Retrying(
            retry=_may_pass,
            wait=tenacity.wait_exponential(max=60),
            sleep=self._site.clock.sleep,
            before_sleep=_log_first,
        )(ask)


@contextlib.contextmanager
def _own_folder(site: Site) -> Iterator[Path]:
    """Not in /tmp, where a site may forbid running programs. Killed masters' folders go first."""
    with contextlib.closing(Owner(site.state, site.scope)) as owner:
        parent = private_folder(site.state.root / "master")
        for name in names_in(parent):
            if not site.state.alive(name):
                shutil.rmtree(parent / name, ignore_errors=True)
        try:
            yield private_folder(parent / owner.name)
        finally:
            shutil.rmtree(parent / owner.name, ignore_errors=True)


def _may_pass(call: tenacity.RetryCallState) -> bool:
    error = call.outcome and call.outcome.exception()
    doubtful = isinstance(error, Rejected) and call.attempt_number < _TRIES_IF_REJECTED
    return doubtful or isinstance(error, Unavailable)


def _log_first(call: tenacity.RetryCallState) -> None:
    if call.attempt_number == 1 and call.outcome and (error := call.outcome.exception()):
        log.warning("The master waits for B-Fabric: %s", mask(one_line(error)))


def _has(state: State, ticket: str) -> bool:
    # In this order, because the alias is made before the ticket is dropped.
    try:
        return bool(state.holder(ticket) or state.resolve(ticket))
    except (NotADirectoryError, PermissionError):
        return False  # nobody could note a job there


def _command(executable: Executable, folder: Path) -> list[str]:
    if program := executable.program:
        try:
            return [program] if os.path.exists(program) else shlex.split(program)
        except ValueError as error:
            raise Refusal(f"its program is not a command: {error}") from None
    file = folder / f"executable-{executable.id}"
    replace_file(file, scripts.mend(executable.content), mode=0o700, sync=False)
    return [str(file)]


def _wait_for(command: list[str], folder: Path) -> _Ending:
    """It writes to files and leads a session, so that it does not depend on our survival."""
    link = folder / "state"
    with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=os.environ | {receipt.VARIABLE: str(link)},
                start_new_session=True,
            )
        except OSError as error:
            raise Refusal(_why_not(command[0], error)) from None
    status = process.wait()
    outcome = Outcome(cause=Cause.EXIT, exit_code=128 - status if status < 0 else status)
    return _Ending(
        outcome.describe(Resources()),
        clean=not status,
        tail=FolderWorkspace(str(folder)).tails(["."])["."],
        state=State(link.readlink()) if link.is_symlink() else None,
    )


def _why_not(program: str, error: OSError) -> str:
    if error.errno == errno.ENOEXEC:
        return 'its file has no "#!" line'
    if error.errno == errno.ENOENT and os.path.exists(program):
        return 'the interpreter in its "#!" line does not exist'
    return f"{program}: {error.strerror}"
