"""The executors, and what a plug-in needs. Each executor is imported when it is first named."""

from typing import TYPE_CHECKING, Any

from bfsubmit.execution import registry
from bfsubmit.execution.executor import (
    Accepted,
    Attempt,
    Deferred,
    Directives,
    Executor,
    Phase,
    Refused,
    Reply,
    Status,
    Submission,
    Unclear,
)
from bfsubmit.executors.scheduler import Row, Scheduler

if TYPE_CHECKING:
    from bfsubmit.executors.amazon.batch import AwsBatch
    from bfsubmit.executors.amazon.ec2 import Ec2
    from bfsubmit.executors.drmaa import Drmaa
    from bfsubmit.executors.grid import Grid
    from bfsubmit.executors.gridengine import GridEngine
    from bfsubmit.executors.local import Local
    from bfsubmit.executors.pilot import Pilot
    from bfsubmit.executors.slurm import Slurm
    from bfsubmit.executors.ssh import Ssh

__all__ = [
    "Accepted",
    "Attempt",
    "AwsBatch",
    "Deferred",
    "Directives",
    "Drmaa",
    "Ec2",
    "Executor",
    "Grid",
    "GridEngine",
    "Local",
    "Phase",
    "Pilot",
    "Refused",
    "Reply",
    "Row",
    "Scheduler",
    "Slurm",
    "Ssh",
    "Status",
    "Submission",
    "Unclear",
]


def __getattr__(name: str) -> Any:
    for reference in registry.BUILT_IN.values():
        if reference.endswith(f":{name}"):
            return registry.load(reference)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
