"""`-j ID --dry-run`."""

import argparse
import re

from bfsubmit.admin.listing import describe
from bfsubmit.admin.rehearsal import batches, rehearse
from bfsubmit.cli import viewing
from bfsubmit.cli.program import Program
from bfsubmit.errors import Refusal
from bfsubmit.flow.site import Exit
from bfsubmit.masking import mask

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def run(program: Program, args: argparse.Namespace) -> Exit:
    try:
        rehearsal = rehearse(program.submitter.site(), args.job, args.executor)
    except Refusal as refusal:
        return Exit(1, f"The workunit would be refused: {refusal}")
    for text in describe(rehearsal):
        # Users' text must not steer the admin's terminal.
        viewing.emit(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], mask(text)) + "\n")
    jobs = [job for job in rehearsal.plan.jobs if not rehearsal.passed_over(job)]
    submitted = sum(map(len, batches(rehearsal)))
    summary = f"{submitted} job(s) would be submitted, and {len(jobs) - submitted} refused."
    program.say(f"\n{summary} Nothing was saved or submitted.")
    return Exit(int(submitted < len(jobs)), "")
