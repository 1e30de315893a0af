"""What DRMAA leaves to each system: the job template, and the meaning of a job's end."""

import re
import shlex
from collections.abc import Collection
from typing import ClassVar

import attrs

from bfsubmit import units
from bfsubmit.errors import Refusal
from bfsubmit.execution.executor import Attempt, Submission
from bfsubmit.execution.job import Resources
from bfsubmit.execution.outcome import Cause
from bfsubmit.execution.witnesses import Verdict
from bfsubmit.execution.workspace import Record
from bfsubmit.executors.drmaa.session import Attributes, JobState
from bfsubmit.executors.gridengine import GridEngine
from bfsubmit.executors.scheduler import Scheduler
from bfsubmit.executors.slurm import Slurm

_LAUNCHER = "start.sh"
_NATIVE = "drmaa_native_specification"


@attrs.frozen
class System:
    """Any system, by the standard alone. That cannot tell a task its index, so jobs go singly."""

    name: str
    scheduler: Scheduler | None = None
    """The executor for the system's own commands, which knows its options and its job ids."""

    bulk_limit: ClassVar[int] = 1
    stages: ClassVar[bool] = False
    """The nodes do not see the workspace, and the system enforces no time limit."""

    @property
    def holds(self) -> bool:
        """A running job cannot tell us its id, so none may start before the id is on disk."""
        return self.scheduler is None

    def files(self, submission: Submission) -> dict[str, bytes]:
        """What the submission's folder needs beside the wrapper and the tasks."""
        script = f"exec /bin/sh {shlex.quote(submission.wrapper)} 1\n"
        if self.scheduler:
            script = self.scheduler.submit_script(submission)
        return {_LAUNCHER: script.encode(errors="surrogateescape")}

    def template(self, submission: Submission) -> Attributes:
        """Raises `Refusal` for resources that cannot be asked for."""
        common: Attributes = {"drmaa_job_name": submission.name, "drmaa_wd": submission.folder}
        if self.holds:
            common["drmaa_js_state"] = "drmaa_hold"
        return common | self.command(submission) | self.requests(submission.resources)

    def command(self, submission: Submission) -> Attributes:
        return {
            "drmaa_remote_command": "/bin/sh",
            "drmaa_v_argv": [self.argument(f"{submission.folder}/{_LAUNCHER}")],
            # The wrapper keeps the logs. A path is "[host]:file", and the colon is required.
            "drmaa_output_path": ":/dev/null",
            "drmaa_join_files": "y",
        }

    def argument(self, word: str) -> str:
        return word

    def requests(self, resources: Resources) -> Attributes:
        self.refuse_all_but(resources, ("time", "flags"))
        attributes: Attributes = {_NATIVE: " ".join(resources.flags)} if resources.flags else {}
        if resources.time:
            attributes["drmaa_wct_hlimit"] = _clock(units.whole_seconds(resources.time))
        return attributes

    def refuse_all_but(self, resources: Resources, known: Collection[str]) -> None:
        given = {name for name, value in resources.given().items() if value}
        harmless = {"memory_per_cpu", *(["cpus"] if resources.cpus == 1 else [])}
        if others := sorted(given - harmless - set(known)):
            raise Refusal(
                f"There is no way to ask {self.name} for {', '.join(others)} through DRMAA: "
                "leave that out, or give the system's own options as [resources] flags."
            )

    def bulk_id(self, task_id: str) -> str | None:
        """What stands for all tasks of a bulk submission."""
        return None

    def verdict(self, attempt: Attempt, job: JobState, record: Record) -> Verdict | None:
        """Why the system ended a job, if it did. DRMAA's exit status is only the wrapper's."""
        if not (job.aborted or job.signal):
            return None
        if not record.claimed:
            return Cause.NOT_STARTED, f"{self.name} aborted it, and DRMAA gives no reason"
        limit = attempt.resources.time
        if limit and _seconds_run(job) >= limit.total_seconds() - 1:
            return Cause.TIME, ""
        memory = attempt.resources.total_memory
        if memory and _figure(job, "maxvmem") >= memory:
            return Cause.MEMORY, ""
        return Cause.KILLED, f"ended by {job.signal}" if job.signal else f"{self.name} aborted it"


@attrs.frozen
class GridEngineSystem(System):
    scheduler: GridEngine
    bulk_limit = 75_000

    def requests(self, resources: Resources) -> Attributes:
        # Unlike qsub, the library by default refuses a job that no queue can take right now.
        words = ["-w", "n", "-r", "n", *self.scheduler.requests(resources)]
        return {_NATIVE: " ".join(map(_grid_engine_word, words))}

    def bulk_id(self, task_id: str) -> str:
        return task_id.partition(".")[0]


@attrs.frozen
class SlurmSystem(System):
    scheduler: Slurm
    bulk_limit = 1000

    def argument(self, word: str) -> str:
        # The library writes each argument into a shell script, between single quotes.
        return word.replace("'", r"'\''")

    def requests(self, resources: Resources) -> Attributes:
        words = ["--no-requeue", *map(_slurm_word, self.scheduler.requests(resources))]
        if spaced := [word for word in words if re.search(r"\s", word)]:
            raise Refusal(f'Slurm\'s DRMAA library would split "{spaced[0]}": remove the space.')
        return {_NATIVE: " ".join(words)}

    def verdict(self, attempt: Attempt, job: JobState, record: Record) -> Verdict | None:
        # The library says both of a job that Slurm has merely forgotten.
        forgotten = job.aborted and job.signal
        return None if forgotten else super().verdict(attempt, job, record)


def _slurm_word(word: str) -> str:
    """The library knows fewer forms than sbatch, and reads a time by rules of its own."""
    if found := re.fullmatch(r"--time=(\d+)", word):
        return f"--time={_clock(60 * int(found[1]))}"
    word = re.sub(r"^--gpus-per-node=", "--gres=gpu:", word)
    return re.sub(r"^(--mem(?:-per-cpu)?=\d+)M$", r"\1", word)


def _grid_engine_word(word: str) -> str:
    """The library knows quotes, but no way to escape one."""
    if re.fullmatch(r"[^\s'\"]+", word):
        return word
    for quote in "'\"":
        if quote not in word:
            return f"{quote}{word}{quote}"
    raise Refusal(f"Grid Engine's DRMAA library cannot take both kinds of quote, as in {word}.")


def _clock(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _seconds_run(job: JobState) -> float:
    return max(_figure(job, "ru_wallclock"), _figure(job, "walltime"))


def _figure(job: JobState, name: str) -> float:
    number = re.fullmatch(r"\d+(\.\d*)?", job.usage.get(name, ""))
    return float(number[0]) if number else 0
