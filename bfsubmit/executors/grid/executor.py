"""Submits, follows and cancels grid jobs with the commands of a profile."""

import contextlib
import functools
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar, Self

import attrs
from attrs import converters, validators

from bfsubmit import units
from bfsubmit.errors import ConfigError, Refusal, Unavailable
from bfsubmit.execution.executor import (
    Accepted,
    Attempt,
    Deferred,
    Directives,
    Phase,
    Refused,
    Reply,
    Status,
    Submission,
    Unclear,
)
from bfsubmit.execution.host import Completed
from bfsubmit.execution.job import Resources
from bfsubmit.execution.outcome import Cause
from bfsubmit.executors.grid.arc import Arc
from bfsubmit.executors.grid.jdl import Dirac, Glite, Lcg
from bfsubmit.executors.grid.profile import Profile, Sighting, Stage
from bfsubmit.executors.grid.proxy import Proxy, read_proxy
from bfsubmit.executors.grid.sandbox import OUTPUT, RECEIPT, Sandbox, worker_script
from bfsubmit.executors.grid.settings import VO_NAME, GridType, given_settings
from bfsubmit.executors.hosted import Hosted
from bfsubmit.executors.paths import absolute_path
from bfsubmit.files import replace_file
from bfsubmit.slicing import sliced

_PROFILES: dict[GridType | None, type[Profile]] = {
    GridType.GLITE_WMS: Glite,
    GridType.LCG: Lcg,
    GridType.DIRAC: Dirac,
    GridType.ARC: Arc,
}
_FROM_GRID_CONF = ("grid_type", "vo", "storage_element", "computing_element", "requirements")
_CLIENT_VARIABLES = (
    *("X509_", "ARC_", "GLITE_", "GLOBUS_", "EDG_", "LCG_", "DIRAC", "VOMS_", "MYPROXY_SERVER"),
    *("LD_LIBRARY_PATH", "PYTHONPATH"),
)
_IDS_A_COMMAND = 200
_FETCH_PATIENCE = timedelta(hours=6)
_UNCLEAR = r"(?i)time ?out|timed out|connection (reset|closed|lost)|broken pipe|wrong response"
_CAUSES = {Cause.TIME: r"(?i)wall ?(time|clock)|cpu ?time", Cause.MEMORY: r"(?i)memory"}


@attrs.frozen(kw_only=True, slots=False)
class Grid(Hosted):
    """gLite WMS, LCG, DIRAC or ARC. An option that is left out is taken from `grid_conf`."""

    name: ClassVar[str] = "grid"
    title: ClassVar[str] = "grid"
    contained: ClassVar[bool] = True
    shares_claims: ClassVar[bool] = False

    grid_conf: str | None = attrs.field(default=None, converter=absolute_path)
    grid_type: GridType | None = attrs.field(default=None, converter=converters.optional(GridType))
    vo: str = attrs.field(default="", validator=validators.matches_re(f"|{VO_NAME}"))
    storage_element: str = ""
    """Jobs get it as `SE`."""
    computing_element: str = ""
    """Where ARC jobs go: a host or a URL."""
    requirements: str = ""
    """For jobs with no `Resources.flags`."""
    proxy: str | None = attrs.field(default=None, converter=absolute_path)
    """The default is `X509_USER_PROXY`, else `/tmp/x509up_uUID`. It is read anew each time."""
    min_proxy_time: timedelta = timedelta(hours=1)
    """With less than this left, nothing is submitted."""
    folder: str | None = attrs.field(default=None, converter=absolute_path)
    """Gets a lasting copy of each script, in `sh/`, and description, in `jdl/`."""
    poll_interval: timedelta = timedelta(seconds=60)
    command_timeout: timedelta = timedelta(minutes=5)

    @property
    def max_batch(self) -> int:
        return 1

    @property
    def place(self) -> str:
        return self.computing_element or str(self.grid_type)

    def settled(self, state_dir: Path) -> Self:
        given = self._given()
        gaps = {key: given[key] for key in _FROM_GRID_CONF if key in given}
        gaps = {key: value for key, value in gaps.items() if not getattr(self, key)}
        usual = os.environ.get("X509_USER_PROXY") or f"/tmp/x509up_u{os.getuid()}"
        grid = attrs.evolve(super().settled(state_dir), proxy=self.proxy or usual, **gaps)
        if grid.grid_type not in _PROFILES:
            kinds = ", ".join(map(str, _PROFILES))
            raise ConfigError(
                f"The grid type is {grid.grid_type or 'not set'}: give grid_type, or GRID in "
                f"grid_conf, as one of {kinds}. For DIANE, choose the pilot executor."
            )
        if grid.grid_type is GridType.ARC and not grid.computing_element:
            raise ConfigError("ARC needs computing_element, or CE in grid.conf.")
        try:
            grid.read_flags([grid.requirements] if grid.requirements else [])
        except Refusal as refusal:
            raise ConfigError(f"The default requirements: {refusal}") from None
        return grid

    def site_defaults(self) -> Directives:
        given = self._given()
        storage = {"SE": self.storage_element} if self.storage_element else {}
        return Directives(
            resources=Resources(time=given.get("timeout")),
            environment=storage | given.get("environment", {}),
            retry_count=given.get("retry_count"),
        )

    def read_flags(self, flags: Sequence[str]) -> Directives:
        self._profile.description("job", Resources(), flags)
        return super().read_flags(flags)

    def submit(self, submission: Submission) -> Reply:
        self._checked_proxy(self.min_proxy_time)
        sandbox = self._sandbox(submission.name)
        files = self._files(submission)
        try:
            sandbox.pack()
            self.workspace.put(submission.name, files)
            for path, content in files.items() if self.folder else ():
                copy = Path(str(self.folder), path)
                copy.parent.mkdir(parents=True, exist_ok=True)
                replace_file(copy, content, mode=0o644, sync=False)
        except OSError as error:
            return Refused(f"{error.filename} cannot be written: {error.strerror}")
        # The id goes straight to a file, where it is found even if this process dies meanwhile.
        command = self._profile.submit_command(self._description_path(submission))
        done = self._client(command, sandbox.folder, f">{RECEIPT}")
        if job_id := self._submitted_id(submission.name):
            return Accepted([job_id])
        complaint = _complaint(attrs.evolve(done, stdout=sandbox.receipt()))
        if not done.status or re.search(_UNCLEAR, complaint):
            return Unclear(complaint)
        if not re.search(self._profile.deferred_pattern, complaint):
            return Refused(complaint)
        for path in files if self.folder else ():
            Path(str(self.folder), path).unlink()
        return Deferred(complaint)

    def poll(self, attempts: Sequence[Attempt]) -> Mapping[str, Status]:
        known = {job_id: a for a in attempts if (job_id := self._id(a))}
        ends = {i: end for i, a in known.items() if (end := self._sandbox(a.name).end())}
        seen = self._sightings([job_id for job_id in known if job_id not in ends], ends)
        statuses = {}
        for job_id, attempt in known.items():
            sandbox = self._sandbox(attempt.name)
            sighting = seen.get(job_id, Sighting(job_id, Stage.QUEUED, "the grid gives no answer"))
            if sighting.stage is Stage.QUEUED:
                statuses[attempt.id] = Status(Phase.QUEUED, job_id, reason=sighting.reason)
            elif sighting.stage is Stage.RUNNING:
                sandbox.note_start(sighting.site)
                statuses[attempt.id] = Status(Phase.RUNNING, job_id, node=sighting.site)
            elif sighting.stage is not Stage.GONE:
                if job_id not in ends:
                    sandbox.note_end(sighting)
                statuses[attempt.id] = self._collect(attempt, sandbox, sighting)
        live = (Stage.QUEUED, Stage.RUNNING)
        # The next poll tries again. Meanwhile no result is held up.
        with contextlib.suppress(Unavailable):
            self._renew({i: a for i, a in known.items() if i in seen and seen[i].stage in live})
        return statuses

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        for ids in sliced(
            [job_id for attempt in attempts if (job_id := self._id(attempt))], _IDS_A_COMMAND
        ):
            self._client(self._profile.cancel_command(ids))

    def preview(self, submission: Submission) -> str:
        path = self._description_path(submission)
        command = shlex.join(self._profile.submit_command(path))
        return f"{command}\n{self._files(submission)[path].decode().rstrip()}"

    def describe(self, attempt: Attempt) -> str:
        return f"{self.grid_type} job {attempt.native_id or attempt.name}"

    def check(self) -> Sequence[str]:
        _require(self._profile.submit_command("")[0])
        proxy = self._checked_proxy(self.min_proxy_time)
        return [f"The proxy of {proxy.dn} has {units.format_duration(proxy.time_left)} left."]

    @functools.cached_property
    def _profile(self) -> Profile:
        return _PROFILES[self.grid_type](
            vo=self.vo,
            computing_element=self.computing_element,
            job_list=f"{self.work_dir}/arc-jobs.dat",
        )

    def _given(self) -> dict[str, Any]:
        return given_settings(self.grid_conf) if self.grid_conf else {}

    def _sandbox(self, name: str) -> Sandbox:
        return Sandbox(Path(str(self.work_dir), name))

    def _description_path(self, submission: Submission) -> str:
        return f"jdl/{submission.name}.{self._profile.suffix}"

    def _files(self, submission: Submission) -> dict[str, bytes]:
        name, resources = submission.name, submission.resources
        requirements = resources.flags or ([self.requirements] if self.requirements else [])
        description = self._profile.description(name, resources, requirements)
        return {
            f"sh/{name}.sh": worker_script(),
            self._description_path(submission): description.encode(),
        }

    def _id(self, attempt: Attempt) -> str:
        return attempt.native_id or self._submitted_id(attempt.name)

    def _submitted_id(self, name: str) -> str:
        lines = self._sandbox(name).receipt().rpartition("\n")[0]
        found = re.search(self._profile.id_pattern, lines, re.MULTILINE)
        return found[1] if found else ""

    def _checked_proxy(self, at_least: timedelta) -> Proxy:
        try:
            proxy = read_proxy(Path(str(self.proxy)).read_bytes())
            # A DIRAC proxy names a group, and needs no VO attributes.
            proxy.check(at_least, vo="" if self.grid_type is GridType.DIRAC else self.vo)
        except OSError as error:
            fault = f"The proxy {self.proxy} cannot be read: {error.strerror}."
            raise Refusal(f"{fault} Make one, or give its path as proxy.") from None
        except Refusal as refusal:
            raise Refusal(f"{self.proxy}: {refusal}") from None
        return proxy

    def _client(self, argv: Sequence[str], folder: Path = Path("/"), to: str = "") -> Completed:
        _require(argv[0])
        line = f'cd "$1" && export X509_USER_PROXY="$2" && shift 2 && exec "$@" {to}'
        try:
            return self.machine.run(
                ["/bin/sh", "-c", line, "sh", str(folder), str(self.proxy), *argv],
                keep=[name for name in os.environ if name.startswith(_CLIENT_VARIABLES)],
                timeout=self.command_timeout.total_seconds(),
            )
        except Unavailable as error:
            raise Unavailable(str(error).replace("/bin/sh", argv[0])) from None

    def _sightings(
        self, all_ids: Sequence[str], ends: Mapping[str, Sighting]
    ) -> dict[str, Sighting]:
        """Jobs of which the grid says nothing must not hide those of which there is news."""
        seen, trouble = dict(ends), ""
        for ids in sliced(all_ids, _IDS_A_COMMAND):
            command = self._profile.status_command(ids)
            done = self._client(command)
            seen |= {sighting.id: sighting for sighting in self._profile.sightings(done, ids)}
            if seen.keys().isdisjoint(ids):
                # What clients say of a proxy that has run out is rarely clear.
                self._checked_proxy(timedelta())
                trouble = f"{command[0]} failed: {_complaint(done)}"
        if trouble and not seen:
            raise Unavailable(trouble)
        return seen

    def _collect(self, attempt: Attempt, sandbox: Sandbox, end: Sighting) -> Status:
        """Bring an ended job's record and logs into its folder."""
        trouble = "" if sandbox.unpack() else self._fetch(sandbox, end)
        if end.stage is Stage.FAILED:
            causes = (cause for cause, words in _CAUSES.items() if re.search(words, end.reason))
            return Status(Phase.ENDED, end.id, next(causes, Cause.KILLED), end.reason, end.site)
        if not trouble:
            return Status(Phase.ENDED, end.id, node=end.site)
        reason = f"it has ended, but its output cannot be fetched: {trouble}"
        if not attempt.stop:
            self._checked_proxy(timedelta())  # with a new one, the output may yet come
        if attempt.stop or sandbox.seconds_since_end() > _FETCH_PATIENCE.total_seconds():
            return Status(Phase.ENDED, end.id, Cause.LOST, reason, end.site)
        sandbox.note_start(end.site)
        return Status(Phase.QUEUED, end.id, reason=reason)

    def _fetch(self, sandbox: Sandbox, end: Sighting) -> str:
        """Returns what went wrong."""
        sandbox.clear_output()
        command = self._profile.fetch_command(end.id, str(sandbox.folder / OUTPUT))
        try:
            done = self._client(command, sandbox.folder)
        except Unavailable as error:
            return str(error)
        return "" if sandbox.unpack(done.status) else _complaint(done)

    def _renew(self, live: Mapping[str, Attempt]) -> None:
        if not live or not self._profile.renew_command(()):
            return
        sandboxes = {job_id: self._sandbox(attempt.name) for job_id, attempt in live.items()}
        proxy = Path(str(self.proxy))
        for ids in sliced(
            [i for i, box in sandboxes.items() if box.submitted_before(proxy)], _IDS_A_COMMAND
        ):
            if not self._client(self._profile.renew_command(ids) or ()).status:
                for job_id in ids:
                    sandboxes[job_id].note_renewal()


def _require(program: str) -> None:
    if not shutil.which(program):
        raise ConfigError(f"There is no {program} on the PATH: install the grid's client.")


def _complaint(done: Completed) -> str:
    return attrs.evolve(done, stderr=re.sub(r"(?m)^INFO: (?!Fail).*", "", done.stderr)).complaint
