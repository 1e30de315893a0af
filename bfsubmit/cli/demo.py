"""`demo`: the whole flow, with a mock in B-Fabric's place."""

import argparse
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import attrs
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from bfsubmit.cli.program import Program
from bfsubmit.cli.progress import progress_display
from bfsubmit.config import Config
from bfsubmit.execution import housekeeping
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.outcome import Cause
from bfsubmit.execution.run import Run
from bfsubmit.execution.state import State
from bfsubmit.executors.local import Local
from bfsubmit.flow import shifts
from bfsubmit.flow.choice import configured_executor
from bfsubmit.flow.opening import Request
from bfsubmit.flow.site import Exit
from bfsubmit.submitter import Submitter
from bfsubmit.testing import MockBfabric, MockRun
from bfsubmit.testing.server.database import Record

_SCRIPTS = {
    "align-sample-1.sh": "#!/bin/sh\nsleep 1\necho aligned\n",
    "align-sample-2.sh": "#!/bin/sh\nsleep 2\necho aligned\n",
    "align-sample-3.sh": "#!/bin/sh\nsleep 1\necho 'sample-3.fastq: no such file' >&2\nexit 3\n",
}
_COLOURS = {"done": "green", "failed": "red"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--executor",
        metavar="NAME",
        default=argparse.SUPPRESS,
        help="run the demo's jobs there, with your configuration (default: on this machine)",
    )


def run(program: Program, args: argparse.Namespace) -> Exit:
    console = Console(highlight=False, soft_wrap=False)
    config = program.submitter.config if args.executor else Config()
    executor: Executor
    with tempfile.TemporaryDirectory() as folder, MockBfabric() as bfabric:
        if args.executor:
            # The site's own work_dir, because the nodes must see it.
            chosen = configured_executor(program.submitter.executor, config, {}, args.executor)
            executor = chosen.settled(config.state_path)
        else:
            executor = Local(work_dir=f"{folder}/work")
        workunit = bfabric.add_workunit(_SCRIPTS.values(), application="Alignment")
        for executable, name in zip(workunit.executables, _SCRIPTS, strict=True):
            executable.name = name
        command = f"bfsubmit -j {workunit.submit_job.id}"
        console.print(f"A mock B-Fabric starts [bold]{command}[/]: 3 jobs on {executor.name}.")
        site = Submitter(client=bfabric.client, executor=executor, config=config).site()
        site = attrs.evolve(site, state=State(Path(folder)))
        with progress_display() as observe:
            (exit_,) = shifts.serve(site, [Request(submit=workunit.submit_job.id)], observe=observe)
        _show(console, workunit)
        journal = Run(site.state.run_folder(site.run_id(workunit.workunit.id)))
        causes = [entry.outcome and entry.outcome.cause for entry in journal.entries.values()]
        if causes != [Cause.SUCCESS, Cause.SUCCESS, Cause.EXIT]:
            return Exit(1, f"The demo did not go as planned: {exit_.message}")
        housekeeping.clear_workspaces(journal)
    return Exit(
        0, "\nThe third job fails on purpose: in B-Fabric, Resubmit would run only that one."
    )


def _show(console: Console, workunit: MockRun) -> None:
    console.print("\nWhat its user sees in B-Fabric:\n")
    record = workunit.workunit
    console.print(_heading(f"Workunit {record.id}, {record.name}", record))
    for job in (*workunit.jobs, workunit.submit_job):
        heading = _heading(f"External job {job.id}, {job.executable.name}", job)
        console.print(Padding(heading, (0, 0, 0, 2), expand=False))
        console.print(Padding(Text("\n".join(_entries(job)), "dim"), (0, 0, 0, 4), expand=False))


def _heading(title: str, record: Record) -> Text:
    colour = _COLOURS.get(record.status.lower(), "yellow")
    return Text.assemble((f"{title}: ", "bold"), (record.status, f"bold {colour}"))


def _entries(job: Record) -> Iterator[str]:
    for text in re.findall(r"updated by .*?\n(.*?)\n---\n", job.log, re.DOTALL):
        if not text.startswith("Status set to"):
            yield text
