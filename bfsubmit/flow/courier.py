"""Decides when each run's news goes to B-Fabric."""

import sys
from collections.abc import Callable

import attrs

from bfsubmit.bfabric.errors import Fault, Rejected
from bfsubmit.execution.run import Run
from bfsubmit.flow import closing
from bfsubmit.flow.delivery import Memory, Round, has_news
from bfsubmit.flow.site import Site

_QUIET = 0.2
_LONGEST_HOLD = 5.0
_REFRESH = 15.0


@attrs.define
class _News:
    first: float
    latest: float


class Courier:
    """Holds news back while more keeps coming, so that jobs which end together share requests."""

    def __init__(self, site: Site, failed: Callable[[Run, BaseException], None]) -> None:
        self._site = site
        self._failed = failed
        self._memory = Memory()
        self._room = sys.maxsize
        """How many runs may share a round."""
        self._news: dict[Run, _News] = {}
        self._stale: dict[Run, float] = {}
        """When each workunit's progress is next brought up to date."""

    def notice(self, run: Run) -> None:
        if has_news(run):
            now = self._site.clock.now()
            self._news.setdefault(run, _News(now, now)).latest = now

    def hasten(self, run: Run) -> None:
        self._news[run] = _News(0, 0)

    def forget(self, run: Run) -> None:
        self._news.pop(run, None)
        self._stale.pop(run, None)

    def deliver(self, may: Callable[[Run], bool]) -> list[Run]:
        """One round, if any is due, for the runs that `may` go. Returns them."""
        now = self._site.clock.now()
        waiting = [run for run in self._news if may(run)]
        refresh = [run for run, due in self._stale.items() if due <= now and may(run)]
        if not refresh and not any(self._is_due(run, now) for run in waiting):
            return []
        runs = list(dict.fromkeys(waiting + refresh))[: self._room]
        ending = [run for run in runs if any(entry.outcome for entry in run.unconfirmed.values())]
        for run in ending:
            # Progress costs a read of all the workunit's jobs, so a large one gets it less often.
            self._stale.setdefault(run, now + max(_REFRESH, len(run.entries) / 50))
        try:
            refreshed = Round(self._site, self._memory, self._failed).deliver(runs, refresh)
        except (Fault, Rejected) as error:
            self._narrow(runs, error)
            raise
        self._room = min(2 * self._room, sys.maxsize)
        for run in refreshed:
            self._stale.pop(run, None)
        for run in runs:
            if not has_news(run):
                self._news.pop(run, None)
        return runs

    def _narrow(self, runs: list[Run], error: Exception) -> None:
        """One workunit may be the cause, so these runs go last, and fewer at a time."""
        self._room = max(1, len(runs) // 2)
        for run in runs:
            self._news.pop(run, None)
            self.hasten(run)
        if len(runs) == 1:
            self._failed(runs[0], error)

    def _is_due(self, run: Run, now: float) -> bool:
        news = self._news[run]
        hold = min(0.4 + len(run.unconfirmed) / 25, _LONGEST_HOLD)
        quiet = _QUIET if len(run.unconfirmed) < 10 else 3 * _QUIET
        if not 0 <= now - news.latest < quiet or now - news.first >= hold:
            return True
        # With nothing on the back end, there is nothing to wait for.
        return not run.live or bool(closing.due(run))
