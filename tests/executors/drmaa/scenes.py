"""Jobs and mishaps that the tests of several systems share."""

import os

import pytest

from bfsubmit.executors import Drmaa
from bfsubmit.testing import script


class Crash(BaseException):
    """Not an `Exception`, which the supervisor would outlast."""


def gated(key, folder, status=0, **fields):
    """A job that notes its start in `runs`, and ends once `go` exists."""
    lines = f"echo {key} >>{folder}/runs\nuntil [ -e {folder}/go ]; do sleep 0.1; done"
    return script(key, f"{lines}\nexit {status}", **fields)


def runs(folder):
    return sorted((folder / "runs").read_text().split()) if (folder / "runs").exists() else []


def crash_and_lose_the_ids(rig, monkeypatch):
    """As if the submitter and the session's process had died as the library returned."""
    submit = Drmaa.submit

    def submit_and_crash(executor, submission):
        submit(executor, submission)
        os.unlink(f"{submission.folder}/drmaa-ids")
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(Drmaa, "submit", submit_and_crash)
        with pytest.raises(Crash):
            rig.until(lambda: rig.run.finished)
