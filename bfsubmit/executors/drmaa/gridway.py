"""GridWay, which has no native specification and copies files to and from its hosts."""

import io
import re
from pathlib import Path

import attrs

from bfsubmit import units
from bfsubmit.errors import Refusal
from bfsubmit.execution.executor import Attempt, Submission
from bfsubmit.execution.job import Resources
from bfsubmit.execution.outcome import Cause
from bfsubmit.execution.witnesses import Verdict
from bfsubmit.execution.workspace import Record
from bfsubmit.execution.wrapper import WRAPPER
from bfsubmit.executors.drmaa.session import Attributes, JobState
from bfsubmit.executors.drmaa.systems import System

_LAUNCHER = Path(__file__).with_suffix(".sh")
_SANDBOX = "sandbox.tar"
# The exit record comes last, so that the logs are there when it is read.
_RESULTS = ("stdout", "stderr", "claim", "exit")
_FLAGS = ("REQUIREMENTS", "RANK", "PRIORITY")


@attrs.frozen
class GridWay(System):
    bulk_limit = 1000
    stages = True

    def files(self, submission: Submission) -> dict[str, bytes]:
        files = {_LAUNCHER.name: _LAUNCHER.read_bytes()}
        for index in range(1, submission.size + 1):
            files[f"{index}/{_SANDBOX}"] = _sandbox(submission, index)
        return files

    def command(self, submission: Submission) -> Attributes:
        # GridWay splits at spaces and commas, so it gets only relative names of our own making.
        index = "${PARAM}" if submission.size > 1 else "1"
        return {
            "drmaa_remote_command": _LAUNCHER.name,
            "drmaa_v_argv": [submission.name, index],
            "INPUT_FILES": [f"{index}/{_SANDBOX} {_SANDBOX}"],
            "OUTPUT_FILES": [f"bf.{name} {index}/{name}" for name in _RESULTS],
            "RESCHEDULE_ON_FAILURE": "no",
            "NUMBER_OF_RETRIES": "0",
        }

    def requests(self, resources: Resources) -> Attributes:
        self.refuse_all_but(resources, ("queue", "nodelist", "memory", "cpus", "time", "flags"))
        flags = dict(map(_flag, resources.flags))
        conditions = [
            flags.pop("REQUIREMENTS", "").rstrip("; "),
            _one_of("QUEUE_NAME", resources.queue),
            _one_of("HOSTNAME", resources.nodelist),
        ]
        # GridWay has no ">=".
        if memory := resources.total_memory:
            conditions.append(f"SIZE_MEM_MB > {units.mebibytes(memory) - 1}")
        if resources.cpus and resources.cpus > 1:
            conditions.append(f"CPU_SMP > {resources.cpus - 1}")
        if any(conditions):
            flags["REQUIREMENTS"] = " & ".join(f"({each})" for each in conditions if each)
        return dict(flags)

    def verdict(self, attempt: Attempt, job: JobState, record: Record) -> Verdict | None:
        if record.exit_code is not None:
            return None
        if job.signal:
            return Cause.KILLED, f"ended by {job.signal}"
        return Cause.LOST, "GridWay brought no result back; it was killed, or a transfer failed"


def _sandbox(submission: Submission, index: int) -> bytes:
    import tarfile

    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name in (WRAPPER, str(index)):
            archive.add(f"{submission.folder}/{name}", f"{submission.name}/{name}")
    return content.getvalue()


def _flag(flag: str) -> tuple[str, str]:
    found = re.fullmatch(rf"\s*({'|'.join(_FLAGS)})\s*=\s*(.+?)\s*", flag)
    if not found:
        raise Refusal(
            f'The GridWay flag "{flag}" is wrong: give NAME=VALUE for {", ".join(_FLAGS)}.'
        )
    return found[1], found[2]


def _one_of(variable: str, names: str | None) -> str:
    if names and not re.fullmatch(r"[\w.,@*-]+", names, re.ASCII):
        raise Refusal(f'"{names}" is no GridWay {variable}: give plain names, with commas between.')
    return " | ".join(f'{variable} = "{name}"' for name in (names or "").split(",") if name)
