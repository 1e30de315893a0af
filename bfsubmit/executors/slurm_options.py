"""The meaning of sbatch's options."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import attrs

from bfsubmit.execution.job import Resources
from bfsubmit.executors.scheduler import Option


def _names(text: str) -> frozenset[str]:
    return frozenset(f"--{name}" for name in text.split())


DROPPED = _names(
    "job-name requeue no-requeue export export-file get-user-env parsable quiet verbose "
    "ignore-pbs open-mode signal=B"
)
REFUSED = _names("array wait test-only hold wrap help usage version")

_SHORT = {
    letter: f"--{name}"
    for letter, name in re.findall(
        r"(\w):(\S+)",
        "a:array A:account b:begin B:extra-node-info c:cpus-per-task C:constraint d:dependency "
        "D:chdir e:error F:nodefile G:gpus h:help H:hold i:input J:job-name k:no-kill L:licenses "
        "m:distribution M:clusters n:ntasks N:nodes o:output O:overcommit p:partition q:qos "
        "Q:quiet s:oversubscribe S:core-spec t:time v:verbose V:version w:nodelist W:wait "
        "x:exclude",
    )
}
_SWITCHES = "hHkOQsvVW"
_IMPOSSIBLE = {
    "--input": "a job has no standard input, so redirect it in the script",
    "--clusters": "jobs are watched on one cluster, so point SLURM_CONF at the other",
    "--uid": "jobs run as the submitter's account",
}
_MEMORIES = _names("mem mem-per-cpu mem-per-gpu")
_GPUS = _names("gpus gpus-per-node gpus-per-task gpus-per-socket")
_COUNTS = _names("ntasks ntasks-per-node nodes cpus-per-task cpus-per-gpu")
_TEXTS = {"--partition": "queue", "--account": "account", "--nodelist": "nodelist"}
_PATHS = {"--output": "stdout", "--error": "stderr"}
_KNOWN = _names("gres signal extra").union(
    DROPPED - {"--signal=B"}, REFUSED, _SHORT.values(), _IMPOSSIBLE, _MEMORIES, _GPUS, _COUNTS
)
_PATTERNS = dict.fromkeys("jJA", "${JOB_ID}") | {
    "a": "${TASK_ID}",
    "x": "${JOB_NAME}",
    "N": "${HOSTNAME}",
    "u": "${USER}",
    "n": "0",
    "t": "0",
    "s": "batch",
    "%": "%",
}


def options(words: Sequence[str]) -> Iterator[Option]:
    for name, value in _pairs(words):
        word = f"{name}={value}" if value else name
        if name in _IMPOSSIBLE:
            raise ValueError(_IMPOSSIBLE[name])
        if name == "--gres" and value:
            yield from map(_generic_resource, value.split(","))
        elif name == "--signal" and re.match(r"R?BR?:", value):
            # The signal would reach the wrapper and not the script.
            yield Option("--signal=B", (word,))
        elif name == "--export":
            # A bare name would copy the submitter's own variable.
            items = [item.partition("=") for item in value.split(",")]
            given = {key: text for key, equals, text in items if equals}
            yield from [Option("variables", (), {"environment": given})] if given else []
            if copied := [key for key, equals, _ in items if not equals]:
                yield Option(name, (f"{name}={','.join(copied)}",))
        else:
            yield _option(name, value, word)


def totalled(resources: Resources) -> Resources:
    """Turn what one source asks for each task or GPU into what it asks for the job."""
    given = dict(_pairs([word for flag in resources.flags for word in shlex.split(flag)]))
    cpus, memory, gpus = resources.cpus, resources.memory, resources.gpus or 1
    if "--cpus-per-gpu" in given:
        cpus = _count(given["--cpus-per-gpu"]) * gpus
    elif (count := tasks(resources.flags)) > 1:
        cpus = count * (cpus or 1)
    if "--mem-per-gpu" in given:
        memory = _size(given["--mem-per-gpu"]) * gpus  # type: ignore[assignment]
    flags = (f for f in resources.flags if not f.startswith(("--cpus-per-gpu", "--mem-per-gpu")))
    return attrs.evolve(resources, cpus=cpus, memory=memory, flags=flags)


def tasks(flags: Iterable[str]) -> int:
    """The number of tasks that these options ask for."""
    given = dict(_pairs([word for flag in flags for word in shlex.split(flag)]))
    if "--ntasks" in given:
        return _count(given["--ntasks"])
    return _count(given.get("--nodes", "1")) * _count(given.get("--ntasks-per-node", "1"))


def with_gpus(words: list[str], count: int | None) -> list[str]:
    """These options with this many GPUs, in the form and of the type that they already use."""
    if count is not None:
        asked = [option.words[0] for option in options(words) if option.setting == "gpus"]
        words = [word for word in words if word not in asked]
        words += [re.sub(r"\d+$", str(count), (asked or ["--gres=gpu:1"])[0])] if count else []
    # sbatch keeps only the last --gres, so all generic resources go into one.
    generic = [word.removeprefix("--gres=") for word in words if word.startswith("--gres=")]
    others = [word for word in words if not word.startswith("--gres=")]
    return [*others, f"--gres={','.join(generic)}"] if generic else others


def _pairs(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option under its full long name, with its value."""
    rest = list(reversed(words))
    while rest:
        word = rest.pop()
        if re.match(r"--\w", word):
            name, _, value = re.sub("^--tasks-per", "--ntasks-per", word).partition("=")
            longer = [known for known in _KNOWN if known.startswith(name)]
            name = longer[0] if len(longer) == 1 else name
        elif word[:1] == "-" and word[1:2] in _SHORT:
            name, value = _SHORT[word[1]], word[2:]
            if word[1] in _SWITCHES and value:
                rest.append(f"-{value}")
                value = ""
        else:
            raise ValueError(f'"{word}" is not an option')
        if not value and "=" not in word and rest and not rest[-1].startswith("-"):
            value = rest.pop()
        yield name, value


def _option(name: str, value: str, word: str) -> Option:
    setting, meaning = name, dict[str, Any]()
    if name in _MEMORIES:
        # sbatch dies of two kinds of memory option, so they are one setting.
        size = {"memory": _size(value), "memory_per_cpu": name == "--mem-per-cpu"}
        setting, meaning = "memory", size | ({"flag": word} if name == "--mem-per-gpu" else {})
    elif name in _GPUS:
        setting, meaning = "gpus", {"gpus": _count(value.rpartition(":")[2], 0), "flag": word}
    elif name in _COUNTS:
        count = _count(value)
        setting = "cpus" if name.startswith("--cpus") else name
        meaning = {"cpus": count} if name == "--cpus-per-task" else {"flag": word}
    elif name == "--time":
        meaning = {"time": _time(value)}
    elif not value and name in (*_TEXTS, *_PATHS, "--chdir"):
        raise ValueError(f"{name} needs a value")
    elif name in _TEXTS:
        meaning = {_TEXTS[name]: value}
    elif name in _PATHS:
        meaning = {_PATHS[name]: _path(value)}
    elif name == "--chdir":
        meaning = {"directory": value}
    return Option(setting, (word,), meaning or None)


def _generic_resource(item: str) -> Option:
    kind = item.removeprefix("gres:").removeprefix("gres/")
    if not (found := re.fullmatch(r"(gpu(?::(?!\d+$)[^:]+)?)(?::(\d+))?", kind)):
        return Option(f"--gres={kind.partition(':')[0]}", (f"--gres={item}",))
    word = f"--gres={found[1]}:{found[2] or 1}"
    return Option("gpus", (word,), {"gpus": int(found[2] or 1), "flag": word})


def _path(pattern: str) -> str:
    if "\\" in pattern:  # which turns the patterns off
        return pattern.replace("\\", "")
    return re.sub(r"%\d*(.)", lambda found: _PATTERNS.get(found[1], found[0]), pattern)


def _count(text: str, least: int = 1) -> int:
    """A range of nodes counts as its lower end."""
    found = re.fullmatch(r"(\d{1,9})(?:-\d+)?", text, re.ASCII)
    if not found or int(found[1]) < least:
        raise ValueError("give a whole number, such as 4")
    return int(found[1])


def _size(text: str) -> int:
    """Slurm reads a bare number as mebibytes."""
    if not (found := re.fullmatch(r"(\d{1,15}(?:\.\d+)?)(?:([kmgt])(?:i?b)?)?", text.lower())):
        raise ValueError("give a size such as 4G")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or "m"))


def _time(text: str) -> timedelta:
    if not (found := re.fullmatch(r"(?:(\d{1,5})-)?(\d{1,7}(?::\d{1,7}){0,2})", text, re.ASCII)):
        raise ValueError("give minutes, hours:minutes:seconds or days-hours")
    fields = [int(field) for field in found[2].split(":")]
    units = ("hours", "minutes", "seconds")[0 if found[1] or len(fields) == 3 else 1 :]
    return timedelta(days=int(found[1] or 0), **dict(zip(units, fields, strict=False)))
