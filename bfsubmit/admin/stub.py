"""The few lines that B-Fabric stores in a program's place. They hold places, never secrets."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Self

import attrs

from bfsubmit.bfabric.credentials import ENVIRONMENT, OVERRIDE, SERVER, Credentials
from bfsubmit.config import CONFIG_VARIABLE, STATE_VARIABLE
from bfsubmit.errors import ConfigError
from bfsubmit.masking import mask

_MARK = "#!/bin/sh\n# Written by bfsubmit register, for: "
_PLACES = re.compile(
    r"HOME|LANG|TZ|XDG_(CONFIG|STATE|CACHE)_HOME|REQUESTS_CA_BUNDLE|no_proxy|DRMAA_LIBRARY_PATH"
    r"|SLURM_CONF|SGE_(ROOT|CELL|CLUSTER_NAME|QMASTER_PORT|EXECD_PORT)|X509_(CERT_DIR|USER_PROXY)"
    r"|AWS_(PROFILE|REGION|DEFAULT_REGION|CONFIG_FILE|SHARED_CREDENTIALS_FILE|ENDPOINT_URL)"
)
_PATHS = re.compile(r"SLURM_CONF|SGE_ROOT|\w+_CA_BUNDLE|AWS_\w+_FILE|X509_\w+")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
_SECRET = re.compile(r"KEY|SECRET|TOKEN|JWT|PASSW|PASSPHRASE", re.IGNORECASE)
# What the server or a master may have set for another program.
_CLEARED = (
    *(OVERRIDE, ENVIRONMENT, CONFIG_VARIABLE, STATE_VARIABLE),
    *("PYTHONHOME", "PYTHONPATH", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
)


@attrs.frozen(kw_only=True)
class Stub:
    """Starts a program as this process would, whatever environment the server has."""

    subject: str
    """The program and its configuration: what tells one registration from another."""
    command: tuple[str, ...]
    environment: dict[str, str]

    @classmethod
    def here(
        cls,
        file: Path | None,
        config: Path | None,
        credentials: Credentials,
        *,
        master: bool = False,
        variables: Collection[str] = (),
    ) -> Self:
        """For the submitter in `file`, or else plain `bfsubmit`. `variables` are pinned too."""
        if os.environ.get(OVERRIDE):
            raise ConfigError(
                f"The login comes from {OVERRIDE}, which cannot be stored in B-Fabric. "
                "Put it in ~/.bfabricpy.yml, and unset the variable."
            )
        pins = _places() | {name: _pinnable(name) for name in variables}
        # The server starts the stub in another folder.
        pins |= {n: os.path.abspath(v) for n, v in pins.items() if v and _PATHS.fullmatch(n)}
        pins |= {SERVER: credentials.base_url, ENVIRONMENT: credentials.environment or ""}
        pins[CONFIG_VARIABLE] = str(config or "")
        # A fault in the submitter's file must not stop the master that would report it.
        program = (str(file),) if file and not master else ("-P", "-m", "bfsubmit")
        subject = f"{file or 'bfsubmit'} with {config or 'no configuration'}"
        return cls(
            subject="the master" if master else " ".join(subject.split()),
            command=(sys.executable, *program, *(["master"] if master else [])),
            environment={name: value for name, value in sorted(pins.items()) if value},
        )

    @property
    def content(self) -> bytes:
        lines = [_MARK + self.subject, f"unset {' '.join(_CLEARED)}"]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in self.environment.items()]
        lines += [f'exec {shlex.join(self.command)} "$@"', ""]
        return os.fsencode("\n".join(lines))

    def differences(self, content: bytes) -> list[str]:
        """The variables that a stored stub sets otherwise; and its command, if that differs."""
        lines = os.fsdecode(b"\n".join(set(self.content.splitlines()) ^ set(content.splitlines())))
        names = sorted(set(re.findall(r"^export (\w+)=", lines, re.MULTILINE)))
        return names + ["the command"] * bool(not names or re.search("^exec ", lines, re.MULTILINE))

    def try_out(self) -> None:
        """Raises `ConfigError` unless it starts with no environment at all."""
        with tempfile.NamedTemporaryFile() as file:
            file.write(self.content)
            file.flush()
            try:
                done = subprocess.run(
                    ["/bin/sh", file.name, "--help"],
                    env={},
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    errors="replace",
                    timeout=120,
                )
            except subprocess.TimeoutExpired:
                raise ConfigError(f"{shlex.join(self.command)} --help does not end.") from None
        if done.returncode:
            last = (done.stderr.strip() or f"status {done.returncode}").splitlines()[-1]
            raise ConfigError(
                f"{shlex.join(self.command)} does not start in the server's bare environment: "
                f"{last}. Install what it imports, or pin a variable that it needs with --env NAME."
            )


def subject_of(content: bytes) -> str | None:
    """A stored stub's subject, or `None` for any other file."""
    text = os.fsdecode(content)
    return text.removeprefix(_MARK).partition("\n")[0] if text.startswith(_MARK) else None


def extra_variables(content: bytes) -> list[str]:
    """The variables that a stored stub pins because an admin or an executor named them."""
    names = re.findall(r"^export (\w+)=", os.fsdecode(content), re.MULTILINE)
    usual = (*_CLEARED, *_SEARCH_PATHS, SERVER)
    return [name for name in names if name not in usual and not _PLACES.fullmatch(name)]


def is_lasting(name: str) -> bool:
    """Whether a variable that an executor's commands need is set, and fit to be stored."""
    return bool(os.environ.get(name)) and not _SECRET.search(name) and name != "SSH_AUTH_SOCK"


def _places() -> dict[str, str]:
    pins = {name: value for name, value in os.environ.items() if _PLACES.fullmatch(name)}
    pins["HOME"] = str(Path.home())
    if state := os.environ.get(STATE_VARIABLE):
        pins[STATE_VARIABLE] = str(Path(state).expanduser().absolute())
    for name in _SEARCH_PATHS:
        folders = filter(None, os.environ.get(name, "").split(os.pathsep))
        pins[name] = os.pathsep.join(dict.fromkeys(map(os.path.abspath, folders)))
    return pins


def _pinnable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ConfigError("--env takes only the name of a variable that is set in this shell.")
    if not (value := os.environ.get(name)):
        raise ConfigError(f"The variable {name} is not set in this shell, so it cannot be pinned.")
    if _SECRET.search(name) or mask(value) != value or re.search(r"://[^/]*:[^/]*@", value):
        raise ConfigError(
            f"The variable {name} looks like a secret, and others can read what B-Fabric stores. "
            "Keep it in a file that only this account can read."
        )
    return value
