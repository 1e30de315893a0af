"""Runs each job on an EC2 instance of its own."""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar

import attrs

from bfsubmit import units
from bfsubmit.errors import ConfigError, Unavailable
from bfsubmit.execution.executor import (
    Accepted,
    Attempt,
    Deferred,
    Phase,
    Reply,
    Status,
    Submission,
    Unclear,
)
from bfsubmit.execution.job import Job
from bfsubmit.execution.outcome import Cause
from bfsubmit.execution.workspace import Record
from bfsubmit.executors.amazon import machines
from bfsubmit.executors.amazon.api import Api, NotNow, Rejected
from bfsubmit.executors.amazon.base import (
    SUBMISSION_TAG,
    WORKSPACE_TAG,
    Amazon,
    duration,
    matching,
    positive,
    texts,
)
from bfsubmit.slicing import sliced
from bfsubmit.units import Bytes

_SLOTS: int | None = 10
_LIFETIME_TAG = "bfsubmit:minutes"
_USER_DATA_BYTES = 16_384
_INSTANCES_A_REQUEST = 1000
_CAUSES = {
    "Client.InstanceInitiatedShutdown": None,
    "Client.UserInitiatedShutdown": Cause.KILLED,
    "Server.SpotInstanceShutdown": Cause.PREEMPTED,
    "Server.SpotInstanceTermination": Cause.PREEMPTED,
}


def _size(value: Bytes | str | None) -> Bytes | None:
    size = units.parse_size(value) if isinstance(value, str) else value
    if size is not None and size < machines.GIB:
        raise ValueError('disk is below 1 GiB: give a size such as "100G"')
    return size


@attrs.frozen
class _Instance:
    id: str
    attempt: str
    state: str
    age: timedelta
    lifetime: timedelta
    cause: Cause | None
    reason: str

    @classmethod
    def described(cls, facts: Mapping[str, Any]) -> "_Instance":
        tags = {tag["Key"]: tag["Value"] for tag in facts["Tags"]}
        why = facts.get("StateReason", {})
        return cls(
            id=facts["InstanceId"],
            attempt=f"{tags.get(SUBMISSION_TAG)}/1",
            state=facts["State"]["Name"],
            age=datetime.now(UTC) - facts["LaunchTime"],
            lifetime=timedelta(minutes=int(tags.get(_LIFETIME_TAG, 0))),
            cause=_CAUSES.get(why["Code"], Cause.NODE) if why.get("Code") else None,
            reason=why.get("Message") or "the instance was terminated",
        )

    @property
    def leaving(self) -> bool:
        return self.state in ("shutting-down", "terminated")


@attrs.frozen(kw_only=True, slots=False)
class Ec2(Amazon):
    """An instance terminates itself when its job ends, and at a deadline whatever happens."""

    name: ClassVar[str] = "ec2"
    title: ClassVar[str] = "EC2"

    instance_types: tuple[str, ...] = attrs.field(converter=texts)
    """A job gets the smallest that has its CPUs, memory and GPUs."""
    image: str | None = attrs.field(
        default=None,
        validator=matching(r"ami-[0-9a-f]+", "give an id, such as ami-0123456789abcdef0"),
    )
    launch_template: str | None = None
    """A name or id. Its default version is used, and the other options beat it."""
    instance_profile: str | None = None
    """The name or ARN of the profile whose role lets the nodes use the bucket."""
    subnet: str | None = None
    security_groups: tuple[str, ...] = attrs.field(default=(), converter=texts)
    disk: Bytes | None = attrs.field(default=None, converter=_size)
    """The size of the root volume. The default is the image's."""
    spot: bool = False
    retry_on_demand: bool = True
    """After a spot interruption, a job's further attempts get on-demand instances."""
    boot_timeout: timedelta = attrs.field(
        default=timedelta(minutes=15), converter=duration, validator=positive
    )
    """An instance that has not started its job after this long is terminated."""
    max_running: int | None = attrs.field(
        default=_SLOTS, validator=attrs.fields(Amazon).max_running.validator
    )
    """The default is 10, because each instance costs money."""

    def __attrs_post_init__(self) -> None:
        if not self.instance_types:
            raise ValueError('give instance_types, such as ["m7i.large", "m7i.4xlarge"]')
        if not self.launch_template and not (self.image and self.instance_profile):
            raise ValueError("give image and instance_profile, or a launch_template that has them")

    @property
    def max_batch(self) -> int:
        return 1

    def submit(self, submission: Submission) -> Reply:
        try:
            request = self._request(submission)
        except Unavailable as error:
            return Deferred(str(error))
        try:
            reply = self._ec2.call("run_instances", **request)
        except NotNow as error:
            return Deferred(str(error))
        except Rejected as error:
            if error.code != "IdempotentParameterMismatch":
                raise
            return Unclear(str(error))  # an earlier request has launched something
        return Accepted([reply["Instances"][0]["InstanceId"]])

    def poll(self, attempts: Sequence[Attempt]) -> Mapping[str, Status]:
        started = {attempt.id: attempt.started is not None for attempt in attempts}
        # Of two instances for one attempt, the one that stays counts.
        listed = sorted(self._instances(), key=lambda i: (i.state != "terminated", not i.leaving))
        instances = {i.attempt: i for i in listed if i.attempt in started}
        late = [a for a, i in instances.items() if not started[a] and i.age > self.boot_timeout]
        started |= {a: record.claimed for a, record in self.workspace.records(late).items()}
        statuses = {a: self._status(instance, started[a]) for a, instance in instances.items()}
        ends = {a: status for a, status in statuses.items() if status.phase is Phase.ENDED}
        return statuses | self._explained(ends, "see the instance's console output")

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        # One id that EC2 has forgotten would fail the whole request, so they are looked up.
        wanted = {attempt.id for attempt in attempts}
        ids = [i.id for i in self._instances() if i.attempt in wanted and not i.leaving]
        for some in sliced(ids, _INSTANCES_A_REQUEST):
            self._ec2.call("terminate_instances", InstanceIds=some)

    def release(self, attempts: Sequence[Attempt]) -> None:
        self.cancel(attempts)

    def preview(self, submission: Submission) -> str:
        request = self._request(submission)
        script = request.pop("UserData")
        return f"RunInstances {json.dumps(request, indent=2)}\nwith the user data\n{script}"

    def describe(self, attempt: Attempt) -> str:
        return f"EC2 instance {attempt.native_id or attempt.name}"

    def check(self) -> Sequence[str]:
        live = [instance for instance in self._instances() if not instance.leaving]
        records = self.workspace.records({instance.attempt for instance in live})
        if strays := {i.id: why for i in live if (why := self._stray(i, records[i.attempt]))}:
            raise ConfigError(
                "Stray instances cost money: "
                + ", ".join(f"{instance} ({why})" for instance, why in strays.items())
                + f". End them: aws ec2 terminate-instances --region {self.region} "
                + f"--instance-ids {' '.join(strays)}"
            )
        self._check_bucket()
        trial = Submission(name="check", jobs=[Job(key="check", argv=["true"])], folder="")
        try:
            self._ec2.call("run_instances", **self._request(trial), DryRun=True)
        except Rejected as error:
            if error.code != "DryRunOperation":
                raise
        return [f"Instances at work: {len(live)}. There are no strays."]

    @functools.cached_property
    def _ec2(self) -> Api:
        return Api("ec2", self.profile, self.region)

    @functools.cached_property
    def _types(self) -> Sequence[machines.InstanceType]:
        return machines.describe_types(self._ec2, self.instance_types)

    def _instances(self) -> list[_Instance]:
        """By tag and never by id, because an id that is too new or too old is an error."""
        ours = {"Name": f"tag:{WORKSPACE_TAG}", "Values": [f"{self.bucket}/{self.prefix}"]}
        pages = self._ec2.pages("describe_instances", Filters=[ours], MaxResults=1000)
        groups = (group for page in pages for group in page["Reservations"])
        return [_Instance.described(facts) for group in groups for facts in group["Instances"]]

    def _status(self, instance: _Instance, started: bool) -> Status:
        if instance.state == "terminated":
            return Status(Phase.ENDED, instance.id, instance.cause, instance.reason)
        if trouble := self._trouble(instance, started):
            return Status(Phase.STUCK, instance.id, *trouble)
        # An instance that is shutting down may still send its record.
        return Status(Phase.RUNNING if started else Phase.QUEUED, instance.id)

    def _trouble(self, instance: _Instance, started: bool) -> tuple[Cause, str] | None:
        if instance.leaving:
            return None
        if instance.state in ("stopping", "stopped"):
            return Cause.NODE, "the instance was stopped"
        if not started and instance.age > self.boot_timeout:
            return Cause.NOT_STARTED, (
                f"the instance did not take its job in {units.format_duration(self.boot_timeout)}; "
                f"does its image run user data, and can it reach {self.workspace.root}?"
            )
        if instance.age > self.boot_timeout + instance.lifetime:
            return Cause.TIME, "the instance has outlived its deadline"
        return None

    def _stray(self, instance: _Instance, record: Record) -> str:
        if record.withdrawn or record.exit_code is not None:
            return "its job has ended"
        trouble = self._trouble(instance, record.claimed)
        return trouble[1] if trouble else ""

    def _request(self, submission: Submission) -> dict[str, Any]:
        minutes = math.ceil(self._lifetime(submission.resources) / timedelta(minutes=1))
        script = self._script("instance", submission, minutes)
        if len(script.encode()) > _USER_DATA_BYTES:
            raise ConfigError("EC2 takes 16 KB of user data: give a shorter work_dir.")
        named = {"Name": submission.name} | self._tags(submission) | {_LIFETIME_TAG: str(minutes)}
        tags = [{"Key": key, "Value": value} for key, value in named.items()]
        request = {
            "InstanceType": machines.smallest_fit(self._types, submission.resources).name,
            "MinCount": 1,
            "MaxCount": 1,
            # When botocore repeats the request, EC2 answers with the same instance.
            "ClientToken": submission.name,
            "UserData": script,
            "InstanceInitiatedShutdownBehavior": "terminate",
            "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": "required"},
            "TagSpecifications": [
                {"ResourceType": r, "Tags": tags} for r in ("instance", "volume")
            ],
        }
        if profile := self.instance_profile:
            request["IamInstanceProfile"] = {
                "Arn" if profile.startswith("arn:") else "Name": profile
            }
        if self.spot and not (self.retry_on_demand and Cause.PREEMPTED in submission.setbacks):
            once = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
            request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": once}
        request |= machines.source(
            self._ec2,
            image=self.image,
            template=self.launch_template,
            root_size=self.disk,
            subnet=self.subnet,
            security_groups=self.security_groups,
        )
        return {key: value for key, value in request.items() if value}
