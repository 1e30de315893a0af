"""A clock that jumps instead of sleeping."""

import heapq
import itertools
import time
from collections.abc import Callable

from bfsubmit.clock import Clock


class _OutOfPatience(BaseException):
    """Not an `Exception`, which the supervisor would outlast."""


class FakeClock(Clock):
    """Pass it to `Submitter(clock=…)`. After `patience` fake seconds it fails the test."""

    def __init__(self, patience: float = 6 * 3600) -> None:
        self.start = self._now = time.time()
        self._patience = patience
        self._plans: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    @property
    def elapsed(self) -> float:
        return self._now - self.start

    def now(self) -> float:
        return self._now

    def sleep(self, seconds: float) -> None:
        self._now += seconds
        if self.elapsed > self._patience:
            raise _OutOfPatience(f"Still waiting after {self._patience:g} fake seconds.")
        while self._plans and self._plans[0][0] <= self._now:
            heapq.heappop(self._plans)[2]()

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        """Do something once that much more time has been slept."""
        heapq.heappush(self._plans, (self._now + seconds, next(self._order), action))
