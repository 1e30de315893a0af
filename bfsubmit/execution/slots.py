"""`max_running` across processes: how many jobs each run has at each back end.

A run's count is raised before it submits and lowered after the ends are journalled, and it
stands while nobody owns the run. So the sum is never below the truth.
"""

import json
from urllib.parse import quote

from bfsubmit.execution.executor import Executor
from bfsubmit.execution.state import State
from bfsubmit.files import names_in, replace_file


def slot_key(executor: Executor) -> str:
    return quote("+".join([executor.name, executor.place, executor.slot_group]), safe="+")


class Slots:
    def __init__(self, state: State) -> None:
        self._state = state

    def used(self, key: str) -> int:
        return sum(self._read(key).values())

    def reserve(self, key: str, cap: int, run_id: str, held: int, wanted: int) -> int:
        """Set the run's count to `held` plus as much of `wanted` as fits, and return that much."""
        with self._state.mutex():
            before = self._read(key)
            counts = {run: count for run, count in before.items() if run != run_id}
            granted = max(0, min(wanted, cap - sum(counts.values()) - held))
            if held + granted:
                counts[run_id] = held + granted
            if counts != before:
                replace_file(self._state.root / "slots" / key, json.dumps(counts).encode())
        return granted

    def forget(self, run_id: str) -> None:
        """For a run whose journal is beyond reading: it must not hold its slots for ever."""
        for key in names_in(self._state.root / "slots"):
            self.reserve(key, 0, run_id, 0, 0)

    def _read(self, key: str) -> dict[str, int]:
        path = self._state.root / "slots" / key
        counts: dict[str, int] = json.loads(path.read_bytes()) if path.exists() else {}
        return counts
