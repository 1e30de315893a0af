from datetime import timedelta

import pytest

from bfsubmit import Resources
from bfsubmit.executors import Slurm
from bfsubmit.testing.conformance import ExecutorConformance

pytestmark = pytest.mark.backend("Slurm")


class TestSlurm(ExecutorConformance):
    shortest_time_limit = timedelta(minutes=1)

    @pytest.fixture
    def executor(self, backend, tmp_path):
        backend("slurm")
        return Slurm(work_dir=tmp_path / "work dir's %j", poll_interval=timedelta(seconds=2))

    @pytest.fixture
    def unstartable(self):
        return Resources(flags=["--begin=now+1hour"])
