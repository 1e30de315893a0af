"""Pilot agents on other machines."""

from datetime import timedelta

import pytest

from bfsubmit.executors import Pilot, Ssh
from bfsubmit.testing import Rig, script


@pytest.mark.backend("sshd")
def test_each_host_gets_a_crew_and_each_job_runs_once(start_sshd, tmp_path):
    servers = [start_sshd(name) for name in ("one", "two")]
    pilot = Pilot(runs_on=Ssh(hosts=["one", "two"]), agents=2, idle=timedelta(seconds=2))
    jobs = [script(str(n), f'echo "{n} $HOME" >>{tmp_path}/ran') for n in range(30)]
    outcomes = Rig(pilot, tmp_path / "state").finish(*jobs)
    assert all(outcome.ok for outcome in outcomes.values())
    words = (tmp_path / "ran").read_text().split()
    assert sorted(words[::2]) == sorted(outcomes)
    assert set(words[1::2]) == {f"{server.folder}/home" for server in servers}
