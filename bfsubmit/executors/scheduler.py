"""The base of command-line schedulers. A subclass builds commands and parses their output."""

import abc
import functools
import logging
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import attrs

from bfsubmit.errors import Refusal, Unavailable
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
from bfsubmit.execution.host import SIGNALLED
from bfsubmit.execution.job import Resources, check_environment
from bfsubmit.executors.hosted import Reachable
from bfsubmit.slicing import sliced

_IDS_A_COMMAND = 1000
# Only a "#" that begins a word, outside quotes, begins a comment.
_BEFORE_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^#]|(?<=\S)#)*+""")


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
    """The fields of `Resources` or `Directives` that it sets. `None` passes it on as it is.
    A `"flag"` in it is passed on as well, and `"join": True` sends errors to the output."""


@attrs.frozen(kw_only=True, slots=False)
class Scheduler(Reachable):
    """Submits like jobs as one array, and finds them by name in one listing."""

    index_variable: ClassVar[str]
    """The environment variable that holds a task's index. A task with no number there is 1."""
    id_variable: ClassVar[str]
    """The environment variable that holds the job's id."""
    id_pattern: ClassVar[str]
    """Matches a whole line of the submit command's output. Group 1 is the job's id."""
    task_pattern: ClassVar[str] = "{job}.{index}"
    """What the cancel command calls one task of an array."""
    tasks_share_id: ClassVar[bool] = True
    """Whether `id_variable` is the same for all tasks of an array."""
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

    def submit_launcher(self) -> Sequence[str]:
        """A command that is put in front of the submit command."""
        return ()

    def options(self, words: Sequence[str]) -> Iterable[Option]:
        """Split one line of options. A ValueError says what is wrong with it."""
        return [Option(" ".join(words), tuple(words))]

    def submit_script(self, submission: Submission) -> str:
        shared = self.tasks_share_id and submission.size > 1
        pattern = self.task_pattern if shared else "{job}"
        task = pattern.format(job=f"${{{self.id_variable}}}", index="${index}")
        return (
            f"#!/bin/sh\nindex=${self.index_variable}\n"
            "case $index in '' | 0 | *[!0-9]*) index=1 ;; esac\n"
            f'exec /bin/sh {shlex.quote(submission.wrapper)} "$index" "{task}"\n'
        )

    def flags(self, resources: Resources, ours: Sequence[Sequence[str]] = ()) -> list[str]:
        """The words for `resources.flags` and then `ours`, with each setting given once."""
        given = (
            o for line in (*resources.flags, *map(shlex.join, ours)) for o in _read(self, line)
        )
        merged = {o.setting: o.words for o in given if o.setting not in self.dropped_settings}
        return [word for words in merged.values() for word in words]

    def submit(self, submission: Submission) -> Reply:
        command = self.submit_command(submission)
        argv = [*self.submit_launcher(), *command]
        try:
            done = self.run(argv, self.submit_script(submission))
        except Unavailable as error:
            # The message names the command, and not its launcher.
            return Unclear(re.sub(rf"^{re.escape(argv[0])}\b", command[0], str(error)))
        found = re.search(rf"^(?:{self.id_pattern})\s*$", done.stdout, re.MULTILINE)
        if found and not done.status:
            pattern = self.task_pattern if submission.size > 1 else "{job}"
            tasks = range(1, submission.size + 1)
            return Accepted([pattern.format(job=found[1], index=index) for index in tasks])
        if not done.status or re.search(self.unclear_pattern, done.complaint):
            return Unclear(done.complaint)
        if re.search(self.deferred_pattern, done.complaint):
            return Deferred(done.complaint)
        return Unclear(done.complaint) if done.status in SIGNALLED else Refused(done.complaint)

    def poll(self, attempts: Sequence[Attempt]) -> Mapping[str, Status]:
        statuses = _by_attempt(self.listing(attempts))
        if gone := [attempt for attempt in attempts if attempt.id not in statuses]:
            return _by_attempt(self.accounting(gone)) | statuses
        return statuses

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        ids = [attempt.native_id for attempt in attempts if attempt.native_id]
        for some in sliced(ids, _IDS_A_COMMAND):
            # The next listing shows whether it worked.
            self.run(self.cancel_command(some))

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


def indexes(tasks: str) -> Iterator[int]:
    """The indexes in a text such as `1,4-10:2`. A job that is no array has the index 1."""
    for first, last, step in re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", tasks or "1"):
        yield from range(int(first), int(last or first) + 1, int(step or 1))


@functools.cache
def unknown_state(title: str, state: str) -> None:
    """Say, once, that a state is taken as live: only a known end may end a job."""
    logging.getLogger(__name__).warning('The %s state "%s" is taken as live.', title, state)


@functools.lru_cache(maxsize=64)
def _directives(scheduler: Scheduler, lines: tuple[str, ...]) -> Directives:
    fields: dict[str, Any] = {"environment": {}}
    flags: dict[str, str] = {}
    dropped = []
    for option in (option for line in lines for option in _read(scheduler, line)):
        words = shlex.join(option.words)
        if option.setting in scheduler.dropped_settings:
            dropped.append(words)
            continue
        meaning = {"flag": words} if option.meaning is None else dict(option.meaning)
        flags[option.setting] = meaning.pop("flag", "")
        fields["environment"] |= meaning.pop("environment", {})
        fields |= meaning
    if fields.pop("join", False):
        fields["stderr"] = fields.get("stdout")
    resources = Resources(**_asked(fields), flags=filter(None, flags.values()))
    others = {name: fields[name] for name in fields.keys() - _asked(fields).keys()}
    return Directives(resources=resources, dropped=tuple(dropped), **others)


def _asked(meaning: Mapping[str, Any]) -> dict[str, Any]:
    return {name: meaning[name] for name in attrs.fields_dict(Resources) if name in meaning}


def _read(scheduler: Scheduler, line: str) -> list[Option]:
    """The options in one line, if all can be honoured."""
    try:
        words = shlex.split(_BEFORE_COMMENT.findall(line)[0])
        options = list(scheduler.options(words)) if words else []
        for option in options:
            Resources(**_asked(option.meaning or {}))
            check_environment(None, None, (option.meaning or {}).get("environment", {}))
    except ValueError as error:
        raise Refusal(f'The {scheduler.title} option "{line}" is wrong: {error}.') from None
    for option in options:
        if option.setting in scheduler.refused_settings:
            raise Refusal(
                f'The {scheduler.title} option "{shlex.join(option.words)}" cannot be used: '
                "a job is submitted once, as one task, and without waiting. Remove it."
            )
    return options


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
