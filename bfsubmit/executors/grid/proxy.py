"""X.509 user proxies: whose they are, how long they last, and where they are kept.

Nothing here checks a signature, so a DN is what the file claims. The grid authenticates it.
"""

import fcntl
import hashlib
import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from bfsubmit import units
from bfsubmit.errors import Refusal, missing_extra
from bfsubmit.files import private_folder, replace_file

if TYPE_CHECKING:
    from cryptography import x509

MIN_TIME_LEFT = timedelta(hours=5)
"""What a proxy should have left when a workflow starts."""
MAX_PROXY_BYTES = 2**18
USER_TABLE = "moteur_users.txt"

_PROXY_OID = "1.3.6.1.5.5.7.1.14"
_VOMS_OID = "1.3.6.1.4.1.8005.100.100.5"
_SHORT_NAMES = {"1.2.840.113549.1.9.1": "emailAddress", "2.5.4.5": "serialNumber"}
_REMEDY = "Make a new one with voms-proxy-init, arcproxy or dirac-proxy-init."


@attrs.frozen(kw_only=True)
class Proxy:
    dn: str
    """The user's, without the proxy's own parts: `/DC=org/CN=Name`."""
    expiry: datetime
    """When the first of its certificates or VO attributes runs out."""
    vos: tuple[str, ...] = ()
    """The virtual organisations for which it has attributes."""

    @property
    def time_left(self) -> timedelta:
        return self.expiry - datetime.now(UTC)

    def check(self, at_least: timedelta = MIN_TIME_LEFT, *, vo: str = "") -> None:
        """Raises `Refusal` unless it lasts that long and, if `vo` is given, is for that VO."""
        if (left := self.time_left) <= timedelta():
            fault = f"expired on {self.expiry:%Y-%m-%d at %H:%M} UTC"
        elif left < at_least:
            fault = f"has {units.format_duration(left)} left"
            fault += f", and needs {units.format_duration(at_least)}"
        elif vo and vo not in self.vos:
            fault = f'is for {", ".join(self.vos) or "no VO"}, and must be for the VO "{vo}"'
        else:
            return
        raise Refusal(f"The proxy of {self.dn} {fault}. {_REMEDY}")


def read_proxy(pem: bytes) -> Proxy:
    """Raises `Refusal` for anything but a proxy with its key. An expired one is read."""
    chain = _certificates(pem, "proxy")
    if not _is_proxy(chain[0]):
        raise Refusal(f"This is a certificate, not a proxy: keep it to yourself. {_REMEDY}")
    if not re.search(rb"-----BEGIN (?:RSA |EC )?PRIVATE KEY-----[\w\s+/=]+-----END", pem):
        raise Refusal(f"The proxy has no unencrypted private key. {_REMEDY}")
    ends = [certificate.not_valid_after_utc for certificate in chain]
    # Only the newest attributes count. Their DER holds "VO://server" and two GeneralizedTimes.
    attributes = next(filter(None, (_extension(link, _VOMS_OID) for link in chain)), b"")
    for end in re.findall(rb"\x18\x0f\d{14}Z\x18\x0f(\d{14})Z", attributes):
        try:
            ends.append(datetime.strptime(end.decode(), "%Y%m%d%H%M%S").replace(tzinfo=UTC))
        except ValueError:
            raise Refusal(f"The proxy's VO attributes are damaged. {_REMEDY}") from None
    vos = re.findall(rb"(?s)\xa0.\x86.([\w.-]+)://[\w.-]+:\d", attributes)
    return Proxy(dn=_identity(chain), expiry=min(ends), vos=tuple(vo.decode() for vo in vos))


def certificate_dn(pem: bytes) -> str:
    """The DN of a client certificate, spelt as `Proxy.dn` is. Raises `Refusal`."""
    return _identity(_certificates(pem, "certificate"))


class ProxyStore:
    """One proxy for each user, in `folder/proxies`. `folder/moteur_users.txt` lists them."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).absolute()

    def store(self, pem: bytes) -> Path:
        """The path of this user's proxy, which stays the same, so running work gets the new one.

        A stored proxy for the same VOs that lasts longer is kept. An expired one is refused.
        """
        proxy = read_proxy(pem)
        proxy.check(timedelta())
        proxies = private_folder(self._folder / "proxies")
        with open(proxies / ".lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            users = self.users()
            own = proxies / f"{hashlib.sha256(proxy.dn.encode()).hexdigest()[:32]}.pem"
            path = users.get(proxy.dn, own)
            if not _outlasts(path, proxy):
                replace_file(path, pem, mode=0o400)
            if proxy.dn not in users:
                lines = (f"{dn}\t{file}\n" for dn, file in (users | {proxy.dn: path}).items())
                replace_file(self._folder / USER_TABLE, "".join(lines).encode())
        return path

    def users(self) -> dict[str, Path]:
        """Each known DN with its proxy's path."""
        table = self._folder / USER_TABLE
        lines = table.read_text("utf-8-sig").splitlines() if table.exists() else []
        rows = (line.strip().partition("\t") for line in lines)
        return {dn: self._folder / path for dn, _, path in rows if path}


def _outlasts(path: Path, proxy: Proxy) -> bool:
    try:
        stored = read_proxy(path.read_bytes())
    except (FileNotFoundError, Refusal):
        return False
    return (stored.dn, stored.vos) == (proxy.dn, proxy.vos) and stored.expiry > proxy.expiry


def _certificates(pem: bytes, kind: str) -> "list[x509.Certificate]":
    try:
        from cryptography import x509
    except ImportError:
        raise missing_extra("grid") from None
    if len(pem) > MAX_PROXY_BYTES:
        raise Refusal(f"The {kind} is over {units.format_size(MAX_PROXY_BYTES)}: is it one?")
    try:
        chain = x509.load_pem_x509_certificates(pem)
        # These parts are parsed on first use.
        for certificate in chain:
            _ = certificate.subject, certificate.issuer, certificate.extensions
    except Exception:
        raise Refusal(f"The {kind} is damaged, or is not in PEM format.") from None
    return chain


def _extension(certificate: "x509.Certificate", oid: str) -> bytes:
    found = (e.value.public_bytes() for e in certificate.extensions if e.oid.dotted_string == oid)
    return next(found, b"")


def _is_proxy(certificate: "x509.Certificate") -> bool:
    """A user's own name may end in digits too, so the name alone does not tell."""
    subject = certificate.subject.rdns
    if not subject or subject[:-1] != certificate.issuer.rdns:
        return False
    legacy = subject[-1].rfc4514_string() in ("CN=proxy", "CN=limited proxy")
    return legacy or bool(_extension(certificate, _PROXY_OID))


def _identity(chain: "list[x509.Certificate]") -> str:
    name = chain[0].subject
    for certificate in chain:
        if certificate.subject == name and _is_proxy(certificate):
            name = certificate.issuer
    return "".join("/" + "+".join(map(_spelt, part)) for part in name.rdns)


def _spelt(attribute: "x509.NameAttribute[str | bytes]") -> str:
    """As OpenSSL does, and so that no two names are spelt alike."""
    key = _SHORT_NAMES.get(attribute.oid.dotted_string, attribute.rfc4514_attribute_name)
    value = attribute.value.encode() if isinstance(attribute.value, str) else attribute.value
    plain = re.sub(rb"[^ -\[\]-~]", lambda byte: b"\\x%02X" % byte[0][0], value).decode()
    return key + "=" + re.sub(r"[/+]", r"\\\g<0>", plain)
