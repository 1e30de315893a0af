"""A DRMAA session, held by a child process.

A DRMAA library allows one session a process, hangs after `fork`, has no time limits, and may need
a loader setting before Python starts. A child process that can be killed answers all four.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from bfsubmit.errors import BfsubmitError, ConfigError, Unavailable, missing_extra
from bfsubmit.slicing import sliced

Attributes = dict[str, str | list[str]]
"""A job template, under the names of DRMAA's C binding."""

IDS_FILE = "drmaa-ids"

_CHILD = Path(__file__).with_name("child.py")
_IDS_A_REQUEST = 50
_FIRST_SWEEP = 500
_LOAD_SECONDS = 60
_EXIT_SECONDS = 1
# Debian's Grid Engine library links jemalloc, which `dlopen` refuses without this room.
_LOADER = {"GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=16384"}


class Fault(Unavailable):
    """An error from the library. `code` is its name without `DRMAA_ERRNO_`."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(f"{' '.join(text.split())} ({code})".lstrip())
        self.code = code


@attrs.frozen(kw_only=True)
class JobState:
    """What the library says of one job."""

    state: str
    """`ended`, `gone`, or a live state as the `drmaa` package names it."""
    aborted: bool = False
    signal: str = ""
    usage: Mapping[str, str] = attrs.field(factory=dict)

    @property
    def live(self) -> bool:
        return self.state not in ("ended", "gone")


class _Child:
    """It ends with this object, and with this process however that ends."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", _CHILD],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                env={**environment, **_LOADER},
                cwd="/",
                start_new_session=True,  # Ctrl-C must not reach it
            )
        self.close = weakref.finalize(self, _end, self._process, self._socket, os.getpid())
        _CHILDREN.add(self)

    def ask(self, request: Sequence[object], timeout: float) -> Any:
        try:
            self._socket.settimeout(timeout)
            self._socket.sendall(json.dumps(request).encode() + b"\n")
            with self._socket.makefile("rb") as answers:
                answer = json.loads(answers.readline())
        except (OSError, ValueError) as error:
            self._process.kill()
            self.close()
            if isinstance(error, TimeoutError):
                raise Unavailable(f"The DRMAA library gave no answer in {timeout:g} s.") from None
            raise Unavailable("The process that holds the DRMAA session has died.") from None
        except BaseException:
            # The late answer would be taken for that of the next request.
            self.close()
            raise
        if "code" in answer:
            raise Fault(answer["code"], answer["text"])
        return answer["value"]

    @property
    def alive(self) -> bool:
        return self.close.alive and self._process.poll() is None


def _end(process: "subprocess.Popen[bytes]", channel: socket.socket, owner: int) -> None:
    channel.close()
    if os.getpid() == owner:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS)
        process.kill()
        process.wait()


_CHILDREN: "weakref.WeakSet[_Child]" = weakref.WeakSet()
# A fork must neither talk to our children nor keep them alive.
os.register_at_fork(after_in_child=lambda: [each.close() for each in list(_CHILDREN)])


class Session:
    """Every request may raise `Unavailable`. The next one starts a new child if need be."""

    def __init__(self, environment: Mapping[str, str], contact: str | None, timeout: float) -> None:
        self._environment = environment
        self._contact = contact
        self._timeout = timeout
        self._lock = threading.RLock()
        self._child: _Child | None = None
        self._system = ""
        self._is_open = False
        self._unreaped: dict[str, str] = {}
        self._sweep_at = _FIRST_SWEEP

    def system(self) -> str:
        """The name of the system behind the library, such as "SGE 8.1.9"."""
        with self._lock:
            if not self._system:
                self._loaded()
            return self._system

    def open(self) -> _Child:
        with self._lock:
            loaded = self._loaded()
            if not self._is_open:
                try:
                    loaded.ask(["open", self._contact], self._timeout)
                except Fault as fault:
                    loaded.close()
                    raise _no_session(fault) from None
                self._is_open = True
            return loaded

    def submit(self, folder: str, size: int, attributes: Attributes) -> list[str]:
        """One job, or a bulk of them from 1 to `size`. Returns their ids."""
        ids: list[str] = self._ask("submit", f"{folder}/{IDS_FILE}", size, attributes)
        if len(ids) != size:
            raise Unavailable(f"The DRMAA library gave {len(ids)} ids for {size} jobs.")
        self._unreaped |= {f"{folder}/{index}": job_id for index, job_id in enumerate(ids, 1)}
        return ids

    def states(self, tasks: Mapping[str, str]) -> dict[str, JobState]:
        """The state of each task, given its folder and its id."""
        answers = self._ask_in_parts("states", list(tasks.items()))
        states = {task: JobState(**answer) for task, answer in zip(tasks, answers, strict=True)}
        for task, state in states.items():
            if not state.live:
                self._unreaped.pop(task, None)
        return states

    def control(self, ids: Sequence[str], action: str) -> bool:
        """Whether it worked for all."""
        return not self._ask_in_parts("control", ids, action)

    def sweep(self, *, now: bool = False) -> None:
        """Reap the ended jobs that nobody asks about: the session keeps and counts them."""
        if now or len(self._unreaped) >= self._sweep_at:
            self.states(dict(self._unreaped))
            self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._unreaped))

    def _ask_in_parts(self, name: str, items: Sequence[object], *rest: object) -> list[Any]:
        """So that the time limit holds for any number of jobs."""
        parts = sliced(items, _IDS_A_REQUEST)
        return [answer for part in parts for answer in self._ask(name, part, *rest)]

    def _ask(self, *request: object) -> Any:
        with self._lock:
            opened = self.open()
            try:
                return opened.ask(request, self._timeout)
            except Fault as fault:
                if fault.code == "NO_ACTIVE_SESSION":
                    opened.close()
                raise

    def _loaded(self) -> _Child:
        if self._child and self._child.alive:
            return self._child
        started = _Child(self._environment)
        try:
            path = [os.path.abspath(folder) for folder in sys.path]
            self._system = started.ask(["load", path], max(self._timeout, _LOAD_SECONDS))
        except Fault as fault:
            started.close()
            raise _no_session(fault) from None
        self._child, self._is_open = started, False
        return started


def _no_session(fault: Fault) -> BfsubmitError:
    """A code is the library's, or the name of the exception with which the import failed."""
    if fault.code in ("DRM_COMMUNICATION_FAILURE", "NO_MEMORY", "TRY_LATER"):
        return fault
    if fault.code == "ModuleNotFoundError":
        return missing_extra("drmaa")
    if fault.code.isupper():
        return ConfigError(f"No DRMAA session can be opened: {fault}.")
    cause = "none was found" if fault.code == "RuntimeError" else fault
    return ConfigError(
        f"The DRMAA library cannot be loaded: {cause}. Install your scheduler's libdrmaa.so, "
        "and give its path as [executor] library."
    )


_SESSIONS: "weakref.WeakValueDictionary[object, Session]" = weakref.WeakValueDictionary()


def shared_session(environment: Mapping[str, str], contact: str | None, timeout: float) -> Session:
    """One for all runs, because only the session that submitted a job learns how it ended."""
    key = (frozenset(environment.items()), contact, timeout)
    return _SESSIONS.setdefault(key, Session(environment, contact, timeout))
