"""`-j ID`: the main job."""

import argparse
import os

from bfsubmit.admin import receipt
from bfsubmit.cli.program import Program
from bfsubmit.flow.site import Exit


def run(program: Program, args: argparse.Namespace) -> Exit:
    heal = program.healer()
    program.leave_pipes()
    receipt.leave(program.submitter)
    if not os.isatty(2):
        return program.submitter.run(args.job, executor=args.executor, heal=heal)
    from bfsubmit.cli.progress import progress_display

    with progress_display() as observe:
        return program.submitter.run(args.job, executor=args.executor, observe=observe, heal=heal)
