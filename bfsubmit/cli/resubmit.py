"""`resubmit ID…`: B-Fabric's button, from the shell."""

import argparse

from bfsubmit.cli.program import Program, positive_id
from bfsubmit.errors import BfsubmitError, ConfigError, Refusal, one_line
from bfsubmit.flow import shifts
from bfsubmit.flow.opening import Request
from bfsubmit.flow.site import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ids", metavar="ID", nargs="*", type=positive_id, help="any external job of a workunit"
    )
    parser.add_argument("--workunit", metavar="N", type=positive_id, action="append", default=[])


def run(program: Program, args: argparse.Namespace) -> Exit:
    if not args.ids and not args.workunit:
        raise ConfigError("Give an external job's id, or --workunit N.")
    submitter = program.submitter
    jobs = submitter.client.jobs(id=args.ids)
    for job_id in args.ids:
        if job_id not in jobs or jobs[job_id].client_class.lower() != "workunit":
            raise Refusal(f"There is no external job {job_id} of a workunit.")
    file, requests, status = submitter.config_file, {}, 0
    for workunit in dict.fromkeys([*(job.client_id for job in jobs.values()), *args.workunit]):
        try:
            job_id = submitter.resubmit(workunit)
        except BfsubmitError as error:
            program.say(f"Workunit {workunit}: {one_line(error)}", error=True)
            status = 1
        else:
            requests[workunit] = Request(
                submit=job_id, executor=args.executor, config=str(file) if file else None
            )
    exits = shifts.serve(submitter.site(), list(requests.values()), heal=program.healer())
    for workunit, exit_ in zip(requests, exits, strict=True):
        program.say(f"Workunit {workunit}: {exit_.message}", error=bool(exit_.status))
    return Exit(max([status, *(exit_.status for exit_ in exits)]), "")
