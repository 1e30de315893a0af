"""What the benchmarks of whole commands share."""

import atexit
import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bfsubmit import Submitter
from bfsubmit.flow.shifts import watcher_lock
from bfsubmit.testing import MockBfabric

ROOT = Path(__file__).parents[2]


@functools.cache
def installed():
    """The `bin` of a virtual environment that holds bfsubmit alone, as the admin's guide has it."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    os.environ.pop("PYTHONPATH", None)
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([f"{folder}/bin/pip", "install", ROOT], check=True, capture_output=True)
    return Path(folder, "bin")


class Timed(NamedTuple):
    start: float
    seconds: float
    mebibytes: float


def timed(*command, statuses=(0,)):
    with tempfile.NamedTemporaryFile("r") as report:
        start = time.time()
        done = subprocess.run(
            ["/usr/bin/time", "-o", report.name, "-f", "%M", *map(str, command)],
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        seconds = time.time() - start
        assert done.returncode in statuses, done.stderr[-2000:]
        return Timed(start, seconds, int(report.read().split()[-1]) / 1024)


def bfsubmit(*arguments, **options):
    return timed(installed() / "bfsubmit", *arguments, **options)


def configure(text):
    Path(os.environ["BFSUBMIT_CONFIG"]).write_text(text)


@contextlib.contextmanager
def mock(latency=0.0):
    with MockBfabric() as bfabric:
        path = Path.home() / ".bfabricpy.yml"
        bfabric.write_credentials(path)
        # bfabricPy takes plain http only under this name.
        path.write_text(path.read_text().replace("127.0.0.1", "localhost"))
        bfabric.latency = latency
        yield bfabric


@contextlib.contextmanager
def watcher():
    process = subprocess.Popen(
        [installed() / "bfsubmit", "watch"], cwd="/", stderr=subprocess.DEVNULL
    )
    try:
        site = Submitter().site()
        wait(lambda: site.state.alive(watcher_lock(site)))
        yield process
    finally:
        process.kill()
        process.wait()


def wait(condition, patience=600):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)


def saved_at(bfabric, job, status):
    """When the mock had carried out the save of that status."""
    marks = (f"<id>{job.id}</id>", f"<status>{status}</status>")
    saves = (call for call in bfabric.requests if call.operation == "save")
    return next(call.time for call in saves if all(mark in call.xml for mark in marks))
