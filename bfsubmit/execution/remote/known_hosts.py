"""Whether a host's key is the one on record, by the rules of OpenSSH.

paramiko's reader knows no wildcards and one key of each type, and fails on a marker.
"""

import base64
import contextlib
import hashlib
import hmac
import os
import time
from collections.abc import Iterator
from pathlib import Path

import attrs
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization

from bfsubmit.errors import ConfigError
from bfsubmit.execution.remote import config

_AUTHORITY, _REVOKED = "@cert-authority", "@revoked"
_CERTIFIED = "-cert-v01@openssh.com"


@attrs.frozen
class _Entry:
    marker: str
    kind: str
    key: bytes
    where: str


class KnownHosts:
    """The entries for one host."""

    def __init__(self, settings: config.Settings) -> None:
        own = ("~/.ssh/known_hosts", "~/.ssh/known_hosts2")
        system = [f"{config.SYSTEM_FOLDER}/ssh_known_hosts{suffix}" for suffix in ("", "2")]
        self._files = settings.paths("userknownhostsfile", own)
        self._files += settings.paths("globalknownhostsfile", system)
        alias = settings.word("hostkeyalias").lower()
        self._bare = self._name = alias or settings.hostname
        if settings.port != 22 and not alias:
            self._name = f"[{self._bare}]:{settings.port}"
        entries, portless = list(self._read(self._name)), list(self._read(self._bare))
        self._revoked = {e.key for e in entries + portless if e.marker == _REVOKED}
        for path in settings.paths("revokedhostkeys"):
            self._revoked.update(_listed_keys(path))
        # The name without its port counts only where nothing is known under the port.
        self._keys = [e for e in entries if not e.marker] or [e for e in portless if not e.marker]
        self._authorities = {e.key for e in entries + portless if e.marker == _AUTHORITY}

    def can_verify(self, algorithm: str) -> bool:
        """Whether to ask the host for this kind of key before the others."""
        if algorithm.endswith(_CERTIFIED):
            return bool(self._authorities)
        kind = "ssh-rsa" if algorithm.startswith("rsa-") else algorithm
        return any(entry.kind == kind for entry in self._keys)

    def verify(self, key: bytes, certificate: bytes | None) -> None:
        """Raises `ConfigError` unless the key, or the authority that signed it, is on record."""
        digest = base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")
        subject = f"The host key of {self._name} (SHA256:{digest})"
        flaw = self._flaw(certificate) if certificate else None
        if key in self._revoked or flaw == "is revoked":
            raise ConfigError(f"{subject} is revoked.")
        if flaw == "" or any(entry.key == key for entry in self._keys):
            return
        if flaw and self._authorities:
            raise ConfigError(f"{subject} has a certificate that {flaw}.")
        if self._keys:
            raise ConfigError(
                f"{subject} differs from the one in {self._keys[0].where}. "
                "If the host's admin confirms the new key, replace that line."
            )
        raise ConfigError(
            f"{subject} is not in {next(iter(self._files), 'any known_hosts file')}. "
            "Log in once with ssh from this account, and check the key that it shows."
        )

    def _flaw(self, blob: bytes) -> str:
        """What is wrong with a certificate, if anything."""
        kind = blob[4 : 4 + int.from_bytes(blob[:4])]
        try:
            found = serialization.load_ssh_public_identity(kind + b" " + base64.b64encode(blob))
            if not isinstance(found, serialization.SSHCertificate):
                return "cannot be read"
            found.verify_cert_signature()
        except (ValueError, InvalidSignature):
            return "is not validly signed"
        openssh = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        authority = base64.b64decode(found.signature_key().public_bytes(*openssh).split()[1])
        names = [name.decode(errors="replace") for name in found.valid_principals]
        flaws = {
            "is revoked": authority in self._revoked,
            "no known authority has signed": authority not in self._authorities,
            "is not a host's": found.type is not serialization.SSHCertificateType.HOST,
            "has critical options": bool(found.critical_options),
            "is for other hosts": bool(names) and self._bare not in names,
            "is not valid now": not found.valid_after <= time.time() < found.valid_before,
        }
        return next((flaw for flaw, present in flaws.items() if present), "")

    def _read(self, name: str) -> Iterator[_Entry]:
        for path in filter(os.path.isfile, self._files):
            lines = Path(path).read_text("utf-8-sig", "replace").splitlines()
            for number, line in enumerate(map(str.strip, lines), 1):
                # As ssh does, pass over a line that makes no sense.
                with contextlib.suppress(ValueError):
                    words = line.split() if line.startswith("@") else ["", *line.split()]
                    marker, hosts, kind, key, *_ = words
                    if not line.startswith("#") and _is_named(name, hosts):
                        yield _Entry(marker, kind, base64.b64decode(key), f"{path}, line {number}")


def _is_named(name: str, hosts: str) -> bool:
    if not hosts.startswith("|1|"):
        return config.matches(name, hosts.lower().split(","))
    salt, digest = map(base64.b64decode, hosts[3:].split("|"))
    return hmac.digest(salt, name.encode(), "sha1") == digest


def _listed_keys(path: str) -> list[bytes]:
    text = Path(path).read_bytes()
    if text.startswith(b"SSHKRL"):
        raise ConfigError(f"RevokedHostKeys {path} is a binary list: give a list of public keys.")
    return [base64.b64decode(word) for word in text.split() if word.startswith(b"AAAA")]
