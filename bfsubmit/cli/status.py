"""`status [ID]`: all runs, or one run's jobs and why they wait."""

import argparse
import json
import textwrap
import time
from collections.abc import Sequence
from typing import Any

import attrs

from bfsubmit.cli import viewing
from bfsubmit.cli.program import Program
from bfsubmit.errors import BfsubmitError, one_line
from bfsubmit.execution.run import Run
from bfsubmit.execution.state import State
from bfsubmit.flow import diagnosis, overview
from bfsubmit.flow.diagnosis import Finding
from bfsubmit.flow.site import Exit
from bfsubmit.monitor.jobs import JobView, by_urgency, duration, job_views, moment
from bfsubmit.monitor.summary import Summary
from bfsubmit.text import plain_line

_FINISHED_RUNS = 10
_JOBS = 40


def configure(parser: argparse.ArgumentParser) -> None:
    viewing.add_choice(parser, required=False, workunit="why is it stuck? This asks B-Fabric too")
    parser.add_argument(
        "--all",
        action="store_true",
        help=f"not only the last {_FINISHED_RUNS} finished runs, or a run's first {_JOBS} jobs",
    )
    parser.add_argument("--json", action="store_true", help="for programs")


def run(program: Program, args: argparse.Namespace) -> Exit:
    state = viewing.open_state(program)
    if args.workunit:
        return _workunit(program, state, args)
    if args.id:
        chosen, key = viewing.chosen_run(program, state, args)
        _show_run(state, chosen, key, list(diagnosis.local_findings(state, chosen)), args)
    else:
        _show_runs(state, args)
    return Exit(0, "")


def _show_runs(state: State, args: argparse.Namespace) -> None:
    summaries, older = overview.summaries(state, None if args.all else _FINISHED_RUNS)
    paused = state.paused()
    if args.json:
        runs = [_described(state, summary) for summary in summaries]
        _emit_json({"paused": paused, "runs": runs, "older_runs": older})
        return
    custodies = [diagnosis.custody_of(state, summary.id) for summary in summaries]
    several = len({custody.submitter for custody in custodies if custody}) > 1
    rows = [
        (
            _shortened(summary.title, 44),
            several and custody and custody.submitter,
            summary.state,
            summary.tally,
            moment(summary.started, "%Y-%m-%d %H:%M"),
            duration(summary.took(time.time())),
            f"no live process has it: run {custody.remedy}"
            if custody and not custody.process and summary.state != "unreadable"
            else _shortened(summary.remark, 200),
        )
        for summary, custody in zip(summaries, custodies, strict=True)
    ]
    headings = ("RUN", "SUBMITTER", "STATE", "JOBS", "STARTED", "TIME", "REMARK")
    viewing.emit(viewing.table(headings, rows) or f"There are no runs in {state.root}.\n")
    if older:
        viewing.emit(f"… and {older} older run(s), which --all shows.\n")
    if paused is not None:
        viewing.emit(f"Submissions are paused: {plain_line(paused)}\n")


def _workunit(program: Program, state: State, args: argparse.Namespace) -> Exit:
    """Each of the two sources is shown even if the other cannot be read."""
    findings: list[Finding] = []
    found, status, exit_ = None, None, Exit(0, "")
    try:
        if run_id := overview.find_workunit(state, viewing.instance_of(program), args.workunit):
            found = overview.read_run(state, run_id)
            findings += diagnosis.local_findings(state, found)
    except BfsubmitError as error:
        exit_ = Exit(1, one_line(error))
    try:
        client = program.submitter.client
        if workunit := client.outlines([args.workunit]).get(args.workunit):
            status = workunit.status
            findings += diagnosis.remote_findings(client, state, workunit)
        else:
            exit_ = Exit(1, f"B-Fabric has no workunit {args.workunit}, or we may not read it.")
    except BfsubmitError as error:
        exit_ = Exit(1, f"B-Fabric's side is unknown. {one_line(error)}")
    if status and not args.json:
        viewing.emit(f"B-Fabric shows workunit {args.workunit} as {plain_line(status)}.\n")
    _show_run(state, found, None, findings, args, workunit_status=status)
    return exit_


def _show_run(
    state: State,
    run: Run | None,
    key: str | None,
    findings: Sequence[Finding],
    args: argparse.Namespace,
    **more: object,
) -> None:
    summary = overview.summary_of(run) if run else None
    jobs = job_views(run, overview.background_of(run).external_jobs) if run else []
    jobs = [job for job in jobs if key in (None, job.key)]
    if args.json:
        plain_jobs = [attrs.asdict(job, filter=lambda f, _: f.name != "current") for job in jobs]
        described = _described(state, summary) if summary else None
        found = [attrs.asdict(finding) for finding in findings]
        _emit_json({"run": described, "findings": found, "jobs": plain_jobs, **more})
        return
    if summary:
        _show_heading(state, summary)
    if key:
        _show_attempts(jobs[0])
    elif jobs:
        _show_jobs(jobs if args.all or len(jobs) <= _JOBS else by_urgency(jobs)[:_JOBS], len(jobs))
    for finding in findings:
        viewing.emit(f"\n{plain_line(finding.text)}\n")


def _show_heading(state: State, summary: Summary) -> None:
    custody = diagnosis.custody_of(state, summary.id)
    facts = {
        "State": " ".join(filter(None, [summary.state, summary.tally and f"({summary.tally})"])),
        "Remark": summary.remark,
        "Started": moment(summary.started),
        "Ended": moment(summary.ended),
        "Owner": custody and custody.process and f"{custody.submitter}, process {custody.process}",
        "Folder": state.run_folder(summary.id) if summary.started else None,
    }
    lines = [f"  {name:<8} {plain_line(str(value))}" for name, value in facts.items() if value]
    viewing.emit("\n".join([plain_line(summary.title), *lines, ""]))


def _show_jobs(jobs: Sequence[JobView], total: int) -> None:
    now = time.time()
    rows = [
        (
            ",".join(map(str, job.external_jobs)),
            _shortened(job.name, 44),
            job.state,
            len(job.attempts),
            job.current and job.current.where,
            job.current and job.current.node,
            job.current and duration(job.current.waited(now)),
            job.current and duration(job.current.ran(now)),
            _shortened(job.remark, 120),
        )
        for job in jobs
    ]
    headings = ("ID", "JOB", "STATE", "ATTEMPTS", "WHERE", "NODE", "QUEUED", "RAN", "REMARK")
    viewing.emit(f"\n{viewing.table(headings, rows)}")
    if total > len(jobs):
        viewing.emit(f"… and {total - len(jobs)} more job(s), which --all shows.\n")


def _show_attempts(job: JobView) -> None:
    viewing.emit(f"\n{plain_line(': '.join(filter(None, [job.name, job.state, job.remark])))}\n")
    now = time.time()
    rows = [
        (
            number,
            attempt.where,
            attempt.node,
            attempt.resources,
            moment(attempt.submitted),
            duration(attempt.waited(now)),
            duration(attempt.ran(now)),
            attempt.remark,
        )
        for number, attempt in enumerate(job.attempts, 1)
    ]
    headings = ("ATTEMPT", "WHERE", "NODE", "ASKED FOR", "SUBMITTED", "QUEUED", "RAN", "REMARK")
    viewing.emit(textwrap.indent(viewing.table(headings, rows), "  "))


def _described(state: State, summary: Summary) -> dict[str, Any]:
    custody = diagnosis.custody_of(state, summary.id)
    return attrs.asdict(summary) | {
        "workunit": overview.workunit_of(summary.id),
        "submitter": custody and custody.submitter,
        "process": custody and custody.process,
    }


def _emit_json(value: object) -> None:
    viewing.emit(json.dumps(value, indent=2) + "\n")


def _shortened(text: str, width: int) -> str:
    text = plain_line(text)
    return text if len(text) <= width else f"{text[: width - 1]}…"
