"""Long lists in parts, for systems that take only so much at once."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def sliced(items: Sequence[T], size: int) -> Iterator[list[T]]:
    """As `itertools.batched`, which Python 3.11 lacks."""
    return (list(items[start : start + size]) for start in range(0, len(items), size))
