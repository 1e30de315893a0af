"""`page [ID]`: a run's monitoring page, or the index of all runs."""

import argparse
import contextlib
import os
from pathlib import Path

from bfsubmit.cli import viewing
from bfsubmit.cli.program import Program
from bfsubmit.errors import BfsubmitError
from bfsubmit.execution.state import State
from bfsubmit.flow import overview, publishing
from bfsubmit.flow.site import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    viewing.add_choice(parser, required=False, workunit="this workunit's run")
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="not in the state folder, but here"
    )


def run(program: Program, args: argparse.Namespace) -> Exit:
    state, site = viewing.open_state(program), program.submitter.config.page
    output = args.output and args.output.expanduser().absolute()
    # The page replaces what is there by a rename, even a device.
    if output and output.exists() and not output.is_file():
        raise BfsubmitError(f"{output} is not a file: give a name such as run.html.")
    published = None
    try:
        if args.id or args.workunit:
            chosen, _ = viewing.chosen_run(program, state, args)
            if chosen.created is None:
                raise BfsubmitError("That run has no jobs yet. The status command says why.")
            publishing.write_page(chosen, path := output or chosen.folder / publishing.PAGE)
            if "page" in chosen.notes:
                published = Path(chosen.notes["page"])
                # An owner keeps it up to date, and may know more by now.
                if state.holder(chosen.id) is None:
                    publishing.write_page(chosen, published, public=True)
        else:
            viewing.instance_of(program)
            state.create()
            _write_index(state, path := output or state.root / "index.html")
            if site.folder:
                published = publishing.publish_index(state, Path(site.folder).absolute())
    except OSError as error:
        folder = Path(error.filename).parent if error.filename else "its folder"
        raise BfsubmitError(f"The page cannot be written to {folder}: {error.strerror}.") from None
    viewing.emit(f"{path}\n" + (f"{publishing.address(site, published)}\n" if published else ""))
    return Exit(0, "")


def _write_index(state: State, path: Path) -> None:
    """Also writes the pages that it links to, where they are missing or may be out of date."""
    from bfsubmit.monitor.page import write_index_page

    summaries, _ = overview.summaries(state, None)
    links = {}
    for summary in summaries:
        page = state.run_folder(summary.id) / publishing.PAGE
        if summary.started and not (summary.ended and _is_current(page)):
            with contextlib.suppress(BfsubmitError):
                publishing.write_page(overview.read_run(state, summary.id), page)
        if page.exists():
            links[summary.id] = os.path.relpath(page, path.parent)
    write_index_page(summaries, links, path)


def _is_current(page: Path) -> bool:
    journal = page.with_name("journal.jsonl")
    return page.exists() and page.stat().st_mtime >= journal.stat().st_mtime
