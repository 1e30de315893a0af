"""`logs ID [-f]`: jobs' output, from any executor's workspace."""

import argparse
import time
from collections.abc import Sequence

from bfsubmit import units
from bfsubmit.cli import viewing
from bfsubmit.cli.program import Program
from bfsubmit.errors import BfsubmitError, ConfigError, Unavailable, one_line
from bfsubmit.execution.entry import Entry, JobState
from bfsubmit.execution.executor import Attempt
from bfsubmit.execution.run import Run
from bfsubmit.execution.state import State
from bfsubmit.flow import diagnosis
from bfsubmit.flow.site import Exit
from bfsubmit.monitor.output import MOST, OutputReader, Piece
from bfsubmit.text import plain, plain_line

_LINES_EACH = 10
_BYTES_A_LINE = 1024
_INTERVAL = 0.5


def configure(parser: argparse.ArgumentParser) -> None:
    viewing.add_choice(parser, required=True, workunit="all jobs of this workunit")
    when = parser.add_mutually_exclusive_group()
    when.add_argument("-f", "--follow", action="store_true", help="go on until the jobs have ended")
    when.add_argument("--attempt", metavar="N", type=viewing.count, help="not the latest attempt")
    parser.add_argument(
        "-n",
        "--lines",
        metavar="N",
        type=viewing.count,
        help=f"the last N lines (default: the last MiB of one job, {_LINES_EACH} lines of several)",
    )
    parser.add_argument("--failed", action="store_true", help="only the jobs that have failed")
    parser.add_argument("--key", help="only the run's job with this key or name")


def run(program: Program, args: argparse.Namespace) -> Exit:
    state = viewing.open_state(program)
    chosen, key = viewing.chosen_run(program, state, args)
    if args.key:
        keys = (k for k, entry in chosen.entries.items() if args.key in (k, entry.job.name))
        if (key := next(keys, None)) is None:
            raise ConfigError(f'The run has no job "{args.key}". The status command lists them.')
    entries = _entries(chosen, key, args)
    lines = _LINES_EACH if args.lines is None and len(entries) > 1 else args.lines
    size = units.MIB if lines is None else min((lines + 6) * _BYTES_A_LINE, MOST)
    display = _Display(chosen, OutputReader(chosen, size=size, lines=lines))
    if args.follow:
        try:
            _follow(program, state, chosen, key, args, display)
        except KeyboardInterrupt:
            return Exit(130, "")
        return Exit(0, "")
    if not entries:
        return Exit(0, f"The run has no {'failed ' if args.failed else ''}job.")
    number = args.attempt
    if number is not None and not any(1 <= number <= len(e.attempts) for e in entries):
        raise ConfigError(f"There is no attempt {number}. The status command lists them.")
    attempts = [a for e in entries for a in e.attempts[(number or 0) - 1 : number]]
    try:
        display.show(attempts, growing=False)
    except (BfsubmitError, OSError) as error:
        display.account_for(entries, [a for a in attempts if a.outcome and a.outcome.tail])
        return Exit(1, plain_line(f"The output cannot be read: {one_line(error)}"))
    display.account_for(entries, attempts)
    return Exit(0, "")


def _entries(run: Run, key: str | None, args: argparse.Namespace) -> list[Entry]:
    entries = [run.entries[key]] if key else run.entries.values()
    return [entry for entry in entries if not args.failed or entry.state is JobState.FAILED]


def _follow(
    program: Program,
    state: State,
    run: Run,
    key: str | None,
    args: argparse.Namespace,
    display: "_Display",
) -> None:
    old = {a for entry in run.entries.values() for a in entry.attempts if a.started is not None}
    closed = {a for entry in run.entries.values() for a in entry.attempts[:-1]}
    warning = ""
    while True:
        began = time.monotonic()
        # In this order, all that the last owner wrote is seen.
        custody = diagnosis.custody_of(state, run.id)
        run.refresh()
        entries, orphan = _entries(run, key, args), custody and not custody.process
        attempts = [a for entry in entries for a in entry.attempts if a not in closed]
        # Nobody journals the starts of an orphan's jobs.
        attempts = [a for a in attempts if a.started is not None or a.outcome or orphan]
        for attempt in attempts if not orphan else ():
            if attempt not in old:
                display.reader.from_start(attempt)
        trouble = "No live process has this run, so its end will not be seen." if orphan else ""
        try:
            display.show(attempts, growing=True)
        except (Unavailable, OSError) as error:
            trouble = f"The output cannot be read, and is tried again: {one_line(error)}"
        else:
            closed.update(attempt for attempt in attempts if attempt.outcome)
            if run.entries[key].final if key else custody is None:
                display.account_for(entries, [a for e in entries for a in e.attempts[-1:]])
                return
        if trouble != warning:
            program.say(plain_line(warning := trouble), error=True)
        time.sleep(max(_INTERVAL, 4 * (time.monotonic() - began)))


class _Display:
    """Prints output under headings, as `tail` does for several files."""

    def __init__(self, run: Run, reader: OutputReader) -> None:
        self.reader = reader
        self._run = run
        self._names: dict[Attempt, str] = {}
        self._shown: set[Attempt] = set()
        self._heading = ""

    def show(self, attempts: Sequence[Attempt], *, growing: bool) -> None:
        for piece in self.reader.read(attempts, growing=growing):
            self._shown.add(piece.attempt)
            self._print(f"{self._name(piece.attempt)}, {piece.stream}", _gap(piece) + piece.text)

    def account_for(self, entries: Sequence[Entry], attempts: Sequence[Attempt]) -> None:
        """Say something of each job that has shown nothing."""
        for attempt in attempts:
            if attempt in self._shown:
                continue
            if attempt.outcome and attempt.outcome.tail:
                self._print(
                    f"{self._name(attempt)}, as the journal has it", plain(attempt.outcome.tail)
                )
            else:
                later = "" if attempt.outcome else " so far"
                self._print(f"{self._name(attempt)}: no output{later}", "")
        for entry in entries:
            if not entry.attempts:
                why = entry.outcome.detail if entry.outcome else "not yet"
                self._print(f"{entry.job.name} was not submitted: {why}", "")

    def _name(self, attempt: Attempt) -> str:
        if attempt not in self._names:
            self._names = {
                own: entry.job.name + (f", attempt {number}" if len(entry.attempts) > 1 else "")
                for entry in self._run.entries.values()
                for number, own in enumerate(entry.attempts, 1)
            }
        return self._names[attempt]

    def _print(self, heading: str, text: str) -> None:
        if heading != self._heading:
            viewing.emit("\n" * bool(self._heading) + f"==> {plain_line(heading)} <==\n")
            self._heading = heading
        viewing.emit(text if text.endswith("\n") or not text else f"{text}\n")


def _gap(piece: Piece) -> str:
    size = units.format_size(piece.skipped)
    return f"[{size} left out of {plain_line(piece.path)}]\n" if piece.skipped else ""
