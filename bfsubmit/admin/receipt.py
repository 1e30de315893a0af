"""How a submitter tells its master where it keeps its journals, before it notes a job there."""

import contextlib
import os
from pathlib import Path

from bfsubmit.errors import ConfigError
from bfsubmit.submitter import Submitter

VARIABLE = "BFSUBMIT_RECEIPT"


def leave(submitter: Submitter) -> None:
    """A link needs no room on a full disk, and appears whole."""
    if path := os.environ.pop(VARIABLE, None):
        with contextlib.suppress(ConfigError, OSError):
            Path(path).symlink_to(submitter.config.state_path)
