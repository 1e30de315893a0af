import gc
import shutil
import subprocess
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest

from bfsubmit.executors import Drmaa
from bfsubmit.executors.drmaa import child

HERE = Path(__file__).parent


class StandIn:
    """A build of stand_in.c, with its folder of jobs."""

    def __init__(self, home, system):
        self.home = home
        self.library = home / "libdrmaa.so"
        for folder in ("jobs", "reaped"):
            (home / folder).mkdir(parents=True)
        names = {"HOME": home, "SYSTEM": system, "RUNNER": HERE / "stand_in.sh"}
        command = ["gcc", "-shared", "-fPIC", "-o", self.library, HERE / "stand_in.c"]
        subprocess.run(command + [f'-D{key}="{value}"' for key, value in names.items()], check=True)

    def executor(self, **options):
        usual = {"work_dir": self.home / "work dir's", "poll_interval": timedelta(seconds=0.5)}
        return Drmaa(library=self.library, **usual | options)

    def set(self, name, value=""):
        (self.home / f"{name}.new").write_text(str(value))
        (self.home / f"{name}.new").replace(self.home / name)

    def unset(self, name):
        (self.home / name).unlink()

    @property
    def calls(self):
        path = self.home / "calls"
        return Counter(path.read_text().split() if path.exists() else ())

    @property
    def jobs(self):
        """The folders of the jobs that have not been reaped."""
        return sorted((self.home / "jobs").iterdir())

    def attribute(self, name):
        """The value that the one job so far was given."""
        (path,) = self.home.glob(f"*/*/{name}")
        return path.read_text()


@pytest.fixture(autouse=True)
def _no_stale_sessions():
    """A session lasts as long as its executors, which earlier tests leave in reference cycles."""
    gc.collect()


@pytest.fixture
def library(tmp_path):
    """`library("GridWay")` builds a stand-in for that system."""
    yield lambda system: StandIn(tmp_path / "drm", system)
    # That ends the jobs which are left.
    shutil.rmtree(tmp_path / "drm" / "jobs", ignore_errors=True)


@pytest.fixture
def break_commands(stand_in):
    """After a call, the schedulers' own commands are of no use and DRMAA is all there is."""
    names = ("qsub", "qstat", "qacct", "qdel", "sbatch", "squeue", "sacct", "scancel")
    return lambda: [stand_in(name, "exit 1") for name in names]


@pytest.fixture
def session_processes(bfsubmit_home):
    """Lists the live processes that hold a session for this test."""

    def find():
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if child.__file__.encode() in (process / "cmdline").read_bytes():
                    environment = (process / "environ").read_bytes().split(b"\0")
                    found += [int(process.name)] * (f"HOME={bfsubmit_home}".encode() in environment)
            except OSError:
                continue
        return found

    return find
