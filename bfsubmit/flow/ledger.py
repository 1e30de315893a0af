"""What the flow keeps in a run's notes: the workunit, its SUBMIT jobs, and where jobs report."""

from datetime import timedelta
from typing import Any

import attrs

from bfsubmit.bfabric.entities import Workunit
from bfsubmit.conversion import structure, unstructure
from bfsubmit.execution.journal import Event
from bfsubmit.execution.run import Run, note

_SUBMIT = "submit:"


@attrs.frozen(kw_only=True)
class Submit:
    """A SUBMIT job that has been opened."""

    id: int
    keys: list[str] = attrs.field(factory=list)
    """The jobs that it waits for."""
    failure: str | None = None
    """Why it fails whatever its jobs do: a refusal, or a cancellation."""
    misconfigured: bool = False
    twin: bool = False
    """Resubmit was pressed twice, and another SUBMIT job stands for the same work."""
    status: int | None = None
    """The exit status, once B-Fabric has the verdict."""
    message: str = ""

    def saved(self, **changes: Any) -> Event:
        return note(f"{_SUBMIT}{self.id}", attrs.asdict(attrs.evolve(self, **changes)))


def submits(run: Run) -> dict[int, Submit]:
    found = (Submit(**value) for name, value in run.notes.items() if name.startswith(_SUBMIT))
    return {submit.id: submit for submit in found}


def open_submits(run: Run) -> list[Submit]:
    return [submit for submit in submits(run).values() if submit.status is None]


def targets(run: Run) -> dict[str, list[int]]:
    """The external jobs of each job."""
    found: dict[str, list[int]] = run.notes.get("targets", {})
    return found


def workunit_id(run_id: str) -> int:
    return int(run_id.rpartition("-WU")[2])


def workunit(run: Run) -> Workunit:
    """The workunit as it was when its jobs were last built, without its executables."""
    stored = structure(run.notes["workunit"], Workunit)
    values = {
        key: timedelta(**value) if isinstance(value, dict) else value
        for key, value in stored.parameters.items()
    }
    return attrs.evolve(stored, parameters=values)


def workunit_saved(current: Workunit) -> Event:
    values = {
        key: {"seconds": value.total_seconds()} if isinstance(value, timedelta) else value
        for key, value in current.parameters.items()
    }
    return note("workunit", unstructure(attrs.evolve(current, executables=(), parameters=values)))
