"""Submit, poll and cancel through the DRMAA executor, on a real Grid Engine."""

import os
import tempfile
import time
from pathlib import Path

from bfsubmit import Resources
from bfsubmit.executors import Drmaa
from bfsubmit.executors.drmaa import parametric
from bfsubmit.testing import Rig, script
from tests.backends import Backend

# Jobs that stay queued keep the machine idle.
QUEUED = script("job", "true", resources=Resources(flags=["-l mem_total=9999G"]))


def milliseconds(action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    return f"{(time.perf_counter() - began) * 1000:.0f} ms"


def measure_one(executor, state, count):
    rig = Rig(executor, state)
    rig.add(*parametric(QUEUED, 1, count))
    submit = milliseconds(rig.supervisor.step)
    attempts = [entry.live for entry in rig.run.live.values() if entry.live.accepted]
    assert len(attempts) == count
    poll = milliseconds(executor.poll, attempts)
    rig.cancel()
    print(f"| {count} | {submit} | {poll} | {milliseconds(rig.finish)} |", flush=True)


def measure():
    with Backend("gridengine") as cluster, tempfile.TemporaryDirectory() as folder:
        os.environ |= {k: v for k, v in cluster.environment.items() if k.startswith("SGE_")}
        executor = Drmaa(work_dir=f"{folder}/work").settled(Path(folder))
        print(f"Opening the session: {milliseconds(executor.check)}\n")
        print("| Jobs | Submit, with files and journal | One poll | Cancel until all are gone |")
        print("|---|---|---|---|")
        for count in (1, 200, 2000):
            measure_one(executor, Path(folder, str(count)), count)
