"""What a site decides for its workflows: `[workflow]`, and the files of the server folder.

env.sh               sourced before a workflow starts
conf/grid.conf       optional
moteur_users.txt     DNs and their proxies
moteur_service.log
"""

import functools
import os
import re
import shlex
import tempfile
from pathlib import Path
from typing import Any

import attrs

from bfsubmit.config import Config
from bfsubmit.conversion import unknown, unstructure
from bfsubmit.errors import ConfigError, Refusal, Unavailable
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.host import LocalHost
from bfsubmit.execution.job import Job
from bfsubmit.execution.state import State
from bfsubmit.executors.grid.choice import grid_executor
from bfsubmit.executors.grid.proxy import ProxyStore, read_proxy
from bfsubmit.executors.grid.settings import GridSettings, GridType, given_settings
from bfsubmit.files import private_folder, replace_file
from bfsubmit.flow.choice import configured_executor
from bfsubmit.workflow.folder import Folder, log_line
from bfsubmit.workflow.storage import KINDS, Storage

_ENV_SH = b"# Sourced before a workflow starts. Export what the grid's commands need.\n"
_ENV_SECONDS = 120


@attrs.frozen(slots=False)
class WorkflowSite:
    config: Config
    declared: Executor | None = None
    """A submitter's own executor."""

    @property
    def state(self) -> State:
        return State(self.config.state_path)

    @property
    def server_dir(self) -> Path:
        return Path(self.config.workflow.server_dir or self.state.root / "moteur").absolute()

    @property
    def workflows_dir(self) -> Path:
        root = self.config.workflow.document_root or self.state.root / "www"
        return Path(root, "workflows").absolute()

    def folder(self, workflow_id: str) -> Folder:
        if not re.fullmatch(r"workflow-[\w-]{1,40}", workflow_id, re.ASCII):
            raise Refusal(f'"{workflow_id}" is not a workflow\'s id, such as workflow-Ab3xY9.')
        return Folder(self.workflows_dir / workflow_id)

    def url(self, folder: Folder) -> str:
        if not (base := self.config.workflow.url):
            return folder.page.as_uri()
        return f"{base.rstrip('/')}/workflows/{folder.id}/html/{folder.page.name}"

    def log(self, text: str) -> None:
        log_line(self.server_dir / "moteur_service.log", text)

    def environment(self) -> dict[str, str]:
        """Our own environment, as `env.sh` leaves it. The file is made if it is missing."""
        self.state.create()
        if not (script := private_folder(self.server_dir) / "env.sh").exists():
            replace_file(script, _ENV_SH)
        if (content := script.read_bytes()) == _ENV_SH:
            return dict(os.environ)
        if b"\r" in content:
            raise ConfigError(f"{script} has Windows line ends: save it with Unix ones.")
        # With pipes, a daemon that the script leaves behind would hold us up.
        line = 'cd "$1" && exec 2>"$2/said" >&2 && bash -n ./env.sh || exit; exec 3>"$2/env"'
        line += "; set -a --; . ./env.sh 3>&-; env -0 >&3"
        with tempfile.TemporaryDirectory() as folder:
            argv = ["bash", "-c", line, "bash", str(self.server_dir), folder]
            said, listing = Path(folder, "said"), Path(folder, "env")
            try:
                status = LocalHost().run(argv, keep=os.environ, timeout=_ENV_SECONDS).status
            except Unavailable:
                raise ConfigError(f"{script} was killed, or took over {_ENV_SECONDS} s.") from None
            if status or not (variables := listing.read_bytes()):
                raise ConfigError(f"{script} failed: {said.read_text(errors='replace')[-500:]}")
        pairs = (os.fsdecode(pair).partition("=") for pair in variables.split(b"\0"))
        return {name: value for name, _, value in pairs if name not in ("", "PWD", "OLDPWD")}

    def admit(self, pem: bytes) -> Path:
        """Check a proxy, and make it the one that its user's workflows run with."""
        # A DIRAC proxy names a group, and needs no VO attributes.
        dirac = self._grid_option("grid_type").upper() == GridType.DIRAC
        read_proxy(pem).check(vo="" if dirac else self._grid_option("vo"))
        return ProxyStore(self.server_dir).store(pem)

    def executor(self, name: str | None, folder: Folder, proxy: Path | None) -> Executor:
        """`name`, else the type in `grid.conf`, else the configured one."""
        configured = functools.partial(configured_executor, self.declared, self.config, {})
        kind = self._given.get("grid_type")
        on_grid = kind not in (GridType.DIANE, GridType.LOCAL) and self._table.get("name") == "grid"
        if name or not kind or on_grid:
            chosen = configured(name)
            if chosen.name == "grid":
                own: Any = {"folder": folder.path, "proxy": proxy, "grid_conf": self._grid_conf}
                chosen = attrs.evolve(chosen, **{key: own[key] for key in own if own[key]})
        else:
            agents_on = configured(None) if kind is GridType.DIANE else None
            chosen = grid_executor(
                self._grid, proxy, folder.path, agents_on=agents_on, site_scripts=self.server_dir
            )
        return chosen.settled(self.state.root)

    def storage(self, executor: Executor) -> Storage:
        settings, grid = self.config.workflow, self._grid
        # Anywhere else, a guess of `disk` could leave the results on the nodes.
        kind = settings.storage or ("disk" if executor.name == "local" else "")
        if not kind:
            raise ConfigError(f"Set [workflow] storage to one of {', '.join(KINDS)}.")
        if kind not in KINDS:
            raise ConfigError(f"[workflow] has an {unknown('storage', kind, list(KINDS))}.")
        shape = {"gfal2": (r"\w+://.*", "a storage URL"), "disk": ("(/.*)?", "a full path")}
        pattern, what = shape.get(kind, ("", "nothing"))
        if not re.fullmatch(pattern, settings.lfn_base):
            raise ConfigError(f"With the storage {kind}, set [workflow] lfn_base to {what}.")
        elements = self._grid_option("storage_element").split()
        if kind == "dirac" and not elements:
            raise ConfigError("The storage dirac needs SE in grid.conf.")
        return Storage(
            kind=kind,
            lfn_base=settings.lfn_base,
            vo=self._grid_option("vo"),
            elements=tuple(elements),
            use_close_element=grid.use_close_se and kind == "lcg-utils",
            background_script=grid.background_script,
        )

    def pattern(self, executor: Executor, proxy: Path | None) -> Job:
        """The settings of every job. Those in `grid.conf` beat the configuration's."""
        job, resources, retry = self.config.job, self.config.resources, self.config.retry
        if re.search(r"(?<!\$)\{\w+\.id\}", " ".join([resources.account or "", *resources.flags])):
            raise ConfigError("A workflow has no ids for [resources]: give it its own --config.")
        flags = executor.read_flags(resources.flags).resources
        resources = attrs.evolve(resources, flags=()).over(flags)
        if "timeout" in self._given or (self._given and not resources.time):
            resources = attrs.evolve(resources, time=self._grid.timeout)
        if "retry_count" in self._given or (self._given and not retry.count):
            retry = attrs.evolve(retry, count=self._grid.retry_count)
        # A grid gives the job a delegated proxy. Elsewhere the storage commands need ours.
        lend = f'[ -n "$X509_USER_PROXY" ] || export X509_USER_PROXY={shlex.quote(str(proxy))}'
        return Job(
            key="pattern",
            argv=("false",),
            environment=job.environment | self._grid.environment,
            resources=resources,
            retry=retry,
            setup=(lend, *job.setup) if proxy else job.setup,
            launcher=job.launcher,
            login_shell=job.login_shell,
        )

    def _grid_option(self, name: str) -> str:
        return str(self._table.get(name) or self._given.get(name, ""))

    @property
    def _table(self) -> dict[str, Any]:
        declared = self.declared and {"name": self.declared.name} | unstructure(self.declared)
        return declared or self.config.executor

    @property
    def _grid_conf(self) -> Path | None:
        """The server folder's, else the one that the grid executor names."""
        if os.path.lexists(file := self.server_dir / "conf" / "grid.conf"):
            return file
        return Path(named).expanduser() if (named := self._table.get("grid_conf")) else None

    @functools.cached_property
    def _given(self) -> dict[str, Any]:
        return given_settings(self._grid_conf) if self._grid_conf else {}

    @property
    def _grid(self) -> GridSettings:
        return GridSettings(**self._given)
