"""The meaning of the states that squeue and sacct print."""

import functools
import re

from bfsubmit.errors import Unavailable
from bfsubmit.execution.executor import Phase, Status
from bfsubmit.execution.outcome import Cause
from bfsubmit.executors.scheduler import unknown_state

_ENDS = {
    "COMPLETED": None,
    "FAILED": None,
    "OUT_OF_MEMORY": Cause.MEMORY,
    "TIMEOUT": Cause.TIME,
    "CANCELLED": Cause.CANCELLED,
    "NODE_FAIL": Cause.NODE,
    "PREEMPTED": Cause.PREEMPTED,
    "BOOT_FAIL": Cause.NOT_STARTED,
    "DEADLINE": Cause.NOT_STARTED,
}
_QUEUED = "PENDING|CONFIGURING|REQUEUE(D|_HOLD|_FED)|EXPEDITING|RESV_DEL_HOLD|SPECIAL_EXIT"
_RUNNING = "RUNNING|COMPLETING|SUSPENDED|STOPPED|SIGNALING|STAGE_OUT|RESIZING"
_HOPELESS = {
    "PartitionConfig": "the partition has no nodes that fit the request",
    "PartitionTimeLimit": "the time limit is above the partition's",
    "DependencyNeverSatisfied": "a job that it depends on has failed",
}
_LAUNCH_FAILURE = 53
_REQUEUED = "Slurm put it back in the queue"

EXIT_CODE = r"(?:\d+:\d+|-?\d+)?"
"""CODE:SIGNAL, or nothing if there is none. Before Slurm 23.02, squeue prints a wait status."""

Meaning = tuple[Phase, Cause | None, str, str]


def listed(task: str, columns: str) -> Status:
    """From squeue's State, exit_code, RestartCnt, BatchHost, Partition and Reason."""
    return _status(task, *_meaning(columns))


def accounted(state: str, exit_code: str, node: str) -> Status | None:
    """From sacct, which goes on showing a job as live while it is out of touch."""
    word = state.split()[0]
    # sacct marks a word that it has cut short with a plus.
    whole = [end for end in _ENDS if end == word or (word[-1] == "+" and end.startswith(word[:-1]))]
    if len(whole) != 1:
        return None
    cause, reason = _end(whole[0], exit_code)
    return _status("", Phase.ENDED, cause, state if " " in state else reason, node)


def _status(task: str, phase: Phase, cause: Cause | None, reason: str, node: str) -> Status:
    return Status(phase, task, cause, reason, "" if node in ("n/a", "None assigned") else node)


@functools.lru_cache(maxsize=1024)
def _meaning(columns: str) -> Meaning:
    if not (found := re.fullmatch(rf"(\w+)\|({EXIT_CODE})\|(\d+)\|(.*?)\|(.*?)\|(.*)", columns)):
        raise Unavailable(f"squeue printed a row that cannot be read: {columns}")
    state, exit_code, restarts, node, partition, reason = found.groups()
    if reason == "OutOfMemory":  # known while the job is still COMPLETING
        state = "OUT_OF_MEMORY"
    if state in _ENDS:
        cause, reason = _end(state, exit_code)
        if state == "FAILED" and int(restarts):
            cause, reason = Cause.PREEMPTED, _REQUEUED
        return Phase.ENDED, cause, reason, node
    if not re.fullmatch(_QUEUED, state):
        if not re.fullmatch(_RUNNING, state):
            unknown_state("Slurm", state)
        return Phase.RUNNING, None, "", node
    if int(restarts):
        return Phase.STUCK, Cause.PREEMPTED, _REQUEUED, ""
    # With several partitions, the reason may hold for only one of them.
    if reason in _HOPELESS and "," not in partition:
        return Phase.STUCK, Cause.NOT_STARTED, f"{_HOPELESS[reason]} ({reason})", ""
    return Phase.QUEUED, None, "" if reason == "None" else reason, ""


def _end(state: str, exit_code: str) -> tuple[Cause | None, str]:
    """The wrapper exits with 0 or 1, so any other status is not the command's."""
    first, colon, second = exit_code.partition(":")
    code, signal = (int(first), int(second)) if colon else divmod(max(int(first or 0), 0), 256)
    if state != "FAILED" or (code <= 1 and not signal):
        return _ENDS[state], state if _ENDS[state] else ""
    if signal and signal & 127 != _LAUNCH_FAILURE:
        return Cause.KILLED, f"signal {signal & 127}"
    return Cause.NOT_STARTED, "the node could not launch it; do the nodes see work_dir?"
