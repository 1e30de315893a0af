"""500 jobs that do nothing, on a real Grid Engine with four slots: pilot and plain array.

The scheduler fills free slots once a second, so the array alone takes over two minutes.
"""

import os
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from bfsubmit import Job
from bfsubmit.executors import GridEngine, Pilot
from bfsubmit.testing import Rig
from tests.backends import Backend

JOBS, SLOTS = 500, 4


def seconds_on(executor):
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(executor, Path(folder), patience=1000)
        began = time.monotonic()
        outcomes = rig.finish(*(Job(key=str(number), argv=("true",)) for number in range(JOBS)))
        seconds = time.monotonic() - began
        assert sum(outcome.ok for outcome in outcomes.values()) == JOBS
        return seconds


def measure():
    with (
        Backend("gridengine", GE_SLOTS=SLOTS) as cluster,
        patch.dict(os.environ, cluster.environment),
    ):
        array = seconds_on(GridEngine())
        pilot = seconds_on(Pilot(runs_on=GridEngine(), agents=SLOTS))
    print(f"{JOBS} no-op jobs as a plain array: {array:.1f} s")
    print(f"through {SLOTS} pilot agents: {pilot:.1f} s, {array / pilot:.1f}× sooner")
