"""The base of executors that work by running commands on a host."""

import abc
import functools
import os
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import ClassVar, Self

import attrs

from bfsubmit.errors import ConfigError, Unavailable
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.host import Completed, Host, LocalHost
from bfsubmit.execution.remote.address import Address
from bfsubmit.execution.workspace import Workspace
from bfsubmit.executors.paths import absolute_path

REMOTE_WORK_DIR = "~/.local/state/bfsubmit/work"


@attrs.frozen(kw_only=True, slots=False)
class Hosted(Executor):
    variables: ClassVar[tuple[str, ...]] = ()
    """The environment variables that the commands need, beyond PATH, HOME and the like."""

    command_timeout: timedelta = timedelta(seconds=60)
    """A command that takes longer is ended."""

    @functools.cached_property
    def machine(self) -> Host:
        return LocalHost()

    @functools.cached_property
    def workspace(self) -> Workspace:
        return self.machine.workspace(str(self.work_dir))

    def run(self, argv: Sequence[str], stdin: str = "") -> Completed:
        timeout = self.command_timeout.total_seconds()
        return self.machine.run(argv, stdin=stdin, keep=self.variables, timeout=timeout)

    def output(self, argv: Sequence[str], stdin: str = "") -> str:
        """The output of a command that must succeed to mean anything."""
        done = self.run(argv, stdin)
        if done.status:
            raise Unavailable(f"{argv[0]} failed: {done.complaint}")
        return done.stdout


@attrs.frozen(kw_only=True, slots=False)
class Remote(Hosted):
    """The commands run, and the workspace lies, at `address`."""

    ssh_config: str | None = attrs.field(
        default=None, converter=attrs.converters.optional(os.fspath)
    )
    """A file to read instead of `~/.ssh/config` and the system's, as with `ssh -F`."""

    @property
    @abc.abstractmethod
    def address(self) -> Address | None:
        """`None` is this machine."""

    @functools.cached_property
    def machine(self) -> Host:
        if not self.address:
            return LocalHost()
        from bfsubmit.execution.remote.host import ssh_host

        return ssh_host(self.address, self.ssh_config, self.command_timeout.total_seconds())

    @property
    def place(self) -> str:
        return self.address.machine if self.address else ""

    def settled(self, state_dir: Path) -> Self:
        return self._settled_there() if self.address else super().settled(state_dir)

    def _settled_there(self) -> Self:
        # "~" stays: only the host knows its home folder, and it may be down now.
        folder = os.path.normpath(self.work_dir or REMOTE_WORK_DIR)
        if not folder.startswith(("/", "~/")) or not folder.isprintable():
            raise ConfigError(
                f'work_dir is "{folder}": give an absolute path on the host, or one below "~/".'
            )
        return attrs.evolve(self, work_dir=folder, ssh_config=absolute_path(self.ssh_config))


def _host(text: str | None) -> str | None:
    return None if text is None else str(Address.parse(text))


@attrs.frozen(kw_only=True, slots=False)
class Reachable(Remote):
    """The base of executors whose commands may run on another machine."""

    host: str | None = attrs.field(default=None, converter=_host)
    """`[USER@]NAME[:PORT]` of the submit host, if that is not this machine."""

    @property
    def address(self) -> Address | None:
        return Address.parse(self.host) if self.host else None
