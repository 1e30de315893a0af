"""The agents' executor in the form that `[executor]` and the journal hold: its name and options."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from bfsubmit.conversion import structure
from bfsubmit.execution import registry
from bfsubmit.execution.executor import Executor


class _Described(Mapping[str, Any]):
    """Converts only when it is read, so that declaring a pilot does not slow down `--help`."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    @functools.cached_property
    def _table(self) -> dict[str, Any]:
        spec = registry.spec_of(self._executor)
        return {"name": spec["kind"], **spec["options"]}

    def __getitem__(self, key: str) -> Any:
        return self._table[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        return repr(self._executor)


def as_table(executor: Executor | Mapping[str, Any] | str) -> Mapping[str, Any]:
    if isinstance(executor, Executor):
        return _Described(executor)
    if isinstance(executor, str):
        return {"name": executor}
    if not isinstance(executor, Mapping) or "name" not in executor:
        raise ValueError('runs_on must be an executor, or a table such as { name = "slurm" }')
    return dict(executor)


def from_table(table: Mapping[str, Any]) -> Executor:
    options = dict(table)
    kind = str(options.pop("name")).strip()
    if ":" in kind:
        return registry.from_spec({"kind": kind, "options": options})
    return structure(options, registry.executor_class(kind.lower()), "executor.runs_on")
