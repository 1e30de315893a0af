"""The checks of this machine and its back ends."""

import getpass
import secrets
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from bfsubmit import units
from bfsubmit.admin.finding import Finding, fail, note, ok
from bfsubmit.config import Page
from bfsubmit.errors import ConfigError
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.state import State
from bfsubmit.flow import diagnosis, overview
from bfsubmit.flow.shifts import watcher_lock
from bfsubmit.flow.site import Site

_LITTLE_ROOM = 100 * units.MIB


def state_folder(state: State) -> Iterator[Finding]:
    state.create()
    with state.mutex():
        _try_writing(state.root / "runs")
    yield ok(f"{state.root} can be written to and locked by {getpass.getuser()}.")
    if state.root.stat().st_mode & 0o077:
        yield note(f"Other accounts can list {state.root}.", f"Run: chmod 700 {state.root}")
    if (free := shutil.disk_usage(state.root).free) < _LITTLE_ROOM:
        yield fail(
            f"Only {units.format_size(free)} are free in {state.root}.",
            "Make room: no job is submitted while its journal cannot be written.",
        )


def page_folder(page: Page) -> Iterator[Finding]:
    if page.folder:
        folder = Path(page.folder)
        _try_writing(next(path for path in (folder, *folder.absolute().parents) if path.exists()))
        if folder.exists() and folder.stat().st_mode & 0o044 and any(folder.iterdir()):
            yield fail(
                f"Other accounts can list {folder}, and so read the jobs' output in its pages.",
                f"Run chmod go-r {folder}, or set [page] folder to a new one.",
            )
        else:
            yield ok(f"Pages can be published in {folder}.")


def back_end(executor: Executor) -> Iterator[Finding]:
    remarks = executor.check()
    yield ok(f"{' '.join(filter(None, [executor.title, executor.place]))} answers.")
    yield from map(note, remarks)


def work_folder(executor: Executor) -> Iterator[Finding]:
    workspace, name = executor.workspace, f"doctor-{secrets.token_hex(6)}"
    path, content = f"{name}/claim", name.encode()
    workspace.write({f"{name}/file": content})
    try:
        workspace.create([path], content)
        found = workspace.read([path], len(content))
    finally:
        workspace.delete([name])
    if path not in found or found[path].data != content:
        raise ConfigError(f"A file that is written to {workspace.root} cannot be read back.")
    yield ok(f"{workspace.root} can be written to.")


def runs(state: State) -> Iterator[Finding]:
    stranded = defaultdict(list)
    for item in (active := sorted(state.active())):
        if (custody := diagnosis.custody_of(state, item)) and custody.process is None:
            stranded[custody].append(overview.title_of(item))
    for custody, titles in stranded.items():
        yield fail(
            f"No process looks after {len(titles)} run(s): {', '.join(titles[:20])}.",
            f"Run {custody.remedy}.",
        )
    if not stranded:
        yield ok(f"{len(active)} unfinished, and none stranded.")
    if (reason := state.paused()) is not None:
        yield note(f"Submissions are paused: {reason}", "Run unpause.")


def watcher(site: Site) -> Iterator[Finding]:
    if site.state.alive(watcher_lock(site)):
        yield ok("It is running.")
    else:
        yield note(
            "None is running, so after a reboot results wait until the next workunit starts.",
            "Run watch as a service.",
        )


def _try_writing(folder: Path) -> None:
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".", buffering=0) as file:
        file.write(b"\n")
