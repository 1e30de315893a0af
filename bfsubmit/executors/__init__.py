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
    from bfsubmit.executors.gridengine import GridEngine
    from bfsubmit.executors.local import Local

__all__ = [
    "Accepted",
    "Attempt",
    "Deferred",
    "Directives",
    "Executor",
    "GridEngine",
    "Local",
    "Phase",
    "Refused",
    "Reply",
    "Row",
    "Scheduler",
    "Status",
    "Submission",
    "Unclear",
]


def __getattr__(name: str) -> Any:
    for reference in registry.BUILT_IN.values():
        if reference.endswith(f":{name}"):
            return registry.load(reference)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
