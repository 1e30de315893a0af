"""One long-lived `sh` on a host. A request costs one round trip, and no login."""

import contextlib
import secrets
import shlex
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, Self

import attrs

from bfsubmit.errors import Unavailable

_PIECE = 32_000


class Stream(Protocol):
    """The shell's input and output: a socket, or a channel of a connection."""

    def sendall(self, data: bytes, /) -> None: ...

    def recv(self, size: int, /) -> bytes: ...


@attrs.frozen
class Answer:
    status: int
    output: bytes
    errors: str


class Watchdog:
    """Calls `close` after `seconds` without a `feed`, and then raises `Unavailable` at its exit.

    Several of paramiko's calls take no time limit, but all return once their connection is closed.
    """

    def __init__(self, seconds: float, close: Callable[[], object]) -> None:
        self._seconds = seconds
        self._close = close
        self._done = threading.Event()
        self._expired = False
        self.feed()

    def feed(self) -> None:
        self._deadline = time.monotonic() + self._seconds

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._done.set()
        if self._expired and isinstance(error, Exception):
            raise Unavailable(f"It gave no answer in {self._seconds:g} s.") from None

    def _watch(self) -> None:
        while not self._done.wait(self._deadline - time.monotonic()):
            if time.monotonic() >= self._deadline:
                self._expired = True
                self._close()
                return


class Shell:
    """Calls the functions of shell.sh in the `sh -s` behind `stream`, one at a time.

    Each `patience` is the longest silence in seconds. After `Unavailable` the shell is closed.
    """

    def __init__(
        self,
        stream: Stream,
        is_open: Callable[[], bool],
        close: Callable[[], object],
        patience: float,
    ) -> None:
        self.is_open = is_open
        self.close = close
        self._stream = stream
        self._environment: dict[str, str] | None = None
        token = secrets.token_hex(12)
        source = Path(__file__).with_suffix(".sh").read_text()
        self._exchange(f"{source}\nserve {token}\n".encode(), f"{token}\n", patience, greets=True)

    def call(self, *words: str, patience: float) -> Answer:
        # In braces, a call that is cut short is a syntax error rather than another call.
        text = f"{{ {shlex.join(words)}\n}}".encode(errors="surrogateescape")
        return self.feed("eval", 'eval "$(cat)"', data=text, patience=patience)

    def feed(self, *words: str, data: bytes, patience: float) -> Answer:
        """A call of one line, which reads `data`."""
        token = secrets.token_hex(12)
        line = f"{token} {len(data)} {shlex.join(words)}\n".encode(errors="surrogateescape")
        reply = self._exchange(line + data, f"{token}.\n", patience)
        _, output, ending, _ = reply.split(token.encode())
        status, _, errors = ending.decode(errors="replace").partition("\n")
        return Answer(int(status), output[1:], errors)

    def environment(self, patience: float) -> dict[str, str]:
        """That of a login to the account, or of this session if the profile ends the login."""
        if self._environment is None:
            token = secrets.token_hex(12)
            answer = self.call("environments", token, f"{patience:g}", patience=patience + 2)
            session, _, *login = answer.output.decode(errors="surrogateescape").split(f"{token}\n")
            if answer.status == 137:
                raise Unavailable(f"The account's login profile did not end in {patience:g} s.")
            pairs = (pair.partition("=") for pair in (login or [session])[-1].split("\0"))
            self._environment = {name: value for name, _, value in pairs}
        return self._environment

    def _exchange(self, data: bytes, end: str, patience: float, *, greets: bool = False) -> bytes:
        reply, searched = bytearray(), 0
        try:
            with Watchdog(patience, self.close) as watchdog:
                # If the shell has gone, its last words say more than the failure to write.
                with contextlib.suppress(OSError, EOFError):
                    for start in range(0, len(data), _PIECE):
                        self._stream.sendall(data[start : start + _PIECE])
                        watchdog.feed()
                while reply.find(end.encode(), searched) < 0:
                    searched = max(0, len(reply) - len(end))
                    if not (piece := self._receive()):
                        said = " ".join(reply[-300:].decode(errors="replace").split())
                        problem = f"The login gives no shell: {said}" if greets and said else ""
                        raise Unavailable(problem or "The connection was lost.")
                    reply += piece
                    if not greets:
                        watchdog.feed()
        except BaseException:
            self.close()
            raise
        return bytes(reply)

    def _receive(self) -> bytes:
        try:
            return self._stream.recv(1 << 20)
        except (OSError, EOFError):
            return b""
