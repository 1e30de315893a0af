"""Outages, cancellations and pauses."""

import errno

import pytest

from bfsubmit import Client, Submitter, files
from bfsubmit.execution import state
from bfsubmit.execution.executor import Phase, Status
from bfsubmit.testing import HANG
from tests.flow import OK, finish_all, killed_after, statuses


@pytest.fixture
def hanging(bfabric, fake_executor):
    fake_executor.play(HANG, HANG)
    return bfabric.add_workunit([OK, OK])


@pytest.mark.parametrize("how", ["error", "reset"])
def test_results_wait_out_an_outage_that_is_not_taken_for_a_deletion(
    bfabric, submit, hanging, fake_executor, fake_clock, how
):
    fake_clock.after(5, lambda: bfabric.go_down(how))
    fake_clock.after(400, lambda: finish_all(fake_executor))
    fake_clock.after(2000, bfabric.come_back)
    assert submit(hanging).status == 0
    assert hanging.workunit.status == "AVAILABLE"


def test_job_that_starts_during_an_outage_is_not_lost_even_if_we_die(
    bfabric, submit, make_submitter, fake_clock
):
    run = bfabric.add_workunit([OK])
    with bfabric.outage(), killed_after(fake_clock, 60):
        submit(run)
    make_submitter().watch(until_idle=True)
    assert run.workunit.status == "AVAILABLE"


def test_final_save_that_is_never_answered_is_repeated(bfabric, submit, fake_clock, fake_executor):
    run = bfabric.add_workunit([OK])
    bfabric.lose_replies(matching="<status>done", how="hang")
    assert submit(run, client=Client(bfabric.credentials, timeout=2, clock=fake_clock)).status == 0
    assert len(fake_executor.jobs) == 1


def test_status_that_is_refused_for_a_while_still_arrives(bfabric, submit):
    run = bfabric.add_workunit([OK])
    conflict = "<externaljob><errorreport>Row was updated by another</errorreport></externaljob>"
    bfabric.answer(conflict, count=7, matching="<status>done")
    submit(run)
    assert statuses(run) == (["done"], "done", "AVAILABLE")


def test_passing_refusal_of_running_does_not_fail_the_run(bfabric, submit):
    run = bfabric.add_workunit([OK])
    conflict = "<externaljob><errorreport>Row was updated by another</errorreport></externaljob>"
    bfabric.answer(conflict * 2, matching="<status>running")
    assert submit(run).status == 0


def test_full_disk_at_the_start_is_waited_out(bfabric, submit, fake_clock, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(state, "replace_file", full)
    fake_clock.after(30, lambda: monkeypatch.setattr(state, "replace_file", files.replace_file))
    assert submit(bfabric.add_workunit([OK])).status == 0


def test_run_resumes_with_its_stored_executor_whatever_is_configured(
    submit, hanging, fake_executor, fake_clock, configure
):
    with killed_after(fake_clock, 5):
        submit(hanging)
    finish_all(fake_executor)
    configure('executor.name = "local"')
    assert submit(hanging, executor=None).status == 0
    assert len(fake_executor.jobs) == 2


def test_only_its_own_submitter_adopts_a_run(submit, make_submitter, hanging, fake_clock):
    with killed_after(fake_clock, 5):
        submit(hanging)
    other = type("Other", (Submitter,), {})
    assert make_submitter(other).watch(until_idle=True).status == 0
    assert submit(hanging, other).message.endswith("belongs to the submitter Submitter.")
    assert hanging.submit_job.status == "running"


def test_watcher_batches_its_runs_and_a_damaged_one_stops_no_other(
    bfabric, submit, make_submitter, fake_executor, fake_clock
):
    runs = [bfabric.add_workunit([OK]) for _ in range(12)]
    fake_executor.play(*[HANG] * 12)
    for run in runs:
        with killed_after(fake_clock, 2):
            submit(run)
    site = make_submitter().site()
    journal = site.state.run_folder(site.run_id(runs[0].workunit.id)) / "journal.jsonl"
    journal.write_bytes(b"?" + journal.read_bytes())
    finish_all(fake_executor)
    bfabric.requests.clear()
    assert "is damaged" in make_submitter().watch(until_idle=True).message
    assert [run.workunit.status for run in runs] == ["PROCESSING"] + ["AVAILABLE"] * 11
    assert len(bfabric.requests) == 5


def test_cancel_of_one_job_leaves_the_others(
    submit, make_submitter, hanging, fake_executor, fake_clock
):
    fake_clock.after(5, lambda: make_submitter().cancel(hanging.jobs[0].id))
    fake_clock.after(20, lambda: finish_all(fake_executor))
    submit(hanging)
    assert statuses(hanging) == (["failed", "done"], "done", "FAILED")
    assert "was cancelled" in hanging.jobs[0].log


def test_cancel_of_a_run_with_no_owner_sees_to_it_itself(
    submit, make_submitter, hanging, fake_executor, fake_clock
):
    with killed_after(fake_clock, 5):
        submit(hanging)
    assert make_submitter().cancel(hanging.submit_job.id).status == 0
    assert statuses(hanging) == (["failed", "failed"], "failed", "FAILED")
    assert not any(task.live for task in fake_executor.tasks)
    assert submit(hanging.resubmit()).status == 0


def test_submit_job_set_to_failed_cancels_its_jobs(
    bfabric, submit, hanging, fake_executor, fake_clock
):
    job = hanging.submit_job
    fake_clock.after(1000, lambda: bfabric.client.save("externaljob", id=job.id, status="failed"))
    assert "its SUBMIT job was set to failed" in submit(hanging).message
    assert statuses(hanging) == (["failed", "failed"], "failed", "FAILED")
    assert not any(task.live for task in fake_executor.tasks)
    assert job.log.count("fetched by") == 2  # the first read, and the one that found it failed


def test_deleted_workunit_cancels_its_jobs(submit, hanging, fake_executor, fake_clock):
    fake_clock.after(5, hanging.delete)
    assert "its workunit was deleted" in submit(hanging).message
    assert not any(task.live for task in fake_executor.tasks)


def test_workunit_that_we_may_not_read_is_not_taken_for_deleted(
    bfabric, submit, hanging, fake_executor, fake_clock
):
    fake_clock.after(5, bfabric.database.tables["workunit"].clear)
    fake_clock.after(500, lambda: finish_all(fake_executor))
    assert submit(hanging).status == 0


def test_pause_and_its_reason_show_in_bfabric(bfabric, submit, cli, fake_executor, fake_clock):
    run, seen = bfabric.add_workunit([OK]), []
    assert cli("pause", "--reason", "new disks").returncode == 0
    fake_clock.after(60, lambda: seen.extend([run.workunit.progress, len(fake_executor.jobs)]))
    fake_clock.after(61, lambda: cli("unpause"))
    assert submit(run).status == 0
    assert seen == ["Submissions are paused: new disks", 0]
    assert run.submit_job.log.count("new disks") == 1


def test_queues_reason_is_told_once(bfabric, submit, fake_executor, fake_clock):
    run = bfabric.add_workunit([OK])
    fake_executor.back_end.manual = True
    waiting = Status(Phase.QUEUED, reason="Priority")
    fake_clock.after(1, lambda: setattr(fake_executor.tasks[0], "status", waiting))
    fake_clock.after(2000, lambda: finish_all(fake_executor))
    submit(run)
    assert run.jobs[0].log.count("waits as fake job 1: Priority") == 1


def test_changed_password_is_picked_up(bfabric, hanging, fake_executor, fake_clock, bfsubmit_home):
    def change():
        bfabric.password = bfabric.server.password = "a-new-web-service-password"
        bfabric.write_credentials(bfsubmit_home / ".bfabricpy.yml")
        finish_all(fake_executor)

    fake_clock.after(5, change)
    assert (
        Submitter(executor=fake_executor, clock=fake_clock).run(hanging.submit_job.id).status == 0
    )


@pytest.mark.parametrize("resubmit", [False, True])
def test_start_with_another_state_folder_leaves_the_run_alone(
    submit, make_submitter, hanging, fake_executor, fake_clock, monkeypatch, tmp_path, resubmit
):
    def by_hand():
        monkeypatch.setenv("BFSUBMIT_STATE_DIR", str(tmp_path))
        other = make_submitter()
        other.run(other.resubmit(hanging.workunit.id) if resubmit else hanging.submit_job.id)

    fake_clock.after(10, by_hand)
    fake_clock.after(600, lambda: finish_all(fake_executor))
    submit(hanging)
    assert statuses(hanging) == (["done", "done"], "done", "AVAILABLE")
    assert len(fake_executor.jobs) == 2


def test_passing_refusals_of_the_workunit_do_not_leave_it_processing(
    bfabric, submit, hanging, fake_executor, fake_clock
):
    conflict = "<workunit><errorreport>Row was updated by another</errorreport></workunit>"
    fake_clock.after(5, lambda: bfabric.answer(conflict, count=12, matching="<workunit><id>"))
    fake_clock.after(10, lambda: fake_executor.tasks[0].finish())
    fake_clock.after(100, lambda: finish_all(fake_executor))
    submit(hanging)
    assert hanging.workunit.status == "AVAILABLE"


def test_cancel_of_a_job_that_has_ended_says_so(
    bfabric, submit, make_submitter, fake_executor, fake_clock
):
    run = bfabric.add_workunit([OK, OK])
    fake_executor.play(0, HANG)
    with killed_after(fake_clock, 5):
        submit(run)
    assert make_submitter().cancel(run.jobs[0].id).message.endswith("has ended already.")
