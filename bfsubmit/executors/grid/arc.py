"""NorduGrid ARC, which reads xRSL, through its REST interface."""

import re
from collections.abc import Iterator, Sequence
from typing import ClassVar

from bfsubmit import units
from bfsubmit.errors import Refusal
from bfsubmit.execution.host import Completed
from bfsubmit.execution.job import Resources
from bfsubmit.executors.grid.profile import ARCHIVE, Profile, Sighting, Stage, blocks, wall_minutes
from bfsubmit.executors.grid.requirements import xrsl_clauses


class Arc(Profile):
    suffix = "xrsl"
    id_pattern = r"^Job submitted with jobid: *(\S+)[ \r]*$"
    deferred_pattern = r"Failed to connect to"
    stages: ClassVar = {
        **dict.fromkeys(("running", "finishing"), Stage.RUNNING),
        "finished": Stage.DONE,
        **dict.fromkeys(("failed", "killed", "deleted"), Stage.FAILED),
    }

    def description(self, name: str, resources: Resources, requirements: Sequence[str]) -> str:
        if resources.queue and not re.fullmatch(r"[\w.-]+", resources.queue, re.ASCII):
            raise Refusal(f"The queue {resources.queue!r} is not one name, as ARC needs.")
        given = [clause for requirement in requirements for clause in xrsl_clauses(requirement)]
        cpus, memory = resources.cpus or 1, resources.total_memory
        ours = {
            "jobname": name,
            "executable": f"{name}.sh",
            "stdout": "std.out",
            "stderr": "std.err",
            "queue": resources.queue,
            "walltime": wall_minutes(resources),
            "memory": memory and units.mebibytes(memory / cpus),  # ARC counts it for each slot
            "count": cpus > 1 and cpus,
            "countpernode": cpus > 1 and cpus,
        }
        replaced = {key for key, operator, _ in given if operator == "="}
        clauses = [f'({key}="{v}")' for key, v in ours.items() if v and key not in replaced]
        clauses += [
            f'(inputfiles=("{name}.sh" "sh/{name}.sh")("{ARCHIVE}" "{ARCHIVE}"))',
            '(outputfiles=("claim" "")("exit" ""))',
            '(rerun="0")',
            *(f"({key}{operator}{value})" for key, operator, value in given),
        ]
        return "&\n" + "".join(f"{clause}\n" for clause in clauses)

    def submit_command(self, description: str) -> list[str]:
        # Below INFO, arcsub does not say why a job was refused.
        target = ["-C", self.computing_element, "-T", "arcrest", "-Q", "NONE"]
        return ["arcsub", "-j", self.job_list, "-d", "INFO", *target, description]

    def status_command(self, ids: Sequence[str]) -> list[str]:
        return ["arcstat", "-j", self.job_list, "-d", "WARNING", *ids]

    def fetch_command(self, job_id: str, folder: str) -> list[str]:
        return ["arcget", "-j", self.job_list, "-D", folder, job_id]

    def cancel_command(self, ids: Sequence[str]) -> list[str]:
        # A job that is also cleaned leaves the job list at once, while it may still be running.
        return ["arckill", "-j", self.job_list, "--keep", *ids]

    def renew_command(self, ids: Sequence[str]) -> list[str] | None:
        return ["arcrenew", "-j", self.job_list, *ids]

    def sightings(self, done: Completed, ids: Sequence[str]) -> Iterator[Sighting]:
        for job_id, fields in blocks(done.stdout, "Job:"):
            if (state := fields.get("state", "Undefined")) != "Undefined":
                reason = ": ".join(filter(None, (state, fields.get("job error"))))
                site = re.split("[/:]", job_id.partition("://")[2])[0]
                yield Sighting(job_id, self.stage(state), reason, site)
        # A job that is only missing from the client's own list may well be running.
        unknown = set(re.findall(r"(\S+) - 404 Job not found", done.stderr))
        for job_id in ids:
            if job_id.rpartition("/")[2] in unknown:
                yield Sighting(job_id, Stage.GONE)
