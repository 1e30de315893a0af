"""A workflow on its inputs: every job, and what it waits for.

A template gives an output's location before the job runs. So all jobs are known at the start,
and whatever is wrong with one of them is refused before anything runs.
"""

import functools
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence

import attrs

from bfsubmit.conversion import unknown
from bfsubmit.errors import Refusal
from bfsubmit.workflow.gasw import Call, Descriptor
from bfsubmit.workflow.location import Location
from bfsubmit.workflow.scufl import Outlet, Processor, Strategy, Workflow
from bfsubmit.workflow.storage import Storage

DESCRIPTOR_PORT = "GASW_description"


@attrs.frozen
class Item:
    value: str
    needs: str = ""
    """The key of the step or gate after which the value holds."""


@attrs.frozen
class Tool:
    """A GASW processor with its descriptor."""

    processor: Processor
    location: str
    descriptor: Descriptor


@attrs.frozen(kw_only=True)
class Step:
    """One job to be."""

    title: str
    tool: Tool
    values: tuple[str, ...]
    unique: int

    def call(self) -> Call:
        return self.tool.descriptor.call(self.values, self.unique)


@attrs.frozen(kw_only=True)
class Plan:
    title: str
    steps: dict[str, Step] = attrs.field(factory=dict)
    needs: dict[str, frozenset[str]] = attrs.field(factory=dict)
    """For each step, and for each gate: that is a key with no step, which stands for a whole
    processor having completed."""
    sinks: dict[str, list[Item]] = attrs.field(factory=dict)


def check_size(workflow: Workflow, inputs: Mapping[str, Sequence[str]], limit: int) -> None:
    """By arithmetic alone, so that a vast cross product is refused at once."""
    for name in workflow.sources:
        if name not in inputs:
            given = ", ".join(f'"{source}"' for source in inputs) or "none"
            raise Refusal(f'The inputs have no source "{name}". They have: {given}.')
        if not inputs[name]:
            raise Refusal(f'The source "{name}" has no items.')
    sizes: dict[str, int | None] = {}
    total = 0
    for name, processor in workflow.processors.items():
        ports: dict[str, int | None] = dict.fromkeys(processor.defaults)
        for port, outlet in processor.links.items():
            ports[port] = sizes[outlet.node] if outlet.port else len(inputs[outlet.node])
        sizes[name] = _size(processor, _whole_strategy(processor), ports)
        total += 0 if processor.constant is not None else sizes[name] or 1
        if total > limit:
            raise Refusal(
                f'With processor "{name}" the workflow has at least {min(total, 10**18):,} jobs, '
                f"and the limit is {limit:,}. Give fewer items, or pair them with <dot>."
            )


def _size(
    processor: Processor, part: Strategy | str, ports: Mapping[str, int | None]
) -> int | None:
    """`None` for what is constant, and so repeats."""
    if isinstance(part, str):
        return ports[part]
    sizes = [size for inner in part.parts if (size := _size(processor, inner, ports))]
    if part.kind == "dot" and len(set(sizes)) > 1:
        counts = ", ".join(f'{ports[port]} on "{port}"' for port in part.ports() if ports[port])
        processor.element.refuse(
            f'processor "{processor.name}" pairs lists of unequal length ({counts}): '
            "give each as many items, or use <cross>"
        )
    return (math.prod(sizes) if part.kind == "cross" else sizes[0]) if sizes else None


def _whole_strategy(processor: Processor) -> Strategy:
    """The ports that the processor's own strategy leaves out are crossed with it."""
    rest = dict.fromkeys([*processor.links, *processor.defaults])
    for port in processor.strategy.ports():
        if port not in rest:
            processor.element.refuse(
                f'processor "{processor.name}" iterates over "{port}" twice, or nothing is linked '
                "to that port"
            )
        del rest[port]
    return Strategy("cross", (processor.strategy, *rest))


Row = tuple[tuple[str, Item], ...]
"""One item for each of some ports."""


def _rows(part: Strategy | str, ports: Mapping[str, Sequence[Item]]) -> list[Row]:
    if isinstance(part, str):
        return [((part, item),) for item in ports[part]]
    lists = [_rows(inner, ports) for inner in part.parts]
    if part.kind == "cross" or not lists:
        return [sum(rows, ()) for rows in itertools.product(*lists)]
    length = max(map(len, lists))
    return [sum((rows[index % len(rows)] for rows in lists), ()) for index in range(length)]


class Planner:
    """For inputs that passed `check_size`. `%s` becomes `first_unique`, and the numbers after."""

    def __init__(
        self,
        workflow: Workflow,
        inputs: Mapping[str, Sequence[str]],
        describe: Callable[[str], Descriptor],
        storage: Storage,
        first_unique: int,
    ) -> None:
        self._workflow = workflow
        self._describe = functools.cache(describe)
        self._storage = storage
        self._unique = itertools.count(first_unique)
        self._plan = Plan(title=workflow.title)
        self._items = {Outlet(name): list(map(Item, inputs[name])) for name in workflow.sources}
        self._writers: dict[str, str] = {}

    def plan(self) -> Plan:
        for name, processor in self._workflow.processors.items():
            gates = {_gate(awaited) for awaited in processor.after}
            if processor.constant is None:
                gates = set(self._expand(processor, gates))
            else:
                self._items[Outlet(name, "value")] = [Item(processor.constant, _gate(name))]
            self._plan.needs[_gate(name)] = frozenset(gates)
        for name, outlets in self._workflow.sinks.items():
            self._plan.sinks[name] = [item for outlet in outlets for item in self._at(outlet)]
        if not self._plan.steps:
            raise Refusal("The workflow has no GASW processor, so there is nothing to run.")
        return self._plan

    def _at(self, outlet: Outlet) -> list[Item]:
        if outlet not in self._items:
            known = [other.port for other in self._items if other.node == outlet.node]
            self._workflow.processors[outlet.node].element.refuse(
                f'a link leaves "{outlet.node}" by an {unknown("port", outlet.port, known)}'
            )
        return self._items[outlet]

    def _expand(self, processor: Processor, gates: set[str]) -> list[str]:
        ports = {port: [Item(text)] for port, text in processor.defaults.items()}
        ports |= {port: self._at(outlet) for port, outlet in processor.links.items()}
        carrier = self._descriptor_port(processor, ports)
        location = ports[carrier][0].value
        tool = Tool(processor, location, self._describe(location))
        feeds = _feeds(tool, [port for port in ports if port != carrier])
        results: list[list[Item]] = [[] for _ in tool.descriptor.outputs]
        keys = []
        for number, row in enumerate(_rows(_whole_strategy(processor), ports), 1):
            key, items = f"{processor.name}#{number}", dict(row)
            varying = (Location.of(item.value).name for port, item in row if len(ports[port]) > 1)
            subject = ", ".join(varying)[:80]
            step = self._plan.steps[key] = Step(
                title=f"{processor.name} #{number}" + (f" ({subject})" if subject else ""),
                tool=tool,
                values=tuple(items[f].value if isinstance(f, str) else f.value for f in feeds),
                unique=next(self._unique),
            )
            self._plan.needs[key] = frozenset({i.needs for i in items.values() if i.needs} | gates)
            for result, written in zip(results, self._outputs(step), strict=True):
                result.append(Item(written, key))
            keys.append(key)
        self._items |= {Outlet(processor.name, f"result{i}"): r for i, r in enumerate(results)}
        for output, result in zip(tool.descriptor.outputs, results, strict=True):
            self._items[Outlet(processor.name, output.name)] = result
        return keys

    def _descriptor_port(self, processor: Processor, ports: Mapping[str, list[Item]]) -> str:
        others = [port for port in ports if not re.fullmatch(r"input\d+", port)]
        port = others[0] if len(others) == 1 else DESCRIPTOR_PORT
        outlet = processor.links.get(port)
        maker = self._workflow.processors[outlet.node] if outlet and outlet.port else None
        if len(ports.get(port, ())) != 1 or (maker and maker.constant is None):
            processor.element.refuse(
                f'processor "{processor.name}" has no descriptor: give its location as a constant '
                f'or a default on the port "{DESCRIPTOR_PORT}"'
            )
        return port

    def _outputs(self, step: Step) -> list[str]:
        try:
            call = step.call()
            for location in call.downloads.values():
                self._storage.address(location)
            for _, location, _ in call.uploads:
                address = self._storage.address(location, upload=True)
                if (first := self._writers.setdefault(address, step.title)) != step.title:
                    raise Refusal(
                        f'{first} writes "{location}" too. Put %s, or the $naN of each input '
                        "that varies, in the template."
                    )
        except Refusal as refusal:
            raise Refusal(f"{step.title}: {refusal}") from None
        return [location for _, location, _ in call.uploads]


def _feeds(tool: Tool, ports: list[str]) -> list[str | Item]:
    """For each of the descriptor's inputs, the port that feeds it, or its fixed value."""
    inputs, processor = tool.descriptor.inputs, tool.processor
    positions = {f"input{index}": index for index in range(len(inputs))}
    positions |= {argument.name: index for index, argument in enumerate(inputs)}
    where, fed = f'processor "{processor.name}"', {}
    for port in ports:
        if port not in positions:
            processor.element.refuse(f"{where} has an {unknown('port', port, list(positions))}")
        if positions[port] in fed:
            processor.element.refuse(f'{where} is given "{inputs[positions[port]].name}" twice')
        fed[positions[port]] = port
    for index, argument in enumerate(inputs):
        if index not in fed and argument.fixed is None:
            processor.element.refuse(f'{where} needs a link to "{argument.name}" (input{index})')
    return [fed.get(index) or Item(argument.fixed or "") for index, argument in enumerate(inputs)]


def _gate(processor: str) -> str:
    return f"{processor}:"
