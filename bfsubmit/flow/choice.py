"""Which executor: `--executor`, the hook, the application's table, the class, then `[executor]`."""

from typing import Any

from bfsubmit.bfabric.entities import Workunit
from bfsubmit.config import Config
from bfsubmit.conversion import structure, unstructure
from bfsubmit.errors import ConfigError
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.registry import BUILT_IN, executor_class
from bfsubmit.flow.site import Site


def executor_for(site: Site, config: Config, workunit: Workunit, name: str | None) -> Executor:
    chosen = site.executor or site.hooks.choose_executor(workunit)
    if chosen is None or name not in (None, chosen.name):
        application = workunit.application
        table = config.for_application(application.id, application.name).executor
        if "max_running" in table:
            table = {"slot_group": f"application-{application.id}"} | table
        chosen = configured_executor(site.hooks.executor, config, table, name)
    return chosen.settled(site.state.root)


def configured_executor(
    declared: Executor | None, config: Config, application: dict[str, Any], name: str | None
) -> Executor:
    """The highest layer with a name picks the kind. Every layer for that kind adds its options."""
    layers = [config.executor, application]
    if declared is not None:
        if not isinstance(declared, Executor):
            raise ConfigError(f"executor is {declared!r}: give an instance, such as Local().")
        layers.insert(1, {"name": declared.name} | unstructure(declared))
    named = [str(layer["name"]).strip().lower() if "name" in layer else None for layer in layers]
    # A table with no name is about the executor below it or, if it is the lowest, above it.
    kind = next(filter(None, named), name)
    kinds = [kind := own or kind for own in named]
    if not (name := name or kinds[-1]):
        raise ConfigError(
            f"No executor is chosen: set [executor] name to one of {', '.join(BUILT_IN)}."
        )
    cls = type(declared) if declared and declared.name == name else executor_class(name)
    options: dict[str, Any] = {}
    for layer, layer_kind in zip(layers, kinds, strict=True):
        options |= layer if layer_kind == name else {}
    options.pop("name", None)
    return structure(options, cls, "executor")
