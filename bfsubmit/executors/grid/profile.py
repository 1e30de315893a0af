"""What differs between grids: a job's description, the commands, and how to read them."""

import abc
import enum
import math
import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import ClassVar

import attrs

from bfsubmit.execution.host import Completed
from bfsubmit.execution.job import Resources

ARCHIVE = "task.tar.gz"
OUTPUTS = {"std.out": "stdout", "std.err": "stderr", "claim": "claim", "exit": "exit"}
"""The output sandbox, with each file's name in the workspace. The record comes last."""

_MARGIN = timedelta(minutes=5)


class Stage(enum.Enum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    """The script ended by itself, so there is an output sandbox."""
    FAILED = "failed"
    """The grid ended the job, or could not start it."""
    GONE = "gone"
    """The grid says that it has no such job."""


@attrs.frozen
class Sighting:
    """The grid's word on one job."""

    id: str
    stage: Stage
    reason: str = ""
    site: str = ""


@attrs.frozen(kw_only=True)
class Profile(abc.ABC):
    """Commands run in the submission's folder, and descriptions name files relative to it."""

    suffix: ClassVar[str] = "jdl"
    id_pattern: ClassVar[str]
    """Finds the job's id, as group 1, in what the submit command printed."""
    deferred_pattern: ClassVar[str]
    """Matches only complaints which prove that the grid was not reached."""
    stages: ClassVar[dict[str, Stage]]
    """By state, in lower case and without spaces. Any other state is taken as queued."""

    vo: str
    computing_element: str
    job_list: str
    """A file in which the client may keep its notes."""

    @abc.abstractmethod
    def description(self, name: str, resources: Resources, requirements: Sequence[str]) -> str:
        """Of a job that runs `sh/NAME.sh`. Raises `Refusal` for a wrong requirement."""

    @abc.abstractmethod
    def submit_command(self, description: str) -> list[str]: ...

    @abc.abstractmethod
    def status_command(self, ids: Sequence[str]) -> list[str]: ...

    @abc.abstractmethod
    def sightings(self, done: Completed, ids: Sequence[str]) -> Iterator[Sighting]:
        """From the status command's output. A job that is left out could not be asked about."""

    @abc.abstractmethod
    def fetch_command(self, job_id: str, folder: str) -> list[str]:
        """Puts the output sandbox anywhere below `folder`."""

    @abc.abstractmethod
    def cancel_command(self, ids: Sequence[str]) -> list[str]: ...

    def renew_command(self, ids: Sequence[str]) -> list[str] | None:
        """Hands the present proxy to jobs that were submitted with an older one."""
        return None

    def stage(self, state: str) -> Stage:
        return self.stages.get("".join(state.lower().split()), Stage.QUEUED)


def blocks(text: str, heading: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The id after each `heading`, with the lines of `Key: value` below it, keys in lower case."""
    parts = re.split(rf"(?m)^{heading}[ \t]*(\S+)", text)
    for job_id, block in zip(parts[1::2], parts[2::2], strict=True):
        lines = (line.partition(":") for line in reversed(block.splitlines()))
        yield job_id, {key.strip().lower(): value.strip() for key, _, value in lines}


def wall_minutes(resources: Resources) -> int | None:
    """A little more than the limit, so that the wrapper ends the job and its record returns."""
    return math.ceil((resources.time + _MARGIN).total_seconds() / 60) if resources.time else None
