"""The base of executors that work by running commands on a host."""

import functools
from collections.abc import Sequence
from datetime import timedelta
from typing import ClassVar

import attrs

from bfsubmit.errors import Unavailable
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.host import Completed, Host, LocalHost
from bfsubmit.execution.workspace import Workspace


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
class Reachable(Hosted):
    """The base of executors whose commands may run on another machine."""
