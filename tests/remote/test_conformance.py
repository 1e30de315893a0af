"""The behaviour of every executor, with a real sshd in between."""

from datetime import timedelta

import pytest

from bfsubmit import Resources
from bfsubmit.executors import GridEngine, Ssh
from bfsubmit.testing.conformance import ExecutorConformance
from tests.backends import sshd


@pytest.mark.backend("sshd")
class TestSsh(ExecutorConformance):
    @pytest.fixture
    def executor(self, box, tmp_path):
        return Ssh(hosts=["box"], work_dir=tmp_path / "work dir's ü")


@pytest.fixture
def submit_host(box, backend, monkeypatch):
    """Only a login to the host knows where the cluster is."""

    def use(name):
        cluster = backend(name)
        sshd.make_submit_host(box, cluster)
        for variable in cluster.environment.keys() - {"PATH"}:
            monkeypatch.setenv(variable, "/dev/null")

    return use


@pytest.mark.backend("Grid Engine")
class TestGridEngineOverSsh(ExecutorConformance):
    @pytest.fixture
    def executor(self, submit_host):
        submit_host("gridengine")
        return GridEngine(host="box", poll_interval=timedelta(seconds=2))

    @pytest.fixture
    def unstartable(self):
        return Resources(flags=["-l mem_total=9999G"])
