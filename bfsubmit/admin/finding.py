"""What one of `doctor`'s checks says."""

import enum

import attrs


class Level(enum.Enum):
    OK = "ok"
    NOTE = "note"
    """Workunits will run, or it is not yet time for this."""
    FAIL = "FAIL"


@attrs.frozen
class Finding:
    level: Level
    text: str
    remedy: str = ""


def ok(text: str) -> Finding:
    return Finding(Level.OK, text)


def note(text: str, remedy: str = "") -> Finding:
    return Finding(Level.NOTE, text, remedy)


def fail(text: str, remedy: str) -> Finding:
    return Finding(Level.FAIL, text, remedy)
