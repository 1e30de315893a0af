"""A dry run: the jobs that a SUBMIT job would start, found without changing anything."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, cast

import attrs

from bfsubmit.bfabric.client import Client
from bfsubmit.bfabric.entities import Entity, ExternalJob, Workunit
from bfsubmit.bfabric.soap import Soap
from bfsubmit.errors import BfsubmitError, ConfigError, Refusal
from bfsubmit.execution.job import Job
from bfsubmit.flow import intake, planning
from bfsubmit.flow.planning import Plan, Planner
from bfsubmit.flow.site import Exit, Site
from bfsubmit.flow.targets import Targets
from bfsubmit.slicing import sliced

_EXECUTABLES_A_QUERY = 30
"""So that their jobs fit on one page: a last page of one job would count as a single read."""


@attrs.frozen(kw_only=True)
class Rehearsal:
    submit: ExternalJob
    plan: Plan
    external: dict[str, list[ExternalJob]]
    """By key. It is empty for a job whose external job is yet to be created."""

    def passed_over(self, job: Job) -> str | None:
        """The status in B-Fabric for which the job would not be started."""
        statuses = {external.status for external in self.external[job.key]}
        return "running" if "running" in statuses else "done" if statuses == {"done"} else None

    def bound(self, job: Job) -> Job:
        external = self.external[job.key]
        return planning.bound(job, external[0].id if external else 0)


def rehearse(site: Site, job_id: int, executor: str | None) -> Rehearsal:
    """From here on the site's client only reads, in hooks too."""
    client = site.client
    client.soap = cast(Soap, _OnlyReads(client.soap))
    # B-Fabric writes to the log of a job that a read finds alone, so every read has company.
    latest = _latest_jobs(client)
    company = [job for job in latest.values() if job.id != job_id][:2]
    submit = latest.get(job_id) or client.jobs(id=[job_id, *(j.id for j in company)]).get(job_id)
    if submit is None:
        raise ConfigError(intake.missing(site, job_id).message)
    workunit = _workunit_of(site, submit)
    plan = Planner(site, site.load_config(None), workunit, executor).plan()
    if not plan.jobs:
        raise Refusal("The workunit has no executables, and the submitter built no job.")
    targets = Targets(client, workunit, _jobs_of(client, workunit, [submit, *company[:1]]))
    return Rehearsal(
        submit=submit, plan=plan, external={j.key: targets.of(j.key) for j in plan.jobs}
    )


def batches(rehearsal: Rehearsal) -> list[list[Job]]:
    """The jobs that would be submitted, with like ones together, by stage."""
    like = defaultdict(list)
    for job in sorted(rehearsal.plan.jobs, key=lambda job: job.stage):
        if job.refusal is None and not rehearsal.passed_over(job):
            like[job.stage, job.resources, job.label].append(rehearsal.bound(job))
    return list(like.values())


def _workunit_of(site: Site, submit: ExternalJob) -> Workunit:
    if submit.client_class.lower() != "workunit":
        raise ConfigError(f"External job {submit.id} does not belong to a workunit.")
    # Under this status it is neither turned away nor passed over as finished.
    accepted = intake.accept(site, attrs.evolve(submit, status="submitted"))
    if isinstance(accepted, Exit):
        raise ConfigError(accepted.message)
    if workunit := accepted.workunit or site.client.workunit(accepted.workunit_id):
        return workunit
    raise Refusal(f"Workunit {submit.client_id} is deleted, or the submitter may not read it.")


def _latest_jobs(client: Client) -> dict[int, ExternalJob]:
    reply = client.soap.call("externaljob", "read", {"query": {}, "page": 1}, repeatable=True)
    return {entity.id: ExternalJob.of(entity) for entity in Entity(reply).many("externaljob")}


def _jobs_of(
    client: Client, workunit: Workunit, company: list[ExternalJob]
) -> dict[int, ExternalJob]:
    ids = [executable.id for executable in workunit.executables]
    found: dict[int, ExternalJob] = {}
    for some in sliced(ids, _EXECUTABLES_A_QUERY):
        found |= client.jobs(
            cliententityid=[job.client_id for job in company],
            executableid=[
                *some,
                *(job.executable_id for job in company if job.executable_id),
            ],
        )
    ours = ("workunit", workunit.id)
    return {j.id: j for j in found.values() if (j.client_class.lower(), j.client_id) == ours}


class _OnlyReads:
    def __init__(self, soap: Soap) -> None:
        self._soap = soap

    def __getattr__(self, name: str) -> Any:
        return getattr(self._soap, name)

    def call(self, endpoint: str, operation: str, fields: Mapping[str, Any], **options: Any) -> Any:
        if not operation.startswith("read"):
            raise BfsubmitError(
                f"The dry run stops here, because a hook wants to {operation} a {endpoint}."
            )
        return self._soap.call(endpoint, operation, fields, **options)
