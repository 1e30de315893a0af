"""The server's WSDLs, which also tell the mock what it knows and in which order it answers."""

import functools
from pathlib import Path

from lxml import etree

ENDPOINTS = (
    "application",
    "executable",
    "externaljob",
    "parameter",
    "resource",
    "storage",
    "workunit",
)

_FOLDER = Path(__file__).with_name("wsdl")
_RECORDED_URL = b"http://127.0.0.1:18731/bfabric"
_XS = "{http://www.w3.org/2001/XMLSchema}"


def document(endpoint: str, suffix: str, base_url: str) -> bytes:
    return (_FOLDER / f"{endpoint}.{suffix}").read_bytes().replace(_RECORDED_URL, base_url.encode())


@functools.cache
def operations(endpoint: str) -> set[str]:
    root = etree.parse(_FOLDER / f"{endpoint}.wsdl")
    return {str(operation.get("name")) for operation in root.iterfind("{*}portType/{*}operation")}


@functools.cache
def fields(endpoint: str, part: str = "") -> dict[str, str]:
    """The type of each field, in order. `part` is `Read` or `Save`, or empty for a reply."""
    prefix = f"xmlRequestParameter{part}" if part else "xml"
    return _fields(endpoint, f"{prefix}{endpoint}".lower())


def _fields(endpoint: str, type_name: str) -> dict[str, str]:
    definition = _types(endpoint)[type_name]
    base = definition.find(f".//{_XS}extension")
    inherited = {} if base is None else _fields(endpoint, _local(base.get("base")).lower())
    own = definition.iter(f"{_XS}element")
    return inherited | {str(element.get("name")): _local(element.get("type")) for element in own}


@functools.cache
def _types(endpoint: str) -> dict[str, etree._Element]:
    root = etree.parse(_FOLDER / f"{endpoint}.xsd")
    return {str(type_.get("name")).lower(): type_ for type_ in root.iterfind(f"{_XS}complexType")}


def _local(name: str | None) -> str:
    return str(name).rpartition(":")[2]
