"""Jobs as detached processes on a Linux host, with no scheduler."""

import functools
import re
import shlex
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import ClassVar

import attrs

from bfsubmit.errors import Unavailable
from bfsubmit.execution.executor import (
    Accepted,
    Attempt,
    Phase,
    Refused,
    Reply,
    Status,
    Submission,
    Unclear,
)
from bfsubmit.execution.host import Completed
from bfsubmit.execution.outcome import Cause
from bfsubmit.executors.hosted import Hosted


@attrs.frozen(kw_only=True, slots=False)
class Processes(Hosted):
    contained: ClassVar[bool] = True
    visible_after: ClassVar[timedelta] = timedelta(seconds=1)

    poll_interval: timedelta = timedelta(seconds=10)
    grace: timedelta = timedelta(seconds=5)

    def submit(self, submission: Submission) -> Reply:
        done = self._script("start", submission.wrapper, str(submission.size))
        if "started" in done.stdout.split():
            return Accepted()
        return Refused(done.complaint) if done.status == 1 else Unclear(done.complaint)

    def poll(self, attempts: Sequence[Attempt]) -> Mapping[str, Status]:
        done = self._script("list")
        if "listed" not in done.stdout.split():
            raise Unavailable(f"The processes cannot be listed: {done.complaint}")
        statuses = {}
        for pid, group, task in re.findall(r"^task (\d+) (\d+) (\S+)$", done.stdout, re.MULTILINE):
            if pid == group:
                statuses[task] = Status(Phase.RUNNING)
            else:
                # Only the wrapper's guard is left, so nobody will see the command's end.
                orphaned = Status(Phase.STUCK, cause=Cause.KILLED, reason="its wrapper was killed")
                statuses.setdefault(task, orphaned)
        return statuses

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        self._script("stop", *(attempt.id for attempt in attempts))

    def preview(self, submission: Submission) -> str:
        return f"setsid -f /bin/sh {shlex.quote(submission.wrapper)} INDEX"

    def describe(self, attempt: Attempt) -> str:
        return f"{self.title} job {attempt.id}"

    def _script(self, *arguments: str) -> Completed:
        return self.run(["/bin/sh", "-s"], f"set -- {shlex.join(arguments)}\n{_source()}")


@functools.cache
def _source() -> str:
    return Path(__file__).with_suffix(".sh").read_text()
