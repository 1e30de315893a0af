from datetime import timedelta

import attrs
import pytest

from bfsubmit import EXTERNAL_JOB_ID, Config, Job, Parameter, Refusal, Submitter
from tests.flow import OK, statuses


class Builder(Submitter):
    def jobs(self, workunit):
        for sample in ("a b", "a_b"):
            yield Job(key=sample, argv=[workunit.application.program, sample, EXTERNAL_JOB_ID])


def test_built_jobs_get_executables_and_external_jobs_once(bfabric, submit, fake_executor):
    run = bfabric.add_workunit(program="/apps/align")
    fake_executor.play(0, 1)
    bfabric.lose_replies(matching="<context>WORKUNIT")
    bfabric.lose_replies(matching="<action>WORKUNIT")
    submit(run, Builder)
    assert statuses(run) == (["done", "failed"], "done", "FAILED")
    assert submit(run.resubmit(), Builder).status == 0
    assert (len(run.executables), run.workunit.status) == (2, "AVAILABLE")
    second = ("/apps/align", "a_b", str(run.jobs[1].id))
    assert [job.argv for job in fake_executor.jobs[1:]] == [second, second]


def test_executable_that_no_job_stands_for_does_not_hang_the_workunit(bfabric, submit):
    run = bfabric.add_workunit([OK], program="/apps/align")
    submit(run, Builder)
    assert [job.status for job in run.jobs] == ["failed", "done", "done"]
    assert "built no job for it" in run.jobs[0].log


def test_hooks_see_the_run_from_start_to_end(bfabric, submit, fake_executor):
    seen = []

    class Observer(Submitter):
        parameters = (Parameter("patience", type=timedelta, default="90 min"),)

        def adjust(self, workunit, job):
            resources = attrs.evolve(job.resources, account=f"p{workunit.container.id}")
            return attrs.evolve(job, resources=resources, context={"note": "kept"})

        def should_retry(self, workunit, result, default):
            return result.outcome.exit_code == 75

        def on_job_end(self, workunit, result):
            seen.append((result.attempt, result.job.context, workunit.parameters["patience"]))
            seen.append(run.jobs[0].status)
            self.client.save("resource", id=run.workunit.resource[0].id, status="available")

        def on_run_end(self, workunit, report):
            seen.append((report.ok, run.submit_job.status, run.workunit.status))

    run = bfabric.add_workunit([OK], resources=["pending"])
    fake_executor.play(75, 0)
    submit(run, Observer)
    submit(run, Observer)
    assert fake_executor.jobs[0].resources.account == "p100"
    ended = (2, {"note": "kept"}, timedelta(minutes=90))
    assert seen == [ended, "running", (True, "done", "AVAILABLE")]


def test_verdict_can_fail_a_run_whose_jobs_are_done(bfabric, submit):
    class Strict(Submitter):
        def verdict(self, workunit, results):
            return len(results) > 1

    run = bfabric.add_workunit([OK])
    assert (submit(run, Strict).status, statuses(run)) == (1, (["done"], "failed", "FAILED"))


@pytest.mark.parametrize("error", [KeyError("sample"), SystemExit(3)])
@pytest.mark.parametrize(
    "hook", ["choose_executor", "jobs", "job", "adjust", "on_job_end", "verdict"]
)
def test_fault_in_a_hook_is_one_line_in_bfabric_and_a_traceback_in_the_log(
    bfabric, submit, hook, error
):
    def faulty(*_):
        raise error

    run = bfabric.add_workunit([OK])
    options = {"executor": None} if hook == "choose_executor" else {}
    assert submit(run, type("Faulty", (Submitter,), {hook: faulty}), **options).status == 1
    assert run.workunit.status == "FAILED"
    assert "running" not in (run.jobs[0].status, run.submit_job.status)
    assert f"The submitter has a fault: {type(error).__name__}" in run.submit_job.log
    assert "Traceback" not in run.submit_job.log + run.jobs[0].log
    (log,) = Config.load().state_path.glob("runs/*/log")
    assert "in faulty" in log.read_text()


def test_refusal_is_heard_of_and_a_fault_then_changes_nothing(bfabric, submit):
    heard = []

    class Picky(Submitter):
        def jobs(self, workunit):
            raise Refusal("This project has no budget left.")

        def on_run_end(self, workunit, report):
            heard.append(report.message)
            raise OSError("no mail server")

    assert submit(bfabric.add_workunit([OK]), Picky).message == "This project has no budget left."
    assert heard == ["This project has no budget left."]


def test_hook_that_meets_an_outage_is_called_again(bfabric, submit, fake_clock):
    calls = []

    class Registering(Submitter):
        def on_job_end(self, workunit, result):
            if not calls:
                bfabric.go_down()
                fake_clock.after(100, bfabric.come_back)
            calls.append(result)
            self.client.read("storage", id=1)

    assert submit(bfabric.add_workunit([OK]), Registering).status == 0
    assert len(calls) == 2


def test_job_that_the_journal_cannot_hold_fails_the_run_before_anything_starts(bfabric, submit):
    class Careless(Submitter):
        def jobs(self, workunit):
            yield Job(key="a", argv=["true"], context={"samples": [1, 2]})

    run = bfabric.add_workunit()
    assert "give a single value" in submit(run, Careless).message
    assert run.submit_job.status == "failed"


def test_jobs_that_could_not_be_built_still_bring_the_resubmit_button(bfabric, submit, configure):
    run = bfabric.add_workunit(program="/apps/align")
    configure("nonsense = 1")
    submit(run, Builder)
    submit(run.resubmit(), Builder)
    assert statuses(run) == (["failed"], "failed", "FAILED")
    configure("")
    assert submit(run.resubmit(), Builder).status == 0
    assert statuses(run) == (["done"] * 3, "resubmitted", "AVAILABLE")


def test_retry_hook_that_meets_an_outage_is_not_called_in_a_loop(
    bfabric, submit, fake_executor, fake_clock
):
    calls = []

    class Asking(Submitter):
        def should_retry(self, workunit, result, default):
            if not calls:
                bfabric.go_down()
                fake_clock.after(120, bfabric.come_back)
            calls.append(result)
            return not self.client.read("workunit", id=workunit.id)

    fake_executor.play(3)
    assert submit(bfabric.add_workunit([OK]), Asking).status == 1
    assert len(calls) < 12
