"""What OpenSSH's configuration files say about one host.

paramiko's reader follows no `Include`, keeps trailing comments, and lets a `Match` that it does
not understand apply.
"""

import getpass
import glob
import itertools
import os
import re
import shlex
import socket
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from bfsubmit.errors import ConfigError
from bfsubmit.execution.remote.address import Address

SYSTEM_FOLDER = "/etc/ssh"
_ADDING_UP = ("identityfile", "certificatefile")
_PROXIES = ("proxyjump", "proxycommand")
_DEEPEST_INCLUDE = 16
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


def matches(name: str, patterns: Iterable[str]) -> bool:
    """OpenSSH's patterns: `*` and `?` are the only wildcards, and a `!` that fits overrules."""
    fitting = []
    for pattern in patterns:
        literal = re.escape(pattern.removeprefix("!"))
        if re.fullmatch(literal.replace(r"\*", ".*").replace(r"\?", "."), name):
            fitting.append(pattern)
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)


class Settings:
    """With `file`, only that is read, as by `ssh -F`. Raises `ConfigError` for a bad line."""

    def __init__(self, address: Address, file: str | None = None) -> None:
        self.address = address
        given = {"user": address.user, "port": address.port}
        self._values = {keyword: [str(value)] for keyword, value in given.items() if value}
        self._final = self._wants_final = False
        if file and not os.path.exists(os.path.expanduser(file)):
            raise ConfigError(f"There is no ssh_config file {file}.")
        self._read_all(file)
        if self._wants_final:
            self._final = True
            self._read_all(file)

    @property
    def hostname(self) -> str:
        return self.word("hostname", "%h").replace("%h", self.address.name).lower()

    @property
    def port(self) -> int:
        return int(self.word("port", "22"))

    @property
    def user(self) -> str:
        return self.word("user") or getpass.getuser()

    @property
    def connect_timeout(self) -> float:
        parts = re.findall(r"(\d+)([smh]?)", self.word("connecttimeout").lower())
        return sum(int(number) * _SECONDS[unit] for number, unit in parts) or 10

    def word(self, keyword: str, default: str = "") -> str:
        """The setting's value. `none` gives the empty text."""
        value = self._values.get(keyword, [default])[0]
        return "" if value.lower() == "none" else value

    def paths(self, keyword: str, defaults: Sequence[str] = ()) -> list[str]:
        words = (word for word in self._values.get(keyword, defaults) if word.lower() != "none")
        return [os.path.expanduser(os.path.expandvars(self.expand(word))) for word in words]

    def expand(self, text: str) -> str:
        """Fill in `%h` and its like."""
        here = socket.gethostname()
        tokens = {
            "%": "%",
            "d": os.path.expanduser("~"),
            "h": self.hostname,
            "i": os.getuid(),
            "k": self.word("hostkeyalias", self.address.name),
            "L": here.partition(".")[0],
            "l": here,
            "n": self.address.name,
            "p": self.port,
            "r": self.user,
            "u": getpass.getuser(),
        }
        return re.sub(r"%(.)", lambda found: str(tokens.get(found[1], found[0])), text)

    def _read_all(self, file: str | None) -> None:
        own = os.path.expanduser("~/.ssh")
        self._read(os.path.expanduser(file or f"{own}/config"), own)
        if not file:
            self._read(f"{SYSTEM_FOLDER}/ssh_config", SYSTEM_FOLDER)

    def _read(self, path: str, folder: str, depth: int = 0) -> None:
        if not os.path.isfile(path):
            return
        applies = True
        for number, line in enumerate(Path(path).read_text("utf-8-sig", "replace").splitlines(), 1):
            if not (found := re.fullmatch(r"(\w+)(?:\s*=\s*|\s+|$)(.*)", line.strip())):
                continue
            keyword = found[1].lower()
            try:
                words = [found[2]] if keyword == "proxycommand" else _words(found[2])
                if keyword == "host":
                    applies = matches(self.hostname if self._final else self.address.name, words)
                elif keyword == "match":
                    applies = self._match(words)
                elif applies and keyword == "include":
                    self._include(words, folder, depth + 1)
                elif applies:
                    self._set(keyword, words)
            except ValueError as error:
                raise ConfigError(f"{path}, line {number}: {error}.") from None

    def _include(self, patterns: Sequence[str], folder: str, depth: int) -> None:
        if depth > _DEEPEST_INCLUDE:
            raise ValueError("the files include each other")
        for pattern in patterns:
            for path in sorted(glob.glob(os.path.expanduser(pattern), root_dir=folder)):
                self._read(os.path.join(folder, path), folder, depth)

    def _set(self, keyword: str, words: list[str]) -> None:
        if keyword == "port" and not (words[0].isdecimal() and 0 < int(words[0]) < 65536):
            raise ValueError(f'"{words[0]}" is no port')
        if keyword in _ADDING_UP:
            self._values[keyword] = list(dict.fromkeys(self._values.get(keyword, []) + words))
        elif keyword not in _PROXIES or self._values.keys().isdisjoint(_PROXIES):
            self._values.setdefault(keyword, words)

    def _match(self, words: Sequence[str]) -> bool:
        subjects = {
            "host": self.hostname,
            "originalhost": self.address.name,
            "user": self.user,
            "localuser": getpass.getuser(),
            "tagged": self.word("tag"),
        }
        self._wants_final |= "final" in words
        rest = iter(words)
        for word in rest:
            criterion, _, argument = word.removeprefix("!").partition("=")
            criterion = criterion.lower()
            if criterion in ("all", "canonical", "final"):
                fits = criterion == "all" or self._final
            elif criterion == "exec":
                fits = self._succeeds(argument or next(rest, "false"))
            elif criterion in subjects:
                fits = matches(subjects[criterion], (argument or next(rest, "")).split(","))
            else:
                return False
            if fits == word.startswith("!"):
                return False
        return True

    def _succeeds(self, command: str) -> bool:
        quiet = subprocess.DEVNULL
        argv = ["/bin/sh", "-c", self.expand(command)]
        try:
            return not subprocess.call(argv, stdin=quiet, stdout=quiet, stderr=quiet, timeout=10)
        except subprocess.TimeoutExpired:
            raise ValueError(f'"{command}" does not end') from None


def _words(text: str) -> list[str]:
    # Only a "#" that begins a word begins a comment, and a backslash is mostly itself.
    raw = re.findall(r"""(?:\\.|"[^"]*"|'[^']*'|\S)+""", text)
    kept = " ".join(itertools.takewhile(lambda word: not word.startswith("#"), raw))
    if not (words := shlex.split(re.sub(r"""\\\\|\\(?![ "'])""", r"\\\\", kept))):
        raise ValueError("the value is missing")
    return words
