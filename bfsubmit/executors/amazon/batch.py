"""Runs jobs in containers on AWS Batch."""

import functools
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import attrs

from bfsubmit import units
from bfsubmit.errors import ConfigError, Refusal
from bfsubmit.execution.executor import (
    Accepted,
    Attempt,
    Deferred,
    Phase,
    Reply,
    Status,
    Submission,
)
from bfsubmit.execution.outcome import Cause
from bfsubmit.execution.workspace import Record
from bfsubmit.executors.amazon.api import Api, NotNow, Rejected
from bfsubmit.executors.amazon.base import Amazon, texts
from bfsubmit.slicing import sliced

_IDS_A_REQUEST = 100
_OVERRIDE_CHARACTERS = 8192
_CANCEL_REASON = "Cancelled by bfsubmit"
_CAUSES = {
    "OutOfMemory": Cause.MEMORY,
    "duration exceeded timeout": Cause.TIME,
    "Spot Task was interrupted": Cause.PREEMPTED,
    r"Host EC2 .*terminated": Cause.NODE,
}


@attrs.frozen(kw_only=True, slots=False)
class AwsBatch(Amazon):
    """Like jobs go as one array job. The job definition gives the image and the role."""

    name: ClassVar[str] = "aws-batch"
    title: ClassVar[str] = "AWS Batch"

    queue: str
    job_definition: str
    """A name, `name:revision` or ARN."""
    other_queues: tuple[str, ...] = attrs.field(default=(), converter=texts)
    """The queues that a job may ask for instead."""
    share: str | None = None
    """The share identifier, which a queue with a fair-share policy needs."""

    def submit(self, submission: Submission) -> Reply:
        try:
            job_id = self._batch_once.call("submit_job", **self._request(submission))["jobId"]
        except NotNow as error:
            return Deferred(str(error))
        except Rejected as error:
            # An admin has drained the queue.
            if not re.search(r"\bDISABLED\b|not in ENABLED", str(error)):
                raise
            return Deferred(str(error))
        size = submission.size
        return Accepted([_task_id(job_id, i, size > 1) for i in range(1, size + 1)], handle=size)

    def poll(self, attempts: Sequence[Attempt]) -> Mapping[str, Status]:
        ids = self._ids(attempts)
        jobs = self._describe({*ids.values(), *map(_parent, ids.values())})
        statuses = {
            attempt_id: _status(job_id, jobs.get(job_id), jobs.get(_parent(job_id), {}))
            for attempt_id, job_id in ids.items()
            if job_id in jobs or _parent(job_id) in jobs
        }
        ends = {a: status for a, status in statuses.items() if status.phase is Phase.ENDED}
        return statuses | self._explained(ends, "see the container's log in CloudWatch")

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        named = [attempt for attempt in attempts if attempt.native_id]
        counts = Counter(attempt.name for attempt in named)
        # A whole array takes one request. CancelJob would leave a started job running.
        ids = {_parent(a.native_id) if counts[a.name] == a.handle else a.native_id for a in named}
        for job_id in sorted(ids):
            self._batch.call("terminate_job", jobId=job_id, reason=_CANCEL_REASON)

    def awaits_verdict(self, record: Record) -> bool:
        # Any failure may come from a process that was killed for its memory.
        return not record.clean and record.stopped != "time"

    def preview(self, submission: Submission) -> str:
        request = self._request(submission)
        script = request["containerOverrides"].pop("command")[-1]
        return f"SubmitJob {json.dumps(request, indent=2)}\nwith the command /bin/sh -c\n{script}"

    def check(self) -> Sequence[str]:
        self._check_bucket()
        remarks = []
        for name in (self.queue, *self.other_queues):
            found = self._batch.call("describe_job_queues", jobQueues=[name])["jobQueues"]
            if not found:
                raise ConfigError(f'AWS Batch has no queue "{name}" in {self.region}.')
            if (found[0]["state"], found[0].get("status")) != ("ENABLED", "VALID"):
                words = (found[0].get(key) for key in ("state", "status", "statusReason"))
                remarks.append(f'The queue "{name}" is {", ".join(filter(None, words))}.')
        if not self._definition().get("containerProperties", {}).get("jobRoleArn"):
            remarks.append(
                f'The job definition "{self.job_definition}" has no job role: '
                f"can its containers reach {self.workspace.root}?"
            )
        return remarks

    @functools.cached_property
    def _batch(self) -> Api:
        return Api("batch", self.profile, self.region)

    @functools.cached_property
    def _batch_once(self) -> Api:
        """SubmitJob has no idempotency token: a repeat could make a second job."""
        return Api("batch", self.profile, self.region, repeat=False)

    def _definition(self) -> Mapping[str, Any]:
        name = self.job_definition
        which = {"jobDefinitions": [name]} if ":" in name else {"jobDefinitionName": name}
        pages = self._batch.pages("describe_job_definitions", status="ACTIVE", **which)
        found: list[Mapping[str, Any]] = [d for page in pages for d in page["jobDefinitions"]]
        if not found:
            raise ConfigError(f'AWS Batch has no job definition "{name}" in {self.region}.')
        return max(found, key=lambda definition: definition["revision"])

    def _ids(self, attempts: Sequence[Attempt]) -> dict[str, str]:
        """Only a submission whose reply never arrived is looked up by its name."""
        ids = {attempt.id: attempt.native_id for attempt in attempts if attempt.native_id}
        found: dict[str, Mapping[str, Any] | None] = {}
        for attempt in (attempt for attempt in attempts if not attempt.native_id):
            if attempt.name not in found:
                found[attempt.name] = self._find(attempt)
            if job := found[attempt.name]:
                array = "size" in job.get("arrayProperties", {})
                ids[attempt.id] = _task_id(job["jobId"], attempt.index, array)
        return ids

    def _find(self, attempt: Attempt) -> Mapping[str, Any] | None:
        # With a filter, jobs of every status are listed.
        pages = self._batch.pages(
            "list_jobs",
            jobQueue=attempt.resources.queue or self.queue,
            filters=[{"name": "JOB_NAME", "values": [attempt.name]}],
        )
        ids = {_parent(job["jobId"]) for page in pages for job in page["jobSummaryList"]}
        return next(iter(self._describe(ids).values()), None)

    def _describe(self, ids: Collection[str]) -> dict[str, Mapping[str, Any]]:
        ordered = sorted(ids)
        jobs: dict[str, Mapping[str, Any]] = {}
        for some in sliced(ordered, _IDS_A_REQUEST):
            reply = self._batch.call("describe_jobs", jobs=some)
            jobs |= {job["jobId"]: job for job in reply["jobs"]}
        return jobs

    def _request(self, submission: Submission) -> dict[str, Any]:
        resources, queues = submission.resources, (self.queue, *self.other_queues)
        if resources.queue and resources.queue not in queues:
            raise Refusal(f'The queue is "{resources.queue}": choose from {", ".join(queues)}.')
        amounts = {
            "VCPU": resources.cpus,
            "MEMORY": resources.total_memory and units.mebibytes(resources.total_memory),
            "GPU": resources.gpus,
        }
        overrides = {
            "command": ["/bin/sh", "-c", self._script("container", submission)],
            "resourceRequirements": [{"type": t, "value": str(n)} for t, n in amounts.items() if n],
        }
        if len(json.dumps(overrides)) > _OVERRIDE_CHARACTERS:
            raise ConfigError("AWS Batch takes 8 KB of overrides: give a shorter work_dir.")
        request = {
            "jobName": submission.name,
            "jobQueue": resources.queue or self.queue,
            "jobDefinition": self.job_definition,
            "containerOverrides": {key: value for key, value in overrides.items() if value},
            "arrayProperties": submission.size > 1 and {"size": submission.size},
            "retryStrategy": {"attempts": 1},
            "timeout": {"attemptDurationSeconds": units.whole_seconds(self._lifetime(resources))},
            "shareIdentifier": self.share,
            "tags": self._tags(submission),
        }
        return {key: value for key, value in request.items() if value}


def _task_id(job_id: str, index: int, array: bool) -> str:
    return f"{job_id}:{index - 1}" if array else job_id


def _parent(job_id: str) -> str:
    return job_id.partition(":")[0]


def _status(job_id: str, own: Mapping[str, Any] | None, parent: Mapping[str, Any]) -> Status:
    """An array's children appear some time after the array, whose status stands in for theirs."""
    job = own or parent
    state, container = job["status"], job.get("container", {})
    if state == "RUNNING":
        return Status(Phase.RUNNING, job_id)
    if state not in ("SUCCEEDED", "FAILED"):
        reason = job.get("statusReason") or parent.get("statusReason")
        if state == "RUNNABLE":
            reason = f"RUNNABLE: {reason or 'no compute environment has taken it yet'}"
        return Status(Phase.QUEUED, job_id, reason=reason or "")
    words = [job.get("statusReason"), container.get("reason")]
    words += (
        [f"the container exited with {container['exitCode']}"] if "exitCode" in container else []
    )
    reason = "; ".join(filter(None, words)) or state
    causes = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, reason))
    return Status(Phase.ENDED, job_id, next(causes, None), reason)
