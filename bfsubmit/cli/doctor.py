"""`doctor`: check the installation."""

import argparse
from datetime import timedelta

from bfsubmit import units
from bfsubmit.cli.program import Program, positive_id
from bfsubmit.flow.site import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--job", dest="probe", action="store_true", help="also run a probe job on each back end"
    )
    parser.add_argument(
        "--wait",
        metavar="TIME",
        type=_duration,
        default="5min",
        help="how long a probe job may take (default: %(default)s)",
    )
    parser.add_argument(
        "--container",
        metavar="N",
        type=positive_id,
        default=0,
        help="the project that stands for {container.id} in a probe job",
    )
    parser.add_argument(
        "--executor",
        metavar="NAME",
        default=argparse.SUPPRESS,
        help="check this executor, whatever is configured",
    )


def run(program: Program, args: argparse.Namespace) -> Exit:
    from bfsubmit.admin.doctor import Doctor
    from bfsubmit.admin.finding import Level

    doctor = Doctor(
        submitter=program.submitter,
        file=program.file,
        executor=args.executor,
        patience=args.wait if args.probe else None,
        container=args.container,
    )
    failures = 0
    for topic, finding in doctor.examine():
        failures += finding.level is Level.FAIL
        program.say(f"{finding.level.value:<6}{topic:<15}{finding.text}")
        program.say(finding.remedy and f"{'':<21}{finding.remedy}")
    if failures:
        return Exit(1, f"{failures} check(s) failed.")
    hint = "" if args.probe else " To see a job run too, give --job."
    return Exit(0, f"No check failed.{hint}")


def _duration(text: str) -> timedelta:
    try:
        if duration := units.parse_duration(text):
            return duration
        raise ValueError("give a time above zero")
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
