"""Makes a job's or a user's text safe to show."""

import re

from bfsubmit.masking import mask

_ESCAPES = r"\x1b\[[0-?]*[ -/]*[@-~]"
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"


def plain(text: str) -> str:
    """Fit for XML and for a terminal: no colour codes, control characters or secrets."""
    text = re.sub(r"\r\n?", "\n", text)
    return mask(re.sub(f"{_ESCAPES}|{_CONTROLS}", "", text))


def plain_line(text: str) -> str:
    return " ".join(plain(text).split())
