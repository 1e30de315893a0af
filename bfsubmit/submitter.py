"""The base class of every submitter."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NoReturn

import attrs

from bfsubmit.bfabric.client import Client
from bfsubmit.bfabric.credentials import load_credentials
from bfsubmit.clock import Clock
from bfsubmit.config import Config, find_config, read_toml
from bfsubmit.errors import BfsubmitError, ConfigError, Refusal, one_line
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.state import State
from bfsubmit.flow.site import Exit, Site
from bfsubmit.hooks import Hooks
from bfsubmit.masking import mask

if TYPE_CHECKING:
    from bfsubmit.execution.run import Run


class Submitter(Hooks):
    """Runs a workunit's jobs and reports back. Subclass it, and call `main()`.

    | Step | What happens | Hooks |
    |---|---|---|
    | 1, 2 | Read the external job; leave it alone unless it is a submitter's | |
    | 4-6 | Read its workunit | |
    | 7, 8 | Turn the executables into jobs | `jobs`, `job` |
    | 9 | Check the SUBMITTER parameters | `choose_executor`, `adjust` |
    | 10 | Find or create each job's external job | |
    | 3, 11 | Set all to `running`, and submit | `should_retry` |
    | 12 | Log where each job went | |
    | 13 | Set each job to `done` or `failed` | `on_job_end` |
    | 14 | Set the SUBMIT job to `done` or `failed` | `verdict`, `on_run_end` |

    `executor` beats every choice but `--executor`. `config` is a `Config`, or its file's path.
    """

    name: ClassVar[str | None] = None
    """Tells this submitter's runs from others' in a state folder. By default the class's name."""

    def __init__(
        self,
        *,
        client: Client | None = None,
        executor: Executor | None = None,
        config: Config | str | os.PathLike[str] | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._client = client
        self._executor = executor
        self._config = config
        self._clock = clock or Clock()

    @functools.cached_property
    def config(self) -> Config:
        return self._load_config(None)

    @property
    def config_file(self) -> Path | None:
        return None if isinstance(self._config, Config) else find_config(self._config)

    @property
    def client(self) -> Client:
        """The connection to B-Fabric, for hooks too."""
        if self._client is None:
            self._client = Client.connect(self.config.bfabric.environment)
        return self._client

    @classmethod
    def main(cls, argv: Sequence[str] | None = None) -> NoReturn:
        """The whole command line."""
        from bfsubmit.cli import main

        raise SystemExit(main(cls, argv))

    def run(
        self,
        job_id: int,
        *,
        executor: str | None = None,
        observe: "Callable[[Run], None] | None" = None,
        heal: Callable[[], None] | None = None,
    ) -> Exit:
        """`-j`: start or resume a SUBMIT job, and stay until it ends or the watcher has it.

        `executor` is a name. `observe` is called with the run after each turn of the loop, and
        `heal` when there are runs whose process has died.
        """
        from bfsubmit.flow import shifts
        from bfsubmit.flow.opening import Request

        file = self.config_file
        request = Request(submit=job_id, executor=executor, config=str(file) if file else None)
        try:
            return shifts.serve(self.site(), [request], observe=observe, heal=heal)[0]
        except ConfigError as error:
            with contextlib.suppress(BfsubmitError, OSError):
                self._refuse(job_id, error)
            return Exit(2, mask(one_line(error)))

    def watch(self, *, until_idle: bool = False) -> Exit:
        """Supervise every unfinished run of this submitter that no live process owns."""
        from bfsubmit.flow import shifts

        return shifts.watch(self.site(), until_idle=until_idle)

    def cancel(self, job_id: int, *, heal: Callable[[], None] | None = None) -> Exit:
        """End one job or, given a SUBMIT job's id, the whole run."""
        from bfsubmit.flow import overview, shifts

        site = self.site()
        found = overview.find_job(site.state, site.client.credentials.instance, job_id)
        if not found or overview.submit_job_of(found[0]):
            return Exit(1, f"External job {job_id} belongs to no unfinished run here.")
        return shifts.cancel(site, *found, heal)

    def resubmit(self, workunit_id: int) -> int:
        """Do what B-Fabric's button does, short of starting us. Returns the id to `run`."""
        workunit = self.client.outlines([workunit_id]).get(workunit_id)
        if workunit is None or workunit.submitter_executable_id is None:
            raise Refusal(f"There is no workunit {workunit_id} with a submitter.")
        submitter = workunit.submitter_executable_id
        # One may be left from a try whose reply was lost.
        for job in self.client.jobs_of([workunit_id]).values():
            if (job.executable_id, job.status) == (submitter, "new"):
                return job.id
        fields = {"action": "SUBMIT", "executableid": submitter, "workunitid": workunit_id}
        return self.client.save("externaljob", **fields).id

    def site(self) -> Site:
        """This submitter as the steps see it."""
        return self._site(self.config.state_path)

    def _site(self, state: Path) -> Site:
        return Site(
            name=self.name or type(self).__name__,
            hooks=self,
            client=self.client,
            state=State(state),
            clock=self._clock,
            load_config=self._load_config,
            executor=self._executor,
        )

    def _load_config(self, path: str | None) -> Config:
        if path is None and isinstance(self._config, Config):
            return self._config
        return Config.load(path or self.config_file)

    def _refuse(self, job_id: int, error: ConfigError) -> None:
        """With no usable configuration or state, still fail a new SUBMIT job with the reason."""
        from bfsubmit.flow import shifts
        from bfsubmit.flow.opening import Request

        def broken(_: str | None) -> Config:
            raise error

        self._client = self._client or self._salvaged_client()
        # One that is under way has a journal somewhere, and failing it would cancel its jobs.
        if all(job.status == "new" for job in self.client.jobs(id=job_id).values()):
            with tempfile.TemporaryDirectory() as state:
                site = attrs.evolve(self._site(Path(state)), load_config=broken)
                shifts.serve(site, [Request(submit=job_id)], patient=False)

    def _salvaged_client(self) -> Client:
        """Never a guess: the same id on another server is somebody else's job."""
        environment, default = None, False
        with contextlib.suppress(ConfigError):
            data = read_toml(file) if (file := self.config_file) else {}
            table = data.get("bfabric")
            environment = table.get("environment") if isinstance(table, dict) else None
            # An unknown table may be a misspelt [bfabric].
            default = not table and data.keys() <= attrs.fields_dict(Config).keys()
        return Client(load_credentials(environment and str(environment), default=default))
