"""Many short jobs through a few agents, which are ordinary jobs of another executor."""

from bfsubmit.executors.pilot.executor import Pilot

__all__ = ["Pilot"]
