"""`cancel ID`."""

import argparse

from bfsubmit.cli.program import Program, positive_id
from bfsubmit.flow import shifts
from bfsubmit.flow.site import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument(
        "id",
        metavar="ID",
        nargs="?",
        type=positive_id,
        help="an external job: a SUBMIT job stands for its whole run",
    )
    which.add_argument(
        "--workunit", metavar="N", type=positive_id, help="this workunit's whole run"
    )


def run(program: Program, args: argparse.Namespace) -> Exit:
    if args.id:
        return program.submitter.cancel(args.id, heal=program.healer())
    site = program.submitter.site()
    return shifts.cancel(site, site.run_id(args.workunit), None, program.healer())
