"""What both executors make of their options and of the account."""

import subprocess
import sys
from datetime import timedelta

import pytest

from bfsubmit import Cause, Resources
from bfsubmit.conversion import structure
from bfsubmit.errors import BfsubmitError, ConfigError
from bfsubmit.execution.executor import Submission
from bfsubmit.executors import AwsBatch, Ec2
from bfsubmit.testing import script

SITE = {"bucket": "lab", "image": "ami-1", "instance_profile": "n", "instance_types": ["m5.large"]}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bucket": "s3://lab/jobs"}, "any folder as prefix"),
        ({"prefix": "a b"}, 'prefix is "a b"'),
        ({"prefix": "a/../b"}, "prefix is"),
        ({"prefix": "p" * 151}, "up to 150"),
        ({"image": "debian"}, "ami-"),
        ({"instance_types": []}, "give instance_types"),
        ({"instance_profile": ""}, "instance_profile, or a launch_template"),
        ({"tags": {"aws:x": "y"}}, "reserved prefix"),
        ({"tags": {"k" * 128: "y"}}, "1 to 127"),
        ({"tags": {"k": "y" * 257}}, "at most 256"),
        ({"tags": {str(n): "" for n in range(41)}}, "at most 40"),
        ({"time_limit": "0s"}, "time_limit must be above zero"),
        ({"disk": "100"}, "a number and a unit"),
        ({"disk": "100M"}, "below 1 GiB"),
    ],
)
def test_wrong_option_is_named(options, words):
    with pytest.raises(ConfigError, match=words):
        structure(SITE | options, Ec2, "executor")


def test_options_as_people_type_them_give_the_same_executor():
    typed = {"bucket": "s3://lab/", "prefix": "/bfsubmit/", "instance_types": "m5.large"}
    typed |= {"time_limit": "1 day", "disk": "20 gb"}
    assert structure(SITE | typed, Ec2) == Ec2(**SITE | typed) == Ec2(**SITE, disk=20 * 2**30)


def test_run_keeps_the_region_that_it_began_in(cloud, either, launch, monkeypatch):
    rig, attempt = launch(either())
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-central-2")
    rig.restart()
    assert attempt.id in rig.run.executor(attempt.destination).poll([attempt])


def test_missing_region_or_profile_is_named(tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match=r"profile \(nope\) could not be found"):
        Ec2(**SITE, profile="nope").settled(tmp_path)
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.delenv("AWS_REGION", raising=False)
    with pytest.raises(ConfigError, match="No AWS region"):
        Ec2(**SITE).settled(tmp_path)


def test_missing_credentials_are_named_and_looked_for_again(batch, monkeypatch):
    workspace = batch().workspace
    with monkeypatch.context() as patch:
        patch.setattr("boto3.Session.get_credentials", lambda _: None)
        with pytest.raises(ConfigError, match="no AWS credentials"):
            workspace.names("")
    assert workspace.names("") == []


@pytest.mark.parametrize("code", ["ExpiredToken", "InvalidAccessKeyId"])
def test_rotated_keys_are_taken_up(cloud, batch, monkeypatch, code):
    workspace = batch().workspace
    cloud.fail("LIST", 400, code)
    with pytest.raises(BfsubmitError, match=code):
        workspace.names("")
    cloud.mend()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-rotated")
    workspace.names("")
    assert "Credential=dummy-rotated/" in cloud.calls()[-1].request.headers["Authorization"]


@pytest.mark.parametrize(
    ("action", "code"),
    [("PUT", "InvalidAccessKeyId"), ("submitjob", "UnrecognizedClientException")],
)
def test_job_that_meets_the_old_keys_waits_for_the_new_ones(cloud, batch, launch, action, code):
    rig, _ = launch(batch())
    cloud.fail(action, 403, code, times=1)
    rig.add(script("b", "true"))
    rig.until(lambda: rig["b"].live or rig["b"].final)
    assert rig["b"].live


def test_keys_that_never_worked_fail_the_job(cloud, batch, rig_of):
    cloud.fail("PUT", 403, "InvalidAccessKeyId")
    assert "InvalidAccessKeyId" in rig_of(batch()).finish(script("a", "true"))["a"].detail


def test_missing_boto3_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ConfigError, match=r"\[amazon\]"):
        Ec2(**SITE).settled(tmp_path)


def test_naming_an_executor_does_not_import_boto3():
    code = (
        "import sys; from bfsubmit.executors import AwsBatch, Ec2\n"
        f"Ec2(**{SITE}); AwsBatch(bucket='lab', queue='q', job_definition='d')\n"
        "sys.exit('botocore' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_job_with_no_time_limit_gets_the_sites(either, rig_of):
    rig = rig_of(either(time_limit=timedelta(hours=2)))
    rig.add(script("open", "true"), script("own", "true", resources=Resources(time="3h")))
    assert [rig[key].resources.time / timedelta(hours=1) for key in ("open", "own")] == [2, 3]


def test_script_that_aws_would_not_take_is_refused(either, rig_of):
    outcome = rig_of(either(work_dir="/" + "x" * 16_000)).finish(script("a", "true"))["a"]
    assert outcome.cause is Cause.REFUSED
    assert "give a shorter work_dir" in outcome.detail


def test_missing_bucket_refuses_and_an_outage_defers(cloud, either, rig_of):
    outcome = rig_of(either(bucket="no-such-bucket")).finish(script("a", "true"))["a"]
    assert "NoSuchBucket" in outcome.detail
    cloud.fail("PUT", 500, "InternalError")
    rig = rig_of(either(), run_id="second")
    rig.add(script("a", "true"))
    rig.until(lambda: "InternalError" in rig.run.held)
    cloud.mend()
    rig.until(lambda: rig["a"].live)


def test_preview_shows_the_request_and_makes_nothing(cloud, either, tmp_path):
    submission = Submission(name="WU1-0a", jobs=[script("a", "true")], folder="")
    text = either().settled(tmp_path).preview(submission)
    assert '"WU1-0a"' in text
    assert f"/{cloud.name}/bfsubmit us-east-1 " in text
    assert cloud.instances() == cloud.jobs() == cloud.objects() == []


def test_check_refuses_a_bucket_in_another_region(cloud, tmp_path):
    elsewhere = {"LocationConstraint": "eu-west-1"}
    cloud.server.s3.create_bucket(Bucket=f"{cloud.name}-eu", CreateBucketConfiguration=elsewhere)
    executor = AwsBatch(bucket=f"{cloud.name}-eu", queue=cloud.name, job_definition="lab")
    with pytest.raises(ConfigError, match="is in eu-west-1: give one in us-east-1"):
        executor.settled(tmp_path).check()
