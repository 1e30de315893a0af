import math
import re

import pytest

from bfsubmit import Cause
from bfsubmit.bfabric import entities
from bfsubmit.flow import planning
from bfsubmit.testing import HANG
from bfsubmit.testing.server.database import Record
from tests.flow import OK, statuses


def saves(bfabric):
    return [call for call in bfabric.requests if call.operation == "save"]


@pytest.mark.parametrize(
    ("resources", "status"),
    [
        ([], "AVAILABLE"),
        (["available"], "AVAILABLE"),
        (["pending"], "PENDING"),
        (["failed"], "FAILED"),
    ],
)
def test_finished_workunit_gets_the_status_that_the_server_computes(
    bfabric, submit, resources, status
):
    run = bfabric.add_workunit([OK, OK], resources=resources)
    assert submit(run).status == 0
    assert statuses(run) == (["done", "done"], "done", status)


def test_workunit_is_processing_with_progress_while_jobs_run(
    bfabric, submit, fake_executor, fake_clock
):
    run, seen = bfabric.add_workunit([OK, OK]), []
    run.workunit.archiving = True
    fake_executor.play(0, HANG)
    fake_clock.after(30, lambda: seen.extend([statuses(run), run.workunit.progress]))
    fake_clock.after(31, lambda: fake_executor.tasks[1].finish())
    submit(run)
    assert seen == [(["done", "running"], "running", "PROCESSING"), "1 of 2 jobs done"]
    assert f"Executable {run.executables[1].id} is submitted as fake job 2." in run.jobs[1].log
    assert run.workunit.archiving is True


def test_failure_is_one_line_and_then_the_tail(bfabric, submit, fake_executor):
    run = bfabric.add_workunit([OK], parameters={"memory": "4G"})
    fake_executor.play(Cause.MEMORY, output="\x1b[31mKilled\0")
    assert submit(run).status == 1
    line = f"Executable {run.executables[0].id} ran out of memory (4 GiB) on fake-node, fake job 1."
    assert f"\n{line}\n[stderr]\nKilled\n" in run.jobs[0].log
    assert statuses(run) == (["failed"], "done", "FAILED")


def test_executable_gets_its_own_jobs_id(bfabric, submit, fake_executor):
    run = bfabric.add_workunit([OK])
    submit(run)
    (job,) = fake_executor.jobs
    assert job.argv == ("./job.sh", "-j", str(run.jobs[0].id))
    assert job.environment == {
        "BFABRICPY_CONFIG_ENV": "MOCK",
        "EXTERNALJOB_ID": str(run.jobs[0].id),
        "WORKUNIT_ID": str(run.workunit.id),
    }
    assert fake_executor.back_end.submissions[0].name.startswith(f"WU{run.workunit.id}-")


@pytest.mark.parametrize("action", ["WORKUNIT", "SUBMIT"])
def test_job_that_is_not_a_submitters_is_left_untouched(bfabric, submit, action):
    run = bfabric.add_workunit([OK])
    run.jobs[0].action = action
    exit_ = submit(run.jobs[0])
    assert (exit_.status, saves(bfabric)) == (2, [])
    assert "is not a submitter's" in exit_.message


def test_workunit_jobs_may_have_the_action_submit(bfabric, submit):
    run = bfabric.add_workunit([OK])
    run.jobs[0].action = "SUBMIT"
    assert submit(run).status == 0


def test_client_entity_that_is_not_a_workunit_fails_the_job(bfabric, submit):
    job = bfabric.database.add_job("SUBMIT", bfabric.submitter_executable, Record("project", 100))
    assert (submit(job).status, job.status) == (1, "failed")
    assert "needs a workunit, not a Container" in job.log


def test_job_whose_row_appears_late_is_run(bfabric, submit, fake_clock):
    run, table = bfabric.add_workunit([OK]), bfabric.database.tables["externaljob"]
    del table[run.submit_job.id]
    fake_clock.after(3, lambda: table.update({run.submit_job.id: run.submit_job}))
    assert submit(run).status == 0


def test_job_that_never_appears_is_a_usage_error(submit):
    exit_ = submit(Record("externaljob", 999))
    assert exit_.status == 2
    assert exit_.message.startswith("There is no external job 999")


@pytest.mark.parametrize(("existing", "expected"), [(0, 1), (3, 3)])
def test_executable_runs_once_however_many_external_jobs_it_has(
    bfabric, submit, fake_executor, existing, expected
):
    run = bfabric.add_workunit([OK], jobs_per_executable=existing)
    submit(run)
    assert statuses(run) == (["done"] * expected, "done", "AVAILABLE")
    assert len(fake_executor.jobs) == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot read its file"),
        ("", "job.sh is empty"),
        ("name: $(touch pwned)\n", 'job.sh has no "#!" line'),
        (OK + "#" * 2000, "over the limit of 1 KiB"),
    ],
)
def test_bad_executable_fails_alone(bfabric, submit, monkeypatch, content, words):
    monkeypatch.setattr(entities, "MAX_EXECUTABLE", 1024)
    run = bfabric.add_workunit([content, OK])
    submit(run)
    assert statuses(run) == (["failed", "done"], "failed", "FAILED")
    assert words in run.jobs[0].log
    assert words in run.submit_job.log


def test_checksum_is_verified(bfabric, submit, fake_executor):
    run = bfabric.add_workunit([OK])
    run.executables[0].filechecksum = "0" * 32
    submit(run)
    assert "does not match its checksum" in run.jobs[0].log
    assert fake_executor.jobs == []


@pytest.mark.parametrize(
    ("saved", "sent"),
    [
        (b"\xef\xbb\xbf#!/bin/sh\r\ntrue\r\n", b"#!/bin/sh\ntrue\n"),
        ("#!/bin/sh\r\ntrue\r\n".encode("utf-16"), b"#!/bin/sh\ntrue\n"),
        (b"\n #!/bin/sh\ntrue\n", b"#!/bin/sh\ntrue\n"),
        (b"#!/bin/sh\rtrue\r", b"#!/bin/sh\ntrue\n"),
        (b"\x7fELF\0\r\n", b"\x7fELF\0\r\n"),
        (b"#!/bin/sh\nexit\n\0\r\n", b"#!/bin/sh\nexit\n\0\r\n"),
    ],
)
def test_scripts_are_mended_and_binaries_are_not(bfabric, submit, fake_executor, saved, sent):
    submit(bfabric.add_workunit([saved]))
    assert fake_executor.jobs[0].files == {"job.sh": sent}


def test_workunit_with_nothing_to_run_fails(bfabric, submit):
    run = bfabric.add_workunit()
    assert "has no executables" in submit(run).message
    assert statuses(run) == ([], "failed", "FAILED")


def test_too_many_executables_are_refused(bfabric, submit, fake_executor, monkeypatch):
    monkeypatch.setattr(planning, "MAX_JOBS", 2)
    run = bfabric.add_workunit([OK] * 3)
    assert "more than 2 jobs" in submit(run).message
    assert (statuses(run), fake_executor.jobs) == ((["failed"] * 3, "failed", "FAILED"), [])


def test_failed_that_the_executable_wrote_itself_stands(bfabric, submit, fake_executor, fake_clock):
    run = bfabric.add_workunit([OK])
    fake_executor.play(HANG)
    fake_clock.after(
        5, lambda: bfabric.client.save("externaljob", id=run.jobs[0].id, status="failed")
    )
    fake_clock.after(6, lambda: fake_executor.tasks[0].finish(0))
    assert submit(run).status == 1
    assert statuses(run) == (["failed"], "done", "FAILED")


def test_failure_beats_an_available_that_a_late_resource_caused(
    bfabric, submit, fake_executor, fake_clock
):
    run = bfabric.add_workunit([OK, OK], resources=["pending"])
    fake_executor.play(3, HANG)
    resource = run.workunit.resource[0].id
    fake_clock.after(30, lambda: bfabric.client.save("resource", id=resource, status="available"))
    fake_clock.after(31, lambda: fake_executor.tasks[1].finish())
    submit(run)
    assert run.workunit.status == "FAILED"


def test_job_that_runs_under_someone_else_is_reported_and_never_started(
    bfabric, submit, fake_executor
):
    run = bfabric.add_workunit([OK, OK])
    run.jobs[0].status = "running"
    submit(run)
    assert statuses(run) == (["running", "done"], "done", "PROCESSING")
    assert f"running under someone else: Executable {run.executables[0].id}" in run.submit_job.log
    assert len(fake_executor.jobs) == 1


def test_finished_run_is_left_exactly_as_it_is(bfabric, submit):
    run = bfabric.add_workunit([OK])
    first = submit(run)
    bfabric.requests.clear()
    assert (submit(run), bfabric.requests) == (first, [])


def test_closed_container_does_not_hold_the_run(bfabric, submit):
    run = bfabric.add_workunit([OK])
    run.workunit.container.closed = True
    submit(run)
    assert "not extensible" in run.submit_job.log
    assert statuses(run)[:2] == (["done"], "done")


@pytest.mark.parametrize("count", [1, 100, 250])
def test_requests_grow_by_the_hundred(bfabric, submit, fake_executor, fake_clock, count):
    run = bfabric.add_workunit([OK] * count)
    fake_executor.play(*[HANG] * count)
    fake_clock.after(30, lambda: [task.finish() for task in fake_executor.tasks])
    submit(run)
    assert len(bfabric.requests) <= 10 + 6 * math.ceil(count / 100)
    assert len(fake_executor.back_end.submissions) == 1


def test_writes_come_in_the_order_that_keeps_the_workunit_true(bfabric, submit, fake_executor):
    run = bfabric.add_workunit([OK])
    fake_executor.play(1)
    submit(run)
    again = run.resubmit()
    bfabric.requests.clear()
    submit(again)
    written = [word for call in saves(bfabric) for word in re.findall(r"<status>(\w+)", call.xml)]
    assert written == [
        "resubmitted",
        "processing",
        "running",
        "running",
        "done",
        "available",
        "done",
    ]
