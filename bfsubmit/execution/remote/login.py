"""Logs in to a host with paramiko, and starts a shell there."""

import contextlib
import logging
import socket
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

import paramiko
import tenacity

from bfsubmit.errors import ConfigError, Unavailable, one_line
from bfsubmit.execution.remote.address import Address
from bfsubmit.execution.remote.config import Settings
from bfsubmit.execution.remote.identities import Identities
from bfsubmit.execution.remote.known_hosts import KnownHosts
from bfsubmit.execution.remote.shell import Shell, Watchdog

_MOST_JUMPS = 8
_KEEPALIVE_SECONDS = 15
_UNACKNOWLEDGED_MILLISECONDS = 20_000

# Without a handler, paramiko's thread prints a traceback for each dropped connection.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _TurnedAway(Unavailable):
    """The server hung up before the key exchange, as it does when many log in at once."""


class _Transport(paramiko.Transport):
    known_hosts: KnownHosts

    @property
    def preferred_keys(self) -> Sequence[str]:
        """A host has several keys, and shows only the first that we ask for."""
        return sorted(super().preferred_keys, key=self._rank)

    def _rank(self, algorithm: str) -> tuple[bool, bool]:
        verifiable = self.known_hosts.can_verify(algorithm)
        return not verifiable, verifiable and "-cert-" not in algorithm


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(_TurnedAway),
    wait=tenacity.wait_random_exponential(0.2),
    stop=tenacity.stop_after_attempt(5) | tenacity.stop_after_delay(5),
    reraise=True,
)
def open_shell(address: Address, config_file: str | None, patience: float) -> Shell:
    """`patience` is for the account's profile. Raises `Unavailable`, whatever went wrong.

    Even a refused key says nothing about the jobs there, and an admin can mend it while they wait.
    """
    route = _Route(config_file)
    try:
        transport = route.log_in(Settings(address, config_file))
        with Watchdog(patience, route.close):
            channel = transport.open_session()
            channel.set_combine_stderr(True)
            # The one command line that every login shell reads alike.
            channel.exec_command("exec /bin/sh -s")
        shell = Shell(channel, lambda: not channel.closed, route.close, patience)
        channel.set_combine_stderr(False)
    except Exception as error:
        route.close()
        kind = _TurnedAway if isinstance(error, _TurnedAway) else Unavailable
        raise kind(one_line(error)) from None
    return shell


class _Route:
    """The connections that lead to one host."""

    def __init__(self, config_file: str | None) -> None:
        self._config_file = config_file
        self._closers: list[Callable[[], object]] = []

    def close(self) -> None:
        # The nearest first: closing a tunnel writes to the connection that carries it.
        for close in self._closers:
            with contextlib.suppress(OSError, EOFError):
                close()

    def log_in(
        self, settings: Settings, jumps: str | None = None, depth: int = 0
    ) -> paramiko.Transport:
        known_hosts = KnownHosts(settings)
        where = f"{settings.hostname} port {settings.port}"
        try:
            link = self._link(settings, jumps or settings.word("proxyjump"), depth)
        except (OSError, paramiko.SSHException) as error:
            reason = getattr(error, "strerror", None) or getattr(error, "text", error)
            raise Unavailable(f"No connection to {where}: {reason}.") from None
        transport = _Transport(link)
        transport.known_hosts = known_hosts
        transport.banner_timeout = transport.handshake_timeout = 2 * settings.connect_timeout
        self._closers += [transport.close, link.close]
        with Watchdog(settings.connect_timeout, self.close):
            try:
                transport.start_client()
            except paramiko.ssh_exception.IncompatiblePeer as error:
                raise ConfigError(f"{where}: {error}.") from None
            except (OSError, EOFError, paramiko.SSHException):
                raise _TurnedAway(f"The connection to {where} ended before the login.") from None
        key = transport.get_remote_server_key()
        known_hosts.verify(key.asbytes(), key.public_blob.key_blob if key.public_blob else None)
        _authenticate(transport, settings)
        transport.set_keepalive(_KEEPALIVE_SECONDS)
        return transport

    def _link(self, settings: Settings, jumps: str, depth: int) -> Any:
        target = (settings.hostname, settings.port)
        if jumps:
            if depth == _MOST_JUMPS:
                raise ConfigError(f"ProxyJump leads in a circle at {settings.address}.")
            earlier, _, last = jumps.rpartition(",")
            jump = Settings(Address.parse(settings.expand(last)), self._config_file)
            return self.log_in(jump, earlier, depth + 1).open_channel(
                "direct-tcpip", target, ("127.0.0.1", 0), timeout=settings.connect_timeout
            )
        if command := settings.word("proxycommand"):
            ours, theirs = socket.socketpair()
            with theirs:
                proxy = subprocess.Popen(
                    ["/bin/sh", "-c", f"exec {settings.expand(command)}"],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            self._closers += [proxy.kill, proxy.wait]
            return ours
        link = socket.create_connection(target, settings.connect_timeout)
        # Otherwise each small request waits 40 ms for an acknowledgement.
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # With the keepalive, this finds a host that has lost its power before a request does.
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED_MILLISECONDS)
        return link


def _authenticate(transport: paramiko.Transport, settings: Settings) -> None:
    identities = Identities(settings)
    transport.auth_timeout = max(30, settings.connect_timeout)
    for key in identities.offers():
        with contextlib.suppress(paramiko.SSHException):
            transport.auth_publickey(settings.user, key)
        if transport.is_authenticated():
            return
        if not transport.is_active():
            identities.remarks.append("then the server hung up")
            break
    remarks = "; ".join(identities.remarks) or "there is none to offer"
    raise ConfigError(
        f"{settings.user}@{settings.hostname} accepts no key ({remarks}). "
        f"`ssh -o BatchMode=yes {settings.address.name} true` must work for this account."
    )
