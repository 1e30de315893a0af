"""One watcher with up to 10,000 live jobs in 1,000 workunits, queued on a real Slurm."""

import os
import time
from pathlib import Path

from bfsubmit import Submitter
from tests.backends import Backend
from tests.benchmarks._bench import bfsubmit, configure, mock, wait, watcher

WINDOW = 240
"""Seconds: two looks for cancellations, and eight listings."""


def cpu_seconds(pid):
    """With those of its ended children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def mebibytes(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def tree_mebibytes(pid):
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        # Between vfork and exec, a child shows its parent's memory as its own.
        own = Path(f"/proc/{pid}/comm").read_text()
        others = [child for child in children if Path(f"/proc/{child}/comm").read_text() != own]
        return mebibytes(pid, "VmRSS") + sum(map(tree_mebibytes, others))
    except OSError:
        return 0


def trial(slurm, bfabric, workunits, window):
    runs = [
        bfabric.add_workunit([f"#!/bin/sh\n# {n}\n" for n in range(10)]) for _ in range(workunits)
    ]
    with watcher():
        start, submitter = time.time(), Submitter()
        for run in runs:
            submitter.run(run.submit_job.id)
        print(f"{workunits} workunits: handed over in {time.time() - start:.1f} s (library)")
    assert len(slurm.run("squeue", "-h", "-r").splitlines()) == 10 * workunits
    state = submitter.site().state
    start = time.time()
    with watcher() as process:
        ours = f"{process.pid}-"
        wait(lambda: state.holder(max(state.active()))["owner"].startswith(ours))
        print(f"  adopted by a new watcher in {time.time() - start:.1f} s")
        time.sleep(window / 4)  # the queue's reasons are told once
        before, peak, end = cpu_seconds(process.pid), 0, time.time() + window
        while time.time() < end:
            peak = max(peak, tree_mebibytes(process.pid))
            time.sleep(0.02)
        share = (cpu_seconds(process.pid) - before) / window
        print(f"  waiting: {share:.1%} of a core, {peak:.0f} MiB with child processes")
        print(f"  status: {bfsubmit('status').seconds:.2f} s")
        start = time.time()
        slurm.run("scancel", "--partition=main")
        wait(lambda: all(run.submit_job.status == "done" for run in runs))
        print(f"  all cancelled in Slurm and reported in {time.time() - start:.1f} s")
        print(f"  the watcher's peak: {mebibytes(process.pid, 'VmHWM'):.0f} MiB", flush=True)
        wait(lambda: not state.active())


def measure():
    with Backend("slurm", SLURM_TEST_EXTRA="MaxJobCount=30000") as slurm, mock() as bfabric:
        os.environ |= slurm.environment
        configure('executor.name = "slurm"')
        slurm.run("scontrol", "update", "partition=main", "state=down")
        trial(slurm, bfabric, 100, WINDOW / 4)
        trial(slurm, bfabric, 1000, WINDOW)
