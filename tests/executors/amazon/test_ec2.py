"""What EC2 is asked for, and what is made of its answers. No node runs here."""

import base64
from datetime import timedelta

import pytest
from botocore.stub import Stubber

from bfsubmit import Cause, Resources
from bfsubmit.errors import ConfigError
from bfsubmit.execution.entry import JobState
from bfsubmit.execution.executor import Attempt, Phase, Submission
from bfsubmit.execution.job import Retry
from bfsubmit.testing import script


def launches(cloud):
    return [call.parameters for call in cloud.calls("RunInstances")]


def states(cloud):
    return [instance.state for instance in cloud.instances()]


def age(instance):
    instance.launch_time = instance.launch_time.replace(year=2020)


def template(cloud, **settings):
    settings = {"ImageId": cloud.server.image} | settings
    cloud.server.ec2.create_launch_template(
        LaunchTemplateName=cloud.name, LaunchTemplateData=settings
    )
    return {"launch_template": cloud.name, "image": None, "instance_profile": None}


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({}, "m5.large"),
        ({"memory": "8G"}, "m5.large"),
        ({"memory": "9G"}, "r5.large"),
        ({"cpus": 3}, "c5.xlarge"),
        ({"cpus": 4, "memory": "3G", "memory_per_cpu": True}, "m5.4xlarge"),
        ({"gpus": 1}, "g4dn.xlarge"),
    ],
)
def test_job_gets_the_smallest_type_that_fits(cloud, ec2, launch, resources, expected):
    launch(ec2(), resources=Resources(**resources))
    assert [instance.instance_type for instance in cloud.instances()] == [expected]


def test_job_that_fits_no_type_is_refused_with_the_choices(cloud, ec2, rig_of):
    outcome = rig_of(ec2()).finish(script("a", "true", resources=Resources(memory="1T")))["a"]
    assert outcome.cause is Cause.REFUSED
    assert "No instance type has 1 CPU, 1 TiB" in outcome.detail
    assert "m5.4xlarge (16 CPU, 64 GiB)" in outcome.detail
    assert not cloud.instances()


def test_instance_is_locked_down_tagged_and_terminates_on_shutdown(cloud, ec2, launch, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    executor = ec2(disk="20.5G", tags={"Project": "p100"})
    _, attempt = launch(executor, label="WU7", title="Executable 41 " + "ü*" * 200)
    (request,) = launches(cloud)
    assert request["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert request["MetadataOptions.HttpTokens"] == "required"
    assert request["BlockDeviceMapping.1.Ebs.Encrypted"] == "true"
    assert request["BlockDeviceMapping.1.Ebs.DeleteOnTermination"] == "true"
    assert request["BlockDeviceMapping.1.Ebs.VolumeSize"] == "21"
    assert request["IamInstanceProfile.Name"] == "node"
    assert "InstanceMarketOptions.MarketType" not in request
    assert b"dummy-secret" not in base64.b64decode(request["UserData"])
    tags = {tag["key"]: tag["value"] for tag in cloud.instances()[0].get_tags()}
    assert (tags["Name"], tags["bfsubmit:label"], tags["Project"]) == (attempt.name, "WU7", "p100")
    assert tags["bfsubmit:job"].startswith("Executable 41 ü_")
    assert len(tags["bfsubmit:job"]) == 256


def test_token_and_user_data_keep_within_the_limits_however_large_the_job(cloud, ec2, launch):
    launch(ec2(prefix="p" * 150), label="x" * 300, environment={"BIG": "y" * 100_000})
    (request,) = launches(cloud)
    assert len(request["ClientToken"].encode("ascii")) <= 64
    assert len(base64.b64decode(request["UserData"])) <= 16_384


def test_launch_template_gives_the_image_and_its_disks_are_encrypted(cloud, ec2, launch):
    scratch = {"DeviceName": "/dev/sdf", "Ebs": {"VolumeSize": 500, "DeleteOnTermination": False}}
    launch(ec2(**template(cloud, BlockDeviceMappings=[scratch])))
    (request,) = launches(cloud)
    assert (request["LaunchTemplate.Version"], request["ImageId"]) == ("1", cloud.server.image)
    settings = ("VolumeSize", "Encrypted", "DeleteOnTermination")
    assert [request[f"BlockDeviceMapping.2.Ebs.{s}"] for s in settings] == ["500", "true", "true"]


def test_subnet_and_groups_go_into_the_interface_that_a_template_has(cloud, ec2, tmp_path):
    interface = {"DeviceIndex": 0, "SubnetId": "subnet-0a", "AssociatePublicIpAddress": False}
    options = template(cloud, NetworkInterfaces=[interface])
    executor = ec2(**options, subnet="subnet-0b", security_groups=["sg-0b"]).settled(tmp_path)
    cloud.fail("RunInstances", 400, "VcpuLimitExceeded")
    executor.submit(Submission(name="WU1-0a", jobs=[script("a", "true")], folder=""))
    (request,) = launches(cloud)
    assert not {"SubnetId", "SecurityGroupId.1"} & request.keys()
    settings = ("SubnetId", "SecurityGroupId.1", "AssociatePublicIpAddress")
    assert [request[f"NetworkInterface.1.{s}"] for s in settings] == ["subnet-0b", "sg-0b", "false"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"DisableApiTermination": True}, "forbids termination"),
        ({"InstanceMarketOptions": {"MarketType": "spot"}}, "set spot = true"),
    ],
)
def test_template_whose_instances_could_stay_is_refused(cloud, ec2, rig_of, settings, words):
    assert words in rig_of(ec2(**template(cloud, **settings))).finish(script("a", ""))["a"].detail
    assert not launches(cloud)


def test_request_that_botocore_repeats_is_the_same_request(cloud, ec2, launch):
    cloud.fail("RunInstances", 503, "RequestLimitExceeded", times=2)
    _, attempt = launch(ec2())
    first, *repeats = launches(cloud)
    assert repeats == [first, first]
    assert first["ClientToken"] == attempt.name


def test_second_submit_of_a_submission_would_match_its_token(cloud, ec2, tmp_path):
    submission = Submission(name="WU1-0a", jobs=[script("a", "true")], folder="")
    for _ in range(2):
        ec2().settled(tmp_path).submit(submission)
    first, second = launches(cloud)
    assert first == second


def test_idempotency_mismatch_adopts_the_instance_that_exists(cloud, ec2, launch):
    cloud.fail("RunInstances", 400, "IdempotentParameterMismatch", after=True)
    rig, attempt = launch(ec2())
    rig.until(lambda: attempt.accepted)
    assert [instance.id for instance in cloud.instances()] == [attempt.native_id]


@pytest.mark.parametrize(
    ("status", "code", "tries"),
    [
        (500, "InsufficientInstanceCapacity", 3),
        (503, "RequestLimitExceeded", 3),
        (400, "VcpuLimitExceeded", 1),
        (400, "InstanceLimitExceeded", 1),
        (400, "MaxSpotInstanceCountExceeded", 1),
    ],
)
def test_no_capacity_or_quota_defers_the_job(cloud, ec2, rig_of, status, code, tries):
    cloud.fail("RunInstances", status, code)
    rig = rig_of(ec2())
    rig.add(script("a", "true"))
    rig.until(lambda: rig.run.held)
    assert code in rig.run.held
    assert len(launches(cloud)) == tries
    assert cloud.objects() == []
    cloud.mend()
    rig.until(lambda: rig["a"].live)
    assert (len(rig["a"].attempts), states(cloud)) == (1, ["running"])


def test_launch_that_aws_rejects_fails_in_its_words(cloud, ec2, rig_of):
    cloud.fail("RunInstances", 403, "UnauthorizedOperation", message="You may not pass the role.")
    outcome = rig_of(ec2()).finish(script("a", "true", retry=Retry(count=2)))["a"]
    assert outcome.cause is Cause.REFUSED
    assert "UnauthorizedOperation: You may not pass the role." in outcome.detail
    assert len(launches(cloud)) == 1


@pytest.mark.parametrize("confirmed", [True, False])
def test_instance_that_is_not_visible_yet_is_waited_for(cloud, ec2, launch, confirmed):
    if not confirmed:
        cloud.fail("RunInstances", 400, "IdempotentParameterMismatch", after=True)
    executor = ec2(poll_interval=timedelta(seconds=30))
    rig, attempt = launch(executor)
    ec2_api = cloud.server.ec2
    (instance,) = cloud.instances()
    tag = {"Key": "bfsubmit:workspace", "Value": f"{cloud.name}/bfsubmit"}
    ec2_api.delete_tags(Resources=[instance.id], Tags=[tag])
    rig.idle(60)
    ec2_api.create_tags(Resources=[instance.id], Tags=[tag])
    rig.until(lambda: attempt.accepted)
    assert rig["a"].attempts == [attempt]
    assert rig["a"].live
    assert f"{attempt.id}/claim" not in cloud.objects()


def test_every_page_of_the_listing_is_read(cloud, ec2, launch):
    rig, attempt = launch(ec2())
    page = cloud.server.ec2.describe_instances(InstanceIds=[attempt.native_id])["Reservations"]
    with Stubber(rig.executor._ec2.client) as stubber:
        stubber.add_response("describe_instances", {"Reservations": [], "NextToken": "2"})
        stubber.add_response("describe_instances", {"Reservations": page})
        assert rig.executor.poll([attempt])[attempt.id].id == attempt.native_id


def test_throttled_listing_ends_no_job(cloud, ec2, launch):
    rig, attempt = launch(ec2(grace=timedelta(seconds=1), poll_interval=timedelta(seconds=30)))
    cloud.fail("DescribeInstances", 503, "RequestLimitExceeded")
    rig.idle(40)
    assert "RequestLimitExceeded" in rig.run.trouble
    assert rig["a"].live is attempt


def test_instance_goes_when_its_job_is_concluded_from_the_record(cloud, ec2, launch):
    rig, attempt = launch(ec2())
    cloud.claim(attempt)
    cloud.record(attempt, 0)
    assert rig.finish()["a"].ok
    assert states(cloud) == ["terminated"]


def test_instance_that_never_starts_its_job_is_ended(cloud, ec2, launch):
    rig, attempt = launch(ec2())
    age(cloud.instances()[0])
    rig.until(lambda: attempt.outcome)
    assert (attempt.outcome.cause, attempt.outcome.never_started) == (Cause.NOT_STARTED, True)
    assert "did not take its job in 15min" in attempt.outcome.detail
    assert states(cloud)[0] == "terminated"


def test_job_whose_start_marker_was_lost_is_not_taken_for_one_that_never_started(
    cloud, ec2, launch
):
    rig, attempt = launch(ec2(boot_timeout=timedelta(microseconds=1)))
    cloud.write(f"{attempt.id}/claim", "node=n1 started=1\n")
    rig.until(lambda: rig["a"].state is JobState.RUNNING)
    assert (attempt.stop, states(cloud)) == (None, ["running"])


@pytest.mark.parametrize(
    ("mishap", "cause"), [(age, Cause.TIME), (lambda instance: instance.stop(), Cause.NODE)]
)
def test_instance_that_hangs_or_is_stopped_is_terminated(cloud, ec2, launch, mishap, cause):
    rig, attempt = launch(ec2())
    cloud.claim(attempt)
    mishap(cloud.instances()[0])
    assert rig.finish()["a"].cause is cause
    assert states(cloud) == ["terminated"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("Client.InstanceInitiatedShutdown", Cause.LOST),
        ("Client.UserInitiatedShutdown", Cause.KILLED),
        ("Server.ScheduledStop", Cause.NODE),
        ("Server.SpotInstanceTermination", Cause.PREEMPTED),
    ],
)
def test_instance_that_goes_without_a_record_fails_with_the_reason(cloud, ec2, launch, code, cause):
    rig, attempt = launch(ec2())
    cloud.claim(attempt)
    cloud.end_instance(cloud.instances()[0], code)
    outcome = rig.finish()["a"]
    assert (outcome.cause, outcome.exit_code) == (cause, None)
    assert code in outcome.detail


@pytest.mark.parametrize(
    ("status", "stopped", "cause"),
    [(0, "", Cause.SUCCESS), (3, "", Cause.EXIT), (0, "signal", Cause.PREEMPTED)],
)
def test_interruption_counts_only_if_it_ended_the_job(cloud, ec2, launch, status, stopped, cause):
    rig, attempt = launch(ec2(spot=True))
    cloud.record(attempt, status, stopped, marker=False)
    cloud.end_instance(cloud.instances()[0], "Server.SpotInstanceTermination")
    assert rig.finish()["a"].cause is cause


def test_instance_that_is_shutting_down_may_still_send_its_record(cloud, ec2, launch):
    rig, attempt = launch(ec2())
    cloud.instances()[0]._state.name = "shutting-down"
    assert rig.executor.poll([attempt])[attempt.id].phase is not Phase.ENDED


@pytest.mark.parametrize(("on_demand", "second"), [(True, None), (False, "spot")])
def test_interrupted_spot_job_is_retried_on_demand(cloud, ec2, launch, on_demand, second):
    rig, attempt = launch(ec2(spot=True, retry_on_demand=on_demand), retry=Retry(count=1))
    cloud.claim(attempt)
    cloud.end_instance(cloud.instances()[0], "Server.SpotInstanceTermination")
    rig.until(lambda: len(rig["a"].attempts) == 2)
    assert attempt.outcome.cause is Cause.PREEMPTED
    assert [r.get("InstanceMarketOptions.MarketType") for r in launches(cloud)] == ["spot", second]


def test_default_cap_holds_across_runs(cloud, ec2, rig_of):
    rigs = [rig_of(ec2(), run_id=run_id) for run_id in "ab"]
    for rig in rigs:
        rig.add(*(script(str(number), "true") for number in range(6)))
        rig.supervisor.step()
    assert states(cloud) == ["running"] * 10
    assert "max_running is 10" in rigs[1].run.held
    rigs[0].cancel()
    rigs[0].finish()
    rigs[1].until(lambda: len(rigs[1].run.live) == 6)
    assert states(cloud).count("running") == 6


def test_cancel_is_not_spoilt_by_an_instance_that_ec2_has_forgotten(cloud, ec2, launch):
    rig, attempt = launch(ec2())
    old = Attempt(name="old", index=1, resources=Resources(), destination="", submitted=0)
    old.native_id = "i-0123456789abcdef0"
    rig.executor.cancel([old, attempt])
    assert states(cloud) == ["terminated"]


def test_check_names_the_strays_and_only_those(cloud, ec2, rig_of):
    rig = rig_of(ec2())
    rig.add(*(script(key, "true") for key in ("works", "ended", "idle")))
    rig.supervisor.step()
    assert rig.executor.check() == ["Instances at work: 3. There are no strays."]
    works, ended, idle = cloud.instances()
    cloud.record(rig["ended"].live, 0)
    age(idle)
    with pytest.raises(ConfigError, match="Stray instances") as raised:
        rig.executor.check()
    assert str(raised.value).endswith(f"--instance-ids {ended.id} {idle.id}")
    assert works.id not in str(raised.value)
    assert states(cloud) == ["running"] * 3


def test_check_tries_a_launch_without_making_one(cloud, ec2, tmp_path):
    cloud.fail("RunInstances", 403, "UnauthorizedOperation")
    with pytest.raises(ConfigError, match="UnauthorizedOperation"):
        ec2().settled(tmp_path).check()
    assert [request["DryRun"] for request in launches(cloud)] == ["true"]
    assert cloud.objects() == []
