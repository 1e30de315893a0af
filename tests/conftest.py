import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from hypothesis import settings

from bfsubmit import masking
from tests.backends import Backend

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No test may reach a real cloud, whatever it forgets.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    # Without it, Slurm's commands look for a controller in the DNS.
    "SLURM_CONF": os.devnull,
}


# An interrupt stops the back ends on its way out; a plain SIGTERM would leave them running.
signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--backends",
        action="store_true",
        help="start the real back ends (needs root); a test that skips then fails",
    )


def pytest_collection_modifyitems(config, items):
    for item in items:
        if (marker := item.get_closest_marker("backend")) and not config.getoption("backends"):
            reason = f"needs a real {marker.args[0]}, which `tox -e backends` installs and starts"
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("backends"):
        report.outcome, report.longrepr = "failed", f"Skipped with --backends: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _isolated(bfsubmit_home, monkeypatch):
    """No test sees the real home folder, or has its texts masked by another's password."""
    monkeypatch.setattr(masking, "_secrets", set())


@pytest.fixture(scope="session")
def _running():
    with contextlib.ExitStack() as stack:
        yield {}, stack


@pytest.fixture
def backend(_running, monkeypatch):
    """`backend("slurm")` starts it once for all tests, and sets the variables that it needs."""
    started, stack = _running

    def use(name, **settings):
        key = (name, *sorted(settings.items()))
        if key not in started:
            started[key] = stack.enter_context(Backend(name, **settings))
        for variable, value in started[key].environment.items():
            monkeypatch.setenv(variable, value)
        return started[key]

    return use


@pytest.fixture
def configure(bfsubmit_home):
    """Writes the configuration file."""
    return (bfsubmit_home / "config.toml").write_text


@pytest.fixture
def cli():
    """Runs the real `bfsubmit` command to its end."""

    def run(*arguments, program=("-m", "bfsubmit")):
        command = [sys.executable, *map(str, (*program, *arguments))]
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200
        )

    return run


@pytest.fixture
def spawn():
    """Starts the real `bfsubmit` command, and kills it if it outlives the test."""
    processes = []

    def start(*arguments, program=("-m", "bfsubmit"), **options):
        command = [sys.executable, *map(str, (*program, *arguments))]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(command, text=True, **pipes | options))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def eventually():
    """Waits for something that another process brings about."""

    def wait(condition, patience=90):
        deadline = time.monotonic() + patience
        while not (value := condition()):
            assert time.monotonic() < deadline, "It never happened."
            time.sleep(0.05)
        return value

    return wait


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a shell script on the PATH under a command's name. It may keep notes in `$NOTES`."""
    folder = tmp_path / "stand-ins"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def write(name, lines):
        (folder / name).write_text(f"#!/bin/sh\nNOTES={folder}\n{lines}\n")
        (folder / name).chmod(0o755)
        assert shutil.which(name) == str(folder / name)
        return folder

    return write
