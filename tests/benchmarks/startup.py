"""How soon `--help` and `status` answer, and what pages cost."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from bfsubmit import Config, Submitter
from bfsubmit.execution.state import State
from bfsubmit.flow import overview, publishing
from bfsubmit.testing import FakeClock, FakeExecutor, MockBfabric
from tests.monitor.scenes import searches

RUNS = 10_000
SUBMITTER = """
from bfsubmit import Submitter
from bfsubmit.executors import GridEngine

class LabSubmitter(Submitter):
    executor = GridEngine(work_dir="/cluster/bfabric")

LabSubmitter.main()
"""


def measure():
    home = Path.home()
    (home / "config.toml").write_text('[resources]\nmemory = "4G"\n')
    (program := home / "submitter.py").write_text(SUBMITTER)
    limit = 2 * _best("-c", "pass") + 150
    print(f"The limit, twice a bare Python and 150 ms: {limit:.0f} ms")

    def report(what, *arguments):
        took = _best(*arguments)
        print(f"{what:<56} {took:5.0f} ms  {'within' if took < limit else 'over'}")

    report("import bfsubmit", "-c", "import bfsubmit")
    report("--help", program, "--help")
    report("status, no runs", program, "status")
    state, job_id = _finished_runs()
    report(f"status, {RUNS:,} finished runs", program, "status")
    print("With no limit set:")
    for what, arguments in {
        "status ID, for a job of the newest run": ("status", job_id),
        "status --all --json": ("status", "--all", "--json"),
    }.items():
        print(f"{what:<56} {_best(program, *arguments, times=3):5.0f} ms")
    _pages(state, home)


def _best(*arguments, times=15):
    """The best of several, in ms, which other work on the machine disturbs least."""

    # An installed package has its byte code, whatever this environment says of writing it.
    cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(Path.home() / "bytecode")}
    command = [sys.executable, *map(str, arguments)]

    def once():
        began = time.perf_counter()
        subprocess.run(command, env=os.environ | cached, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    return 1000 * min(once() for _ in range(times))


def _finished_runs():
    """One real run of three jobs, and older copies of its folder."""
    with MockBfabric() as bfabric:
        bfabric.write_credentials(Path.home() / ".bfabricpy.yml")
        workunit = bfabric.add_workunit(["#!/bin/sh\n"] * 3)
        Submitter(executor=FakeExecutor(), clock=FakeClock()).run(workunit.submit_job.id)
    state = State(Config.load().state_path)
    ((run_id, end),) = state.finished().items()
    for number in range(1, RUNS):
        copy = f"{run_id}{number:05}"
        shutil.copytree(state.run_folder(run_id), state.run_folder(copy), copy_function=os.link)
        (marker := state.root / "finished" / copy).touch()
        os.utime(marker, (end - number, end - number))
    return state, workunit.jobs[0].id


def _pages(state, home):
    run = searches(home / "large", 1000, slots=200).run
    publishing.write_page(run, page := home / "run.html")
    for what, action in {
        "a page of 1,000 jobs": lambda: publishing.write_page(run, page),
        "the summary of 1,000 jobs": lambda: overview.summary_of(run),
        "the published index": lambda: publishing.publish_index(state, home / "public"),
    }.items():
        began = time.process_time()
        action()
        print(f"{what:<56} {1000 * (time.process_time() - began):5.0f} ms of CPU")
    print(f"{'the size of that page':<56} {page.stat().st_size / 1024:5.0f} KiB")
