"""The example submitter, on the mock B-Fabric."""

import os

import pytest

from tests.workflow.conftest import CHAIN, EXAMPLES

PROGRAM = (EXAMPLES / "workflow_submitter.py",)


@pytest.fixture
def workunit(lab, bfabric):
    # The engine is a job, so it gets a clean environment, and must still find this checkout.
    lab.configure(more=f'[job]\nenvironment = {{ PYTHONPATH = "{os.getenv("PYTHONPATH", "")}" }}')
    lab.write(*lab.gated(), *CHAIN, xs="ab")
    workflow = lab.files[0].read_text().replace("file:", "lfn:/")
    for name in ("first.xml", "second.xml"):
        (lab.root / name).rename(lab.store / name)
    run = bfabric.add_workunit([workflow, lab.files[1].read_bytes()], resources=["available"])
    for executable, file in zip(run.executables, lab.files, strict=True):
        executable.name = file.name
    return run


def test_a_failed_item_fails_the_workunit_and_resubmit_runs_only_that(lab, workunit, cli):
    lab.open("first-a", "second-a", "first-b")
    lab.open("second-b", status=4)
    assert cli("-j", workunit.submit_job.id, program=PROGRAM).returncode == 1
    assert workunit.workunit.status == "FAILED"
    assert f"{lab.folder.name}.html" in workunit.jobs[0].log
    assert "second #2 (b) exited with status 6" in workunit.jobs[0].log
    lab.open("second-b")
    assert cli("-j", workunit.resubmit().id, program=PROGRAM).returncode == 0
    assert workunit.workunit.status == "AVAILABLE"
    assert lab.starts == ["first-a", "first-b", "second-a", "second-b", "second-b"]
    assert lab.results("end") == ["second of a\n", "second of b\n"]


def test_cancelling_the_workunit_ends_the_workflows_jobs(lab, workunit, cli, spawn, eventually):
    submitter = spawn("-j", workunit.submit_job.id, program=PROGRAM)
    eventually(lambda: len(list(lab.gates.glob("*.pid"))) == 2)
    assert cli("cancel", workunit.submit_job.id, program=PROGRAM).returncode == 0
    assert submitter.wait() == 1
    eventually(lambda: "was killed" in cli("workflow", "status", lab.folder.name).stdout)
    eventually(lambda: not lab.is_running("first-a") and not lab.is_running("first-b"))


def test_other_workunits_are_refused(lab, bfabric, cli):
    run = bfabric.add_workunit(["#!/bin/sh\n"])
    assert cli("-j", run.submit_job.id, program=PROGRAM).returncode == 1
    assert "must have two executables" in run.submit_job.log
