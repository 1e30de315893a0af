"""Where a run's waiting and running lie on a line from 0 to 100."""

import bisect
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence

import attrs

from bfsubmit.monitor.jobs import JobView

_STEPS = (1, 2, 5, 10, 15, 30, *(60 * n for n in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)))
_DAY = 86400
_COLUMNS = 240
_BREAK = 0.04
"""The width of a cut, as a share of the time in which something happened."""


@attrs.frozen
class Span:
    kind: str
    """A job state."""
    start: float
    end: float


def spans_of(job: JobView, now: float) -> Iterator[Span]:
    since = job.added
    for attempt in job.attempts:
        end = attempt.ended or now
        if attempt.submitted >= job.added:
            yield Span("pending", since, attempt.submitted)
            since = end
        yield Span("queued", attempt.submitted, attempt.started or end)
        if attempt.started is not None:
            kind = {None: "running", "success": "done"}.get(attempt.cause, "failed")
            yield Span(kind, attempt.started, end)
    if not job.current:
        yield Span("pending", since, job.ended or now)


class Axis:
    """Long times in which nothing waited or ran, as before a Resubmit, are cut out."""

    def __init__(self, spans: Iterable[Span]) -> None:
        ordered = sorted((span.start, max(span.start, span.end)) for span in spans)
        busy = max(sum(end - start for start, end in _merged(ordered, 0)), 1)
        self._stretches = _merged(ordered, max(busy / 4, 60))
        widths = [end - start + busy * _BREAK for start, end in self._stretches]
        self._offsets = list(itertools.accumulate(widths, initial=0))
        self._length = max(self._offsets[-1] - busy * _BREAK, 1)

    def place(self, moment: float) -> float:
        index = max(bisect.bisect(self._stretches, (moment, math.inf)) - 1, 0)
        start, end = self._stretches[index]
        return round(100 * (self._offsets[index] + min(moment, end) - start) / self._length, 2)

    def cuts(self) -> list[tuple[float, float]]:
        pairs = itertools.pairwise(self._stretches)
        return [(self.place(before[1]), self.place(after[0])) for before, after in pairs]

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """Round times of the local clock."""
        least = self._length / most
        step = next((step for step in _STEPS if step >= least), math.ceil(least / _DAY) * _DAY)
        pattern = "%H:%M:%S" if step < 60 else "%H:%M"
        if self._stretches and self._stretches[-1][1] - self._stretches[0][0] > _DAY:
            pattern = "%d %b %H:%M" if step < _DAY else "%d %b"
        ticks = []
        for start, end in self._stretches:
            first = math.ceil(start) + -(math.ceil(start) + time.localtime(start).tm_gmtoff) % step
            for moment in range(first, int(end) + 1, step):
                ticks.append((self.place(moment), time.strftime(pattern, time.localtime(moment))))
        return [(place, label) for place, label in ticks if 4 <= place <= 96]


@attrs.frozen
class Load:
    """How many jobs were in each state over time, as stacked SVG polygons 100 wide and high."""

    layers: dict[str, str]
    peak: int


def load(spans: Sequence[Span], axis: Axis) -> Load:
    changes = {kind: [0] * (_COLUMNS + 1) for kind in ("running", "queued", "pending")}
    for span in spans:
        steps = changes.get(span.kind, changes["running"])
        steps[round(axis.place(span.start) * _COLUMNS / 100)] += 1
        steps[round(axis.place(span.end) * _COLUMNS / 100)] -= 1
    heights, stacked = {}, [0] * _COLUMNS
    for kind, steps in changes.items():
        counts = itertools.accumulate(steps[:-1])
        heights[kind] = stacked = [a + b for a, b in zip(stacked, counts, strict=True)]
    peak = max(*stacked, 1)
    return Load({kind: _polygon(heights[kind], peak) for kind in reversed(heights)}, peak)


def _polygon(heights: Sequence[int], peak: int) -> str:
    corners = (
        f"{100 * (column + side) / _COLUMNS:.1f},{100 - 100 * height / peak:.1f}"
        for column, height in enumerate(heights)
        for side in (0, 1)
    )
    return " ".join(["0,100", *corners, "100,100"])


def _merged(ordered: Iterable[tuple[float, float]], gap: float) -> list[tuple[float, float]]:
    stretches: list[tuple[float, float]] = []
    for start, end in ordered:
        if stretches and start <= stretches[-1][1] + gap:
            stretches[-1] = (stretches[-1][0], max(end, stretches[-1][1]))
        else:
            stretches.append((start, end))
    return stretches
