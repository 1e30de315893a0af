"""One outcome from two witnesses: the wrapper's record and the back end's verdict."""

from bfsubmit.execution.executor import Attempt, Phase, Status
from bfsubmit.execution.outcome import Cause, Outcome
from bfsubmit.execution.workspace import Record

Verdict = tuple[Cause, str]


def verdict_of(status: Status | None) -> Verdict | None:
    if status and status.phase is Phase.ENDED and status.cause:
        return status.cause, status.reason
    return None


def recorded_outcome(attempt: Attempt, record: Record, verdict: Verdict | None) -> Outcome:
    """The wrapper saw the command's end. Success needs a clean 0 and no kill verdict."""
    if record.clean and not verdict:
        cause, detail = Cause.SUCCESS, ""
    elif record.stopped == "time":
        cause, detail = Cause.TIME, ""
    else:
        cause, detail = (
            attempt.stop or verdict or (Cause.KILLED if record.stopped else Cause.EXIT, "")
        )
    return Outcome(cause=cause, detail=detail, exit_code=record.exit_code, ended=record.ended or 0)


def unrecorded_outcome(attempt: Attempt, record: Record, verdict: Verdict | None) -> Outcome:
    """The back end no longer has the task, and the wrapper recorded no end."""
    if known := attempt.stop or verdict:
        cause, detail = known
    elif record.withdrawn and not attempt.accepted:
        cause, detail = Cause.NOT_STARTED, "the back end never confirmed the submission"
    elif record.withdrawn:
        cause, detail = Cause.LOST, "it vanished without starting; do the nodes see work_dir?"
    elif attempt.accepted or record.claimed:
        cause, detail = Cause.LOST, "it is gone, and left no record of its end"
    else:
        cause, detail = Cause.UNKNOWN, "the submission was not confirmed, and may yet run"
    return Outcome(cause=cause, detail=detail, never_started=record.withdrawn)
