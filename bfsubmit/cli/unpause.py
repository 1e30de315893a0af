"""`unpause`."""

import argparse

from bfsubmit.cli.program import Program
from bfsubmit.execution.state import State
from bfsubmit.flow.site import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no options."""


def run(program: Program, args: argparse.Namespace) -> Exit:
    state = State(program.submitter.config.state_path)
    if state.paused() is None:
        return Exit(0, "Submissions were not paused.")
    state.unpause()
    return Exit(0, "Submissions go on.")
