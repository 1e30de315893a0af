"""The command line. A command is a module with `configure(parser)` and `run(program, args)`."""

import argparse
import gc
import importlib
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bfsubmit.cli.program import Program, positive_id
from bfsubmit.errors import BfsubmitError, ConfigError, one_line
from bfsubmit.flow.site import Exit

if TYPE_CHECKING:
    from bfsubmit.submitter import Submitter

COMMANDS = {
    "demo": "run a small workunit against a mock B-Fabric",
    "doctor": "check the installation, and say how to mend it",
    "register": "upload this submitter, or the master, to B-Fabric",
    "master": "what the server starts: fetch a job's executable and run it",
    "status": "show runs and jobs, and why one is stuck",
    "logs": "show a job's output",
    "page": "write a run's monitoring page, or the index of all runs",
    "watch": "supervise all unfinished runs of this submitter",
    "cancel": "end one job, or a whole run",
    "resubmit": "run again what is not done, as B-Fabric's button does",
    "pause": "hold new submissions",
    "unpause": "let submissions go on",
    "workflow": "run, follow or kill a MOTEUR workflow",
}


def main(submitter: "type[Submitter]", argv: Sequence[str] | None = None) -> int:
    # Starting up makes many objects and almost no garbage.
    gc.set_threshold(50_000)
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _parser(words)
    args = parser.parse_args(words)
    if (args.command is None) == (args.job is None):
        parser.error("give either -j ID or a command")
    if args.command and args.dry_run:
        parser.error("--dry-run goes with -j ID")
    program = Program(submitter, getattr(args, "config", None))
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        name = args.command or ("dry_run" if args.dry_run else "submit")
        exit_ = importlib.import_module(f"bfsubmit.cli.{name}").run(program, args)
    except BfsubmitError as error:
        exit_ = Exit(2 if isinstance(error, ConfigError) else 1, one_line(error))
    except KeyboardInterrupt:
        exit_ = Exit(130, "Interrupted. Any jobs go on, and -j or watch takes them up again.")
    finally:
        signal.signal(signal.SIGTERM, previous)
    program.say(exit_.message, error=bool(exit_.status))
    return int(exit_.status)


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--config", metavar="FILE", default=argparse.SUPPRESS, help="the TOML configuration"
    )
    parser = argparse.ArgumentParser(
        parents=[common],
        description="Runs the jobs of a B-Fabric workunit exactly once, and reports their results.",
        epilog="Exit status: 0 all done, or handed over; 1 something failed; "
        "2 wrong usage or configuration, or not a submitter's job.",
    )
    parser.add_argument(
        "-j", dest="job", metavar="ID", type=positive_id, help="start or resume this SUBMIT job"
    )
    parser.add_argument(
        "--executor", metavar="NAME", help="run the jobs here, whatever is configured"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="show the jobs; save and submit nothing"
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, parents=[common])
        # Only the command that is asked for is imported.
        if name in words:
            importlib.import_module(f"bfsubmit.cli.{name}").configure(command)
    return parser
