"""The SCUFL graph: sources, constants, GASW processors, sinks, links and coordination."""

import graphlib
from collections.abc import Iterator

import attrs

from bfsubmit.conversion import unknown
from bfsubmit.errors import Refusal
from bfsubmit.workflow.document import Element, by_name, parse
from bfsubmit.workflow.gasw import MAX_RETRIES

OPERATION = "GASW_execution"
_TRIMMINGS = ("description", "defaults", "iterationstrategy", "mergemode")


@attrs.frozen
class Outlet:
    """Where a link begins. A source has no port."""

    node: str
    port: str = ""


@attrs.frozen
class Strategy:
    """How the items of several ports are combined."""

    kind: str
    """`dot` or `cross`."""
    parts: "tuple[Strategy | str, ...]"

    def ports(self) -> Iterator[str]:
        for part in self.parts:
            yield from [part] if isinstance(part, str) else part.ports()


@attrs.define(kw_only=True)
class Processor:
    name: str
    element: Element = attrs.field(repr=False)
    constant: str | None = None
    """The text of a string constant. All other processors are GASW's."""
    strategy: Strategy = Strategy("cross", ())
    retry_count: int | None = None
    defaults: dict[str, str] = attrs.field(factory=dict)
    links: dict[str, Outlet] = attrs.field(factory=dict)
    after: list[str] = attrs.field(factory=list)
    """The processors that must have completed before this one starts."""


@attrs.frozen(kw_only=True)
class Workflow:
    title: str
    sources: tuple[str, ...]
    processors: dict[str, Processor]
    """Each comes after all that it depends on."""
    sinks: dict[str, list[Outlet]]


def read_workflow(content: bytes, file: str = "workflow.xml") -> Workflow:
    root = parse(content, file, "scufl")
    root.only(["workflowdescription", "processor", "link", "source", "sink", "coordination"])
    processors = {name: _processor(p) for name, p in by_name(root.all("processor")).items()}
    sources = by_name(root.all("source"))
    sinks: dict[str, list[Outlet]] = {name: [] for name in by_name(root.all("sink"))}

    def named(element: Element, name: str) -> Processor:
        if name not in processors:
            element.refuse(f"there is an {unknown('processor', name, list(processors))}")
        return processors[name]

    for link in root.all("link"):
        # In the older spelling, <output> is the port that the data leaves.
        start, end = (
            link.get(attribute) or link.one(tag).text
            for attribute, tag in (("source", "output"), ("sink", "input"))
        )
        for text, kind, known in ((start, "source", sources), (end, "sink", sinks)):
            if ":" in text:
                named(link, text.partition(":")[0])
            elif text not in known:
                link.refuse(f"there is an {unknown(kind, text, list(known))}")
        outlet = Outlet(*start.split(":", 1))
        if ":" in start and processors[outlet.node].constant is not None and outlet.port != "value":
            link.refuse(f'a constant has one port: write "{outlet.node}:value"')
        if ":" in start and not outlet.port:
            link.refuse(f'"{start}" names no port')
        name, colon, port = end.partition(":")
        if not colon:
            sinks[end].append(outlet)
        elif processors[name].constant is not None:
            link.refuse(f'"{name}" is a constant, and takes no link')
        elif processors[name].links.setdefault(port, outlet) is not outlet:
            link.refuse(f'"{end}" has a link already, and a port takes only one')
    for coordination in root.all("coordination"):
        condition, target = coordination.one("condition"), coordination.one("action").one("target")
        if (state := condition.one("state")).text.lower() != "completed":
            state.refuse(f'a processor can wait only for "Completed", not for "{state.text}"')
        awaited = named(condition, condition.one("target").text)
        named(target, target.text).after.append(awaited.name)
    description = root.optional("workflowdescription")
    return Workflow(
        title=description.get("title") if description else "",
        sources=tuple(sources),
        processors=_in_order(processors, file),
        sinks=sinks,
    )


def _processor(element: Element) -> Processor:
    name = element["name"]
    if ":" in name or not name.isprintable():
        element.refuse(f"the name {name!r} holds a colon or a control character")
    for kind in element.children:
        if kind.tag not in (*_TRIMMINGS, "stringconstant", "arbitrarywsdl"):
            kind.refuse(
                f'processor "{name}" is of the kind <{kind.tag}>, '
                f"and only <stringconstant> and <arbitrarywsdl> with {OPERATION} are run"
            )
    kind = element.one("stringconstant", "arbitrarywsdl")
    if kind.tag == "stringconstant":
        return Processor(name=name, element=element, constant=kind.text)
    if (operation := kind.one("operation").text) != OPERATION:
        kind.refuse(f'processor "{name}" calls "{operation}", and only {OPERATION} is run')
    processor = Processor(name=name, element=element)
    if kind.get("maxretries"):
        processor.retry_count = kind.count("maxretries", MAX_RETRIES)
    if defaults := element.optional("defaults"):
        defaults.only(["default"])
        processor.defaults = {port: d.text for port, d in by_name(defaults.children).items()}
    if strategy := element.optional("iterationstrategy"):
        processor.strategy = _strategy(strategy)
    return processor


def _strategy(element: Element) -> Strategy:
    element.only(["dot", "cross", "iterator"])
    parts = (c["name"] if c.tag == "iterator" else _strategy(c) for c in element.children)
    return Strategy("dot" if element.tag == "dot" else "cross", tuple(parts))


def _in_order(processors: dict[str, Processor], file: str) -> dict[str, Processor]:
    graph = {
        name: [*(outlet.node for outlet in p.links.values() if outlet.port), *p.after]
        for name, p in processors.items()
    }
    try:
        return {name: processors[name] for name in graphlib.TopologicalSorter(graph).static_order()}
    except graphlib.CycleError as error:
        cycle = " → ".join(error.args[1])
        raise Refusal(f"{file} has a cycle, which cannot be run: {cycle}.") from None
