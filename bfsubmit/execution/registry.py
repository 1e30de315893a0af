"""Executors by name, and as the journal stores them."""

import hashlib
import importlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from bfsubmit.conversion import structure, unknown, unstructure
from bfsubmit.errors import ConfigError, one_line
from bfsubmit.execution.executor import Executor

GROUP = "bfsubmit.executors"

# Our own are found without a scan of the installed packages, which takes longer than a submit.
BUILT_IN = {
    "local": "bfsubmit.executors.local:Local",
    "gridengine": "bfsubmit.executors.gridengine:GridEngine",
    "slurm": "bfsubmit.executors.slurm:Slurm",
    "ssh": "bfsubmit.executors.ssh:Ssh",
    "drmaa": "bfsubmit.executors.drmaa.executor:Drmaa",
    "ec2": "bfsubmit.executors.amazon.ec2:Ec2",
    "aws-batch": "bfsubmit.executors.amazon.batch:AwsBatch",
    "grid": "bfsubmit.executors.grid:Grid",
    "pilot": "bfsubmit.executors.pilot:Pilot",
}


def executor_class(name: str) -> type[Executor]:
    """The executor of that name: one of ours, or a plug-in's entry point."""
    if name in BUILT_IN:
        return load(BUILT_IN[name])
    from importlib.metadata import entry_points

    plugins = {point.name: point.value for point in entry_points(group=GROUP)}
    if name not in plugins:
        raise ConfigError(f"There is an {unknown('executor', name, [*BUILT_IN, *plugins])}.")
    return load(plugins[name])


def load(reference: str) -> type[Executor]:
    """The class at `module:name`."""
    module, _, name = reference.partition(":")
    try:
        found = getattr(importlib.import_module(module), name)
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"The executor {reference} cannot be loaded: {one_line(error)}") from None
    if not (isinstance(found, type) and issubclass(found, Executor)):
        raise ConfigError(f"The executor {reference} is not a subclass of bfsubmit.Executor.")
    if missing := [*found.__abstractmethods__, *{"name", "title"}.difference(dir(found))]:
        raise ConfigError(f"The executor {reference} lacks {', '.join(sorted(missing))}.")
    return found


def spec_of(executor: Executor) -> dict[str, Any]:
    """Ours are stored by name, so that their modules are free to move."""
    cls = type(executor)
    ours = cls.name in BUILT_IN and load(BUILT_IN[cls.name]) is cls
    kind = cls.name if ours else _reference(cls)
    return {"kind": kind, "options": unstructure(executor)}


def from_spec(spec: Mapping[str, Any]) -> Executor:
    kind = spec["kind"]
    # A class from the submitter's own file, or from inside a function, cannot be imported.
    defined = {_reference(cls): cls for cls in _subclasses(Executor)}
    cls = defined.get(kind) or load(BUILT_IN.get(kind, kind))
    return structure(spec["options"], cls, "executor")


def key_of(spec: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:10]


def _reference(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _subclasses(cls: type) -> Iterator[Any]:
    direct: list[type] = cls.__subclasses__()
    for subclass in direct:
        yield subclass
        yield from _subclasses(subclass)
