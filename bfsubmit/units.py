"""Sizes, durations and counts as people type them. A ValueError says what to write instead."""

import math
import re
from datetime import timedelta
from fractions import Fraction
from typing import NewType

Bytes = NewType("Bytes", int)

MIB = 2**20
_SIZE_PREFIXES = "kmgt"
_NUMBER = r"(\d{1,18}(?:[.,]\d{0,9})?|[.,]\d{1,9})"
_LONGEST = timedelta(days=3650)
_SECONDS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}


def parse_number(text: str) -> Fraction:
    """A decimal number, with a point or a comma."""
    if not re.fullmatch(rf"[-+]?{_NUMBER}", text, re.ASCII):
        raise ValueError("give a number, such as 2 or 0.5")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise ValueError("the comma may separate thousands or decimals; write it without one")
    return Fraction(text.replace(",", "."))


def parse_size(text: str) -> Bytes:
    """`4G`, `4 gb` and `4GiB` are the same: schedulers count in powers of 1024."""
    pattern = rf"{_NUMBER} ?(?:([{_SIZE_PREFIXES}])(?:i?b)?|b)"
    match = re.fullmatch(pattern, _tidy(text), re.ASCII)
    if not match:
        raise ValueError("give a number and a unit, such as 500M or 4G")
    power = _SIZE_PREFIXES.index(match[2]) + 1 if match[2] else 0
    return Bytes(math.ceil(parse_number(match[1]) * 1024**power))


def parse_duration(text: str) -> timedelta:
    """`2h`, `90 min`, `1h 30m`, `36:00:00` or `1-12:00:00`."""
    text = _tidy(text)
    part = rf"{_NUMBER} ?([a-z]+) ?"
    parts = re.findall(part, text, re.ASCII)
    if clock := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}):([0-5]?\d):([0-5]?\d)", text, re.ASCII):
        days, hours, minutes, rest = (int(field or 0) for field in clock.groups())
        seconds = Fraction(((days * 24 + hours) * 60 + minutes) * 60 + rest)
    elif re.fullmatch(rf"(?:{part})+", text, re.ASCII) and all(u in _SECONDS for _, u in parts):
        seconds = sum((parse_number(n) * _SECONDS[unit] for n, unit in parts), Fraction())
    elif re.fullmatch(r"\d+:\d+", text):
        raise ValueError("that may be hours or minutes; write 01:30:00 or 90min, for example")
    else:
        raise ValueError("give a unit, such as 90min or 01:30:00")
    if seconds > _LONGEST.total_seconds():
        raise ValueError("give less than ten years")
    return timedelta(seconds=float(seconds))


def parse_integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?\d{1,18}(?:[.,]0{1,2})?", text.strip(), re.ASCII):
        raise ValueError("give a whole number, such as 4")
    return int(parse_number(text.strip()))


def parse_boolean(text: str) -> bool:
    word = _tidy(text)
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("give true or false")
    return word in ("true", "yes", "on", "1")


def format_size(size: int) -> str:
    """For people: `4 GiB`, `2.5 GiB`."""
    power = min((max(size, 1).bit_length() - 1) // 10, len(_SIZE_PREFIXES))
    unit = f"{_SIZE_PREFIXES[power - 1].upper()}iB" if power else "B"
    return f"{round(size / 1024**power, 2):g} {unit}"


def format_duration(duration: timedelta) -> str:
    """For people: `1h 30min`, `45s`."""
    rest, parts = round(duration.total_seconds()), []
    for unit in ("d", "h", "min", "s"):
        count, rest = divmod(rest, _SECONDS[unit])
        parts += [f"{count}{unit}"] if count else []
    return " ".join(parts) or "0s"


def mebibytes(size: float) -> int:
    """Rounded up, because a scheduler reads 0 as a whole node."""
    return math.ceil(size / MIB)


def whole_seconds(duration: timedelta) -> int:
    return math.ceil(duration.total_seconds())


def _tidy(text: str) -> str:
    return " ".join(text.lower().split())
