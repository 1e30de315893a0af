"""A job of no workunit, built from the site's settings, that shows whether real ones would run."""

import contextlib
import secrets
import tempfile
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path

import attrs

from bfsubmit import units
from bfsubmit.admin.finding import Finding, fail, ok
from bfsubmit.bfabric.entities import Application, Container, Workunit
from bfsubmit.errors import BfsubmitError, ConfigError, Refusal
from bfsubmit.execution import housekeeping
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.job import Job, Retry
from bfsubmit.execution.outcome import Cause
from bfsubmit.execution.run import Run
from bfsubmit.execution.state import State
from bfsubmit.execution.supervisor import Supervisor
from bfsubmit.files import private_folder
from bfsubmit.flow.planning import Planner
from bfsubmit.flow.site import Site
from bfsubmit.hooks import Hooks
from bfsubmit.parameters import Parameter

_KEY = "probe"
_SCRIPT = b'#!/bin/sh\necho "$(cat "${0%/*}/token") $(id -un 2>/dev/null || id -u)"\n'
_LONGEST = timedelta(minutes=10)
_CANCEL_SECONDS = 60
_UNSEEN = (Cause.NOT_STARTED, Cause.LOST, Cause.UNKNOWN)


class _Probing(Hooks):
    def jobs(self, workunit: Workunit) -> Iterable[Job]:
        files = {"probe.sh": _SCRIPT, "token": secrets.token_hex(8).encode()}
        return [Job(key=_KEY, title="The probe job", files=files, argv=("./probe.sh",))]


def probe_job(site: Site, executor: Executor, application: str | None, container: int) -> Job:
    """With the settings of that application's table. Raises `ConfigError` if they are wrong."""
    defaults: list[Parameter] = [attrs.evolve(p, required=False) for p in site.hooks.parameters]
    hooks = type("Probing", (_Probing,), {"parameters": defaults})()
    table = (application or "").strip()
    workunit = Workunit(
        id=0,
        application=Application(id=int(table) if table.isdecimal() else 0, name=table),
        container=Container(id=container),
    )
    try:
        site = attrs.evolve(site, hooks=hooks, executor=executor)
        (job,) = Planner(site, site.load_config(None), workunit, None).plan().jobs
    except Refusal as refusal:
        raise ConfigError(str(refusal)) from None
    if job.refusal is not None:
        raise ConfigError(job.refusal)
    # A short job is started sooner.
    time = job.resources.time and min(job.resources.time, _LONGEST)
    resources = attrs.evolve(job.resources, time=time)
    return attrs.evolve(job, label="probe", retry=Retry(), resources=resources)


def send(site: Site, executor: Executor, job: Job, patience: timedelta) -> Finding:
    """It leaves nothing behind, on the back end or in the state folder."""
    with tempfile.TemporaryDirectory() as folder:
        state = State(Path(folder))
        state.create()
        run = Run(private_folder(state.run_folder(_KEY)), site.clock)
        supervisor = Supervisor(state, site.clock)
        supervisor.adopt(run)

        def supervise(seconds: float) -> None:
            deadline = site.clock.now() + seconds
            while not run.finished and site.clock.now() < deadline:
                supervisor.step()
                supervisor.nap()

        try:
            supervisor.add(run, [job], executor)
            supervise(patience.total_seconds())
            return _judge(run, job, executor, patience)
        finally:
            supervisor.cancel(run, list(run.entries), "doctor has stopped waiting")
            supervise(_CANCEL_SECONDS)
            with contextlib.suppress(BfsubmitError, OSError):
                housekeeping.clear_workspaces(run)


def _judge(run: Run, job: Job, executor: Executor, patience: timedelta) -> Finding:
    entry, root = run.entries[_KEY], executor.workspace.root
    attempt = entry.attempt
    shared = f"See that every node has {root} under that path, and may write there."
    ended = [a.outcome for a in entry.attempts if a.outcome]
    if not (outcome := entry.outcome if entry.final else next(reversed(ended), None)):
        reason = run.trouble or run.held or (attempt and attempt.waiting) or "no reason is given"
        return fail(
            f"The probe job is still {entry.state.value} after "
            f"{units.format_duration(patience)}: {reason}",
            f"If the queue is busy, give a longer --wait. {shared}",
        )
    if not outcome.ok or attempt is None:
        text = " ".join([run.result(entry, outcome).message, *outcome.tail.split()])
        settings = "Mend [resources] or [job]. If they use {container.id}, give --container N."
        return fail(text, shared if outcome.cause in _UNSEEN else settings)
    output = executor.workspace.tails([attempt.id])[attempt.id]
    _, seen, user = output.partition(job.files["token"].decode())
    where = f"on {attempt.node}, as {executor.describe(attempt)}"
    if not seen and not job.stdout:
        return fail(
            f"The probe job ran {where}, but could not show the file that it was given.",
            f"A [job] launcher must run its arguments, and must see {root}.",
        )
    account = f" under the account {user.split()[0]}" if user.split() else ""
    return ok(f"The probe job ran {where}{account}, and saw {root}.")
