"""Declared parameters as the fields of B-Fabric's form."""

from collections.abc import Sequence
from typing import Any, Self

import attrs

from bfsubmit.bfabric.entities import Entity
from bfsubmit.errors import ConfigError
from bfsubmit.parameters import STANDARD, UNSET, Parameter, as_text, canonical

_HINTS = {
    "queue": "The queue or partition.",
    "memory": "Memory for each job, such as 500M or 4G.",
    "time": "The time limit of each job, such as 90min or 01:30:00.",
    "cpus": "CPUs for each job.",
    "gpus": "GPUs for each job.",
    "nodelist": "The nodes to run on, such as node1,node2.",
}
_LONGEST = {"key": 256, "label": 256, "value": 256, "description": 1024, "choice": 256}


def _as_stored(text: str | None) -> str:
    return " ".join((text or "").split())


@attrs.frozen(kw_only=True)
class Field:
    key: str = attrs.field(converter=_as_stored)
    label: str = attrs.field(converter=_as_stored)
    description: str = attrs.field(converter=_as_stored)
    type: str
    value: str = attrs.field(converter=_as_stored)
    required: bool
    enumeration: tuple[str, ...] = attrs.field(eq=frozenset)
    """B-Fabric does not store their order."""

    @classmethod
    def declared(cls, parameter: Parameter) -> Self:
        default = "" if parameter.default is None else as_text(parameter.default)
        optional = bool(default) or not parameter.required
        boolean = parameter.type is bool and not parameter.is_standard
        # The form's value is copied onto every workunit, where it would beat the site and script.
        unset = optional and (parameter.is_standard or (not default and bool(parameter.choices)))
        choices = [as_text(choice) for choice in parameter.choices]
        if boolean:
            value = as_text(parameter.default_value) if default else ""
        elif unset:
            value = UNSET
        else:
            meant = (c for c in choices if parameter.parse(c) == parameter.default_value)
            value = next(meant, default)
        return cls(
            key=parameter.key,
            label=parameter.label or parameter.key,
            description=parameter.description or _HINTS.get(canonical(parameter.key)),
            type="BOOLEAN" if boolean else "STRING",
            value=value,
            required=parameter.required,
            enumeration=(*[UNSET] * unset, *choices) if choices and not boolean else (),
        )

    @classmethod
    def stored(cls, entity: Entity) -> Self:
        return cls(
            key=entity.get("key"),
            label=entity.get("label"),
            description=entity.get("description"),
            type=(entity.get("type") or "STRING").upper(),
            value=entity.get("value"),
            required=entity.get("required") == "true",
            enumeration=tuple(entity.texts("enumeration")),
        )

    @property
    def item(self) -> dict[str, Any]:
        """For a save. A nested parameter does not take its context from its executable."""
        fields = {name: value for name, value in attrs.asdict(self).items() if value != ""}
        return fields | {"context": "SUBMITTER", "modifiable": True}


def form_of(parameters: Sequence[Parameter]) -> tuple[Field, ...]:
    """A submitter that declares nothing offers the standard keys."""
    declared = parameters or [Parameter(key) for key in STANDARD]
    keys = [canonical(parameter.key) for parameter in declared]
    fields = tuple(map(Field.declared, declared))
    for key, field in zip(keys, fields, strict=True):
        if keys.count(key) > 1:
            raise ConfigError(f'Parameter "{key}" is declared twice: remove one.')
        texts = attrs.asdict(field) | {"choice": max(field.enumeration, key=len, default="")}
        for name, longest in _LONGEST.items():
            if len(texts[name]) > longest:
                raise ConfigError(
                    f'Parameter "{key}" has too long a {name}: B-Fabric takes {longest} characters.'
                )
    return fields
