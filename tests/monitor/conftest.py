import json
import os

import attrs
import pytest

from bfsubmit import Submitter
from bfsubmit.cli import main
from bfsubmit.execution.state import State


@attrs.frozen
class Answer:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def command(capfd):
    """Runs a command in this process, where the fake executor's workspace is."""

    def run(*arguments):
        capfd.readouterr()
        status = main(Submitter, [str(argument) for argument in arguments])
        return Answer(status, *capfd.readouterr())

    return run


@pytest.fixture
def state(bfsubmit_home):
    return State(bfsubmit_home / "state")


class Stopped(BaseException):
    """Ends a submitter as a kill would."""


@pytest.fixture
def submit(bfabric, fake_executor, fake_clock):
    """Runs `-j` on the fake executor: to its end, or for `seconds` of fake time."""

    def stop():
        raise Stopped

    def run(workunit, seconds=None, submitter=Submitter):
        program = submitter(executor=fake_executor, clock=fake_clock)
        if seconds is None:
            return program.run(workunit.submit_job.id)
        fake_clock.after(seconds, stop)
        with pytest.raises(Stopped):
            program.run(workunit.submit_job.id)
        return None

    return run


@pytest.fixture
def folder_of(bfabric, state):
    return lambda run: state.run_folder(f"{bfabric.credentials.instance}-WU{run.workunit.id}")


@pytest.fixture
def strict_umask():
    before = os.umask(0o077)
    yield
    os.umask(before)
