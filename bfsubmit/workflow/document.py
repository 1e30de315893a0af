"""Users' XML, read by local names.

Expat runs without namespaces, because MOTEUR's input files use a prefix that they never declare.
"""

from collections.abc import Collection, Iterable
from typing import Any, NoReturn
from xml.parsers import expat

import attrs

from bfsubmit import units
from bfsubmit.conversion import unknown
from bfsubmit.errors import Refusal

MAX_BYTES = 16 * units.MIB
MAX_DEPTH = 40
MAX_VALUE = 4096
"""Characters in one value. A value is repeated in every job that uses it."""


@attrs.define(eq=False)
class Element:
    tag: str
    attributes: dict[str, str]
    file: str
    line: int
    children: "list[Element]" = attrs.field(factory=list)
    pieces: list[str] = attrs.field(factory=list)

    def refuse(self, problem: str) -> NoReturn:
        raise Refusal(f"{self.file}, line {self.line}: {problem}.")

    @property
    def text(self) -> str:
        """The element's own text, around and between its children."""
        return self._bounded("".join(self.pieces))

    def get(self, attribute: str) -> str:
        return self._bounded(self.attributes.get(attribute, ""))

    def __getitem__(self, attribute: str) -> str:
        return self.get(attribute) or self.refuse(f'<{self.tag}> needs {attribute}="…"')

    def count(self, attribute: str, limit: int) -> int:
        text = self[attribute]
        if not (text.isdecimal() and int(text) <= limit):
            self.refuse(f'{attribute} is "{text}": give a whole number from 0 to {limit}')
        return int(text)

    def all(self, *tags: str) -> "list[Element]":
        return [child for child in self.children if child.tag in tags]

    def optional(self, *tags: str) -> "Element | None":
        found = self.all(*tags)
        if len(found) > 1:
            found[1].refuse(f"<{self.tag}> takes only one <{'> or <'.join(tags)}>")
        return found[0] if found else None

    def one(self, *tags: str) -> "Element":
        return self.optional(*tags) or self.refuse(f"<{self.tag}> needs <{'> or <'.join(tags)}>")

    def only(self, tags: Collection[str]) -> None:
        """A misspelt element must not be passed over."""
        for child in self.children:
            if child.tag not in tags:
                child.refuse(f"<{self.tag}> has an {unknown('element', child.tag, list(tags))}")

    def _bounded(self, text: str) -> str:
        if len(text := text.strip()) > MAX_VALUE:
            self.refuse(f"a value in <{self.tag}> is over the limit of {MAX_VALUE} characters")
        return text


def by_name(elements: Iterable[Element]) -> dict[str, Element]:
    named: dict[str, Element] = {}
    for element in elements:
        if named.setdefault(element["name"], element) is not element:
            element.refuse(f'the name "{element["name"]}" is used twice')
    return named


def parse(content: bytes, file: str, root: str) -> Element:
    """The root element. `file` is what messages call the document."""
    if len(content) > MAX_BYTES:
        raise Refusal(f"{file} is over the limit of {units.format_size(MAX_BYTES)}.")
    parser = expat.ParserCreate()
    parser.buffer_text = True
    stack = [Element("", {}, file, 0)]
    # XML allows nothing before its declaration, but pasted text often begins with a blank line.
    if not (text := content.lstrip()):
        raise Refusal(f"{file} is empty.")
    skipped = content.count(b"\n", 0, len(content) - len(text))

    def here(name: str, attributes: dict[str, str]) -> Element:
        line = parser.CurrentLineNumber + skipped
        return Element(name.rpartition(":")[2], attributes, file, line)

    def start(name: str, attributes: dict[str, str]) -> None:
        element = here(name, attributes)
        if len(stack) > MAX_DEPTH:
            element.refuse(f"elements are nested more than {MAX_DEPTH} deep")
        stack[-1].children.append(element)
        stack.append(element)

    def doctype(*_: Any) -> None:
        here("", {}).refuse("entities and DTDs are never read: remove the DOCTYPE")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: stack.pop()
    parser.CharacterDataHandler = lambda piece: stack[-1].pieces.append(piece)
    parser.StartDoctypeDeclHandler = doctype
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise Refusal(
            f"{file}, line {error.lineno + skipped}, column {error.offset + 1}: "
            f"{expat.ErrorString(error.code)}. Save it as XML in UTF-8, with & written as &amp;."
        ) from None
    except (LookupError, ValueError):
        raise Refusal(f"{file} has an encoding that cannot be read: save it as UTF-8.") from None
    found = stack[0].children[0]
    if found.tag != root:
        found.refuse(f"the root is <{found.tag}>, and only <{root}> is read here")
    return found
