"""A dry run in words: each job's resources and files, and the commands that would submit it."""

import shlex
import textwrap
from collections.abc import Iterator

from bfsubmit import units
from bfsubmit.admin.rehearsal import Rehearsal, batches
from bfsubmit.errors import BfsubmitError, Unavailable
from bfsubmit.execution.dispatcher import unique_name
from bfsubmit.execution.executor import Executor, Submission
from bfsubmit.execution.job import Job
from bfsubmit.execution.wrapper import task_script
from bfsubmit.flow.planning import Layers, origins
from bfsubmit.parameters import as_text

_LONGEST_FILE = 2**20


def describe(rehearsal: Rehearsal) -> Iterator[str]:
    plan, workunit = rehearsal.plan, rehearsal.plan.workunit
    submit, application = rehearsal.submit, workunit.application
    yield f'Workunit {workunit.id}, "{workunit.name}", of the application "{application.name}"'
    if submit.status != "new":
        yield f"SUBMIT job {submit.id} is {submit.status}: this is what Resubmit would do."
    yield from plan.remarks
    for job in plan.jobs:
        if status := rehearsal.passed_over(job):
            yield f"\n{job.name} is {status}, and would not be started."
        elif job.refusal is not None:
            yield f"\n{job.name} would be refused: {job.refusal}"
    if plan.executor:
        yield from _submissions(rehearsal, plan.executor)


def _submissions(rehearsal: Rehearsal, executor: Executor) -> Iterator[str]:
    destination, *others = executor.destinations()
    try:
        largest: int | None = destination.max_batch
    except BfsubmitError as error:
        largest = None
        yield f"{destination.title} cannot be asked how many jobs it takes at once: {error}"
    shown: dict[bytes, str] = {}
    for like in batches(rehearsal):
        for job in like:
            ids = ", ".join(str(external.id) for external in rehearsal.external[job.key])
            yield f"\n{job.name}, external job {ids or 'to be created (shown as 0)'}"
            yield from _resources(job, rehearsal.plan.layers[job.key])
            yield from _files(job, shown)
            yield "  task.sh, which the wrapper runs:"
            yield _quoted(task_script(job, contained=destination.contained))
        size = min(largest or len(like), executor.max_running or len(like))
        name = unique_name(like[0].label)
        folder = f"{_root(destination)}/{name}"
        first = like[:size]
        count = f"{len(like)}" if first == like else f"the first {size} of {len(like)}"
        where = " ".join(filter(None, [destination.title, destination.place]))
        where += f" (or one of {len(others)} more)" if others else ""
        stage = f" in stage {like[0].stage}" if like[0].stage else ""
        yield f"\nSubmit command for {count} job(s){stage}, to {where}:"
        yield _quoted(destination.preview(Submission(name=name, jobs=first, folder=folder)))


def _root(destination: Executor) -> str:
    try:
        return destination.workspace.root
    except Unavailable:
        # Only a host knows its home folder, and one that is down must not stop the dry run.
        return str(destination.work_dir)


def _resources(job: Job, layers: Layers) -> Iterator[str]:
    given, sources = job.resources.given(), origins(layers)
    per_cpu = " per CPU" if given.pop("memory_per_cpu", False) else ""
    if job.resources.memory:
        given["memory"] = units.format_size(job.resources.memory) + per_cpu
    rows = [
        (name, as_text(value), sources[name]) for name, value in given.items() if name != "flags"
    ]
    flags = {flag: origin for origin, layer in reversed(layers) for flag in layer.flags}
    rows += [("flag", flag, flags[flag]) for flag in job.resources.flags]
    width = max((len(value) for _, value, _ in rows), default=0)
    for name, value, origin in rows:
        yield f"  {name:<9}{value:<{width}}  from {origin}"
    if not rows:
        yield "  It asks for no resources: the back end's defaults hold."


def _files(job: Job, shown: dict[bytes, str]) -> Iterator[str]:
    for name, content in job.files.items():
        title = f"  {shlex.quote(name)}"
        if content in shown:
            yield f"{title}: the same as for {shown[content]}"
        elif b"\0" in content or len(content) > _LONGEST_FILE:
            yield f"{title}: {units.format_size(len(content))}, not shown"
        else:
            shown[content] = job.name
            yield f"{title}:\n{_quoted(content.decode(errors='replace'))}"


def _quoted(text: str) -> str:
    return textwrap.indent(text.removesuffix("\n"), "    ")
