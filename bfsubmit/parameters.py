"""SUBMITTER parameters: declared by the submitter, typed by any B-Fabric user, parsed here once."""

import builtins
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import attrs

from bfsubmit import units
from bfsubmit.conversion import unknown
from bfsubmit.errors import ConfigError, Refusal
from bfsubmit.execution.job import Resources

UNSET = "[default]"
"""B-Fabric copies a form's default onto every workunit, so this stands for "no wish"."""

ALIASES = {"partition": "queue", "mem": "memory"}
_MAX_VALUE = 256


def _names(what: str, pattern: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        text = re.sub(r"\s*,\s*", ",", text)
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"give {what}")
        return text

    return parse


def _count(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if (count := units.parse_integer(text)) < least:
            raise ValueError(f"give at least {least}")
        return count

    return parse


def _text(text: str) -> str:
    if text.startswith("-") or not text.isprintable():
        raise ValueError('give one line that does not begin with "-"')
    return text


STANDARD: dict[str, Callable[[str], Any]] = {
    "queue": _names("a queue's name", r"\w[\w.@-]*(,\w[\w.@-]*)*"),
    "memory": lambda text: Resources(memory=text).memory,
    "time": lambda text: Resources(time=text).time,
    "cpus": _count(1),
    "gpus": _count(0),
    "nodelist": _names("names of nodes, such as node1,node2", r"\w[\w.,\[\]-]*"),
}
_TYPES: dict[type, Callable[[str], Any]] = {
    str: _text,
    int: units.parse_integer,
    float: lambda text: float(units.parse_number(text)),
    bool: units.parse_boolean,
    timedelta: units.parse_duration,
}


def canonical(key: str) -> str:
    """`--mem`, `Memory` and `memory` are one key."""
    key = key.strip().lstrip("-").lower()
    return ALIASES.get(key, key)


@attrs.frozen
class Parameter:
    """A setting that a B-Fabric user may give a workunit.

    The standard keys (`queue`, `memory`, `time`, `cpus`, `gpus`, `nodelist`) set the job's
    resources, have their own types, and work undeclared. Any other reaches the hooks in
    `workunit.parameters`.
    """

    key: str
    default: Any = attrs.field(default=None, kw_only=True)
    """As a user would type it, or as the parsed value. `None` leaves it unset."""
    choices: Sequence[Any] = attrs.field(default=(), kw_only=True)
    """If there are any, all other values are refused. Case does not matter."""
    type: builtins.type = attrs.field(default=str, kw_only=True)
    """`str`, `int`, `float`, `bool` or `timedelta`."""
    required: bool = attrs.field(default=False, kw_only=True)
    label: str = attrs.field(default="", kw_only=True)
    """Shown in B-Fabric's form. The default is the key."""
    description: str = attrs.field(default="", kw_only=True)

    def __attrs_post_init__(self) -> None:
        try:
            if self.type not in _TYPES or isinstance(self.choices, str):
                raise ValueError(
                    "give a list as choices, and str, int, float, bool or timedelta as type"
                )
            for value in (*self.choices, *([] if self.default is None else [self.default])):
                self.parse(as_text(value))
        except ValueError as error:
            raise ConfigError(f'Parameter "{self.key}" is declared wrongly: {error}.') from None

    @property
    def is_standard(self) -> bool:
        return canonical(self.key) in STANDARD

    @property
    def default_value(self) -> Any:
        return None if self.default is None else self.parse(as_text(self.default))

    def parse(self, text: str) -> Any:
        """The typed value. A ValueError says what to write instead."""
        parse = STANDARD.get(canonical(self.key)) or _TYPES[self.type]
        if not self.choices:
            return parse(text)
        # A choice is the site's own text, so it may look like a flag.
        parse = str if parse is _text else parse
        choices = [as_text(choice) for choice in self.choices]
        for same in (str.__eq__, lambda a, b: a.casefold() == b.casefold(), _equal_under(parse)):
            for choice in choices:
                if same(text, choice):
                    return parse(choice)
        raise ValueError(f"choose one of {', '.join(choices)}")


def _equal_under(parse: Callable[[str], Any]) -> Callable[[str, str], bool]:
    def equal(text: str, choice: str) -> bool:
        try:
            return bool(parse(text) == parse(choice))
        except ValueError:
            return False

    return equal


def as_text(value: Any) -> str:
    """A declared value as a user would type it."""
    if isinstance(value, timedelta):
        return units.format_duration(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


@attrs.frozen
class Wishes:
    """A workunit's parameters, checked."""

    values: dict[str, Any]
    """For hooks: by declared key, with the defaults."""
    defaults: Resources
    """The declared defaults of the standard keys."""
    resources: Resources
    """What the user asked for."""
    remarks: list[str]
    """Names the parameters that have no effect."""


def read_parameters(declared: Iterable[Parameter], raw: Iterable[tuple[str, str]]) -> Wishes:
    """Raises `Refusal`, naming the first parameter that is wrong."""
    known = {key: Parameter(key) for key in STANDARD} | {canonical(p.key): p for p in declared}
    given: dict[str, Any] = {}
    spelt: dict[str, str] = {}
    remarks = []
    for key, typed in raw:
        name, text = canonical(key), typed.strip()
        if not text or text.lower() == UNSET:
            continue
        if name not in known:
            remarks.append(f"Ignored: {unknown('parameter', _shown(key), list(known))}.")
            continue
        try:
            if len(text) > _MAX_VALUE:
                raise ValueError(f"give at most {_MAX_VALUE} characters")
            value = known[name].parse(text)
        except ValueError as error:
            raise Refusal(f'Parameter "{key}" is "{_shown(text)}": {error}.') from None
        if given.setdefault(name, value) != value:
            raise Refusal(
                f'Parameters "{spelt[name]}" and "{key}" disagree: give only one of them.'
            )
        spelt[name] = key
    defaults = {name: parameter.default_value for name, parameter in known.items()}
    values = {parameter.key: (defaults | given)[name] for name, parameter in known.items()}
    for parameter in known.values():
        if parameter.required and values[parameter.key] is None:
            raise Refusal(f'Parameter "{parameter.key}" is required: give it a value.')
    return Wishes(values, _resources(defaults), _resources(given), remarks)


def _resources(values: Mapping[str, Any]) -> Resources:
    return Resources(**{name: values.get(name) for name in STANDARD})  # type: ignore[arg-type]


def _shown(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_MAX_VALUE])
