"""The files of a submission: the wrapper, and for each task its settings and the job's files."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from shlex import quote

from bfsubmit import units
from bfsubmit.execution.job import Job

WRAPPER = "wrapper.sh"
_PATH_VARIABLES = {
    "${JOB_ID}": '"$bf_id"',
    "${JOB_NAME}": '"$bf_name"',
    "${TASK_ID}": '"$bf_index"',
    "${HOSTNAME}": '"$bf_node"',
    "${USER}": '"$(id -un)"',
    "${HOME}": '"$HOME"',
}


def submission_files(jobs: Sequence[Job], *, contained: bool) -> dict[str, bytes]:
    """Paths within the submission's folder, with their contents. Tasks count from 1."""
    files = {WRAPPER: _wrapper()}
    for index, job in enumerate(jobs, 1):
        script = task_script(job, contained=contained)
        files[f"{index}/task.sh"] = script.encode(errors="surrogateescape")
        files |= {f"{index}/work/{name}": content for name, content in job.files.items()}
    return files


def task_script(job: Job, *, contained: bool) -> str:
    """What the wrapper sources. Every value is quoted; only `job.setup` is shell code."""
    limit = job.resources.time if contained else None
    settings = {
        "stdout": job.stdout and _path(job.stdout),
        "stderr": job.stderr and _path(job.stderr),
        "seconds": limit and units.whole_seconds(limit),
        "login": job.login_shell and "yes",
        "contained": contained and "yes",
    }
    enter = [] if job.files else ['mkdir -p "$bf_task/work"']
    enter += ['cd "$bf_task/work"']
    enter += [f"cd -- {_path(job.directory)}"] if job.directory else []
    payload = [f"export {name}={quote(value)}" for name, value in job.environment.items()]
    payload += [f"eval {quote(line)} || exit" for line in job.setup]
    payload += ["exec " + " ".join(_argument(word, job) for word in job.launcher + job.argv)]
    lines = [f"bf_{name}={value}" for name, value in settings.items() if value]
    lines += [f"enter() {{ {' && '.join(enter)}; }}"]
    lines += ["payload() {", *(f"    {line}" for line in payload), "}"]
    return "\n".join(lines) + "\n"


def _argument(word: str, job: Job) -> str:
    if job.directory and word.startswith("./") and word[2:] in job.files:
        return '"$bf_task/work/"' + quote(word[2:])
    return quote(word)


def _path(path: str) -> str:
    parts = filter(None, re.split(r"(\$\{\w+\})", path))
    return "".join(_PATH_VARIABLES.get(part) or quote(part) for part in parts)


@functools.cache
def _wrapper() -> bytes:
    return Path(__file__).with_name(WRAPPER).read_bytes()
