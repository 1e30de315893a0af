"""What is to be run."""

import os
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import PurePosixPath
from typing import Any

import attrs
from attrs import validators

from bfsubmit import units
from bfsubmit.units import Bytes


def _size(value: int | str | None) -> Bytes | None:
    if value is None:
        return None
    size = units.parse_size(value) if isinstance(value, str) else Bytes(value)
    if size < units.MIB:
        raise ValueError("give at least 1M of memory")
    return size


def _duration(value: timedelta | str | None) -> timedelta | None:
    duration = units.parse_duration(value) if isinstance(value, str) else value
    if duration is not None and duration <= timedelta():
        raise ValueError("give a time above zero")
    return duration


def optional_path(value: str | os.PathLike[str] | None) -> str | None:
    return None if value is None else os.fspath(value)


def _words(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        raise TypeError(f"give a list of strings, not the one string {value!r}")
    words = tuple(map(str, value))
    if any("\0" in word for word in words):
        raise ValueError("a command cannot hold a NUL character")
    return words


@attrs.frozen(kw_only=True, cache_hash=True)
class Resources:
    """What a job asks of the back end. `None` leaves a setting to the back end."""

    queue: str | None = None
    """The queue or partition."""
    memory: Bytes | None = attrs.field(default=None, converter=_size)
    """Bytes, or a text such as `"4G"`. It is for the whole job unless `memory_per_cpu`."""
    memory_per_cpu: bool = False
    time: timedelta | None = attrs.field(default=None, converter=_duration)
    """The wall-clock limit: a `timedelta`, or a text such as `"2h"`."""
    cpus: int | None = attrs.field(default=None, validator=validators.optional(validators.ge(1)))
    gpus: int | None = attrs.field(default=None, validator=validators.optional(validators.ge(0)))
    nodelist: str | None = None
    account: str | None = None
    flags: tuple[str, ...] = attrs.field(default=(), converter=_words)
    """Raw scheduler options, such as `"--licenses=matlab"`. A later one beats an earlier one."""

    @property
    def total_memory(self) -> int | None:
        if self.memory is None:
            return None
        return self.memory * (self.cpus or 1) if self.memory_per_cpu else self.memory

    def given(self) -> dict[str, Any]:
        """The settings that are not left open."""
        values = attrs.asdict(self, filter=lambda field, value: value != field.default)
        if self.memory is not None:
            values["memory_per_cpu"] = self.memory_per_cpu
        return values

    def over(self, lower: "Resources") -> "Resources":
        """These settings, with the gaps filled from `lower`."""
        given = self.given()
        given["flags"] = lower.flags + self.flags
        return attrs.evolve(lower, **given)


@attrs.frozen(kw_only=True)
class Retry:
    """When a job that failed is run again."""

    count: int = attrs.field(default=0, validator=validators.ge(0))
    """How often a job that ran and failed is run again: attempts = count + 1."""
    memory_factor: float = attrs.field(default=1.0, validator=validators.ge(1))
    """Memory is multiplied by this after a memory kill."""
    time_factor: float = attrs.field(default=1.0, validator=validators.ge(1))
    """The time limit is multiplied by this after a time-out."""
    max_memory: Bytes | None = attrs.field(default=None, converter=_size)
    max_time: timedelta | None = attrs.field(default=None, converter=_duration)
    max_wait: timedelta | None = attrs.field(default=None, converter=_duration)
    """A job that the back end keeps waiting this long fails. `None` waits for ever."""


def check_environment(_: object, __: object, environment: Mapping[str, str]) -> None:
    for name, value in environment.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f'"{name}" is not a name for an environment variable')
        if not isinstance(value, str) or "\0" in value:
            raise ValueError(f"the environment variable {name} must be a text with no NUL")


def _check_files(_: object, __: object, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.parts or not name.isprintable():
            raise ValueError(f"the file name {name!r} must be a path inside the job's folder")
        if not isinstance(content, bytes):
            raise TypeError(f'the content of "{name}" must be bytes')


@attrs.frozen(kw_only=True)
class Job:
    """One command and all that it needs. Change one with `attrs.evolve(job, ...)`."""

    key: str = attrs.field(validator=validators.min_len(1))
    """Names the job within its run. The same work must get the same key each time."""
    argv: tuple[str, ...] = attrs.field(default=(), converter=_words)
    """The command. No shell reads it."""
    files: dict[str, bytes] = attrs.field(factory=dict, validator=_check_files, repr=False)
    """Written into the job's own folder, and made executable."""
    environment: dict[str, str] = attrs.field(factory=dict, validator=check_environment)
    resources: Resources = Resources()
    retry: Retry = Retry()
    stage: int = 0
    """A job starts when all jobs of lower stages are done, and never if one of them failed."""
    title: str = ""
    """What messages call the job, such as "Executable 41". The default is made from the key."""
    label: str = "job"
    """Becomes part of the name that the back end shows."""
    stdout: str | None = attrs.field(default=None, converter=optional_path)
    """A path on the node to append the output to. `${JOB_ID}`, `${JOB_NAME}`, `${TASK_ID}`,
    `${HOSTNAME}`, `${USER}` and `${HOME}` are filled in; all else is literal."""
    stderr: str | None = attrs.field(default=None, converter=optional_path)
    directory: str | None = attrs.field(default=None, converter=optional_path)
    """Where the command runs, if not in the job's own folder."""
    setup: tuple[str, ...] = attrs.field(default=(), converter=_words)
    """Shell lines that run first, such as `module load R`. Never put a user's text here."""
    launcher: tuple[str, ...] = attrs.field(default=(), converter=_words)
    """A command that is put in front of `argv`, such as a container runtime."""
    login_shell: bool = False
    context: dict[str, str] = attrs.field(factory=dict)
    """Whatever a later hook needs to know. It is stored with the run, and not sent to the node."""
    refusal: str | None = None
    """If set, the job is never run, and fails with this reason."""

    def __attrs_post_init__(self) -> None:
        if not self.argv and self.refusal is None:
            raise ValueError(f'the job "{self.key}" has no command')

    @property
    def name(self) -> str:
        return self.title or f'Job "{self.key}"'
