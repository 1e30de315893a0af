"""LSF, through bsub, bjobs and bkill."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import ClassVar

import attrs

from bfsubmit import Cause, units
from bfsubmit.errors import Unavailable
from bfsubmit.execution.workspace import Record
from bfsubmit.executors import Attempt, Phase, Row, Scheduler, Status, Submission

_COLUMNS = "jobid jobindex stat first_host exit_reason job_name delimiter='|'"
_ROW = re.compile(r"^(\d+)\|(\d+)\|(\w+)\|(.*?)\|(.*)\|([\w-]+)(?:\[\d+\])?$", re.MULTILINE)
_PHASES = {"PEND": Phase.QUEUED, "PSUSP": Phase.QUEUED, "DONE": Phase.ENDED, "EXIT": Phase.ENDED}
_CAUSES = {
    "TERM_MEMLIMIT": Cause.MEMORY,
    "TERM_RUNLIMIT": Cause.TIME,
    "TERM_OWNER": Cause.CANCELLED,
    "TERM_ADMIN": Cause.CANCELLED,
    "TERM_PREEMPT": Cause.PREEMPTED,
}


@attrs.frozen(kw_only=True, slots=False)
class Lsf(Scheduler):
    name: ClassVar[str] = "lsf"
    title: ClassVar[str] = "LSF"
    variables = ("LSF_ENVDIR", "LSF_BINDIR", "LSF_LIBDIR", "LSF_SERVERDIR")
    index_variable = "LSB_JOBINDEX"
    id_variable = "LSB_JOBID"
    id_pattern = r"Job <(\d+)> is submitted.*"
    task_pattern = "{job}[{index}]"
    deferred_pattern = r"threshold reached|Queue has been closed"
    unclear_pattern = r"not responding|[Tt]imed? ?out"

    max_array_size: int = 1000
    """The cluster's MAX_JOB_ARRAY_SIZE."""

    @property
    def max_batch(self) -> int:
        return self.max_array_size

    def submit_command(self, submission: Submission) -> Sequence[str]:
        resources = submission.resources
        name = submission.name + (f"[1-{submission.size}]" if submission.size > 1 else "")
        memory = resources.total_memory
        asked = {
            "-q": resources.queue,
            "-P": resources.account,
            "-n": resources.cpus,
            "-R": resources.cpus and "span[hosts=1]",
            "-M": memory and f"{units.mebibytes(memory)}MB",
            "-W": resources.time and math.ceil(resources.time.total_seconds() / 60),
            "-gpu": resources.gpus and f"num={resources.gpus}",
            "-m": resources.nodelist and resources.nodelist.replace(",", " "),
        }
        ours = [[flag, str(value)] for flag, value in asked.items() if value]
        return ["bsub", "-J", name, "-rn", "-o", "/dev/null", *self.flags(resources, ours)]

    def listing(self, attempts: Sequence[Attempt]) -> Iterator[Row]:
        done = self.run(["bjobs", "-a", "-noheader", "-o", _COLUMNS])
        if done.status and "No job found" not in done.complaint:
            raise Unavailable(f"bjobs failed: {done.complaint}")
        for job, index, state, node, why, name in _ROW.findall(done.stdout):
            task = f"{job}[{index}]" if int(index) else job
            cause = _CAUSES.get(why.partition(":")[0])
            # A state that is not known here is live: only a known end may end a job.
            phase = _PHASES.get(state, Phase.RUNNING)
            status = Status(phase, task, cause, why if cause else "", node.strip("-"))
            yield Row(name, int(index) or 1, status)

    def cancel_command(self, ids: Sequence[str]) -> Sequence[str]:
        return ["bkill", *ids]

    def awaits_verdict(self, record: Record) -> bool:
        # The wrapper was told to stop, and only LSF knows why.
        return bool(record.stopped)
