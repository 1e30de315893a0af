"""The base of command-line schedulers. A subclass builds commands and parses their output."""

import abc
import functools
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import attrs

from bfsubmit.errors import Refusal
from bfsubmit.execution.executor import (
    Accepted,
    Attempt,
    Deferred,
    Directives,
    Phase,
    Refused,
    Reply,
    Status,
    Submission,
    Unclear,
)
from bfsubmit.execution.job import Resources
from bfsubmit.executors.hosted import Reachable

_IDS_A_COMMAND = 1000


@attrs.frozen
class Row:
    """What the scheduler says of one task."""

    name: str
    index: int
    status: Status


@attrs.frozen
class Option:
    """One setting from a script's directives or a site's flags."""

    setting: str
    """Two options with the same setting are one, and the later wins."""
    words: tuple[str, ...]
    """The option as the submit command takes it."""
    meaning: Mapping[str, Any] | None = None
    """The fields of `Resources` or `Directives` that it sets. `None` passes it on as it is."""


@attrs.frozen(kw_only=True, slots=False)
class Scheduler(Reachable):
    """Submits like jobs as one array, and finds them by name in one listing."""

    index_variable: ClassVar[str]
    """The environment variable that holds a task's index. A task with no number there is 1."""
    id_variable: ClassVar[str]
    """The environment variable that holds the job's id."""
    id_pattern: ClassVar[str]
    """Matches a whole line of the submit command's output. Group 1 is the job's id."""
    deferred_pattern: ClassVar[str] = "(?!)"
    """Matches the complaints which mean "not now"."""
    unclear_pattern: ClassVar[str] = "(?!)"
    """Matches the complaints after which the job may exist. All others mean "never"."""
    directive_pattern: ClassVar[str] = "(?!)"
    """Matches a script's directive line. Group 1 holds the options."""
    dropped_settings: ClassVar[frozenset[str]] = frozenset()
    """Settings that are ours to make, such as the name. They are logged and have no effect."""
    refused_settings: ClassVar[frozenset[str]] = frozenset()
    """Settings that would multiply the job, block the submit or submit nothing."""

    @abc.abstractmethod
    def submit_command(self, submission: Submission) -> Sequence[str]:
        """It gets `submit_script` on standard input."""

    @abc.abstractmethod
    def listing(self, attempts: Sequence[Attempt]) -> Iterable[Row]:
        """The tasks that the scheduler has now, from one command. Others' tasks do no harm."""

    @abc.abstractmethod
    def cancel_command(self, ids: Sequence[str]) -> Sequence[str]: ...

    def accounting(self, attempts: Sequence[Attempt]) -> Iterable[Row]:
        """The ends of tasks that are no longer listed. Give nothing if that cannot be known."""
        return ()

    def task_id(self, job_id: str, index: int, submission: Submission) -> str:
        """What the cancel command calls one task."""
        return job_id if submission.size == 1 else f"{job_id}.{index}"

    def options(self, words: Sequence[str]) -> Iterable[Option]:
        """Split one line of options. A ValueError says what is wrong with it."""
        return [Option(" ".join(words), tuple(words))]

    def submit_script(self, submission: Submission) -> str:
        return (
            f"#!/bin/sh\nindex=${self.index_variable}\n"
            "case $index in '' | 0 | *[!0-9]*) index=1 ;; esac\n"
            f'exec /bin/sh {shlex.quote(submission.wrapper)} "$index" "${self.id_variable}"\n'
        )

    def flags(self, resources: Resources, ours: Sequence[Sequence[str]] = ()) -> list[str]:
        """The words for `resources.flags` and then `ours`, with each setting given once."""
        lines = [*map(shlex.split, resources.flags), *ours]
        merged = {option.setting: option.words for line in lines for option in self.options(line)}
        return [word for words in merged.values() for word in words]

    def submit(self, submission: Submission) -> Reply:
        done = self.run(self.submit_command(submission), self.submit_script(submission))
        found = re.search(rf"^(?:{self.id_pattern})\s*$", done.stdout, re.MULTILINE)
        if found and not done.status:
            indexes = range(1, submission.size + 1)
            return Accepted([self.task_id(found[1], index, submission) for index in indexes])
        if not done.status or re.search(self.unclear_pattern, done.complaint):
            return Unclear(done.complaint)
        deferred = re.search(self.deferred_pattern, done.complaint)
        return Deferred(done.complaint) if deferred else Refused(done.complaint)

    def poll(self, attempts: Sequence[Attempt]) -> Mapping[str, Status]:
        statuses = _by_attempt(self.listing(attempts))
        if gone := [attempt for attempt in attempts if attempt.id not in statuses]:
            return _by_attempt(self.accounting(gone)) | statuses
        return statuses

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        ids = [attempt.native_id for attempt in attempts if attempt.native_id]
        for start in range(0, len(ids), _IDS_A_COMMAND):
            # The next listing shows whether it worked.
            self.run(self.cancel_command(ids[start : start + _IDS_A_COMMAND]))

    def preview(self, submission: Submission) -> str:
        command = shlex.join(self.submit_command(submission))
        return f"{command} <<'END'\n{self.submit_script(submission)}END"

    def directive_lines(self, text: str) -> Iterable[str]:
        """The options of each directive in a script."""
        return re.findall(self.directive_pattern, text, re.MULTILINE)

    def read_script(self, script: bytes) -> Directives:
        if b"\0" in script:
            return Directives()
        return self.read_flags(tuple(self.directive_lines(script.decode(errors="replace"))))

    def read_flags(self, flags: Sequence[str]) -> Directives:
        return _directives(self, tuple(flags))


@functools.lru_cache(maxsize=64)
def _directives(scheduler: Scheduler, lines: tuple[str, ...]) -> Directives:
    fields: dict[str, Any] = {"environment": {}}
    flags: dict[str, str] = {}
    dropped = []
    resources = Resources()
    for line in lines:
        try:
            for option in _allowed(scheduler, line):
                meaning = dict(option.meaning or {})
                if option.setting in scheduler.dropped_settings:
                    dropped.append(shlex.join(option.words))
                elif option.meaning is None:
                    flags[option.setting] = shlex.join(option.words)
                elif flag := meaning.pop("flag", None):
                    flags[option.setting] = flag
                fields["environment"] |= meaning.pop("environment", {})
                asked = {k: meaning.pop(k) for k in attrs.fields_dict(Resources) if k in meaning}
                resources = attrs.evolve(resources, **asked)
                fields |= meaning
        except ValueError as error:
            raise Refusal(f'The {scheduler.title} option "{line}" is wrong: {error}.') from None
    if fields.pop("join", False):
        fields["stderr"] = fields.get("stdout")
    resources = attrs.evolve(resources, flags=flags.values())
    return Directives(resources=resources, dropped=tuple(dropped), **fields)


def _allowed(scheduler: Scheduler, line: str) -> Iterator[Option]:
    # Only a "#" that begins a word begins a comment.
    words = shlex.split(line if re.search("[\"']", line) else re.sub(r"(^|\s)#.*", "", line))
    words = words[: next((i for i, word in enumerate(words) if word == "#"), len(words))]
    for option in scheduler.options(words) if words else ():
        if option.setting in scheduler.refused_settings:
            raise Refusal(
                f'The {scheduler.title} option "{shlex.join(option.words)}" cannot be used: '
                "a job is submitted once, as one task, and without waiting. Remove it."
            )
        yield option


def _by_attempt(rows: Iterable[Row]) -> dict[str, Status]:
    statuses: dict[str, Status] = {}
    for row in rows:
        known = statuses.get(attempt_id := f"{row.name}/{row.index}")
        # Of several copies, a live one counts, and then the first with a verdict.
        if not known or (
            known.phase is Phase.ENDED and (row.status.phase is not Phase.ENDED or not known.cause)
        ):
            statuses[attempt_id] = row.status
    return statuses
