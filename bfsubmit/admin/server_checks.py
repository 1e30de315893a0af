"""The checks that ask B-Fabric. None of them saves anything."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from bfsubmit.admin import stub
from bfsubmit.admin.finding import Finding, fail, note, ok
from bfsubmit.admin.registration import Registration, Stored, stored
from bfsubmit.bfabric.client import Client
from bfsubmit.bfabric.credentials import OVERRIDE, Credentials, credentials_file
from bfsubmit.bfabric.schema import Schema
from bfsubmit.bfabric.soap import Soap
from bfsubmit.clock import Clock
from bfsubmit.config import Config, tidy_name
from bfsubmit.conversion import unknown
from bfsubmit.flow.site import Site
from bfsubmit.submitter import Submitter

USED = {
    "externaljob": {
        "Read": "id cliententityclass cliententityid executableid status",
        "Save": "id action executableid logthis status workunitid",
        "": "action cliententityclassname cliententityid executable status",
    },
    "workunit": {
        "Read": "id fulldetails",
        "Save": "id archiving progress status",
        "": "name createdby application applicationexecutable archiving container parameter "
        "progress resource status submitterexecutable workunitexecutable",
    },
    "executable": {
        "Read": "id context",
        "Save": "id name description base64 context masterexecutableid parameter workunitid",
        "": "name base64 context filechecksum masterexecutable program",
    },
    "parameter": {
        "Read": "id executableid",
        "Save": "context description enumeration key label modifiable required type value",
        "": "context key value",
    },
    "application": {"Read": "id", "": "name"},
}
"""The fields that we rely on: in queries, saves and replies."""

_PARTS = {"Read": "query", "Save": "save", "": "reply"}
_TIMEOUT = 30


def credentials(login: Credentials) -> Iterator[Finding]:
    source = OVERRIDE if os.environ.get(OVERRIDE) else credentials_file()
    environment = f", environment {login.environment}" if login.environment else ""
    yield ok(f"{login.login} at {login.base_url}, from {source}{environment}")
    if isinstance(source, Path) and source.exists() and source.stat().st_mode & 0o077:
        yield note(f"Other accounts can read {source}.", f"Run: chmod 600 {source}")
    address = urlsplit(login.base_url)
    if address.scheme == "http" and address.hostname not in ("localhost", "127.0.0.1", "::1"):
        yield note("The password travels unencrypted.", "Use an https address as base_url.")


def schemas(login: Credentials) -> Iterator[Finding]:
    missing = []
    # The usual cache could hide an upgrade of the server.
    with tempfile.TemporaryDirectory() as cache:
        soap = Soap(login, Path(cache), _TIMEOUT, Clock())
        try:
            for endpoint, parts in USED.items():
                soap.request_type(endpoint, "read")
                schema = Schema(endpoint, soap.document(f"{endpoint}?xsd=1"))
                for part, names in parts.items():
                    known = schema.fields(part)
                    lacking = [name for name in names.split() if name not in known]
                    missing += [f"{endpoint}.{name} ({_PARTS[part]})" for name in lacking]
        finally:
            soap.close()
    if missing:
        yield fail(
            f"The server's WSDLs lack {', '.join(missing)}.",
            "This bfsubmit is made for B-Fabric 13: use one that matches the server's version.",
        )
    else:
        yield ok(f"The WSDLs of {len(USED)} endpoints have every field that is used.")


def login(client: Client) -> Iterator[Finding]:
    client.jobs(id=0)  # no job has it, so no log is written to
    yield ok("B-Fabric accepts the login.")


def applications(client: Client, config: Config) -> Iterator[Finding]:
    """A table with a misspelt name would silently have no effect."""
    if not config.application:
        return
    names = {str(e.id): tidy_name(e.get("name") or "") for e in client.read("application")}
    strangers = [k for k in config.application if tidy_name(k) not in {*names, *names.values()}]
    for key in strangers:
        yield fail(
            f"B-Fabric has an {unknown('application', key, sorted(set(names.values())))}"[:300],
            f'Give [application."{key}"] the name or the id that B-Fabric shows, or remove it.',
        )
    if not strangers:
        yield ok(f"B-Fabric knows the {len(config.application)} that the configuration names.")


def registration(submitter: Submitter, file: Path | None) -> Iterator[Finding]:
    client = submitter.client
    if os.environ.get(OVERRIDE):
        yield note(f"It is not checked while {OVERRIDE} is set.")
        return
    subject = Registration.of(submitter, file).stub.subject
    ours = [old for old in stored(client, "SUBMITTER") if old.subject == subject]
    masters = {master.id: master for master in stored(client, "MASTER")}
    if not ours:
        yield note("This submitter is not registered.", "Run register.")
    if not masters:
        remedy = "Run register --master: the server starts nothing else."
        yield (fail if ours else note)("B-Fabric has no master executable.", remedy)
    for old in ours:
        yield from _registered(submitter, file, old)
        if masters and not old.master_id:
            yield note(
                f"Executable {old.id} names no master, so the server's default one must start it.",
                "If there is none, run register --master.",
            )
        yield from _never_started(submitter.site(), old)
    for master in [masters[id_] for id_ in {old.master_id for old in ours} if id_ in masters]:
        if master.subject:
            yield from _registered(submitter, file, master, master=True)


def _registered(
    submitter: Submitter, file: Path | None, old: Stored, *, master: bool = False
) -> Iterator[Finding]:
    variables = [name for name in stub.extra_variables(old.content) if stub.is_lasting(name)]
    current = Registration.of(submitter, file, name=old.name, master=master, variables=variables)
    changes = current.changes(submitter.client, old)
    name, again = f'Executable {old.id}, "{old.name}",', f"register{' --master' * master} again"
    if not old.usable:
        yield fail(f"{name} is disabled or not valid.", "Enable it in B-Fabric.")
    if "parameter" in changes:
        yield fail(f"{name} has other parameters than are declared now.", f"Run {again}.")
    if "base64" in changes:
        differences = ", ".join(current.stub.differences(old.content))
        yield note(
            f"{name} differs from this shell in {differences}.",
            f"These checks hold for this shell. If that is the one to go by, run {again}.",
        )
    if old.usable and not changes:
        yield ok(f"{name} is up to date.")


def _never_started(site: Site, executable: Stored) -> Iterator[Finding]:
    new = site.client.jobs(executableid=executable.id, status="new")
    if unknown_here := [job_id for job_id in new if not site.state.holder(site.ticket(job_id))]:
        ids = ", ".join(map(str, unknown_here[-20:]))
        yield note(
            f"{len(unknown_here)} SUBMIT job(s) have not reached the submitter: {ids}.",
            f"If they stay new, read {site.state.root / 'log'}, and start each with master -j ID.",
        )
