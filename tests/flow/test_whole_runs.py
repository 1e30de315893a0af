"""Real scripts, through the real command."""

import itertools
import sys

import pytest

SCRIPTS = [
    ("#!/bin/bash\n[[ $1 == -j ]] && echo fine\n", "done", "finished"),
    ("#!/bin/bash\r\necho 'saved on Windows' >&2\r\nexit 3\r\n", "failed", "with status 3 "),
    (f"#!{sys.executable} -S\nraise SystemExit(99)\n", "failed", "with status 99 "),
    ("#!/bin/sh\nexit 100\n", "failed", "with status 100 "),
    ("#!/bin/sh\nkill -9 $$\n", "failed", "with status 137 (SIGKILL)"),
    (f"\ufeff#!{sys.executable} -S\r\nprint('ok')\r\n", "done", "finished"),
]


@pytest.fixture(
    params=["local", pytest.param("gridengine", marks=pytest.mark.backend("Grid Engine"))]
)
def executor(request, backend, configure):
    if request.param != "local":
        backend(request.param)
    configure(f'[executor]\nname = "{request.param}"')


@pytest.mark.usefixtures("executor")
@pytest.mark.parametrize(("text", "status", "words"), SCRIPTS)
def test_one_executable(bfabric, cli, text, status, words):
    run = bfabric.add_workunit([text], resources=["available"])
    done = cli("-j", run.submit_job.id)
    assert (done.returncode, run.jobs[0].status) == (int(status == "failed"), status)
    assert words in run.jobs[0].log
    assert run.submit_job.status == "done"
    assert run.workunit.status == {"done": "AVAILABLE", "failed": "FAILED"}[status]
    assert len((done.stdout + done.stderr).splitlines()) == 1


@pytest.mark.usefixtures("executor")
def test_250_executables_with_mixed_ends(bfabric, cli):
    cases = list(itertools.islice(itertools.cycle(SCRIPTS), 250))
    run = bfabric.add_workunit([text for text, _, _ in cases])
    assert cli("-j", run.submit_job.id).returncode == 1
    for job, (_, status, words) in zip(run.jobs, cases, strict=True):
        assert job.status == status
        assert job.log.count(words) == 1
    assert "saved on Windows" in run.jobs[1].log
    assert (run.workunit.status, run.submit_job.status) == ("FAILED", "done")
    assert "167 of 250 jobs failed" in run.submit_job.log
