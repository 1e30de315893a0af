"""The ends of many jobs' output, within a page's budget of time and size."""

import contextlib
import time
from collections import defaultdict

from bfsubmit.errors import BfsubmitError
from bfsubmit.execution.run import Run
from bfsubmit.slicing import sliced
from bfsubmit.text import plain

_BATCH = 25
_SECONDS = 2
_CHARACTERS = 1_500_000


def tails_of(run: Run) -> dict[str, str]:
    """By attempt id. Failures have theirs in the journal; what could not be read is left out."""
    attempts = [attempt for entry in run.entries.values() for attempt in entry.attempts]
    failed = {a.id: a.outcome.tail for a in attempts if a.outcome and a.outcome.tail}
    unread = defaultdict(list)
    for attempt in sorted(attempts, key=lambda attempt: attempt.outcome is not None):
        if attempt.started is not None and attempt.id not in failed:
            unread[attempt.destination].append(attempt.id)
    others: dict[str, str] = {}
    deadline = time.monotonic() + _SECONDS
    for destination, ids in unread.items():
        with contextlib.suppress(BfsubmitError, OSError):
            for some in sliced(ids, _BATCH):
                others |= run.executor(destination).workspace.tails(some)
                if time.monotonic() > deadline:
                    break
    return _shortened(failed) | _shortened(others)


def _shortened(tails: dict[str, str]) -> dict[str, str]:
    share = max(_CHARACTERS // max(len(tails), 1), 100)
    texts = ((attempt, plain(tail)) for attempt, tail in tails.items())
    return {a: text if len(text) <= share else f"…{text[-share:]}" for a, text in texts}
