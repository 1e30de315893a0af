"""What `status`, `logs` and `page` share: finding the run that is meant, and printing."""

import argparse
import os
import sys
from collections.abc import Sequence

from bfsubmit.cli.program import Program, positive_id
from bfsubmit.errors import BfsubmitError, ConfigError
from bfsubmit.execution.run import Run
from bfsubmit.execution.state import State
from bfsubmit.files import names_in
from bfsubmit.flow import overview
from bfsubmit.text import plain_line


def add_choice(parser: argparse.ArgumentParser, *, required: bool, workunit: str) -> None:
    which = parser.add_mutually_exclusive_group(required=required)
    which.add_argument(
        "id",
        metavar="ID",
        nargs="?",
        type=str.strip,
        help="an external job, where a SUBMIT job stands for its whole run; or a run's name",
    )
    which.add_argument("--workunit", metavar="N", type=positive_id, help=workunit)


def count(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number')
    return int(text)


def open_state(program: Program) -> State:
    state = State(program.submitter.config.state_path)
    try:
        state.active()
    except OSError as error:
        raise ConfigError(f"{state.root} cannot be read: {error.strerror}.") from None
    return state


def instance_of(program: Program) -> str | None:
    """Reading the credentials also has the password masked. Viewing works without them."""
    try:
        return program.submitter.client.credentials.instance
    except ConfigError:
        return None


def chosen_run(program: Program, state: State, args: argparse.Namespace) -> tuple[Run, str | None]:
    """The run, and the key of one job if the id was that job's."""
    instance, key = instance_of(program), None
    if args.workunit:
        what = f"workunit {args.workunit}"
        run_id = overview.find_workunit(state, instance, args.workunit)
    elif args.id.isdecimal() and len(args.id) < 20:
        what = f"external job {args.id} (for a workunit, give --workunit {args.id})"
        run_id, key = overview.find_job(state, instance, int(args.id)) or (None, None)
    else:
        what = f'the name "{plain_line(args.id)}"'
        run_id = args.id if args.id in (*names_in(state.root / "runs"), *state.active()) else None
    if run_id is None:
        raise BfsubmitError(f"No run in {state.root} has {what}.")
    return overview.read_run(state, run_id), key


def emit(text: str) -> None:
    """To the standard output, whose reader may leave early, as `head` does."""
    try:
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "replace"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(0) from None


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Plain columns, one line a row, for `grep` too. Empty columns are left out."""
    cells = [[plain_line(str(cell or "")) for cell in row] for row in (headings, *rows)]
    columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in zip(*columns, strict=True))
    return "".join(f"{line.rstrip()}\n" for line in lines)
