"""Everything that a submitter may change. The rest of the flow is the library's."""

import re
from collections.abc import Iterable, Sequence
from typing import ClassVar

import attrs

from bfsubmit.bfabric.entities import Executable, Workunit
from bfsubmit.errors import Refusal
from bfsubmit.execution.entry import Result
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.job import Job
from bfsubmit.execution.outcome import Cause
from bfsubmit.parameters import Parameter

EXTERNAL_JOB_ID = "{externaljob.id}"
"""An element of `Job.argv` that is exactly this becomes the id of the job's external job."""


@attrs.frozen(kw_only=True)
class Report:
    """The end of a SUBMIT job."""

    job_id: int
    ok: bool
    """The submitter did its work, and every job succeeded."""
    message: str
    """What B-Fabric's log says."""
    results: Sequence[Result]


class Hooks:
    """The attributes and methods that a subclass of `Submitter` may override.

    A hook that raises `Refusal` fails its work with that message. Any other exception does so
    with one line, and leaves its traceback in the run's log. Hooks may be called in the watcher,
    so they must not rely on what an earlier hook left on `self`: use `Job.context`.
    """

    executor: ClassVar[Executor | None] = None
    """Where jobs run, unless the application's table, a hook or `--executor` says otherwise."""
    parameters: ClassVar[Sequence[Parameter]] = ()
    """The SUBMITTER parameters, beyond the standard ones or to narrow them."""

    def choose_executor(self, workunit: Workunit) -> Executor | None:
        """The executor for this workunit. `None` leaves the choice to the configuration."""
        return None

    def jobs(self, workunit: Workunit) -> Iterable[Job]:
        """All jobs of the workunit: by default `job` for each executable.

        A job whose key is not an executable's `key` gets a WORKUNIT executable and an external
        job of its own. Resubmit calls this again, and runs the jobs that are not done.
        """
        for executable in workunit.executables:
            try:
                yield self.job(workunit, executable)
            except Refusal as refusal:
                yield Job(key=executable.key, refusal=str(refusal))

    def job(self, workunit: Workunit, executable: Executable) -> Job:
        """The job for one executable: by default `FILE -j <its external job's id>`."""
        name = re.sub(r"[^\w.-]", "_", executable.name, flags=re.ASCII).lstrip(".-")[-100:] or "job"
        return Job(
            key=executable.key,
            files={name: executable.content},
            argv=(f"./{name}", "-j", EXTERNAL_JOB_ID),
        )

    def adjust(self, workunit: Workunit, job: Job) -> Job:
        """The last word on a job, once configuration, directives and parameters are in it."""
        return job

    def should_retry(self, workunit: Workunit, result: Result, default: bool) -> bool:
        """Whether a job that ran and failed runs again. `default` is what `[retry]` says."""
        return default

    def on_job_end(self, workunit: Workunit, result: Result) -> None:
        """Act on a job's final result, before its status is saved. An exception fails the job.

        It is called again after a crash, so it must be safe to repeat.
        """

    def verdict(self, workunit: Workunit, results: Sequence[Result]) -> bool:
        """Whether the SUBMIT job is `done`: by default, if every job could be submitted."""
        return not any(result.outcome.cause is Cause.REFUSED for result in results)

    def on_run_end(self, workunit: Workunit, report: Report) -> None:
        """Hear of a SUBMIT job's end, refusals included, never twice. A fault is only logged."""
