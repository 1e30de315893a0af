"""inputs.xml: the items of each source. A workflow's results are written in the same form."""

from collections.abc import Iterator, Mapping, Sequence
from xml.sax.saxutils import escape, quoteattr

from bfsubmit.workflow.document import Element, by_name, parse


def read_inputs(content: bytes, file: str = "inputs.xml") -> dict[str, list[str]]:
    """Both dialects: `d:source/d:item`, and `source/array/item` with a `tag` in each item."""
    root = parse(content, file, "inputdata")
    root.only(["source"])
    return {name: list(_items(source)) for name, source in by_name(root.children).items()}


def write_inputs(sources: Mapping[str, Sequence[str]]) -> bytes:
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', "<inputdata>"]
    for name, items in sources.items():
        lines += [f'  <source name={quoteattr(name)} type="String">', "    <array>"]
        lines += [f"      <item>{escape(item)}</item>" for item in items]
        lines += ["    </array>", "  </source>"]
    return "\n".join([*lines, "</inputdata>", ""]).encode()


def _items(parent: Element) -> Iterator[str]:
    parent.only(["item", "array"])
    if any(piece.strip() for piece in parent.pieces):
        parent.refuse(f"<{parent.tag}> has text of its own: put each value in an <item>")
    for child in parent.children:
        if child.tag == "item":
            child.only(["tag"])
            yield child.text
        else:
            yield from _items(child)
