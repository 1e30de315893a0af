"""500 jobs that do nothing, on a real Grid Engine: four pilot agents, and an array on 64 slots."""

import os
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest.mock import patch

from bfsubmit import Job
from bfsubmit.executors import GridEngine, Pilot
from bfsubmit.testing import Rig
from tests.backends import Backend

JOBS, AGENTS = 500, 4


def seconds_on(executor):
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(executor, Path(folder), patience=1000)
        began = time.monotonic()
        outcomes = rig.finish(*(Job(key=str(number), argv=("true",)) for number in range(JOBS)))
        seconds = time.monotonic() - began
        assert sum(outcome.ok for outcome in outcomes.values()) == JOBS
        return seconds


def measure():
    with Backend("gridengine") as cluster, patch.dict(os.environ, cluster.environment):
        executors = (GridEngine(), Pilot(runs_on=GridEngine(), agents=AGENTS))
        array, pilot = (median(seconds_on(executor) for _ in range(3)) for executor in executors)
    print(f"{JOBS} no-op jobs as a plain array: {array:.1f} s")
    print(f"through {AGENTS} pilot agents: {pilot:.1f} s, {array / pilot:.1f}× sooner")
