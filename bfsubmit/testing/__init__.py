"""For testing submitters and executors: a mock B-Fabric, a fake executor, and a fake clock."""

from bfsubmit.testing.clock import FakeClock
from bfsubmit.testing.fake import HANG, FakeExecutor
from bfsubmit.testing.memory import MemoryWorkspace
from bfsubmit.testing.mock import MockBfabric, MockRun
from bfsubmit.testing.rig import Rig, script

__all__ = [
    "HANG",
    "FakeClock",
    "FakeExecutor",
    "MemoryWorkspace",
    "MockBfabric",
    "MockRun",
    "Rig",
    "script",
]
