"""`register`: make this submitter, or the master, known to B-Fabric."""

import argparse
import contextlib
import getpass
import socket
from pathlib import Path
from typing import TYPE_CHECKING

from bfsubmit.bfabric.client import Client
from bfsubmit.bfabric.errors import Rejected
from bfsubmit.cli.program import Program
from bfsubmit.errors import BfsubmitError, ConfigError
from bfsubmit.flow.site import Exit

if TYPE_CHECKING:
    from bfsubmit.admin.registration import Registration, Uploaded

_MENU = "Admin / Application Data"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--master", action="store_true", help="register the master instead")
    parser.add_argument("--name", help="the executable's name (default: the submitter's)")
    parser.add_argument(
        "--xml", metavar="FILE", type=Path, help="write the file for the web form; upload nothing"
    )
    parser.add_argument(
        "--env",
        metavar="NAME",
        action="append",
        default=[],
        help="pin this environment variable too, as it is now",
    )
    parser.add_argument(
        "--replace",
        action="store_true",
        help="take the name over from another program or configuration",
    )


def run(program: Program, args: argparse.Namespace) -> Exit:
    from bfsubmit.admin.registration import Registration, adopt_submitters

    registration = Registration.of(
        program.submitter, program.file, name=args.name, master=args.master, variables=args.env
    )
    registration.stub.try_out()
    client = program.submitter.client
    if args.xml:
        _write_xml(registration, client, args.xml)
        step = f"Upload it in B-Fabric under {_MENU} / Executables / Create Executable."
        step += "" if args.master else f"\nThen {_last_step(registration)}"
        return Exit(0, f"Wrote {args.xml}. {step}")
    try:
        uploaded = registration.upload(client, replace=args.replace)
        adopted = adopt_submitters(client, uploaded.id) if args.master else []
    except Rejected as rejection:
        role = "master-executable-manager" if args.master else "executable-manager"
        hint = f" That takes the role {role}; or write the web form's file with --xml FILE."
        raise Rejected(f"{rejection}{hint if 'permission' in str(rejection) else ''}") from None
    state = (
        "is registered" if uploaded.new else "is updated" if uploaded.changed else "is unchanged"
    )
    server = client.credentials.base_url
    program.say(f'Executable {uploaded.id}, "{registration.name}", {state} at {server}.')
    program.say("" if args.master else f"It runs {registration.stub.subject}.")
    program.say(f"It pins {', '.join(registration.stub.environment)}.")
    program.say(f"The server must start it as {getpass.getuser()} on {socket.gethostname()}.")
    for submitter in adopted:
        program.say(f'It is now the master of executable {submitter.id}, "{submitter.name}".')
    return Exit(0, "" if args.master else "\n".join(_steps_left(registration, uploaded)))


def _write_xml(registration: "Registration", client: Client, file: Path) -> None:
    from bfsubmit.admin.registration import our_master

    master = None
    # The form is also the way for a login that may not use the executable endpoint.
    with contextlib.suppress(BfsubmitError):
        master = our_master(client) if registration.context == "SUBMITTER" else None
    try:
        file.write_bytes(registration.xml(master.id if master else None))
    except OSError as error:
        raise ConfigError(f"{file} cannot be written: {error.strerror}.") from None


def _steps_left(registration: "Registration", uploaded: "Uploaded") -> list[str]:
    steps = []
    if not uploaded.has_master:
        steps += ["It names no master: unless the server has a default one, run register --master."]
    if "parameter" in uploaded.changed and not uploaded.new:
        steps += [
            "Its parameters have changed, but B-Fabric's submitters and applications keep the "
            "copies that they have: create the submitter anew, and assign it again."
        ]
    lead = "One step is left" if uploaded.new else "If that is not done yet"
    return [*steps, f"{lead}: {_last_step(registration)}"]


def _last_step(registration: "Registration") -> str:
    return (
        f"in B-Fabric, open {_MENU} / Submitters / Create Submitter, "
        f'and pick "{registration.name}".'
    )
