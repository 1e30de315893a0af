"""Time, injected so that no test sleeps through a back-off."""

import time


class Clock:
    """The wall clock, in seconds since the epoch."""

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class Backoff:
    """Says when something is due again: after `first` seconds, then doubling up to `longest`."""

    def __init__(self, clock: Clock, first: float, longest: float | None = None) -> None:
        self._clock = clock
        self._first = self._delay = first
        self._longest = first if longest is None else longest
        self._from = self._until = 0.0

    @property
    def due(self) -> bool:
        # A clock that was set back must not prolong the wait.
        return not self._from <= self._clock.now() < self._until

    def postpone(self, at_least: float = 0) -> None:
        self._from = self._clock.now()
        self._until = self._from + max(self._delay, at_least)
        self._delay = min(self._delay * 2, self._longest)

    def restart(self) -> None:
        """Go back to the first delay, without lengthening a wait that has begun."""
        self._delay = self._first

    def reset(self) -> None:
        """Be due now, and go back to the first delay."""
        self._delay = self._first
        self._until = 0.0
