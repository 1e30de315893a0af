"""The grids that read JDL: gLite's WMS, the LCG resource broker, and DIRAC."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

from bfsubmit import units
from bfsubmit.execution.host import Completed
from bfsubmit.execution.job import Resources
from bfsubmit.executors.grid.profile import (
    ARCHIVE,
    OUTPUTS,
    Profile,
    Sighting,
    Stage,
    blocks,
    wall_minutes,
)
from bfsubmit.executors.grid.requirements import classad_expression, dirac_settings


class Glite(Profile):
    # The client also prints its service's address, but never alone on a line.
    id_pattern = r"(?s)identifier.*?^[ -]*(https://\S+)[ \r]*$"
    deferred_pattern = r"Unable to (find any endpoint|connect|contact)|Connection refused"
    stages: ClassVar = {
        "running": Stage.RUNNING,
        **dict.fromkeys(("done(success)", "done(exitcode!=0)", "done", "cleared"), Stage.DONE),
        **dict.fromkeys(("done(failed)", "done(cancelled)", "aborted", "cancelled"), Stage.FAILED),
    }

    def description(self, name: str, resources: Resources, requirements: Sequence[str]) -> str:
        conditions = [f"({classad_expression(requirement)})" for requirement in requirements]
        if minutes := wall_minutes(resources):
            conditions.append(f"other.GlueCEPolicyMaxWallClockTime >= {minutes}")
        if memory := resources.total_memory:
            conditions.append(f"other.GlueHostMainMemoryRAMSize >= {units.mebibytes(memory)}")
        cpus = resources.cpus if resources.cpus != 1 else None
        settings = {
            "VirtualOrganisation": self.vo and f'"{self.vo}"',
            "RetryCount": "0",
            "ShallowRetryCount": "0",
            "CpuNumber": cpus,
            "SMPGranularity": cpus,
            "Requirements": " && ".join(conditions),
        }
        return _jdl(name, settings)

    def submit_command(self, description: str) -> list[str]:
        return ["glite-wms-job-submit", "-a", description]

    def status_command(self, ids: Sequence[str]) -> list[str]:
        return ["glite-wms-job-status", "--noint", *ids]

    def fetch_command(self, job_id: str, folder: str) -> list[str]:
        return ["glite-wms-job-output", "--noint", "--nosubdir", "--dir", folder, job_id]

    def cancel_command(self, ids: Sequence[str]) -> list[str]:
        return ["glite-wms-job-cancel", "--noint", *ids]

    def sightings(self, done: Completed, ids: Sequence[str]) -> Iterator[Sighting]:
        for job_id, fields in blocks(done.stdout, r"Status info for the Job *:"):
            if state := fields.get("current status"):
                reason = ": ".join(filter(None, (state, fields.get("status reason"))))
                site = fields.get("destination", "").partition(":")[0]
                yield Sighting(job_id, self.stage(state), reason, site)
        purged = r"(https://\S+)\s+.*no matching jobs found"
        for job_id in re.findall(purged, f"{done.stdout}\n{done.stderr}"):
            yield Sighting(job_id, Stage.GONE)


class Lcg(Glite):
    def submit_command(self, description: str) -> list[str]:
        return ["edg-job-submit", "--noint", *(["--vo", self.vo] if self.vo else []), description]

    def status_command(self, ids: Sequence[str]) -> list[str]:
        return ["edg-job-status", "--noint", *ids]

    def fetch_command(self, job_id: str, folder: str) -> list[str]:
        return ["edg-job-get-output", "--noint", "--dir", folder, job_id]

    def cancel_command(self, ids: Sequence[str]) -> list[str]:
        return ["edg-job-cancel", "--noint", *ids]


class Dirac(Profile):
    id_pattern = r"^JobID *= *(\d+)[ \r]*$"
    deferred_pattern = r"Can(no|')t (get URL|connect)|Connection refused"
    stages: ClassVar = {
        # A stalled job can resume, and a completed one is still handing in its output.
        **dict.fromkeys(("running", "stalled", "completing", "completed"), Stage.RUNNING),
        "done": Stage.DONE,
        **dict.fromkeys(("failed", "killed", "deleted"), Stage.FAILED),
    }

    def description(self, name: str, resources: Resources, requirements: Sequence[str]) -> str:
        cpus = resources.cpus if resources.cpus != 1 else None
        settings = {"JobName": f'"{name}"', "NumberOfProcessors": cpus}
        for requirement in requirements:
            settings.update(dirac_settings(requirement))
        return _jdl(name, settings)

    def submit_command(self, description: str) -> list[str]:
        return ["dirac-wms-job-submit", description]

    def status_command(self, ids: Sequence[str]) -> list[str]:
        return ["dirac-wms-job-status", *ids]

    def fetch_command(self, job_id: str, folder: str) -> list[str]:
        return ["dirac-wms-job-get-output", "--Dir", folder, job_id]

    def cancel_command(self, ids: Sequence[str]) -> list[str]:
        return ["dirac-wms-job-kill", *ids]

    def sightings(self, done: Completed, ids: Sequence[str]) -> Iterator[Sighting]:
        lines = dict(re.findall(r"(?m)^JobID=(\d+)(.*)", done.stdout))
        for job_id, line in lines.items():
            fields = dict(re.findall(r"(\w+)=([^;]*);", line))
            if state := fields.get("Status"):
                reason = ": ".join(filter(None, (state, fields.get("MinorStatus"))))
                yield Sighting(job_id, self.stage(state), reason, fields.get("Site", ""))
        # DIRAC passes over an unknown id in silence.
        if not done.status and (lines or not (done.stdout + done.stderr).strip()):
            yield from (Sighting(job_id, Stage.GONE) for job_id in ids if job_id not in lines)


def _jdl(name: str, settings: Mapping[str, object]) -> str:
    """Arguments and environment are in the sandbox, so no text here needs escaping."""
    basics = {
        "Executable": f'"{name}.sh"',
        "StdOutput": '"std.out"',
        "StdError": '"std.err"',
        "InputSandbox": _list([f"sh/{name}.sh", ARCHIVE]),
        "OutputSandbox": _list(OUTPUTS),
    }
    lines = (f"  {key} = {value};\n" for key, value in {**basics, **settings}.items() if value)
    return f"[\n{''.join(lines)}]\n"


def _list(texts: Iterable[str]) -> str:
    return "{" + ", ".join(f'"{text}"' for text in texts) + "}"
