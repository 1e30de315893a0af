"""For executors whose own script starts the wrapper: see tether.sh."""

from pathlib import Path

TETHER = Path(__file__).with_suffix(".sh")
