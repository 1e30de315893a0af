"""User data and containers' commands, really executed."""

import json
from datetime import timedelta

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from bfsubmit import Cause, Resources
from bfsubmit.conversion import unstructure
from bfsubmit.execution.entry import JobState
from bfsubmit.execution.workspace import Chunk
from bfsubmit.testing import Rig, script

pytestmark = pytest.mark.backend("bubblewrap")

IMPATIENT = {"node_patience": timedelta(seconds=1)}


@pytest.fixture
def rig_of(tmp_path):
    return lambda executor: Rig(executor, tmp_path / "state")


@pytest.fixture
def site(either, configure):
    executor = either()
    options = unstructure(executor) | {"name": executor.name}
    configure("[executor]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in options.items()))


def started_alone(rig, job):
    """Submits the job, and then nobody watches."""
    rig.add(job)
    rig.supervisor.step()
    return rig[job.key].live


def all_gone(cloud):
    return {i.state for i in cloud.instances()} <= {"terminated"} and all(
        job.job_stopped for job in cloud.jobs()
    )


@pytest.mark.usefixtures("site", "nodes")
def test_whole_run_through_the_command(cloud, bfabric, cli, eventually):
    run = bfabric.add_workunit(["#!/bin/sh\necho fine\n", "#!/bin/bash\r\necho oh >&2\r\nexit 3"])
    assert cli("-j", run.submit_job.id).returncode == 1
    assert [job.status for job in (*run.jobs, run.submit_job)] == ["done", "failed", "done"]
    assert "exited with status 3" in run.jobs[1].log
    assert "[stderr]\noh" in run.jobs[1].log
    eventually(lambda: all_gone(cloud))
    sent = (call.request.get_data() for call in cloud.calls())
    assert not any(bfabric.password.encode() in body for body in sent)


@pytest.mark.usefixtures("site", "nodes")
def test_doctor_and_a_dry_run_leave_nothing_behind(cloud, bfabric, cli, eventually):
    run = bfabric.add_workunit(["#!/bin/sh\n"])
    done = cli("-j", run.submit_job.id, "--dry-run")
    assert f"/{cloud.name}/bfsubmit us-east-1 " in done.stdout, done.stderr
    assert cloud.instances() + cloud.jobs() + cloud.objects() == []
    done = cli("doctor", "--job")
    assert done.returncode == 0, done.stdout
    eventually(lambda: all_gone(cloud))
    assert len(cloud.instances() + cloud.jobs()) == 1  # the probe job
    assert [path for path in cloud.objects() if not path.startswith("markers/")] == []


@pytest.mark.usefixtures("site")
def test_submitter_killed_between_launch_and_journal(cloud, nodes, bfabric, cli, spawn):
    run = bfabric.add_workunit(["#!/bin/sh\nsleep 1\n"], resources=["available"])
    for action in ("RunInstances", "submitjob"):
        cloud.server.before_reply[action] = lambda: (process.kill(), process.wait())
    process = spawn("-j", run.submit_job.id)
    assert process.wait(90) == -9
    assert cli("-j", run.submit_job.id).returncode == 0
    assert (run.jobs[0].status, run.workunit.status) == ("done", "AVAILABLE")
    assert len(cloud.instances() + cloud.jobs()) == len(nodes.sandboxes) == 1


@pytest.mark.parametrize(
    ("text", "limit", "cause"), [("exit 3", "60s", Cause.EXIT), ("sleep 99", "3s", Cause.TIME)]
)
def test_instance_ends_itself_with_nobody_watching(
    cloud, ec2, nodes, rig_of, eventually, text, limit, cause
):
    rig = rig_of(ec2(time_limit=limit))
    attempt = started_alone(rig, script("a", f"echo said; {text}"))
    eventually(lambda: all_gone(cloud))
    assert not cloud.calls("TerminateInstances")
    assert nodes.sandboxes[attempt.native_id].power == ["shutdown -h +36", "shutdown -h now"]
    sent = [call.path.rpartition("/")[2] for call in cloud.calls("PUT") if call.from_node]
    assert sent[-2:] == ["exit", f"{attempt.name}.1.end"]
    outcome = rig.finish()["a"]
    assert outcome.cause is cause
    assert "said" in outcome.tail


def test_instance_that_reboots_powers_off(cloud, ec2, nodes, rig_of):
    job = script("a", "/var/lib/cloud/scripts/per-boot/*; sleep 99")
    assert rig_of(ec2()).finish(job)["a"].cause is Cause.LOST
    assert all_gone(cloud)


def test_withdrawn_or_deleted_task_is_not_run_and_its_instance_goes(
    cloud, ec2, rig_of, request, eventually
):
    rig = rig_of(ec2())
    withdrawn, deleted = (started_alone(rig, script(key, ": >/tmp/ran")) for key in "ab")
    rig.executor.workspace.withdraw([withdrawn.id])
    rig.executor.workspace.delete([deleted.name])
    before = cloud.objects()
    nodes = request.getfixturevalue("nodes")
    eventually(lambda: all_gone(cloud))
    assert [(sandbox.tmp / "ran").exists() for sandbox in nodes.sandboxes.values()] == [False] * 2
    assert cloud.objects() == before


def test_task_that_is_deleted_while_the_node_unpacks_it_is_not_run(
    cloud, ec2, rig_of, request, eventually
):
    rig = rig_of(ec2())
    attempt = started_alone(rig, script("a", ": >/tmp/ran"))
    cloud.server.before_reply["GET"] = lambda: rig.executor.workspace.delete([attempt.name])
    nodes = request.getfixturevalue("nodes")
    eventually(lambda: all_gone(cloud))
    assert not (nodes.sandboxes[attempt.native_id].tmp / "ran").exists()


def test_of_two_copies_one_runs_the_job_and_both_power_off(cloud, ec2, nodes, rig_of, eventually):
    attempt = started_alone(rig_of(ec2()), script("a", ": >/tmp/ran"))
    twin = nodes.sandboxes["twin"] = nodes.boot(cloud.instances()[0], "twin")
    eventually(lambda: twin.powered_off and all_gone(cloud))
    copies = (twin, nodes.sandboxes[attempt.native_id])
    assert sorted((copy.tmp / "ran").exists() for copy in copies) == [False, True]


@pytest.mark.usefixtures("nodes")
def test_lost_replies_and_passing_errors_do_the_job_no_harm(cloud, either, rig_of):
    cloud.fail("PUT", 500, "InternalError", path="/claim", times=1, after=True)
    cloud.fail("PUT", 503, "SlowDown", path="/exit", times=1)
    for marker in (".start", ".end"):
        cloud.fail("PUT", 500, "InternalError", path=marker)
    rig = rig_of(either())
    assert rig.finish(script("a", "true"))["a"].ok
    assert len(rig["a"].attempts) == 1


@pytest.mark.usefixtures("nodes")
def test_record_that_cannot_be_sent_is_no_success_and_the_node_goes(cloud, either, rig_of):
    cloud.fail("PUT", 500, "InternalError", path="/exit")
    outcome = rig_of(either(**IMPATIENT)).finish(script("a", "echo said"))["a"]
    assert (outcome.cause, outcome.exit_code) == (Cause.LOST, None)
    assert "no record of its end reached s3://" in outcome.detail
    assert "said" in outcome.tail
    assert all_gone(cloud)


@pytest.mark.usefixtures("nodes")
def test_log_that_cannot_be_sent_does_not_change_the_result(cloud, batch, rig_of):
    cloud.fail("PUT", 500, "InternalError", path="/stdout")
    assert rig_of(batch(**IMPATIENT)).finish(script("a", "echo said"))["a"].ok


def test_node_that_may_not_read_the_bucket_says_so_and_goes(cloud, ec2, nodes, rig_of):
    cloud.fail("GET", 403, "AccessDenied", path="/task.tar")
    rig = rig_of(ec2(**IMPATIENT))
    attempt = started_alone(rig, script("a", "true"))
    rig.until(lambda: attempt.outcome)
    assert (attempt.outcome.cause, attempt.outcome.never_started) == (Cause.NOT_STARTED, True)
    assert "did not take it from s3://" in attempt.outcome.detail
    assert "task.tar: 403" in nodes.sandboxes[attempt.native_id].console


def test_interrupted_job_keeps_the_output_that_it_had(cloud, ec2, nodes, rig_of):
    rig = rig_of(ec2(spot=True))
    rig.add(script("a", "echo half way; sleep 99"))
    rig.until(lambda: rig["a"].state is JobState.RUNNING and "half way" in rig.output("a"))
    cloud.end_instance(cloud.instances()[0], "Server.SpotInstanceTermination")
    outcome = rig.finish()["a"]
    assert outcome.cause is Cause.PREEMPTED
    assert "half way" in outcome.tail


@pytest.mark.usefixtures("nodes")
def test_terminated_container_sends_its_last_words(batch, rig_of):
    rig = rig_of(batch())
    rig.add(script("a", "trap 'echo last words; exit 0' TERM; echo ready; sleep 99 & wait"))
    rig.until(lambda: rig["a"].live and "ready" in rig.output("a"))
    rig.cancel()
    outcome = rig.finish()["a"]
    assert (outcome.cause, outcome.exit_code) == (Cause.CANCELLED, 0)
    assert "last words" in outcome.tail


@pytest.mark.usefixtures("nodes")
def test_large_log_arrives_whole_from_the_path_that_the_job_chose(either, rig_of):
    job = script(
        "a",
        "head -c 3000000 /dev/zero; sleep 2; echo /tmp/logs/*",
        stdout="/tmp/logs/${JOB_ID}.out",
        resources=Resources(time="1h"),
    )
    rig = rig_of(either(work_dir="/tmp/work dir's"))
    assert rig.finish(job)["a"].ok
    attempt = rig["a"].attempts[0]
    (chunk,) = rig.executor.workspace.read([f"{attempt.id}/stdout"], 100).values()
    last = f"/tmp/logs/{attempt.native_id}.out\n".encode()
    assert chunk.data.endswith(last)
    assert chunk.size == 3_000_000 + len(last)


@pytest.mark.usefixtures("nodes")
def test_running_jobs_long_log_shows_its_end_and_its_true_size(batch, rig_of):
    rig = rig_of(batch())
    attempt = started_alone(rig, script("a", "head -c 3000000 /dev/zero; echo end; sleep 99"))
    path = f"{attempt.id}/stdout"
    rig.until(lambda: rig.executor.workspace.read([path], 4) == {path: Chunk(b"end\n", 3_000_004)})
    assert len(rig.executor.workspace.read([path], 10**7)[path].data) == 2**20


def test_nodes_requests_are_signed_as_botocore_would_sign_them(cloud, batch, nodes, rig_of):
    nodes.environment = {"AWS_SESSION_TOKEN": "dummy/token+="}
    assert rig_of(batch(prefix="a.b/c_d")).finish(script("a", "echo said"))["a"].ok
    requests = [call.request for call in cloud.calls() if call.from_node]
    assert {request.method for request in requests} == {"GET", "HEAD", "PUT"}
    signer = S3SigV4Auth(Credentials("testing", "testing"), "s3", "us-east-1")
    for request in requests:
        fields = dict(w.strip(",").split("=") for w in request.headers["Authorization"].split()[1:])
        signed = {name: request.headers[name] for name in fields["SignedHeaders"].split(";")}
        assert signed["x-amz-security-token"] == "dummy/token+="
        assert "Transfer-Encoding" not in request.headers  # S3 wants a length
        same = AWSRequest(request.method, request.url, signed)
        same.context["timestamp"] = signed["x-amz-date"]
        text = signer.string_to_sign(same, signer.canonical_request(same))
        assert fields["Signature"] == signer.signature(text, same)
