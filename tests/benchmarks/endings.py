"""What a job's end costs: the delay until B-Fabric has it, and the requests of a whole run."""

import contextlib
import fcntl
import math
import os
import random
import threading
import time
from pathlib import Path
from statistics import median

from bfsubmit import Submitter
from tests.backends import Backend
from tests.benchmarks._bench import bfsubmit, configure, mock, saved_at, wait


def delays(bfabric):
    """A second job outlasts the first, so that the end of the run hurries nothing."""
    stamp = Path.home() / "ended"
    for _ in range(7):
        pause = 1 + random.random()
        first = f"#!/bin/sh\nsleep {pause}\ndate +%s.%N >{stamp}\n"
        run = bfabric.add_workunit([first, f"#!/bin/sh\nsleep {pause + 2}\n"])
        bfsubmit("-j", run.submit_job.id)
        yield saved_at(bfabric, run.jobs[0], "done") - float(stamp.read_text())


def together(bfabric, count):
    """The requests and submissions of jobs that all wait for one lock."""
    folder = Path.home() / f"gate-{time.time_ns()}"
    folder.mkdir()
    run = bfabric.add_workunit(
        [f"#!/bin/sh\n: >{folder}/$2\nexec flock -s {folder} true\n"] * count
    )
    gate = os.open(folder, os.O_RDONLY)
    fcntl.flock(gate, fcntl.LOCK_EX)

    def release():
        wait(lambda: len(os.listdir(folder)) == count)
        os.close(gate)

    threading.Thread(target=release, daemon=True).start()
    bfabric.requests.clear()
    bfsubmit("-j", run.submit_job.id)
    site = Submitter().site()
    journal = site.state.run_folder(site.run_id(run.workunit.id)) / "journal.jsonl"
    return len(bfabric.requests), journal.read_text().count('"submitting"')


def measure():
    room = {"GE_SLOTS": 256, "SLURM_TEST_CPUS": 256}
    for name in ("local", "slurm", "gridengine"):
        with contextlib.ExitStack() as stack:
            bfabric = stack.enter_context(mock(latency=0.02))
            if name != "local":
                os.environ |= stack.enter_context(Backend(name, **room)).environment
            memory = 'resources.memory = "10M"' if name == "slurm" else ""
            configure(f'executor = {{name = "{name}", max_running = 256}}\n{memory}')
            seconds = list(delays(bfabric))
            print(
                f"{name}: end to done, median {median(seconds):.2f} s, worst {max(seconds):.2f} s"
            )
            for count in (1, 250):
                requests, submissions = together(bfabric, count)
                budget = 10 + 6 * math.ceil(count / 100)
                print(f"  {count} together: {requests} requests of {budget}, {submissions} submit")
