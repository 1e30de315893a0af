"""The behaviour of every executor, with a real sshd in between."""

from datetime import timedelta

import pytest

from bfsubmit import Resources
from bfsubmit.executors import GridEngine, Slurm, Ssh
from bfsubmit.testing.conformance import ExecutorConformance


@pytest.mark.backend("sshd")
class TestSsh(ExecutorConformance):
    @pytest.fixture
    def executor(self, box, tmp_path):
        return Ssh(hosts=["box"], work_dir=tmp_path / "work dir's ü")


@pytest.mark.backend("Grid Engine")
class TestGridEngineOverSsh(ExecutorConformance):
    @pytest.fixture
    def executor(self, submit_host):
        submit_host("gridengine")
        return GridEngine(host="box", poll_interval=timedelta(seconds=2))

    @pytest.fixture
    def unstartable(self):
        return Resources(flags=["-l mem_total=9999G"])


@pytest.mark.backend("Slurm")
class TestSlurmOverSsh(ExecutorConformance):
    shortest_time_limit = timedelta(minutes=1)

    @pytest.fixture
    def executor(self, submit_host):
        submit_host("slurm")
        return Slurm(host="box", poll_interval=timedelta(seconds=2))

    @pytest.fixture
    def unstartable(self):
        return Resources(flags=["--begin=now+1hour"])
