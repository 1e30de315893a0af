"""What AWS Batch is asked for, and what is made of its answers. No container runs here."""

import json
import re
from datetime import timedelta

import pytest
from botocore.stub import Stubber

from bfsubmit import Cause, Resources
from bfsubmit.errors import ConfigError
from bfsubmit.execution.entry import JobState
from bfsubmit.execution.executor import Phase
from bfsubmit.execution.job import Retry
from bfsubmit.testing import script


def submits(cloud):
    return [call.parameters for call in cloud.calls("submitjob")]


def described(job_id, status, **more):
    facts = {"jobName": "n", "jobQueue": "q", "jobDefinition": "d", "startedAt": 0}
    return facts | {"jobId": job_id, "status": status} | more


@pytest.fixture
def array(batch, rig_of):
    def submit(size):
        rig = rig_of(batch())
        rig.add(*(script(str(number), "true") for number in range(size)))
        rig.supervisor.step()
        return rig

    return submit


def test_resources_override_the_definition_and_reruns_are_off(cloud, batch, launch):
    resources = Resources(cpus=4, memory="2.5G", gpus=1, time="1s")
    launch(batch(share="lab"), resources=resources, label="WU7")
    (request,) = submits(cloud)
    needs = request["containerOverrides"]["resourceRequirements"]
    assert {n["type"]: n["value"] for n in needs} == {"VCPU": "4", "MEMORY": "2560", "GPU": "1"}
    assert request["retryStrategy"] == {"attempts": 1}
    assert request["timeout"]["attemptDurationSeconds"] >= 60
    assert (request["tags"]["bfsubmit:label"], request["shareIdentifier"]) == ("WU7", "lab")
    assert "arrayProperties" not in request  # an array of one is illegal


def test_request_keeps_within_the_limits_however_large_the_job(cloud, batch, launch):
    executor = batch(prefix="p" * 150, tags={f"{n:0127}": "v" * 256 for n in range(40)})
    launch(executor, label="2 runs/ä:" * 50, environment={"AWS_BATCH_X": "y" * 100_000})
    (request,) = submits(cloud)
    assert re.fullmatch(r"[A-Za-z0-9][\w-]{0,127}", request["jobName"], re.ASCII)
    assert list(request["containerOverrides"]) == ["command"]
    assert len(json.dumps(request["containerOverrides"])) <= 8192
    assert len(json.dumps(request)) <= 30 * 1024
    assert len(request["tags"]) <= 50
    assert executor.max_batch <= 10_000


def test_like_jobs_are_one_array_and_are_described_100_at_a_time(cloud, array):
    rig = array(120)
    assert [request["arrayProperties"] for request in submits(cloud)] == [{"size": 120}]
    assert len(rig.executor.poll([entry.live for entry in rig.run.live.values()])) == 120
    assert [len(call.parameters["jobs"]) for call in cloud.calls("describejobs")] == [100, 21]


def test_job_may_ask_only_for_a_queue_that_the_site_lists(cloud, batch, rig_of):
    rig = rig_of(batch(queue="usual", other_queues=[cloud.name]))
    rig.add(*(script(q, "true", resources=Resources(queue=q)) for q in ("theirs", cloud.name)))
    rig.supervisor.step()
    assert f'"theirs": choose from usual, {cloud.name}' in rig["theirs"].outcome.detail
    assert [request["jobQueue"] for request in submits(cloud)] == [cloud.name]


@pytest.mark.parametrize("size", [1, 3])
def test_submit_whose_reply_is_lost_is_found_by_name_and_not_repeated(cloud, array, size):
    cloud.fail("submitjob", 500, "ServerException", after=True)
    rig = array(size)
    attempts = [entry.live for entry in rig.run.live.values()]
    rig.until(lambda: all(attempt.accepted for attempt in attempts))
    assert [attempt.native_id for attempt in attempts] == [job.job_id for job in cloud.jobs()]
    assert len(submits(cloud)) == 1


def test_every_page_is_searched_for_a_name(cloud, array):
    cloud.fail("submitjob", 500, "ServerException")
    rig = array(1)
    attempt = rig["0"].live
    with Stubber(rig.executor._batch.client) as stubber:
        stubber.add_response("list_jobs", {"jobSummaryList": [], "nextToken": "2"})
        stubber.add_response("list_jobs", {"jobSummaryList": [{"jobId": "j", "jobName": "n"}]})
        for _ in range(2):
            stubber.add_response("describe_jobs", {"jobs": [described("j", "RUNNING")]})
        assert rig.executor.poll([attempt])[attempt.id].id == "j"


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [(429, "TooManyRequestsException", "Too many"), (400, "ClientException", "Queue is DISABLED")],
)
def test_throttling_or_a_drained_queue_defers_the_job(cloud, array, status, code, message):
    cloud.fail("submitjob", status, code, message=message)
    rig = array(1)
    rig.until(lambda: message in rig.run.held)
    cloud.mend()
    rig.until(lambda: rig["0"].live)
    assert len(cloud.jobs()) == 1


def test_unknown_queue_fails_in_the_words_of_aws(batch, rig_of):
    outcome = rig_of(batch(queue="nope")).finish(script("a", "true"))["a"]
    assert outcome.cause is Cause.REFUSED
    assert "nope does not exist" in outcome.detail


def test_children_that_do_not_exist_yet_have_their_arrays_status(array):
    rig = array(2)
    attempt = rig["1"].live
    parent = described(attempt.native_id.partition(":")[0], "SUBMITTED")
    with Stubber(rig.executor._batch.client) as stubber:
        stubber.add_response("describe_jobs", {"jobs": [parent]})
        assert rig.executor.poll([attempt])[attempt.id].phase is Phase.QUEUED


def test_failure_with_no_exit_code_fails_with_its_reason(cloud, batch, launch):
    rig, _ = launch(batch())

    def has_ended():
        for job in cloud.jobs():
            cloud.end_job(job, "Task failed to start", reason="CannotPullContainerError: denied")
        return rig.run.finished

    rig.until(has_ended)
    outcome = rig["a"].outcome
    assert (outcome.cause, outcome.exit_code) == (Cause.NOT_STARTED, None)
    assert "Task failed to start; CannotPullContainerError: denied" in outcome.detail


@pytest.mark.parametrize(
    ("said", "container", "record", "cause"),
    [
        ("Exited", {"exitCode": 1, "reason": "OutOfMemoryError: killed"}, 137, Cause.MEMORY),
        ("Exited", {"exitCode": 137, "reason": "OutOfMemoryError: killed"}, None, Cause.MEMORY),
        ("Exited", {"exitCode": 1, "reason": "OutOfMemoryError: killed"}, 1, Cause.MEMORY),
        ("Exited", {"exitCode": 1}, 137, Cause.EXIT),
        ("Host EC2 (instance i-1) terminated.", {}, 3, Cause.EXIT),
        ("Exited", {"exitCode": 0}, None, Cause.LOST),
        ("Job attempt duration exceeded timeout", {}, None, Cause.TIME),
        ("Your Spot Task was interrupted.", {}, None, Cause.PREEMPTED),
        ("Host EC2 (instance i-1) terminated.", {}, None, Cause.NODE),
        ("Host EC2 (instance i-1) terminated.", {}, 0, Cause.SUCCESS),
    ],
)
def test_end_is_judged_by_record_and_reason(cloud, batch, launch, said, container, record, cause):
    rig, attempt = launch(batch())
    cloud.claim(attempt)
    if record is not None:
        cloud.record(attempt, record, marker=False)
    cloud.end_job(cloud.jobs()[0], said, **container)
    outcome = rig.finish()["a"]
    assert (outcome.cause, outcome.exit_code) == (cause, record)


@pytest.mark.parametrize("reason", ["MISCONFIGURATION:JOB_RESOURCE_REQUIREMENT", None])
def test_job_stuck_in_runnable_shows_why_and_ends_at_the_queue_limit(cloud, batch, launch, reason):
    executor = batch(poll_interval=timedelta(seconds=30))
    rig, attempt = launch(executor, retry=Retry(max_wait="1min"))
    (job,) = cloud.jobs()
    job.job_stopped_reason = reason
    rig.until(lambda: attempt.waiting)
    words = f"RUNNABLE: {reason or 'no compute environment has taken it yet'}"
    assert (rig["a"].state, attempt.waiting) == (JobState.QUEUED, words)
    rig.until(lambda: cloud.is_terminated(job))
    cloud.end_job(job, "Terminated")
    outcome = rig.finish()["a"]
    assert outcome.cause is Cause.WAITED
    assert words in outcome.detail


def test_cancel_of_a_whole_array_is_one_request_and_of_a_part_spares_the_rest(cloud, array):
    rig = array(3)
    attempts = [entry.live for entry in rig.run.live.values()]
    rig.executor.cancel(attempts[1:2])
    assert [cloud.is_terminated(job) for job in cloud.jobs()] == [False, True, False]
    rig.executor.cancel(attempts)
    assert all(cloud.is_terminated(job) for job in cloud.jobs())
    assert len(cloud.calls("terminatejob")) == 2


def test_check_names_what_is_missing_or_disabled(cloud, batch, tmp_path):
    assert batch().settled(tmp_path).check() == []
    for options, words in (({"queue": "x"}, 'queue "x"'), ({"job_definition": "x"}, 'ition "x"')):
        with pytest.raises(ConfigError, match=words):
            batch(**options).settled(tmp_path).check()
    cloud.server.batch.update_job_queue(jobQueue=cloud.name, state="DISABLED")
    assert "is DISABLED" in batch().settled(tmp_path).check()[0]
