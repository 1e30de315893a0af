"""The meaning of qsub's options."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from bfsubmit.executors.scheduler import Option

DROPPED = frozenset(
    {"-N", "-r", "-V", "-S", "-cwd", "-C", "-terse", "-notify", "-b", "-shell", "-jsv"}
)
REFUSED = frozenset({"-t", "-tc", "-sync", "-now", "-verify", "-w v", "-w p", "-h", "-help", "-@"})

_ARITY = dict.fromkeys(
    ("-V", "-cwd", "-terse", "-notify", "-verify", "-h", "-help", "-hard", "-soft", "-clear"), 0
) | {"-pe": 2}
_PATHS = {"-o": "stdout", "-e": "stderr", "-wd": "directory"}
_PATH_VARIABLE = r"\$(JOB_ID|JOB_NAME|TASK_ID|HOSTNAME|USER|HOME)"
_TIMES = ("h_rt",)
_MEMORIES = ("h_vmem", "mem_free", "virtual_free", "m_mem_free", "h_rss", "h_data")


def options(words: Sequence[str], memory_resource: str, gpu_resource: str) -> Iterator[Option]:
    rest, soft = list(words), False
    while rest:
        flag = rest.pop(0)
        if not flag.startswith("-"):
            raise ValueError(f'"{flag}" is not an option')
        count = _ARITY.get(flag, 1)
        if flag == "-binding" and rest[:1] in (["env"], ["pe"], ["set"]):
            count = 2
        values, rest = rest[:count], rest[count:]
        if len(values) < count:
            raise ValueError(f"{flag} needs a value")
        if flag in ("-soft", "-hard"):
            soft = flag == "-soft"
        elif soft and flag in ("-l", "-q"):
            yield Option(f"-soft {flag} {values[0]}", ("-soft", flag, values[0], "-hard"))
        elif flag == "-l":
            for request in filter(None, re.split(r"[,\s]+", values[0])):
                yield _request(request, memory_resource, gpu_resource)
        elif flag != "-clear" and (flag, *values) not in (("-sync", "n"), ("-now", "n")):
            setting = f"{flag} {values[0]}" if f"{flag} {''.join(values)}" in REFUSED else flag
            yield Option(setting, (flag, *values), _meaning(flag, values))


def with_soft_carried(lines: Iterable[str]) -> Iterator[str]:
    """`-soft` holds for the following lines of a script too, until `-hard`."""
    mode = "-hard"
    for line in lines:
        yield f"-soft {line}" if mode == "-soft" else line
        mode = [mode, *re.findall(r"(?<!\S)-(?:soft|hard)\b", line.partition(" #")[0])][-1]


def _meaning(flag: str, values: list[str]) -> dict[str, Any] | None:
    if flag in _PATHS:
        path = re.sub(_PATH_VARIABLE, r"${\1}", re.sub(r"^[\w.-]*:", "", values[0]))
        return {_PATHS[flag]: re.sub(r"^~(?=/|$)", "${HOME}", path)}
    if flag == "-v":
        # A bare name would copy the submitter's own variable.
        pairs = (item.partition("=") for item in values[0].split(","))
        return {"environment": {name: value for name, given, value in pairs if given}}
    if flag == "-pe":
        if not (slots := re.findall(r"\d+", values[1])):
            raise ValueError("give the number of slots")
        return {"cpus": int(slots[0]), "flag": shlex.join([flag, *values])}
    if flag == "-j":
        return {"join": values[0].lower().startswith("y")}
    return {"-q": {"queue": values[0]}, "-A": {"account": values[0]}}.get(flag) if values else None


def _request(request: str, memory_resource: str, gpu_resource: str) -> Option:
    name, _, value = request.partition("=")
    words = ("-l", request)
    if name in (memory_resource, *_MEMORIES):
        # Whatever a script calls it, it is one setting, sent under the site's name.
        return Option("memory", words, {"memory": _size(value), "memory_per_cpu": True})
    if name in _TIMES:
        return Option("time", words, {"time": _time(value)})
    if name in ("q", "qname"):
        return Option("-q", words, {"queue": value})
    if name in ("h", "hostname"):
        return Option("nodes", words, {"nodelist": value.replace("|", ",")})
    if name == gpu_resource and value.isdecimal():
        return Option("gpus", words, {"gpus": int(value)})
    return Option(f"-l {name}", words)


def _size(text: str) -> int:
    """Grid Engine reads a small suffix as a power of 1000."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d*)?)([kmgt]?)", text, re.IGNORECASE)):
        raise ValueError("give a size such as 4G")
    power = " kmgt".index(match[2].lower() or " ")
    return int(float(match[1]) * (1000 if match[2].islower() else 1024) ** power)


def _time(text: str) -> timedelta:
    if not re.fullmatch(r"\d{1,9}|\d{0,6}:\d{0,6}:\d{0,6}", text):
        raise ValueError("give seconds, or hours:minutes:seconds")
    fields = [int(field or 0) for field in reversed(text.split(":"))]
    return timedelta(seconds=sum(field * 60**place for place, field in enumerate(fields)))
