"""Removes runs that finished long ago. An unfinished run is never touched."""

import contextlib
import shutil
from collections import defaultdict
from datetime import timedelta
from pathlib import Path

from bfsubmit.clock import Clock
from bfsubmit.errors import BfsubmitError
from bfsubmit.execution.run import Run
from bfsubmit.execution.state import State
from bfsubmit.files import names_in

_INTERVAL = 3600
_RUNS_AT_ONCE = 50


def sweep(state: State, keep: timedelta, clock: Clock) -> None:
    """Cheap to call often: one process an hour does the work, a few runs a call."""
    stamp, now = state.root / "swept", clock.now()
    with contextlib.suppress(OSError, ValueError):
        if 0 <= now - float(stamp.read_text()) < _INTERVAL:
            return
    old = [run_id for run_id, end in state.finished().items() if now - end >= keep.total_seconds()]
    removed = 0
    for run_id in old:
        # A workspace that cannot be reached now keeps its run for the next sweep.
        with contextlib.suppress(OSError, BfsubmitError):
            _remove(state, run_id)
            removed += 1
        if removed == _RUNS_AT_ONCE:
            return
    with state.mutex():
        for alias in (state.root / "aliases").iterdir():
            if not alias.exists() and alias.readlink().name not in state.active():
                alias.unlink()
        for name in names_in(state.root / "locks"):
            if not state.alive(name):
                (state.root / "locks" / name).unlink(missing_ok=True)
    stamp.write_text(str(now))


def clear_workspaces(run: Run) -> None:
    """Remove the folders of all the run's attempts, with their logs."""
    names = defaultdict(set)
    for name, destination in run.submissions.items():
        names[destination].add(name)
    for destination, submissions in names.items():
        run.executor(destination).workspace.remove(submissions)


def _remove(state: State, run_id: str) -> None:
    run = Run(state.run_folder(run_id))
    if state.holder(run_id):
        return
    clear_workspaces(run)
    with state.mutex():
        revision = run.revision
        run.refresh()
        # Resubmit may have revived the run meanwhile.
        if not state.holder(run_id) and run.revision == revision:
            if published := run.notes.get("page"):
                Path(published).unlink(missing_ok=True)
            if run.folder.exists():
                shutil.rmtree(run.folder)
            (state.root / "finished" / run_id).unlink(missing_ok=True)
