"""Commands and a workspace on a host that is reached over SSH."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future

from bfsubmit.errors import ConfigError, Unavailable, missing_extra
from bfsubmit.execution.host import BASIC_VARIABLES, DEFAULT_PATH, SIGNALLED, Completed, Host
from bfsubmit.execution.remote.address import Address
from bfsubmit.execution.remote.shell import Shell
from bfsubmit.execution.remote.workspace import ShellWorkspace
from bfsubmit.execution.workspace import Workspace

_SLOW_SECONDS = 0.9


class Connection:
    """Keeps one shell open, and opens another when that has gone.

    One loop serves all hosts. So once a host has been slow to fail, it is tried again in the
    background, and callers get its last failure at once.
    """

    def __init__(self, name: str, open_shell: Callable[[float], Shell]) -> None:
        self._name = name
        self._open_shell = open_shell
        self._lock = threading.Lock()
        self._shell: Shell | None = None
        self._opening: Future[Shell] | None = None
        self._slow_failure = ""

    @contextlib.contextmanager
    def shell(self, patience: float) -> Iterator[Shell]:
        with self._lock:
            began = time.monotonic()
            try:
                yield self._open(patience)
            except Unavailable as error:
                if time.monotonic() - began > _SLOW_SECONDS:
                    self._slow_failure = str(error)
                raise Unavailable(f"{self._name}: {error}") from None

    def _open(self, patience: float) -> Shell:
        if self._shell and not self._shell.is_open():
            self._shell.close()
            self._shell = None
        if not self._shell:
            self._shell = self._reopen(patience) if self._slow_failure else None
            self._shell = self._shell or self._open_shell(patience)
        self._slow_failure = ""
        return self._shell

    def _reopen(self, patience: float) -> Shell | None:
        if self._opening and self._opening.done():
            opened, self._opening = self._opening, None
            if not (error := opened.exception()):
                return opened.result()
            self._slow_failure = str(error)
        if not self._opening:
            self._opening = Future()
            arguments = (self._opening, patience)
            threading.Thread(target=self._open_into, args=arguments, daemon=True).start()
        raise Unavailable(self._slow_failure)

    def _open_into(self, future: Future[Shell], patience: float) -> None:
        try:
            future.set_result(self._open_shell(patience))
        except Exception as error:
            future.set_exception(error)


class ShellHost(Host):
    """Commands get their variables from a login there, and nothing from this machine.

    `patience` is the longest silence of the host, in seconds.
    """

    def __init__(self, name: str, connection: Connection, patience: float) -> None:
        self._name = name
        self._patience = patience
        self._shell = functools.partial(connection.shell, patience)

    def run(
        self, argv: Sequence[str], *, stdin: str = "", keep: Collection[str] = (), timeout: float
    ) -> Completed:
        with self._shell() as shell:
            login = {"PATH": DEFAULT_PATH} | shell.environment(self._patience)
            kept = [f"{name}={login[name]}" for name in (*BASIC_VARIABLES, *keep) if name in login]
            began = time.monotonic()
            # The host ends the command itself, so that none is left hanging there.
            answer = shell.call("run", stdin, f"{timeout:g}", *kept, *argv, patience=timeout + 2)
        program = f"{argv[0]} on {self._name}"
        if answer.status and time.monotonic() - began >= timeout:
            raise Unavailable(f"{program} gave no answer in {timeout:g} s.")
        if answer.status in SIGNALLED:
            raise Unavailable(f"{program} was ended by signal {answer.status - 128}.")
        if answer.status == 127 and answer.errors.startswith("env: "):
            raise ConfigError(
                f"There is no {program}, on the PATH {login['PATH']}. "
                "Add its folder in the login profile of the account there."
            )
        return Completed(answer.status, answer.output.decode(errors="replace"), answer.errors)

    def workspace(self, folder: str) -> Workspace:
        return ShellWorkspace(self._shell, folder, self._patience)


_connections: dict[tuple[Address, str | None], Connection] = {}
# A connection's thread does not survive a fork.
os.register_at_fork(after_in_child=_connections.clear)


def ssh_host(address: Address, config_file: str | None, patience: float) -> Host:
    """All hosts with one address share one connection, which opens when it is first needed."""
    fresh = Connection(str(address), functools.partial(_log_in, address, config_file))
    return ShellHost(str(address), _connections.setdefault((address, config_file), fresh), patience)


def _log_in(address: Address, config_file: str | None, patience: float) -> Shell:
    try:
        from bfsubmit.execution.remote.login import open_shell
    except ImportError:
        raise missing_extra("ssh") from None
    return open_shell(address, config_file, patience)
