"""One job for each index of a range."""

from collections.abc import Iterator

import attrs

from bfsubmit.errors import Refusal
from bfsubmit.execution.job import Job

INDEX = "{task.index}"
"""Becomes the task's index wherever it stands in `argv`, `environment` or one of the paths."""


def parametric(job: Job, start: int, end: int, increment: int = 1) -> Iterator[Job]:
    """A copy of `job` for `start`, `start + increment` and so on, up to and including `end`.

    Each has the key `KEY[index]`, and the variables `TASK_INDEX`, `TASK_NUMBER` (from 0) and
    `TASK_COUNT`. They run on any executor, as one submission where it has arrays.
    Raises `Refusal` if the increment does not lead from `start` towards `end`.
    """
    if not increment or (end - start) * increment < 0:
        raise Refusal(
            f"The range from {start} to {end} in steps of {increment} is incoherent: "
            f"give an increment {'below' if end < start else 'above'} zero."
        )
    indexes = range(start, end + (1 if increment > 0 else -1), increment)
    count = (end - start) // increment + 1
    return (_task(job, index, number, count) for number, index in enumerate(indexes))


def _task(job: Job, index: int, number: int, count: int) -> Job:
    def filled(text: str) -> str:
        return text.replace(INDEX, str(index))

    place = {"TASK_INDEX": str(index), "TASK_NUMBER": str(number), "TASK_COUNT": str(count)}
    return attrs.evolve(
        job,
        key=f"{job.key}[{index}]",
        title=job.title and f"{job.title} [{index}]",
        argv=[filled(word) for word in job.argv],
        environment={name: filled(value) for name, value in job.environment.items()} | place,
        stdout=job.stdout and filled(job.stdout),
        stderr=job.stderr and filled(job.stderr),
        directory=job.directory and filled(job.directory),
    )
