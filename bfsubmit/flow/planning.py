"""From a workunit to complete jobs (steps 7 to 9). Nothing here is saved or submitted."""

import functools
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from bfsubmit import units
from bfsubmit.bfabric.credentials import ENVIRONMENT
from bfsubmit.bfabric.entities import Workunit
from bfsubmit.config import Config, Limits
from bfsubmit.conversion import structure, unknown, unstructure
from bfsubmit.errors import ConfigError, Refusal
from bfsubmit.execution import registry
from bfsubmit.execution.executor import Directives, Executor
from bfsubmit.execution.job import Job, Resources
from bfsubmit.flow import scripts
from bfsubmit.flow.choice import executor_for
from bfsubmit.flow.site import Site
from bfsubmit.hooks import EXTERNAL_JOB_ID
from bfsubmit.parameters import read_parameters

MAX_JOBS = 20_000
STAND_IN = "bfsubmit-job-"
"""Begins the name of an executable that stands for a job which a hook built."""

Layers = tuple[tuple[str, Resources], ...]
"""Resources with their origins, lowest first."""


@attrs.frozen(kw_only=True)
class Plan:
    workunit: Workunit
    executor: Executor | None
    jobs: list[Job]
    layers: dict[str, Layers] = attrs.field(factory=dict)
    """For each job's key, what its resources were merged from."""
    remarks: list[str] = attrs.field(factory=list)
    """For the SUBMIT job's log."""


def origins(layers: Layers) -> dict[str, str]:
    """Where each setting came from."""
    return {name: origin for origin, resources in layers for name in resources.given()}


def own_executables(workunit: Workunit) -> Workunit:
    real = (e for e in workunit.executables if not e.name.startswith(STAND_IN))
    return attrs.evolve(workunit, executables=tuple(real))


def refused_plan(workunit: Workunit, reason: str) -> Plan:
    jobs = [titled(Job(key=e.key, refusal=reason)) for e in own_executables(workunit).executables]
    return Plan(workunit=workunit, executor=None, jobs=jobs)


def titled(job: Job) -> Job:
    found = re.fullmatch(r"executable-(\d+)", job.key)
    return attrs.evolve(job, title=f"Executable {found[1]}") if found and not job.title else job


def bound(job: Job, job_id: int) -> Job:
    """The job, told the id of its external job."""
    argv = [str(job_id) if word == EXTERNAL_JOB_ID else word for word in job.argv]
    environment = job.environment | {"EXTERNALJOB_ID": str(job_id)}
    return attrs.evolve(job, argv=argv, environment=environment)


class Planner:
    """Raises `Refusal` or `ConfigError` for what stops all jobs. A bad job only refuses itself."""

    def __init__(
        self, site: Site, config: Config, workunit: Workunit, executor: str | None
    ) -> None:
        wishes = read_parameters(site.hooks.parameters, workunit.raw_parameters)
        self._site = site
        self._workunit = attrs.evolve(own_executables(workunit), parameters=wishes.values)
        self._tables = config.for_application(workunit.application.id, workunit.application.name)
        self._executor = executor_for(site, config, self._workunit, executor)
        self._remarks = dict.fromkeys(wishes.remarks)
        self._layers: dict[str, Layers] = {}
        defaults = self._executor.site_defaults()
        self._site_directives = [defaults]
        # An application's own count stands.
        if defaults.retry_count is not None and self._tables.retry.count == config.retry.count:
            retry = attrs.evolve(self._tables.retry, count=defaults.retry_count)
            self._tables = attrs.evolve(self._tables, retry=retry)
        self._below: Layers = (
            ("the declared default", wishes.defaults),
            *self._configured("[resources]", config.resources),
            (f"the {self._executor.title} settings", defaults.resources),
            *self._configured("the application's [resources]", self._tables.resources),
        )
        self._above: Layers = (("the workunit's parameter", wishes.resources),)
        _check_limits(self._above, self._tables.limits)

    def plan(self) -> Plan:
        built = list(itertools.islice(self._site.hooks.jobs(self._workunit), MAX_JOBS + 1))
        if len(built) > MAX_JOBS:
            raise Refusal(f"The workunit has more than {MAX_JOBS} jobs, which is the limit.")
        jobs: dict[str, Job] = {}
        for position, job in enumerate(map(titled, built)):
            if job.key in jobs:
                raise Refusal(f'The submitter built two jobs with the key "{job.key}".')
            if self._tables.job.in_order:
                job = attrs.evolve(job, stage=position)
            try:
                jobs[job.key] = job if job.refusal is not None else self._complete(job)
            except Refusal as refusal:
                jobs[job.key] = attrs.evolve(job, files={}, refusal=str(refusal))
        # What the journal cannot hold must fail now, before anything is set to running.
        registry.from_spec(_through_json(registry.spec_of(self._executor)))
        for job in jobs.values():
            structure(_through_json(unstructure(attrs.evolve(job, files={}))), Job, job.name)
        return Plan(
            workunit=self._workunit,
            executor=self._executor,
            jobs=list(jobs.values()),
            layers=self._layers,
            remarks=list(self._remarks),
        )

    def _configured(self, origin: str, resources: Resources) -> Iterator[tuple[str, Resources]]:
        try:
            directives = self._executor.read_flags([self._filled(flag) for flag in resources.flags])
        except Refusal as refusal:
            raise ConfigError(f"{origin} flags: {refusal}") from None
        self._site_directives.append(directives)
        self._note_dropped(directives)
        account = resources.account and self._filled(resources.account)
        yield f"{origin} flags", directives.resources
        yield origin, attrs.evolve(resources, account=account, flags=())

    def _filled(self, text: str) -> str:
        """Only ids are offered, so that no user's text can reach a flag."""
        ids = {
            "workunit.id": self._workunit.id,
            "container.id": self._workunit.container.id,
            "application.id": self._workunit.application.id,
        }

        def fill(match: re.Match[str]) -> str:
            if match[1] not in ids:
                raise ConfigError(f"resources: {unknown('placeholder', match[1], list(ids))}.")
            return str(ids[match[1]])

        return re.sub(r"(?<!\$)\{([\w.]+)\}", fill, text)

    def _note_dropped(self, directives: Directives) -> None:
        for option in directives.dropped:
            self._remarks[f'Dropped the option "{option}": the submitter decides that.'] = None

    def _complete(self, job: Job) -> Job:
        settings, limits = self._tables.job, self._tables.limits
        files, interpreter, own = job.files, (), Directives()
        if (name := job.argv[0].removeprefix("./")) in files:
            files = files | {name: scripts.mend(files[name])}
            interpreter = scripts.interpreter_for(name, files[name], settings.interpreter)  # type: ignore[assignment]
            job = attrs.evolve(job, argv=(f"./{name}", *job.argv[1:]))
            own = self._executor.read_script(files[name])
            self._note_dropped(own)
        layers = (*self._below, ("the script", own.resources), ("the submitter", job.resources))
        layers += self._above
        directives = [*self._site_directives, own]
        retry = self._tables.retry if job.retry == attrs.fields(Job).retry.default else job.retry
        job = attrs.evolve(
            job,
            argv=(*interpreter, *job.argv),
            files=files,
            resources=_check_limits(layers, limits),
            environment=self._environment(job, directives),
            retry=attrs.evolve(
                retry,
                max_memory=min(filter(None, [limits.memory, retry.max_memory]), default=None),
                max_time=min(filter(None, [limits.time, retry.max_time]), default=None),
            ),
            label=f"WU{self._workunit.id}",
            setup=settings.setup + job.setup,
            launcher=job.launcher or settings.launcher,
            login_shell=job.login_shell or settings.login_shell,
            **{path: _last([*directives, job], path) for path in ("stdout", "stderr", "directory")},
        )
        adjusted = self._site.hooks.adjust(self._workunit, job)
        if not isinstance(adjusted, Job) or adjusted.key != job.key:
            raise TypeError("adjust() must return the job, with its key unchanged")
        if adjusted.resources != job.resources:
            before, after = job.resources.given(), adjusted.resources.given()
            changed = {key: value for key, value in after.items() if before.get(key) != value}
            layers += (("adjust()", Resources(**changed)),)
        self._layers[job.key] = layers
        return adjusted

    def _environment(self, job: Job, directives: Sequence[Directives]) -> dict[str, str]:
        environment = dict(self._tables.job.environment)
        for source in directives:
            environment |= source.environment
        environment |= job.environment | {"WORKUNIT_ID": str(self._workunit.id)}
        if name := self._site.client.credentials.environment:
            environment[ENVIRONMENT] = name
        return environment


def _through_json(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _last(sources: Sequence[Directives | Job], name: str) -> Any:
    return next(filter(None, (getattr(source, name) for source in reversed(sources))), None)


@functools.lru_cache(maxsize=64)
def _check_limits(layers: Layers, limits: Limits) -> Resources:
    """The merged resources, if the site allows them."""
    merged = functools.reduce(lambda lower, layer: layer[1].over(lower), layers, Resources())
    amounts: dict[str, tuple[Any, Any, Any]] = {
        "memory": (merged.total_memory, limits.memory, units.format_size),
        "time": (merged.time, limits.time, units.format_duration),
        "cpus": (merged.cpus, limits.cpus, str),
        "gpus": (merged.gpus, limits.gpus, str),
    }
    for name, (asked, limit, shown) in amounts.items():
        if asked is not None and limit is not None and asked > limit:
            raise Refusal(
                f"The {name} setting of {shown(asked)}, from {origins(layers)[name]}, "
                f"is over this site's limit: ask for at most {shown(limit)}."
            )
    if limits.queues and merged.queue and not set(merged.queue.split(",")) <= set(limits.queues):
        raise Refusal(
            f'The queue "{merged.queue}", from {origins(layers)["queue"]}, is not allowed: '
            f"choose one of {', '.join(limits.queues)}."
        )
    return merged
