"""`watch`: one process for all unfinished runs."""

import argparse
import logging

from bfsubmit.cli.program import Program
from bfsubmit.flow.site import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--until-idle", action="store_true", help="end when no run is unfinished")


def run(program: Program, args: argparse.Namespace) -> Exit:
    program.log_to_stderr(logging.INFO)
    try:
        return program.submitter.watch(until_idle=args.until_idle)
    except KeyboardInterrupt:
        return Exit(0, "The watcher has stopped. Jobs go on, and the next one adopts them.")
