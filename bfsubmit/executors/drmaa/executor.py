"""The executor that submits through a DRMAA library."""

import contextlib
import functools
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar, Self

import attrs
from attrs import validators

from bfsubmit.errors import Unavailable
from bfsubmit.execution.executor import (
    Accepted,
    Attempt,
    Deferred,
    Directives,
    Executor,
    Refused,
    Reply,
    Status,
    Submission,
    Unclear,
)
from bfsubmit.execution.workspace import Record
from bfsubmit.executors.drmaa import installation
from bfsubmit.executors.drmaa.finding import RELEASED, Finder
from bfsubmit.executors.drmaa.gridway import GridWay
from bfsubmit.executors.drmaa.session import Fault, Session, shared_session
from bfsubmit.executors.drmaa.systems import GridEngineSystem, SlurmSystem, System
from bfsubmit.executors.gridengine import GridEngine
from bfsubmit.executors.slurm import Slurm

_GRID_ENGINE = GridEngine()
_NOT_NOW = ("TRY_LATER", "NO_MEMORY", "NO_ACTIVE_SESSION")


def _names(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


@attrs.frozen(kw_only=True, slots=False)
class Drmaa(Executor):
    """Submits like jobs as one bulk, through a session that a child process holds."""

    name: ClassVar[str] = "drmaa"
    title: ClassVar[str] = "DRMAA"

    library: str | None = attrs.field(default=None, converter=attrs.converters.optional(os.fspath))
    """The path of libdrmaa.so. By default `DRMAA_LIBRARY_PATH`, and then the usual places."""
    contact: str | None = None
    """DRMAA's contact string, for a library that serves several systems."""
    keep_variables: tuple[str, ...] = attrs.field(default=(), converter=_names)
    """More environment variables that the library needs. It may pass them on to jobs."""
    bulk_limit: int | None = attrs.field(
        default=None, validator=validators.optional(validators.ge(1))
    )
    """The most jobs in one submission. The default depends on the system."""
    command_timeout: timedelta = timedelta(seconds=60)
    """A call into the library that takes longer ends the session, and a new one is opened."""
    memory_resource: str = _GRID_ENGINE.memory_resource
    """As for `GridEngine`, like the next two."""
    gpu_resource: str = _GRID_ENGINE.gpu_resource
    parallel_environment: str = _GRID_ENGINE.parallel_environment

    @functools.cached_property
    def session(self) -> Session:
        library = installation.find_library(self.library)
        environment = installation.environment(library, self.keep_variables)
        return shared_session(environment, self.contact, self.command_timeout.total_seconds())

    @functools.cached_property
    def system(self) -> System:
        name = self.session.system()
        shared: dict[str, Any] = {
            "work_dir": self.work_dir,
            "command_timeout": self.command_timeout,
        }
        if "GridWay" in name:
            return GridWay(name)
        if "slurm" in name.lower():
            return SlurmSystem(name, Slurm(**shared))
        if re.search(r"\b(?:[ASU]|So)?GE\b|Grid ?Engine", name):
            options = ("memory_resource", "gpu_resource", "parallel_environment")
            return GridEngineSystem(
                name, GridEngine(**shared, **{option: getattr(self, option) for option in options})
            )
        return System(name)

    @property
    def contained(self) -> bool:  # type: ignore[override]
        return self.system.stages

    @property
    def shares_claims(self) -> bool:  # type: ignore[override]
        return not self.system.stages

    @property
    def max_batch(self) -> int:
        usual = self.system.bulk_limit
        return (self.bulk_limit or usual) if usual > 1 else 1

    def settled(self, state_dir: Path) -> Self:
        # Whoever resumes the run must ask the same library about its ids.
        library = installation.find_library(self.library)
        executor = super().settled(state_dir)
        return executor if library == self.library else attrs.evolve(executor, library=library)

    def submit(self, submission: Submission) -> Reply:
        template = self.system.template(submission)
        try:
            self.workspace.put(submission.name, self.system.files(submission))
            self.session.open()
            self.session.sweep()
        except (Unavailable, OSError) as error:
            return Deferred(str(error))
        try:
            ids = self.session.submit(submission.folder, submission.size, template)
        except Unavailable as error:
            return self._no(error)
        # What is not released here, `poll` releases.
        with contextlib.suppress(Unavailable, OSError):
            noted = self.system.holds and self._finder.noted_ids([submission.name])
            if noted and self.session.control(ids, "release"):
                return Accepted(ids, RELEASED)
        return Accepted(ids)

    def _no(self, error: Unavailable) -> Reply:
        code = error.code if isinstance(error, Fault) else None
        scheduler = self.system.scheduler
        if code == "TRY_LATER":
            with contextlib.suppress(Unavailable):
                self.session.sweep(now=True)
        if code in _NOT_NOW or (scheduler and re.search(scheduler.deferred_pattern, str(error))):
            return Deferred(str(error))
        if code not in (None, "DRM_COMMUNICATION_FAILURE"):
            return Refused(str(error))
        # A job that is on hold and whose id we lack never starts.
        return Deferred(str(error)) if self.system.holds else Unclear(str(error))

    def poll(self, attempts: Sequence[Attempt]) -> Mapping[str, Status]:
        return self._finder.statuses(attempts)

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        groups = defaultdict(list)
        for attempt in attempts:
            if attempt.native_id:
                groups[attempt.name].append(attempt.native_id)
        for name, noted in self._finder.noted_ids(groups).items():
            if set(noted) == set(groups[name]) and (whole := self.system.bulk_id(noted[0])):
                groups[name] = [whole]
        self.session.control([job_id for ids in groups.values() for job_id in ids], "terminate")

    def awaits_verdict(self, record: Record) -> bool:
        if scheduler := self.system.scheduler:
            return scheduler.awaits_verdict(record)
        # GridWay keeps a job, and counts it against its limits, until a poll has reaped it.
        return self.system.stages or bool(record.stopped)

    def read_script(self, script: bytes) -> Directives:
        scheduler = self.system.scheduler
        return scheduler.read_script(script) if scheduler else super().read_script(script)

    def read_flags(self, flags: Sequence[str]) -> Directives:
        scheduler = self.system.scheduler
        return scheduler.read_flags(flags) if scheduler else super().read_flags(flags)

    def preview(self, submission: Submission) -> str:
        size = submission.size
        lines = [f"drmaa_run_bulk_jobs(1, {size}, 1)" if size > 1 else "drmaa_run_job()"]
        for name, value in self.system.template(submission).items():
            lines.append(f"  {name} = {value if isinstance(value, str) else shlex.join(value)}")
        return "\n".join(lines)

    def check(self) -> Sequence[str]:
        self.session.open()
        remarks = [
            f"The DRMAA library {self.library or 'on the loader path'} is for {self.system.name}."
        ]
        if self.system.bulk_limit == 1:
            remarks.append("That system is not known here: it gets only time limits and flags.")
        return remarks

    @property
    def _finder(self) -> Finder:
        return Finder(self.session, self.system, self.workspace)
