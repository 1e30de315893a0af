"""Slurm, through sbatch, squeue, sacct and scancel."""

import functools
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import attrs

from bfsubmit import units
from bfsubmit.errors import BfsubmitError, Refusal
from bfsubmit.execution.executor import Attempt, Directives, Phase, Status, Submission
from bfsubmit.execution.job import Resources
from bfsubmit.execution.outcome import Cause
from bfsubmit.execution.workspace import Record
from bfsubmit.executors import slurm_options, slurm_states
from bfsubmit.executors.scheduler import Option, Row, Scheduler, indexes

_NAMES_A_FILTER = 200
# The name comes last, because that of another job may hold any character.
_COLUMNS = "JobArrayID:|,State:|,exit_code:|,RestartCnt:|,BatchHost:|,Partition:|,Reason:|,Name:"
_LISTED = re.compile(r"^(\d+(?:_(\d+))?)\|(.*)\|([\w-]+) *$", re.MULTILINE)
_ACCOUNTED = re.compile(
    rf"^\d+(?:_\[?([\d,:-]+)\]?)?\|(.+)\|({slurm_states.EXIT_CODE})\|(.*)\|([\w-]+)$", re.MULTILINE
)
_LOG = "slurm.log"
_OVER_MEMORY = re.compile(r"exceeded (virtual )?memory limit \(.*?\)")
_NO_ACCOUNTING = "accounting storage is disabled"


@attrs.frozen(kw_only=True, slots=False)
class Slurm(Scheduler):
    """Slurm, with or without accounting."""

    name: ClassVar[str] = "slurm"
    title: ClassVar[str] = "Slurm"
    variables = ("SLURM_CONF", "SLURM_CONF_SERVER")
    index_variable = "SLURM_ARRAY_TASK_ID"
    id_variable = "SLURM_JOB_ID"
    id_pattern = r"(\d+)(?:;\S+)?"
    task_pattern = "{job}_{index}"
    tasks_share_id = False
    deferred_pattern = (
        r"(Max|Grp)SubmitJob|retrying|temporarily unavailable|Invalid job array spec"
        r"|connect(ion)? failure|standby mode|inactive or drain|submissions disabled"
        r"|Rate limit exceeded|MaxJobCount|I/O error writing script"
    )
    unclear_pattern = (
        r"timed out|Zero Bytes|(send|receive|shutdown) failure|Connection reset"
        r"|missing socket|Unexpected message|Connection forced closed|shutting down"
    )
    directive_pattern = r"^#SBATCH[ \t]+(.*)"
    dropped_settings = slurm_options.DROPPED
    refused_settings = slurm_options.REFUSED

    @functools.cached_property
    def max_batch(self) -> int:
        config = self.output(["scontrol", "show", "config"])
        # MaxArraySize is one above the highest index, and ours count from 1.
        limits = [int(size) - 1 for size in re.findall(r"MaxArraySize += (\d+)", config)]
        limits += map(int, re.findall(r"max_array_tasks=(\d+)", config))
        return max(1, min(limits, default=1000))

    def submit_command(self, submission: Submission) -> Sequence[str]:
        # Our own environment is minimal. --export=NONE would run a login, and break srun.
        command = ["sbatch", "--parsable", f"--job-name={submission.name}", "--export=ALL"]
        task = "%a" if submission.size > 1 else "1"
        log = f"{submission.folder.replace('%', '%%')}/{task}/{_LOG}"
        # A backslash turns the patterns of a path off, and cannot itself be escaped.
        command += ["--output=/dev/null" if "\\" in log else f"--output={log}"]
        command += ["--no-requeue", "--ignore-pbs", "--chdir=/"]
        command += [f"--array=1-{submission.size}"] if submission.size > 1 else []
        return command + self.requests(submission.resources)

    def submit_launcher(self) -> Sequence[str]:
        return ["sh", "-c", Path(__file__).with_name("slurm_submit.sh").read_text(), "sh"]

    def requests(self, resources: Resources) -> list[str]:
        """The options that ask for these resources."""
        tasks, cpus = slurm_options.tasks(resources.flags), resources.cpus
        if cpus and cpus % tasks:
            raise Refusal(f"{cpus} CPUs cannot be shared among {tasks} tasks: ask for a multiple.")
        memory = resources.memory and f"{units.mebibytes(resources.memory)}M"
        values = {
            "partition": resources.queue,
            "account": resources.account,
            "nodelist": resources.nodelist,
            "cpus-per-task": cpus and cpus // tasks,
            "mem-per-cpu" if resources.memory_per_cpu else "mem": memory,
            "time": resources.time and math.ceil(resources.time.total_seconds() / 60),
        }
        ours = [[f"--{name}={value}"] for name, value in values.items() if value]
        return slurm_options.with_gpus(self.flags(resources, ours), resources.gpus)

    def options(self, words: Sequence[str]) -> Iterable[Option]:
        return slurm_options.options(words)

    def directive_lines(self, text: str) -> Iterable[str]:
        # sbatch reads no further than the first command.
        return super().directive_lines(re.split(r"(?m)^[ \t]*[^#\s]", text, maxsplit=1)[0])

    def read_script(self, script: bytes) -> Directives:
        own = super().read_script(script)
        foreign = re.findall(r"(?m)^#(?:PBS|BSUB) +-.*", script.decode(errors="replace"))
        return attrs.evolve(own, dropped=(*own.dropped, *foreign))

    def read_flags(self, flags: Sequence[str]) -> Directives:
        own = super().read_flags(flags)
        resources = slurm_options.totalled(own.resources)
        # With no --error, errors go where the output goes.
        return attrs.evolve(own, resources=resources, stderr=own.stderr or own.stdout)

    def cancel_command(self, ids: Sequence[str]) -> Sequence[str]:
        return ["scancel", *ids]

    def awaits_verdict(self, record: Record) -> bool:
        # A script can exit with 0 after one of its children was killed for memory.
        return True

    def poll(self, attempts: Sequence[Attempt]) -> Mapping[str, Status]:
        statuses = dict(super().poll(attempts))
        # Where no cgroup enforces memory, only Slurm's log tells a memory kill from any other.
        logs = {f"{key}/{_LOG}": key for key, s in statuses.items() if s.cause is Cause.KILLED}
        for path, end in (self.workspace.read(logs, 2000) if logs else {}).items():
            if found := _OVER_MEMORY.search(end.data.decode("latin-1")):
                key = logs[path]
                statuses[key] = attrs.evolve(statuses[key], cause=Cause.MEMORY, reason=found[0])
        return statuses

    def listing(self, attempts: Sequence[Attempt]) -> Iterator[Row]:
        names = {attempt.name for attempt in attempts}
        unlisted = {(attempt.name, attempt.index): attempt for attempt in attempts}
        command = ["squeue", "--me", "--all", "--array", "--states=all", "-h", "-O", _COLUMNS]
        command += (
            [f"--name={','.join(sorted(names))}"] if 0 < len(names) <= _NAMES_A_FILTER else []
        )
        rows = _LISTED.findall(self.output(command))
        # An array whose last pending task was cancelled leaves a row with no index.
        arrays = {name for _, index, _, name in rows if index}
        arrays |= {attempt.name for attempt in attempts if "_" in attempt.native_id}
        for task, index, columns, name in rows:
            if (index or name not in arrays) and unlisted.pop((name, int(index or 1)), None):
                yield Row(name, int(index or 1), slurm_states.listed(task, columns))
        # A task that is cancelled while pending leaves no trace, here or in the accounting.
        known = arrays.intersection(name for *_, name in rows)
        vanished = {a.id: a for a in unlisted.values() if a.name in known and a.started is None}
        for key, record in self.workspace.records(vanished).items():
            if not record.claimed and vanished[key].accepted:
                status = Status(Phase.ENDED, cause=Cause.CANCELLED, reason="removed from the queue")
                yield Row(vanished[key].name, vanished[key].index, status)

    def accounting(self, attempts: Sequence[Attempt]) -> Iterator[Row]:
        command = ["sacct", "-X", "-n", "-P", "-o", "JobID,State,ExitCode,NodeList,JobName"]
        if all(attempt.native_id for attempt in attempts):
            command += ["-j", ",".join({a.native_id.partition("_")[0] for a in attempts})]
        else:
            age = math.ceil(time.time() - min(attempt.submitted for attempt in attempts))
            command += [
                "-S",
                f"now-{max(age, 0) + 600}",
                "--name",
                ",".join({a.name for a in attempts}),
            ]
        try:
            done = self.run(command)
        except BfsubmitError:
            return
        if _NO_ACCOUNTING in done.stderr:
            # There is no verdict to wait for.
            yield from (Row(a.name, a.index, Status(Phase.ENDED)) for a in attempts if a.accepted)
        arrays = {attempt.name for attempt in attempts if "_" in attempt.native_id}
        for tasks, state, exit_code, node, name in _ACCOUNTED.findall(done.stdout):
            status = slurm_states.accounted(state, exit_code, node)
            if status and (tasks or name not in arrays):
                yield from (Row(name, index, status) for index in indexes(tasks))

    def check(self) -> Sequence[str]:
        super().check()
        done = self.run(["sacct", "-X", "-n", "-S", "now"])
        if not done.status:
            return ()
        return (
            f"sacct does not work ({done.complaint}). A memory kill, time-out or node failure "
            "is named as such only while squeue remembers the job (MinJobAge).",
        )
