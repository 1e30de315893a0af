"""`workflow run`, `resume`, `status` and `kill`."""

import argparse
import contextlib
import functools
import getpass
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from bfsubmit.cli.program import Program
from bfsubmit.errors import one_line
from bfsubmit.files import names_in
from bfsubmit.flow.site import Exit

if TYPE_CHECKING:
    from bfsubmit.workflow.site import WorkflowSite


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=summary, description=summary)
        added.add_argument(
            "--config", metavar="FILE", default=argparse.SUPPRESS, help="the TOML configuration"
        )
        return added

    start = action("run", "check a workflow, print its monitoring URL, and run it")
    start.add_argument("workflow", metavar="WORKFLOW.xml", type=Path)
    start.add_argument("inputs", metavar="INPUTS.xml", type=Path)
    start.add_argument(
        "--executor",
        metavar="NAME",
        default=argparse.SUPPRESS,
        help="run the jobs here, whatever is configured",
    )
    start.add_argument("--name", help="call it workflow-NAME, and resume it if it exists")
    resume = action("resume", "go on after the engine has stopped, or run again what failed")
    kill = action("kill", "end a workflow and its jobs")
    for command in (resume, kill):
        command.add_argument("id", metavar="ID")
    for command in (start, resume):
        command.add_argument("--proxy", metavar="FILE", type=Path, help="the user's X.509 proxy")
    for command in (start, resume, kill):
        command.add_argument("--detach", action="store_true", help="go on in the background")
    action("status", "show how a workflow stands, or all").add_argument("id", nargs="?")


def run(program: Program, args: argparse.Namespace) -> Exit:
    from bfsubmit.workflow import service
    from bfsubmit.workflow.site import WorkflowSite

    site = WorkflowSite(program.submitter.config, program.submitter.executor)
    if args.action == "status":
        return _status(program, site, args.id)
    os.environ |= site.environment()
    if args.action == "kill":
        if not service.request_kill(site, args.id, f"{getpass.getuser()} asked for it"):
            return Exit(1, f"{args.id} is not under way: {service.status(site, args.id).standing}.")
        return _drive(program, site, args)
    proxy = service.read_file(args.proxy) if args.proxy else None
    if args.action == "run":
        args.id = service.create(
            site, args.workflow, args.inputs, proxy=proxy, executor=args.executor, name=args.name
        )
    elif proxy is not None:
        service.renew(site, args.id, proxy)
    return _drive(program, site, args)


def _status(program: Program, site: "WorkflowSite", workflow_id: str | None) -> Exit:
    from bfsubmit.workflow.service import Standing, status

    if workflow_id:
        found = status(site, workflow_id)
        program.say(f"{found.standing}\n{found.detail}")
        return Exit(int(found.standing not in (Standing.RUNNING, Standing.COMPLETE)), "")
    names = sorted(name for name in names_in(site.workflows_dir) if name.startswith("workflow-"))
    for name in names:
        found = status(site, name)
        program.say(f"{name}  {found.standing:<10}  {found.detail}")
    return Exit(0, "" if names else f"There is no workflow in {site.workflows_dir}.")


def _drive(program: Program, site: "WorkflowSite", args: argparse.Namespace) -> Exit:
    from bfsubmit.workflow.service import engine_of

    killing = args.action == "kill"
    let_go = _fork() if args.detach else None
    try:
        with engine_of(site, args.id, revive=not killing) as engine:
            if engine is None and killing:
                return Exit(0, f"The engine of {args.id} is asked to kill it.")
            if engine is None:
                return Exit(1, f"{args.id} is in the hands of another engine.")
            program.say(engine.setup.url)
            if let_go:
                let_go()
            complete, words = engine.finish()
    except (KeyboardInterrupt, OSError) as error:
        status, why = (1, one_line(error)) if isinstance(error, OSError) else (130, "Interrupted")
        return Exit(status, f"{why}. The jobs go on: take them up with workflow resume {args.id}")
    site.log(f"{args.id} has ended: {words}")
    return Exit(0 if complete or killing else 1, words)


def _fork() -> Callable[[], None]:
    """Go on as a child. The parent ends when the child does, or when it calls what is returned."""
    wait, release = os.pipe()
    if child := os.fork():
        os.close(release)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os._exit(0 if os.read(wait, 1) else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os.close(wait)
    os.setsid()
    return functools.partial(_leave_caller, release)


def _leave_caller(release: int) -> None:
    os.chdir("/")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in (0, 1, 2):
        os.dup2(nowhere, number)
    with contextlib.suppress(OSError):
        os.write(release, b".")
    os.close(release)
