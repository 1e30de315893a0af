"""Runs jobs on the submitter's own machine."""

import os
from typing import ClassVar

import attrs

from bfsubmit.executors.processes import Processes

_SLOTS: int | None = max(4, os.cpu_count() or 1)


@attrs.frozen(kw_only=True, slots=False)
class Local(Processes):
    """Each job is a detached process group on this machine, and outlives the submitter.

    The time limit is enforced; memory and CPUs are not.
    """

    name: ClassVar[str] = "local"
    title: ClassVar[str] = "local"

    max_running: int | None = attrs.field(
        default=_SLOTS,
        validator=attrs.fields(Processes).max_running.validator,
    )
    """The default is the number of CPUs, and at least 4."""
