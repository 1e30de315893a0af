"""All checks in order. One that fails holds back only those that depend on it."""

from collections.abc import Callable, Generator, Iterable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path

import attrs

from bfsubmit.admin import host_checks, probe, server_checks
from bfsubmit.admin.finding import Finding, Level, fail, note, ok
from bfsubmit.admin.form import form_of
from bfsubmit.admin.places import executors_of
from bfsubmit.config import default_files
from bfsubmit.errors import BfsubmitError, one_line
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.state import State
from bfsubmit.submitter import Submitter

Line = tuple[str, Finding]
"""A topic, and what was found."""

_WRITABLE = "Give this account the folder, or set {} to one that it can write to."


@attrs.define(kw_only=True)
class Doctor:
    submitter: Submitter
    file: Path | None
    """The submitter's program, unless it is plain `bfsubmit`."""
    executor: str | None = None
    patience: timedelta | None = None
    """How long to wait for a probe job. With `None`, none is sent."""
    container: int = 0
    _executors: dict[str | None, Executor] = attrs.field(factory=dict, init=False)

    def examine(self) -> Iterator[Line]:
        mend = "Mend that; docs/configuration.md describes every key."
        if not (yield from _check("configuration", self._configuration, mend)):
            return
        config = self.submitter.config
        state = State(config.state_path)
        sound = yield from _check("configuration", self._choices, mend)
        known = yield from _check(
            "credentials",
            lambda: server_checks.credentials(self.submitter.client.credentials),
            "Write ~/.bfabricpy.yml as docs/admin.md shows.",
        )
        if known and sound:
            sound = yield from _check("configuration", self._settings, mend)
        if known:
            yield from self._server(registrable=sound and not self.executor)
        folder = partial(host_checks.state_folder, state)
        if (yield from _check("state", folder, _WRITABLE.format("state_dir"))):
            yield from _check("runs", partial(host_checks.runs, state), "Mend the state folder.")
            if known:
                yield from (("watcher", f) for f in host_checks.watcher(self.submitter.site()))
        pages = partial(host_checks.page_folder, config.page)
        yield from _check("pages", pages, _WRITABLE.format("[page] folder"))
        yield from self._back_ends(probing=known and sound)

    def _configuration(self) -> Iterator[Finding]:
        self.submitter.config  # noqa: B018 - reads the file
        if file := self.submitter.config_file:
            yield ok(f"{file}")
        else:
            yield note(f"There is no file, such as {default_files()[0]}, so the defaults hold.")

    def _choices(self) -> Iterator[Finding]:
        self._executors = executors_of(self.submitter, self.executor)
        form_of(self.submitter.parameters)
        if None not in self._executors:
            yield note("Only a hook or an application's table chooses an executor.")

    def _settings(self) -> Iterator[Finding]:
        """Flags, placeholders and limits are met only when a job is built."""
        for application, executor in self._executors.items():
            try:
                probe.probe_job(self.submitter.site(), executor, application, self.container)
            except BfsubmitError as error:
                where = f'application."{application}": ' if application else ""
                yield fail(f"{where}{error}", "Mend [resources] or [limits].")

    def _server(self, *, registrable: bool) -> Iterator[Line]:
        client, again = self.submitter.client, "Mend that, and run doctor again."
        address = "Check base_url, which ends in /bfabric as a rule, and that the server is up."
        account = "Use the account's web-service password, which is not that of its web login."
        if not (
            (
                yield from _check(
                    "server", partial(server_checks.schemas, client.credentials), address
                )
            )
            and (yield from _check("login", partial(server_checks.login, client), account))
        ):
            return
        tables = partial(server_checks.applications, client, self.submitter.config)
        yield from _check("applications", tables, again)
        if registrable:
            registered = partial(server_checks.registration, self.submitter, self.file)
            yield from _check("registration", registered, again)

    def _back_ends(self, *, probing: bool) -> Iterator[Line]:
        reach = "See that the back end is up, and that this account and shell can use it."
        firsts = {executor: key for key, executor in reversed(self._executors.items())}
        for executor, application in reversed(firsts.items()):
            for destination in executor.destinations():
                answers = partial(host_checks.back_end, destination)
                if not (yield from _check("executor", answers, reach)):
                    continue
                folder = partial(host_checks.work_folder, destination)
                usable = yield from _check("work folder", folder, _WRITABLE.format("work_dir"))
                if usable and probing and self.patience:
                    job = partial(self._probe, executor, destination, application, self.patience)
                    yield from _check("probe job", job, reach)

    def _probe(
        self, pool: Executor, destination: Executor, application: str | None, patience: timedelta
    ) -> Iterator[Finding]:
        site = self.submitter.site()
        job = probe.probe_job(site, pool, application, self.container)
        yield probe.send(site, destination, job, patience)


def _check(
    topic: str, check: Callable[[], Iterable[Finding]], remedy: str
) -> Generator[Line, None, bool]:
    """Returns whether it passed. `remedy` goes with an error that the check raises."""
    passed = True
    try:
        for finding in check():
            passed &= finding.level is not Level.FAIL
            yield topic, finding
    except (BfsubmitError, OSError) as error:
        yield topic, fail(one_line(error), remedy)
        return False
    return passed
