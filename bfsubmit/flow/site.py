"""What every step needs."""

import traceback
from collections.abc import Callable

import attrs

from bfsubmit.bfabric.client import Client
from bfsubmit.clock import Clock
from bfsubmit.config import Config
from bfsubmit.errors import BfsubmitError, one_line
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.run import Run
from bfsubmit.execution.state import State
from bfsubmit.hooks import Hooks

FAULTS = (Exception, SystemExit)
"""What a hook can raise, short of an interrupt."""


@attrs.frozen
class Exit:
    """How a command ends."""

    status: int
    """0: all done, or handed over. 1: something failed. 2: wrong usage or configuration."""
    message: str


@attrs.frozen(kw_only=True)
class Site:
    """One submitter, on one B-Fabric."""

    name: str
    hooks: Hooks
    client: Client
    state: State
    clock: Clock
    load_config: Callable[[str | None], Config]
    """Reads the given file, or the submitter's own, as it is now."""
    executor: Executor | None = None
    """Beats every other choice but `--executor`."""

    @property
    def scope(self) -> str:
        return f"{self.name}@{self.client.credentials.instance}"

    def run_id(self, workunit_id: int) -> str:
        return f"{self.client.credentials.instance}-WU{workunit_id}"

    def ticket(self, job_id: int) -> str:
        """Names a SUBMIT job in the state folder: as work while it has no run, then as an alias."""
        return f"{self.client.credentials.instance}-job{job_id}"


def explain(run: Run, error: BaseException) -> str:
    """One line for B-Fabric. The traceback of a fault goes to the run's log."""
    if isinstance(error, BfsubmitError):
        return one_line(error)
    run.log("".join(traceback.format_exception(error)))
    return f"The submitter has a fault: {one_line(error)} (see {run.folder / 'log'})"
