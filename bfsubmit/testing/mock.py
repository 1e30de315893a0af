"""The mock B-Fabric as a test sees it."""

import contextlib
import functools
import secrets
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import attrs

from bfsubmit.bfabric.client import Client
from bfsubmit.bfabric.credentials import Credentials
from bfsubmit.files import replace_file
from bfsubmit.testing.server.database import Database, Record
from bfsubmit.testing.server.http import Call, Mishap, Outage, Server
from bfsubmit.testing.server.launcher import Launcher

_COPIED = ("key", "label", "description", "type", "value", "required", "modifiable", "enumeration")


@attrs.frozen
class MockRun:
    """A workunit of the mock. Its records are live: `run.workunit.status`, `run.jobs[0].log`."""

    workunit: Record
    _jobs: list[Record] = attrs.field(repr=False)
    _database: Database = attrs.field(repr=False)

    @property
    def submit_job(self) -> Record:
        """The first SUBMIT job. With a wrapper creator, there is none until that is done."""
        return self._first("SUBMITTER")

    @property
    def create_job(self) -> Record:
        """The wrapper creator's job."""
        return self._first("WRAPPERCREATOR")

    @property
    def executables(self) -> list[Record]:
        return list(self.workunit.workunitexecutable)

    @property
    def jobs(self) -> list[Record]:
        """The external jobs of the workunit's executables, oldest first."""
        jobs = self._database.jobs_of(self.workunit)
        return [job for job in jobs if job.executable.context == "WORKUNIT"]

    def resubmit(self) -> Record:
        """Press the Resubmit button. Returns the new SUBMIT job."""
        with self._database.lock:
            if not any(job.status == "failed" for job in self.jobs):
                raise AssertionError("B-Fabric shows Resubmit only when a workunit job has failed.")
            self.workunit.status = "PENDING"
            return self._database.start_submitter(self.workunit)

    def delete(self) -> None:
        """Delete the workunit, and with it its jobs."""
        with self._database.lock:
            self._database.remove(self.workunit)

    def _first(self, context: str) -> Record:
        for job in self._jobs:
            if job.executable.context == context:
                return job
        raise AssertionError(f"Workunit {self.workunit.id} has no job of a {context} executable.")


class MockBfabric:
    """A SOAP server on loopback with B-Fabric's WSDLs and rules. Use it in a `with` block."""

    def __init__(
        self, *, login: str = "labuser", password: str | None = None, port: int = 0
    ) -> None:
        self.login = login
        self.password = password or secrets.token_hex(16)
        self.database = Database(login)
        self.server = Server(self.database, self.password, port)
        self.launcher = self.database.on_launch = Launcher()
        self._applications: dict[tuple[str, str | None], Record] = {}
        self.submitter_executable = self.database.add_executable("submitter.py", "SUBMITTER", b"")

    def __enter__(self) -> Self:
        self.server.start()
        return self

    def __exit__(self, *_: object) -> None:
        if "client" in self.__dict__:
            self.client.close()
        self.server.stop()
        self.launcher.stop()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server.port}/bfabric"

    @functools.cached_property
    def client(self) -> Client:
        return Client(self.credentials)

    @property
    def credentials(self) -> Credentials:
        return Credentials(
            base_url=self.url, login=self.login, password=self.password, environment="MOCK"
        )

    def write_credentials(self, path: Path) -> None:
        """Write a `.bfabricpy.yml` with this server as its one environment, `MOCK`."""
        text = (
            f"GENERAL:\n  default_config: MOCK\nMOCK:\n  base_url: {self.url}\n"
            f"  login: {self.login}\n  password: '{self.password}'\n"
        )
        replace_file(path, text.encode(), sync=False)

    @property
    def requests(self) -> list[Call]:
        """Every SOAP request so far. Fetching a WSDL is not one."""
        return self.server.calls

    @property
    def latency(self) -> float:
        """Seconds that every request waits."""
        return self.server.latency

    @latency.setter
    def latency(self, seconds: float) -> None:
        self.server.latency = seconds

    def go_down(self, how: Outage = "error") -> None:
        """Until `come_back`, answer 503 (`error`), hang up (`reset`) or say nothing (`hang`)."""
        self.server.outage = how

    def come_back(self) -> None:
        self.server.outage = None

    @contextlib.contextmanager
    def outage(self, how: Outage = "error") -> Iterator[None]:
        self.go_down(how)
        try:
            yield
        finally:
            self.come_back()

    def lose_replies(self, count: int = 1, *, matching: str = "", how: Outage = "reset") -> None:
        """Carry out the next requests whose XML holds `matching`, but do not answer them."""
        self.server.mishaps.append(Mishap(matching, count, lost=how))

    def answer(self, xml: str, count: int = 1, *, matching: str = "") -> None:
        """Do not carry out the next such requests, and answer with this content of `<return>`."""
        self.server.mishaps.append(Mishap(matching, count, answer=xml))

    def create_submitter(self, name: str) -> Record:
        """The step of the web form: from now on, workunits get the submitter of this name.

        They also get copies of its parameters, and if it has a master, that is started.
        """
        for executable in reversed(self.database.tables["executable"].values()):
            if (executable.name, executable.context) == (name, "SUBMITTER"):
                self.submitter_executable = executable
                return executable
        raise AssertionError(f'There is no SUBMITTER executable "{name}".')

    @property
    def masters(self) -> "list[subprocess.Popen[bytes]]":
        """The masters that the server has started, oldest first."""
        return self.launcher.processes

    def add_workunit(
        self,
        scripts: Iterable[str | bytes | None] = (),
        *,
        parameters: Mapping[str, str] | None = None,
        application: str = "Lab app",
        program: str | None = None,
        container_id: int = 100,
        resources: Iterable[str] = (),
        jobs_per_executable: int = 1,
        wrapper_creator: str | bytes | None = None,
    ) -> MockRun:
        """A workunit as its wrapper creator leaves it, with a new SUBMIT job.

        A script of `None` is one that the server cannot read. `parameters` are SUBMITTER
        parameters, `program` is that of the application's executable, and `resources` are the
        statuses of the workunit's resources. With the file of a `wrapper_creator`, the workunit
        begins with a CREATE job for that, which has the submitter's master.
        """
        database = self.database
        with database.lock:
            tool = self._application(application, program)
            workunit = database.add_workunit(f"{application} run", tool, container_id)
            workunit.submitterexecutable = self.submitter_executable
            self._fill_in_form(workunit, parameters or {})
            for status in resources:
                database.add_resource(workunit, name="result.txt", status=status)
            for script in scripts:
                executable = database.add_executable("job.sh", "WORKUNIT", _bytes(script), workunit)
                for _ in range(jobs_per_executable):
                    database.add_job("WORKUNIT", executable, workunit)
            if wrapper_creator is None:
                database.start_submitter(workunit)
            else:
                creator = database.add_executable("wrap", "WRAPPERCREATOR", _bytes(wrapper_creator))
                creator.masterexecutable = self.submitter_executable.masterexecutable
                workunit.wrappercreatorexecutable = creator
                database.start("CREATE", creator, workunit)
            return MockRun(workunit, database.jobs_of(workunit), database)

    def _fill_in_form(self, workunit: Record, values: Mapping[str, str]) -> None:
        form: dict[str, dict[str, Any]] = {
            parameter.key: {name: getattr(parameter, name) for name in _COPIED}
            for parameter in self.submitter_executable.parameter
        }
        for key, value in values.items():
            form.setdefault(key, {"key": key, "label": key})["value"] = value or None
        for fields in form.values():
            self.database.add_parameter(workunit, context="SUBMITTER", **fields)

    def _application(self, name: str, program: str | None) -> Record:
        if (name, program) not in self._applications:
            self._applications[name, program] = self.database.add_application(name, program)
        return self._applications[name, program]


def _bytes(content: str | bytes | None) -> bytes | None:
    return content.encode() if isinstance(content, str) else content
