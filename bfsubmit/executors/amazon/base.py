"""What the Amazon executors share: the account, the bucket and the node's script."""

import functools
import re
import secrets
import shlex
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar, Self

import attrs

from bfsubmit import units
from bfsubmit.errors import ConfigError
from bfsubmit.execution.executor import Executor, Status, Submission
from bfsubmit.execution.job import Resources
from bfsubmit.execution.outcome import Cause
from bfsubmit.execution.workspace import Record, Workspace
from bfsubmit.executors.amazon.api import Api, default_region
from bfsubmit.executors.amazon.workspace import S3Workspace

WORKSPACE_TAG = "bfsubmit:workspace"
SUBMISSION_TAG = "bfsubmit:submission"
_MOST_TAGS = 40
_TAG_KEY_LENGTH, _TAG_VALUE_LENGTH = 127, 256
_SLACK = timedelta(minutes=5)


def matching(pattern: str, advice: str) -> Callable[[object, Any, Any], None]:
    """A validator for an option's text."""

    def validate(_: object, field: Any, value: str | None) -> None:
        if value is not None and not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f'{field.name} is "{value}": {advice}')

    return validate


def positive(_: object, field: Any, value: timedelta) -> None:
    if value <= timedelta():
        raise ValueError(f"{field.name} must be above zero")


def duration(value: timedelta | str) -> timedelta:
    return units.parse_duration(value) if isinstance(value, str) else value


def texts(value: Iterable[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(dict.fromkeys(value))


def _bare(text: str) -> str:
    return text.strip().removeprefix("s3://").strip("/")


def _check_tags(_: object, __: object, tags: Mapping[str, str]) -> None:
    if len(tags) > _MOST_TAGS:
        raise ValueError(f"there are {len(tags)} tags: give at most {_MOST_TAGS}")
    for key, value in tags.items():
        if key.lower().startswith(("aws:", "bfsubmit:")):
            raise ValueError(f'the tag "{key}" has a reserved prefix: rename it')
        if not 0 < len(key) <= _TAG_KEY_LENGTH or len(value) > _TAG_VALUE_LENGTH:
            raise ValueError(
                f'the tag "{key}" needs a name of 1 to {_TAG_KEY_LENGTH} characters, '
                f"and a value of at most {_TAG_VALUE_LENGTH}"
            )


@attrs.frozen(kw_only=True, slots=False)
class Amazon(Executor):
    contained: ClassVar[bool] = True
    visible_after: ClassVar[timedelta] = timedelta(minutes=2)

    bucket: str = attrs.field(
        converter=_bare,
        validator=matching(
            r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "give a bucket's name, and any folder as prefix"
        ),
    )
    """Holds the jobs' files, records and logs. It must be in `region`."""
    prefix: str = attrs.field(
        default="bfsubmit",
        converter=_bare,
        validator=matching(
            r"(?=.{1,150}$)\w[\w.-]*(/\w[\w.-]*)*",
            'give up to 150 letters, digits and "_.-/", such as "lab/jobs"',
        ),
    )
    region: str | None = None
    """The default is boto3's, at the time when a job is added."""
    profile: str | None = None
    """A profile of ~/.aws/config. The default is boto3's chain of credentials."""
    time_limit: timedelta = attrs.field(
        default=timedelta(hours=24), converter=duration, validator=positive
    )
    """For jobs that have none of their own."""
    node_patience: timedelta = attrs.field(
        default=timedelta(minutes=10), converter=duration, validator=positive
    )
    """How long a node tries to reach S3: for its task, again for the logs, again for the record."""
    tags: dict[str, str] = attrs.field(factory=dict, validator=_check_tags, hash=False)
    grace: timedelta = timedelta(minutes=3)

    @functools.cached_property
    def workspace(self) -> Workspace:
        interval = self.poll_interval.total_seconds() / 6
        return S3Workspace(self._s3, self.bucket, self.prefix, interval)

    @property
    def defaults(self) -> Resources:
        return Resources(time=self.time_limit)

    @property
    def place(self) -> str:
        return self.region or ""

    def settled(self, state_dir: Path) -> Self:
        # Looked for in another region, a live job would seem to be gone.
        region = self.region or default_region(self.profile)
        folder = self.work_dir or "/var/tmp/bfsubmit"
        if not folder.startswith("/"):
            raise ConfigError(f'work_dir is "{folder}": give an absolute path on the nodes.')
        if (region, folder) == (self.region, self.work_dir):
            return self
        return attrs.evolve(self, region=region, work_dir=folder)

    def awaits_verdict(self, record: Record) -> bool:
        return record.stopped == "signal"

    @functools.cached_property
    def _s3(self) -> Api:
        return Api("s3", self.profile, self.region)

    def _lifetime(self, resources: Resources) -> timedelta:
        """After this long a node is ended, whatever it is doing."""
        return (resources.time or self.time_limit) + 3 * self.node_patience + _SLACK

    def _script(self, kind: str, submission: Submission, *arguments: object) -> str:
        """What a node of that kind runs. It holds no secret, and nothing that a user wrote."""
        place = self._s3.client.meta
        words = (
            *arguments,
            f"{place.endpoint_url.rstrip('/')}/{self.bucket}/{self.prefix}",
            place.region_name,
            self.work_dir,
            units.whole_seconds(self.node_patience),
            units.whole_seconds(self.poll_interval),
            submission.name,
        )
        return f"#!/bin/sh\n{_functions(kind)}main {shlex.join(map(str, words))}\n"

    def _tags(self, submission: Submission) -> dict[str, str]:
        job = submission.jobs[0]
        names = {"bfsubmit:label": job.label}
        names |= {"bfsubmit:job": job.title or job.key} if submission.size == 1 else {}
        return self.tags | {
            **{k: re.sub(r"[^\w .:/=+@-]", "_", v)[:_TAG_VALUE_LENGTH] for k, v in names.items()},
            WORKSPACE_TAG: f"{self.bucket}/{self.prefix}",
            SUBMISSION_TAG: submission.name,
        }

    def _explained(self, ends: Mapping[str, Status], hint: str) -> dict[str, Status]:
        """The ends of nodes, as verdicts on their jobs. `hint` says where to look for more."""
        statuses = {}
        for attempt_id, record in self.workspace.records(ends).items():
            status = ends[attempt_id]
            if record.exit_code is not None:
                # What befalls a node after its job has ended is nothing to the job.
                starved = status.cause is Cause.MEMORY and not record.clean
                if not starved and record.stopped != "signal":
                    status = attrs.evolve(status, cause=None)
            elif not status.cause and record.claimed:
                reason = f"no record of its end reached {self.workspace.root} ({status.reason})"
                status = attrs.evolve(status, cause=Cause.LOST, reason=f"{reason}; {hint}")
            elif status.cause in (None, Cause.NODE) and not record.claimed:
                reason = f"its node did not take it from {self.workspace.root} ({status.reason})"
                status = attrs.evolve(status, cause=Cause.NOT_STARTED, reason=f"{reason}; {hint}")
            statuses[attempt_id] = status
        return statuses

    def _check_bucket(self) -> None:
        path = f"check-{secrets.token_hex(6)}"
        try:
            for content in (b"first", b"second"):
                self.workspace.create([path], content)
            kept = self.workspace.read([path], 10)[path].data
        finally:
            self.workspace.delete([path])
        if kept != b"first":
            raise ConfigError(f"{self.workspace.root} ignores conditional writes: use Amazon's S3.")
        ours = self._s3.client.meta.region_name
        region = self._s3.call("head_bucket", Bucket=self.bucket).get("BucketRegion", ours)
        if region != ours:
            raise ConfigError(f"The bucket {self.bucket} is in {region}: give one in {ours}.")


@functools.cache
def _functions(kind: str) -> str:
    """Without comments and indents, because AWS Batch takes a command of 8 KB at most."""
    files = (Path(__file__).with_name(f"{name}.sh") for name in ("s3", "node", kind))
    lines = (line.strip() for file in files for line in file.read_text().splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))
