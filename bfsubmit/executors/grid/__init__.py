"""Jobs on a grid, through its client commands and with no shared disk."""

from bfsubmit.executors.grid.executor import Grid

__all__ = ["Grid"]
