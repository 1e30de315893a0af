"""The keys with which to log in: the agent's and those in files, in the order of OpenSSH."""

import base64
import contextlib
import copy
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import paramiko
from paramiko.agent import AgentSSH

from bfsubmit.execution.remote.config import Settings

_DEFAULT_FILES = ("~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519")


class Identities:
    """`remarks` grows with each key that is offered or cannot be."""

    def __init__(self, settings: Settings) -> None:
        self.remarks: list[str] = []
        self._settings = settings
        self._files = settings.paths("identityfile", _DEFAULT_FILES)

    def offers(self) -> Iterator[paramiko.PKey]:
        # A server hangs up after a few wrong keys, so those named for this host go first.
        named = set(self._public_keys())
        with socket.socket(socket.AF_UNIX) as connection:
            held = self._agent_keys(connection)
            yield from (key for key in held if key.blob in named)
            if self._settings.word("identityfile"):
                yield from self._file_keys()
            if self._settings.word("identitiesonly").lower() not in ("yes", "true"):
                yield from (key for key in held if key.blob not in named)
            if not self._settings.word("identityfile"):
                yield from self._file_keys()

    def _public_keys(self) -> Iterator[bytes]:
        for path in self._files:
            for suffix in ("", ".pub", "-cert.pub"):
                with contextlib.suppress(OSError, ValueError, IndexError):
                    yield base64.b64decode(Path(path + suffix).read_bytes().split()[1])

    def _agent_keys(self, connection: socket.socket) -> tuple[paramiko.AgentKey, ...]:
        path = next(iter(self._settings.paths("identityagent", ["SSH_AUTH_SOCK"])), "")
        if not (path := os.environ.get(path, "") if path == "SSH_AUTH_SOCK" else path):
            return ()
        agent = AgentSSH()
        try:
            connection.settimeout(self._settings.connect_timeout)
            connection.connect(path)
            # paramiko's own Agent knows only SSH_AUTH_SOCK.
            agent._connect(connection)  # type: ignore[attr-defined]
        except (OSError, paramiko.SSHException):
            self.remarks.append(f"the agent at {path} does not answer")
            return ()
        for key in agent.get_keys():
            if "-cert-" in key.name:
                # Otherwise paramiko offers the bare key as the certificate.
                key.inner_key = None  # type: ignore[attr-defined]
        self.remarks.append(f"the agent holds {len(agent.get_keys())}")
        return agent.get_keys()

    def _file_keys(self) -> Iterator[paramiko.PKey]:
        for path in self._files:
            try:
                key = paramiko.PKey.from_path(path)
            except FileNotFoundError:
                if self._settings.word("identityfile"):
                    self.remarks.append(f"{path} is missing")
                continue
            except Exception as error:
                locked = "password" in str(error).lower()
                problem = "needs a passphrase: add it to an agent" if locked else "cannot be read"
                self.remarks.append(f"{path} {problem}")
                continue
            self.remarks.append(f"tried {path}")
            key.public_blob = None
            for certificate in (*self._settings.paths("certificatefile"), f"{path}-cert.pub"):
                with contextlib.suppress(OSError, ValueError):
                    certified = copy.copy(key)
                    certified.load_certificate(Path(certificate).read_text())
                    yield certified
            yield key
