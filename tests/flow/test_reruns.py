"""Resubmit, retries and stages."""

from bfsubmit.testing import HANG
from tests.flow import OK, statuses


def ran(executor):
    return [task.job.key for task in executor.tasks if task.ran]


def keys(run, *positions):
    return [f"executable-{run.executables[position].id}" for position in positions]


def test_resubmit_runs_only_what_is_not_done(bfabric, submit, fake_executor):
    run = bfabric.add_workunit([OK, OK], resources=["available"])
    fake_executor.play(0, 3)
    submit(run)
    again = run.resubmit()
    assert submit(again).status == 0
    assert (statuses(run), again.status) == ((["done", "done"], "done", "AVAILABLE"), "done")
    assert ran(fake_executor) == keys(run, 0, 1, 1)


def test_resubmit_clears_an_old_failed_submit_job_and_uses_the_mended_configuration(
    bfabric, submit, configure
):
    run = bfabric.add_workunit([OK], parameters={"cpus": "4"})
    configure("limits.cpus = 2")
    submit(run)
    configure("")
    submit(run.resubmit())
    assert statuses(run) == (["done"], "resubmitted", "AVAILABLE")


def test_resubmit_runs_at_once_and_leaves_running_jobs_alone(
    bfabric, submit, fake_executor, fake_clock
):
    run, seen = bfabric.add_workunit([OK, OK]), []
    fake_executor.play(3, HANG, 0)

    def press():
        seen.append(run.resubmit())
        seen.append(submit(seen[0]))

    fake_clock.after(10, press)
    fake_clock.after(20, lambda: seen.append((statuses(run), seen[0].status)))
    fake_clock.after(30, lambda: fake_executor.tasks[1].finish())
    submit(run)
    assert "is in the hands of process" in seen[1].message
    assert seen[2] == ((["done", "running"], "running", "PROCESSING"), "done")
    assert statuses(run) == (["done", "done"], "done", "AVAILABLE")
    assert ran(fake_executor) == keys(run, 0, 1, 0)


def test_resubmit_pressed_twice_runs_once_even_if_it_fails_again(bfabric, submit, fake_executor):
    run = bfabric.add_workunit([OK])
    fake_executor.play(3, 3, 3)
    submit(run)
    presses = [run.resubmit(), run.resubmit()]
    for job in presses:
        submit(job)
    assert [job.status for job in presses] == ["done", "done"]
    assert len(ran(fake_executor)) == 2


def test_resubmit_from_the_shell_survives_a_lost_reply(
    bfabric, submit, make_submitter, fake_executor
):
    run = bfabric.add_workunit([OK])
    fake_executor.play(3)
    submit(run)
    first = make_submitter().resubmit(run.workunit.id)
    assert make_submitter().resubmit(run.workunit.id) == first
    make_submitter().run(first)
    assert run.workunit.status == "AVAILABLE"


def test_retry_reports_each_attempt_and_fails_only_after_the_last(
    bfabric, submit, fake_executor, configure
):
    configure("retry.count = 1")
    run = bfabric.add_workunit([OK])
    fake_executor.play(3, 4)
    submit(run)
    log = run.jobs[0].log
    assert log.index("attempt 1 of 2.\nIt will be run again.") < log.index("Status set to failed")
    assert "status 4 on fake-node, fake job 2, attempt 2 of 2." in log


def test_failed_that_an_attempt_wrote_does_not_stand_for_the_next(
    bfabric, submit, fake_executor, fake_clock, configure
):
    configure("retry.count = 1")
    run = bfabric.add_workunit([OK])
    fake_executor.play(HANG, 0)
    fake_clock.after(
        5, lambda: bfabric.client.save("externaljob", id=run.jobs[0].id, status="failed")
    )
    fake_clock.after(6, lambda: fake_executor.tasks[0].finish(1))
    submit(run)
    assert statuses(run) == (["done"], "done", "AVAILABLE")


def test_failed_stage_fails_the_later_ones_and_resubmit_goes_on_from_there(
    bfabric, submit, fake_executor, configure
):
    configure('application."Lab app".job.in_order = true')
    run = bfabric.add_workunit([OK] * 3)
    fake_executor.play(0, 3)
    submit(run)
    assert statuses(run) == (["done", "failed", "failed"], "done", "FAILED")
    assert (
        f"was not run: Executable {run.executables[1].id}, of an earlier stage" in run.jobs[2].log
    )
    submit(run.resubmit())
    assert ran(fake_executor) == keys(run, 0, 1, 1, 2)
    assert run.workunit.status == "AVAILABLE"


def test_stage_that_declared_its_own_failure_stops_the_later_ones(
    bfabric, submit, fake_executor, fake_clock, configure
):
    configure("job.in_order = true")
    run = bfabric.add_workunit([OK] * 2)
    fake_executor.play(HANG)
    fake_clock.after(
        5, lambda: bfabric.client.save("externaljob", id=run.jobs[0].id, status="failed")
    )
    fake_clock.after(6, lambda: fake_executor.tasks[0].finish(0))
    submit(run)
    assert ran(fake_executor) == keys(run, 0)
