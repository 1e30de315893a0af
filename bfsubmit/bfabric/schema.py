"""The fields that an endpoint's XML schema gives its queries, saves and replies."""

from collections.abc import Iterable

from lxml import etree

_XS = "{http://www.w3.org/2001/XMLSchema}"
_REPLY = "xmlResponse"


class Schema:
    def __init__(self, endpoint: str, document: bytes) -> None:
        root = etree.fromstring(document, etree.XMLParser(resolve_entities=False))
        self._endpoint = endpoint
        self._types = {str(t.get("name")).lower(): t for t in root.iterfind(f"{_XS}complexType")}

    def fields(self, part: str = "") -> dict[str, str]:
        """The type of each field, in order. `part` is `Read` or `Save`, or empty for a reply."""
        return self._fields((f"xmlRequestParameter{part}" if part else "xml") + self._endpoint)

    def _fields(self, type_name: str) -> dict[str, str]:
        if (definition := self._types.get(type_name.lower())) is None:
            return {}
        base = definition.find(f".//{_XS}extension")
        inherited = {} if base is None else self._fields(_local(base.get("base")))
        own = definition.iter(f"{_XS}element")
        return inherited | {str(field.get("name")): _local(field.get("type")) for field in own}


def without_replies(document: bytes) -> bytes:
    """A schema without the types that only replies use, which zeep takes longest to load."""
    root = etree.fromstring(document, etree.XMLParser(resolve_entities=False))
    types = {str(node.get("name")): node for node in root.iterfind(f"{_XS}complexType")}
    if _REPLY not in types:
        return document
    uses = {
        name: {_local(node.get("type") or node.get("base")) for node in definition.iter()}
        for name, definition in types.items()
    }

    def reached(start: Iterable[str]) -> set[str]:
        found = list(start)
        for name in found:
            found += (uses[name] & uses.keys()).difference(found)
        return set(found)

    in_replies = reached([_REPLY])
    unused = in_replies - reached(uses.keys() - in_replies) - {_REPLY}
    types[_REPLY][:] = []
    root[:] = [node for node in root if _local(node.get("type") or node.get("name")) not in unused]
    return etree.tostring(root)


def _local(name: str | None) -> str:
    return str(name).rpartition(":")[2]
