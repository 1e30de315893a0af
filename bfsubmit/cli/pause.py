"""`pause --reason TEXT`."""

import argparse

from bfsubmit.cli.program import Program
from bfsubmit.execution.state import State
from bfsubmit.flow.site import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reason", default="maintenance", help="what B-Fabric's users are told")


def run(program: Program, args: argparse.Namespace) -> Exit:
    state = State(program.submitter.config.state_path)
    state.create()
    state.pause(" ".join(args.reason.split()))
    return Exit(0, "New submissions wait until unpause. Jobs that are submitted go on.")
