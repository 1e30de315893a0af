"""The fields that an endpoint's XML schema gives its queries, saves and replies."""

from lxml import etree

_XS = "{http://www.w3.org/2001/XMLSchema}"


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


def _local(name: str | None) -> str:
    return str(name).rpartition(":")[2]
