"""When monitoring pages are written, and where.

A published page shows job output, so its name cannot be guessed: only B-Fabric's log gives it
away. The index has all those names, so its own is a secret too.
"""

import contextlib
import fcntl
import logging
import math
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import attrs

from bfsubmit.clock import Backoff
from bfsubmit.config import Page
from bfsubmit.errors import one_line
from bfsubmit.execution.run import Run, note
from bfsubmit.execution.state import State
from bfsubmit.files import replace_file
from bfsubmit.flow import overview
from bfsubmit.flow.site import Site
from bfsubmit.masking import mask

PAGE = "page.html"
INDEXED = 1000
"""The most finished runs on the published index."""

_SOONEST, _LATEST = 5, 300
"""Seconds between two versions of a page: if its run has changed, and if it has not."""
_TURN = 0.25
"""Seconds of one turn of the loop after which no further page is begun."""
_DUTY = 0.03
"""The share of the time that goes into the pages of unfinished runs, and into the index."""

log = logging.getLogger("bfsubmit")


def announce(run: Run, page: Page) -> list[str]:
    """Settle where the run is published, if at all. Returns what B-Fabric's log is to say."""
    old, new = run.notes.get("page"), None
    if page.folder:
        name = Path(old).name if old else f"{run.id.partition('-')[2]}-{secrets.token_hex(16)}.html"
        new = str(Path(page.folder, name).absolute())
    if new != old:
        if old:
            with contextlib.suppress(OSError):
                Path(old).unlink()
        run.commit([note("page", new)])
    return [f"Monitoring page: {address(page, Path(new))}"] if new and page.url else []


def address(page: Page, path: Path) -> str:
    return f"{page.url.rstrip('/')}/{path.name}" if page.url else str(path)


def write_page(run: Run, path: Path, *, public: bool = False, now: float | None = None) -> None:
    from bfsubmit.monitor.page import write_run_page

    if public:
        _prepare(path.parent)
    title, background = overview.title_of(run.id, run), overview.background_of(run)
    write_run_page(run, path, title=title, public=public, background=background, now=now)


def publish_index(
    state: State, folder: Path, at_hand: Mapping[str, Run] | None = None, *, wait: bool = True
) -> Path | None:
    """Returns its path, or `None` if another process is at it and we may not `wait`."""
    from bfsubmit.monitor.page import write_index_page

    # Without the lock, an older view could replace a newer one.
    with open(state.root / "index-name", "a+", encoding="ascii") as name:
        os.fchmod(name.fileno(), 0o600)
        try:
            fcntl.flock(name, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return None
        if not name.seek(0, os.SEEK_END):
            name.write(f"index-{secrets.token_hex(16)}.html")
        name.seek(0)
        path = folder / name.read()
        runs, omitted = overview.summaries(state, INDEXED, at_hand)
        pages = {run.id: Path(run.published) for run in runs}
        links = {run_id: page.name for run_id, page in pages.items() if page.parent == folder}
        _prepare(folder)
        write_index_page(runs, links, path, public=True, omitted=omitted)
    return path


def _prepare(folder: Path) -> None:
    """Nobody may list the folder: neither a user of this machine, nor the web server."""
    if not folder.exists():
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o711)
    if not (folder / "index.html").exists():
        # A folder with other content may have other readers.
        if not any(folder.iterdir()):
            with contextlib.suppress(PermissionError):
                folder.chmod(folder.stat().st_mode & ~0o044)
        text = b"The address of a workunit's page is in the log of its SUBMIT job.\n"
        replace_file(folder / "index.html", text, mode=0o644, sync=False)


@attrs.define
class _Version:
    written: float = -math.inf
    outdated: bool = True


class Publisher:
    """Keeps the pages of one process's runs up to date. It never raises."""

    def __init__(self, site: Site, runs: Mapping[str, Run]) -> None:
        self._site = site
        self._runs = runs
        self._versions: dict[Run, _Version] = {}
        self._indexes: set[Path] = set()
        """The folders whose index is out of date."""
        self._pages_due = Backoff(site.clock, 0.2)
        self._index_due = Backoff(site.clock, _SOONEST)
        self._spent = 0.0
        self._complaint = ""

    def notice(self, run: Run) -> None:
        if "page" in run.notes:
            self._versions.setdefault(run, _Version()).outdated = True

    def conclude(self, run: Run) -> bool:
        """Write a run's last page, once B-Fabric has all. False if this turn has no time left."""
        if self._spent >= _TURN:
            return False
        self._versions.pop(run, None)
        with self._harmless(run):
            overview.summary_of(run).keep(run.folder)
            write_page(run, run.folder / PAGE, now=self._site.clock.now())
            if published := run.notes.get("page"):
                path = Path(published)
                _prepare(path.parent)
                replace_file(path, (run.folder / PAGE).read_bytes(), mode=0o644, sync=False)
                self._indexes.add(path.parent)
        return True

    def turn(self, waits: Callable[[Run], bool]) -> None:
        """Write what is due. The first page of a run is put off for as long as it `waits`."""
        if self._versions and self._pages_due.due:
            self._publish_pages(waits)
        self._spent = 0
        if self._indexes and self._index_due.due:
            self._publish_indexes(wait=False)
            self._index_due.postpone(self._spent / _DUTY)
            self._spent = 0

    def close(self) -> None:
        self._publish_indexes(wait=True)

    def _publish_pages(self, waits: Callable[[Run], bool]) -> None:
        now, before = self._site.clock.now(), self._spent
        for run, version in list(self._versions.items()):
            if self._spent >= _TURN:
                break
            fresh = 0 <= now - version.written < (_SOONEST if version.outdated else _LATEST)
            if fresh or (version.written < 0 and waits(run)):
                continue
            del self._versions[run]
            if published := run.notes.get("page"):
                self._versions[run] = _Version(now, outdated=False)  # now last in line
                with self._harmless(run):
                    overview.summary_of(run).keep(run.folder)
                    write_page(run, Path(published), public=True, now=now)
                    self._indexes.add(Path(published).parent)
        if self._spent > before:
            self._pages_due.postpone((self._spent - before) / _DUTY)

    def _publish_indexes(self, *, wait: bool) -> None:
        folders, self._indexes = self._indexes, set()
        for folder in folders:
            with self._harmless(None):
                if not publish_index(self._site.state, folder, self._runs, wait=wait):
                    self._indexes.add(folder)

    @contextlib.contextmanager
    def _harmless(self, run: Run | None) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except Exception as error:
            text = f"A monitoring page cannot be written: {one_line(error)}"
            # The error of a file names a new draft each time.
            if (complaint := f"{type(error)} {getattr(error, 'errno', '')}") != self._complaint:
                self._complaint = complaint
                log.warning("%s", mask(text))
                if run:
                    run.log(text)
        self._spent += time.monotonic() - began


def drop_removed_runs(state: State, page: Page) -> None:
    """Bring the published index up to date, if housekeeping has removed runs since."""
    with contextlib.suppress(Exception):
        if page.folder:
            index = Path(page.folder).absolute() / (state.root / "index-name").read_text()
            if index.stat().st_mtime <= (state.root / "runs").stat().st_mtime:
                publish_index(state, index.parent)
