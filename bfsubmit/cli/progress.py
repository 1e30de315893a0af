"""A progress bar for one run, on a terminal."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from bfsubmit.execution.entry import JobState
from bfsubmit.execution.run import Run


@contextlib.contextmanager
def progress_display() -> Iterator[Callable[[Run], None]]:
    """Gives the function to pass to `Submitter.run` as `observe`."""
    console = Console(stderr=True)
    text = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), BarColumn(), TimeElapsedColumn(), text)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("asking B-Fabric", total=None)
        shown = -1

        def observe(run: Run) -> None:
            nonlocal shown
            if run.revision != shown:
                shown = run.revision
                counts = Counter(entry.state for entry in run.entries.values())
                summary = ", ".join(f"{counts[s]} {s.value}" for s in JobState if counts[s])
                bar.update(
                    task,
                    total=len(run.entries) or None,
                    completed=counts[JobState.DONE] + counts[JobState.FAILED],
                    description=f"{summary} {run.trouble or run.held}",
                )

        yield observe
