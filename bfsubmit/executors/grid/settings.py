"""A site's `grid.conf`: lines of `KEY=value`."""

import enum
import os
import re
import shlex
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import attrs

from bfsubmit import units
from bfsubmit.conversion import unknown
from bfsubmit.errors import ConfigError
from bfsubmit.execution.job import check_environment

VO_NAME = r"[A-Za-z0-9]+(?:[._-]+[A-Za-z0-9]+)*"


class GridType(enum.StrEnum):
    GLITE_WMS = "GLITE_WMS"
    LCG = "LCG"
    DIRAC = "DIRAC"
    ARC = "ARC"
    DIANE = "DIANE"
    """Pilot agents on another executor."""
    LOCAL = "LOCAL"

    @classmethod
    def _missing_(cls, value: object) -> "GridType":
        name = re.sub(r"[- ]", "_", str(value).strip().upper())
        if name not in cls.__members__:
            raise ValueError(unknown("grid type", str(value), list(cls.__members__)))
        return cls[name]


@attrs.frozen(kw_only=True)
class GridSettings:
    """What `grid.conf` says. An empty text means that it names none."""

    grid_type: GridType = attrs.field(default=GridType.DIRAC, converter=GridType)
    vo: str = ""
    storage_element: str = ""
    """Where results are uploaded. Several are separated by spaces."""
    use_close_se: bool = True
    """Try the storage element near the worker first."""
    computing_element: str = ""
    """Where ARC jobs go."""
    requirements: str = ""
    """For jobs that have none of their own."""
    retry_count: int = 3
    """Attempts = retry_count + 1."""
    timeout: timedelta = timedelta(seconds=100_000)
    """The time limit of one attempt."""
    environment: dict[str, str] = attrs.field(factory=dict, validator=check_environment, hash=False)
    """Exported on the worker."""
    background_script: str = ""
    """The location of a script that runs beside each job."""


def given_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of `GridSettings` to which the file gives a value. Raises `ConfigError`."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8.") from None
    given: dict[str, Any] = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        try:
            for field, value in _setting(line).items():
                if given.setdefault(field, value) != value:
                    raise ValueError("an earlier line gives this key another value: remove one")
        except ValueError as error:
            raise ConfigError(f"{path}, line {number}: {error}.") from None
    return given


def _setting(line: str) -> dict[str, Any]:
    if not (found := re.fullmatch(r"(?:export\s+)?([\w.]+)\s*=(.*)", line, re.DOTALL)):
        raise ValueError(f"write KEY=value, not {line[:60]!r}")
    key, value = found[1], _unquoted(found[2])
    spelt = {name.replace("_", ""): name for name in _KEYS}.get(key.upper().replace("_", ""))
    if spelt is None:
        raise ValueError(unknown("key", key, [name.lower() for name in _KEYS]))
    field, parse = _KEYS[spelt]
    try:
        if re.search("[“”„‘’]", value):  # noqa: RUF001
            raise ValueError('use plain "quotes"')
        return {field: parse(value)} if value else {}
    except ValueError as error:
        raise ValueError(f'{key} is "{value}": {error}') from None


def _unquoted(text: str) -> str:
    pieces = re.findall(r""""(?:\\.|[^"\\])*"|'[^']*'|\s#.*|.""", text, re.DOTALL)
    value = "".join(piece for piece in pieces if not re.match(r"\s#", piece)).strip()
    # An expression may begin with one text and end with another.
    if re.match(r'"[^"=]*"\s*[=!]', value) or not re.fullmatch(r"""(["']).*\1""", value):
        return value
    return value[1:-1].replace('\\"', '"').strip()


def _names(text: str) -> str:
    names = " ".join(text.replace(",", " ").split())
    if not re.fullmatch(r"[\w .:/?=@+-]+", names, re.ASCII):
        raise ValueError("give a name of letters, digits and .:/_-")
    return names


def _name(text: str) -> str:
    if " " in (name := _names(text)):
        raise ValueError("give one name")
    return name


def _vo(text: str) -> str:
    if not re.fullmatch(VO_NAME, text):
        raise ValueError("give a name of letters and digits, with . _ or - between them")
    return text


def _count(text: str) -> int:
    if (count := units.parse_integer(text)) < 0:
        raise ValueError("give 0 or more")
    return count


def _timeout(text: str) -> timedelta:
    if re.fullmatch(r"[\d.,' ]+", text):
        text = f"{units.parse_integer(text)}s"
    if not (timeout := units.parse_duration(text)):
        raise ValueError("give a time above zero")
    return timeout


def _environment(text: str) -> dict[str, str]:
    pairs = [word.partition("=") for word in shlex.split(text)]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("write A=1 B=2, with quotes around a value that has spaces")
    environment = {name: value for name, _, value in pairs}
    check_environment(None, None, environment)
    return environment


_KEYS: dict[str, tuple[str, Callable[[str], object]]] = {
    "GRID": ("grid_type", GridType),
    "VO": ("vo", _vo),
    "SE": ("storage_element", _names),
    "USE_CLOSE_SE": ("use_close_se", units.parse_boolean),
    "CE": ("computing_element", _name),
    "REQUIREMENTS": ("requirements", str),
    "RETRYCOUNT": ("retry_count", _count),
    "TIMEOUT": ("timeout", _timeout),
    "ENV": ("environment", _environment),
    "BACKGROUND_SCRIPT": ("background_script", str),
}
