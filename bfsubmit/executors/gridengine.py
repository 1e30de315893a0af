"""Grid Engine, through qsub, qstat, qacct and qdel."""

import re
import shlex
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import attrs

from bfsubmit import units
from bfsubmit.errors import BfsubmitError, Unavailable
from bfsubmit.execution.executor import Attempt, Phase, Status, Submission
from bfsubmit.execution.job import Resources
from bfsubmit.execution.outcome import Cause
from bfsubmit.execution.workspace import Record
from bfsubmit.executors import gridengine_options
from bfsubmit.executors.scheduler import Option, Row, Scheduler, indexes, unknown_state

_EXPLAINED_AT_ONCE = 20
_EXPLAINED_AFTER = 10
# qacct's `failed` codes. 12 to 16 are faults in what runs after the job, such as the epilog.
_CAUSES = {
    str(code): cause
    for cause, codes in {
        None: (0, *range(12, 17)),
        Cause.NOT_STARTED: (*range(1, 12), *range(26, 30), *range(31, 37), 38),
        Cause.NODE: range(18, 22),
        Cause.PREEMPTED: (24, 25),
    }.items()
    for code in codes
}
# Univa's releases have a code for each limit, and name the limit in its words.
_LIMITS = {Cause.TIME: "enforced h_rt limit", Cause.MEMORY: "enforced (h_vmem|h_rss|memory) limit"}


@attrs.frozen(kw_only=True, slots=False)
class GridEngine(Scheduler):
    """Sun, Son of, Univa and Open Grid Engine."""

    name: ClassVar[str] = "gridengine"
    title: ClassVar[str] = "Grid Engine"
    variables = ("SGE_ROOT", "SGE_CELL", "SGE_CLUSTER_NAME", "SGE_QMASTER_PORT", "SGE_EXECD_PORT")
    index_variable = "SGE_TASK_ID"
    id_variable = "JOB_ID"
    id_pattern = r"(\d+)(?:\.\d+-\d+:\d+)?"
    deferred_pattern = (
        r"unable to (send message to|contact) qmaster|[Oo]nly \d+ jobs|more than \d+ tasks"
    )
    unclear_pattern = r"failed receiving gdi|[Tt]ime ?out|timed out|reading answer list"
    directive_pattern = r"^#\$[ \t]*(-.*)"
    dropped_settings = gridengine_options.DROPPED
    refused_settings = gridengine_options.REFUSED

    memory_resource: str = "h_vmem"
    """The complex that memory is requested as. Grid Engine counts it for each slot."""
    gpu_resource: str = "gpu"
    parallel_environment: str = "smp"
    """Used for jobs with several CPUs, unless a `-pe` option names another."""

    @property
    def max_batch(self) -> int:
        return 75_000

    def submit_command(self, submission: Submission) -> Sequence[str]:
        # The wrapper keeps the logs: a log path that qsub cannot open would end in Eqw.
        command = ["qsub", "-terse", "-N", submission.name, "-r", "n", "-C", "", "-b", "n"]
        # With -wd, a node that cannot see the folder says so. But a "$" in it would be expanded.
        folder = "/" if "$" in submission.folder else submission.folder
        command += ["-S", "/bin/sh", "-wd", folder, "-j", "y", "-o", "/dev/null"]
        command += ["-t", f"1-{submission.size}"] if submission.size > 1 else []
        return command + self.requests(submission.resources)

    def requests(self, resources: Resources) -> list[str]:
        """The options that ask for these resources."""
        own = self.read_flags(resources.flags).resources
        resources = attrs.evolve(resources.over(own), flags=own.flags)
        slots, ours = resources.cpus or 1, []
        given = [shlex.split(flag) for flag in resources.flags if flag.startswith("-pe ")]
        if slots > 1 or given:
            ours.append(["-pe", given[-1][1] if given else self.parallel_environment, str(slots)])
        memory = resources.total_memory
        limits = {
            self.memory_resource: memory and f"{units.mebibytes(memory / slots)}M",
            "h_rt": resources.time and units.whole_seconds(resources.time),
            self.gpu_resource: resources.gpus,
            # A space or a comma would begin another request.
            "hostname": "|".join(re.findall(r"[^,\s]+", resources.nodelist or "")),
        }
        ours += [["-l", f"{name}={value}"] for name, value in limits.items() if value]
        ours += [[f, v] for f, v in (("-q", resources.queue), ("-A", resources.account)) if v]
        return self.flags(resources, ours)

    def options(self, words: Sequence[str]) -> Iterable[Option]:
        return gridengine_options.options(words, self.memory_resource, self.gpu_resource)

    def directive_lines(self, text: str) -> Iterable[str]:
        return gridengine_options.with_soft_carried(super().directive_lines(text))

    def cancel_command(self, ids: Sequence[str]) -> Sequence[str]:
        return ["qdel", *ids]

    def awaits_verdict(self, record: Record) -> bool:
        return bool(record.stopped)

    def listing(self, attempts: Sequence[Attempt]) -> Iterator[Row]:
        from lxml import etree

        text = self.output(["qstat", "-xml", "-s", "prs", "-u", "$user"])
        try:
            document = text[text.find("<job_info") : text.rfind("</job_info>")] + "</job_info>"
            jobs = etree.fromstring(document).iter("job_list")
        except etree.XMLSyntaxError:
            raise Unavailable(f"qstat printed no job list: {text[:200]}") from None
        names = {attempt.name for attempt in attempts}
        fields = ("JB_name", "JB_job_number", "state", "tasks", "queue_name")
        listed = [[job.findtext(field, "") for field in fields] for job in jobs]
        ours = [job for job in listed if job[0] in names]
        patient = time.time() - _EXPLAINED_AFTER
        overdue = {a.name for a in attempts if a.submitted < patient}
        overdue -= {a.name for a in attempts if a.waiting}
        waiting = [job[1] for job in ours if "q" in job[2] and job[0] in overdue]
        broken = [job[1] for job in ours if "E" in job[2]]
        reasons = self._reasons(list(dict.fromkeys(broken + waiting[:_EXPLAINED_AT_ONCE])))
        for name, job_id, state, tasks, queue in ours:
            phase = _phase(state)
            reason = reasons.get((job_id, phase), "on hold" if "h" in state else "")
            cause = Cause.NOT_STARTED if phase is Phase.STUCK else None
            for index in indexes(tasks):
                task = f"{job_id}.{index}" if tasks else job_id
                yield Row(name, index, Status(phase, task, cause, reason, queue.partition("@")[2]))

    def accounting(self, attempts: Sequence[Attempt]) -> Iterator[Row]:
        # qacct reads the whole accounting file, so it is asked only about tasks with no record.
        records = self.workspace.records([attempt.id for attempt in attempts])
        unexplained = (
            a for a in attempts if records[a.id].exit_code is None or records[a.id].stopped
        )
        for name, attempt in {attempt.name: attempt for attempt in unexplained}.items():
            try:
                text = self.run(["qacct", "-j", name]).stdout
            except BfsubmitError:
                return
            for block in re.split(r"^=+$", text, flags=re.MULTILINE):
                fields = dict(re.findall(r"^(\w+) +(.*?) *$", block, re.MULTILINE))
                if fields.get("jobname") == name and "failed" in fields:
                    task = fields.get("taskid", "")
                    yield Row(
                        name, int(task) if task.isdecimal() else 1, _end(fields, attempt.resources)
                    )

    def _reasons(self, job_ids: Sequence[str]) -> dict[tuple[str, Phase], str]:
        text = self.run(["qstat", "-j", ",".join(job_ids)]).stdout if job_ids else ""
        reasons = {}
        for job_id, block in re.findall(r"(?ms)^job_number: +(\d+)(.*?)(?=^=+$|\Z)", text):
            if found := re.search(r"^error reason.*?: +(?:\S+ \S+ \[.*?\]: )?(.*)", block, re.M):
                reasons[job_id, Phase.STUCK] = found[1].strip()
            if found := re.search(r"^scheduling info: +(.*)", block, re.MULTILINE):
                reasons[job_id, Phase.QUEUED] = found[1].strip()
        return reasons


def _phase(state: str) -> Phase:
    if "E" in state:
        return Phase.STUCK
    if set(state) - set("dhqwrtRsST"):
        unknown_state(GridEngine.title, state)
    return Phase.QUEUED if "q" in state else Phase.RUNNING


def _end(fields: dict[str, str], resources: Resources) -> Status:
    code, _, words = fields["failed"].partition(" ")
    cause = _limit_reached(fields, resources) if code == "37" else _CAUSES.get(code, Cause.KILLED)
    cause = next((named for named, limit in _LIMITS.items() if re.search(limit, words)), cause)
    reason = f"{words.strip(' :')} (failed {code})".strip() if cause else ""
    return Status(Phase.ENDED, cause=cause, reason=reason, node=fields.get("hostname", ""))


def _limit_reached(fields: dict[str, str], resources: Resources) -> Cause:
    """One code stands for h_rt, h_cpu and h_vmem, be they the job's or the queue's."""
    seconds = re.match(r"\d+", fields.get("ru_wallclock", ""))
    if resources.time and seconds and int(seconds[0]) >= resources.time.total_seconds() - 1:
        return Cause.TIME
    peak = re.match(r"\d+(\.\d+)?[KMGT]", fields.get("maxvmem", ""))
    if resources.total_memory and peak and units.parse_size(peak[0]) > resources.total_memory * 0.9:
        return Cause.MEMORY
    return Cause.KILLED
