import re

import pytest

from tests.backends import sshd

ON = [("slurm", "Slurm"), ("gridengine", "Grid Engine"), ("sshd", "sshd")]


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.backend(title)) for name, title in ON])
def executor(request, backend, configure, bfsubmit_home, monkeypatch, tmp_path):
    server = backend(request.param)
    if request.param != "sshd":
        configure(f'[executor]\nname = "{request.param}"')
        return
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (bfsubmit_home / ".ssh").mkdir()
    (bfsubmit_home / ".ssh" / "config").write_text(sshd.client_config(box=server))
    configure(f'[executor]\nname = "ssh"\nhosts = ["box"]\nwork_dir = "{tmp_path}/work"')


@pytest.mark.usefixtures("executor")
def test_a_job_is_seen_while_it_runs_and_after(bfabric, spawn, cli, eventually, tmp_path):
    gate = tmp_path / "gate"
    text = f"#!/bin/sh\necho waiting\nuntil [ -e {gate} ]; do sleep 0.1; done\nseq 100000\n"
    run = bfabric.add_workunit([text])
    submitter = spawn("-j", run.submit_job.id)
    eventually(lambda: "is submitted" in run.jobs[0].log)
    follower = spawn("logs", "-f", run.submit_job.id)
    assert [follower.stdout.readline() for _ in range(2)][1] == "waiting\n"
    assert re.search(r"running +1 +\S.* job ", cli("status", run.submit_job.id).stdout)
    gate.touch()
    numbers = list(map(str, range(1, 100_001)))
    assert follower.stdout.read().splitlines() == numbers
    assert (follower.wait(), submitter.wait()) == (0, 0)
    assert cli("logs", run.jobs[0].id).stdout.splitlines()[2:] == numbers
    with open(cli("page", run.submit_job.id).stdout.strip(), encoding="utf-8") as page:
        assert "99999\n100000</pre>" in page.read()
