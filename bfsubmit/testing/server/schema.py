"""The server's WSDLs, which also tell the mock what it knows and in which order it answers."""

import functools
from pathlib import Path

from lxml import etree

from bfsubmit.bfabric.schema import Schema

RECORDED = (
    "application",
    "executable",
    "externaljob",
    "parameter",
    "resource",
    "storage",
    "workunit",
)
ENDPOINTS = (*RECORDED, "project", "user")
"""The last two only read, by id or login. bfabricPy's wrapper creator needs that much."""

_FOLDER = Path(__file__).with_name("wsdl")
_RECORDED_URL = b"http://127.0.0.1:18731/bfabric"


def document(endpoint: str, suffix: str, base_url: str) -> bytes:
    return _document(endpoint, suffix).replace(_RECORDED_URL, base_url.encode())


@functools.cache
def operations(endpoint: str) -> set[str]:
    root = etree.fromstring(_document(endpoint, "wsdl"))
    return {str(operation.get("name")) for operation in root.iterfind("{*}portType/{*}operation")}


@functools.cache
def fields(endpoint: str, part: str = "") -> dict[str, str]:
    """The type of each field, in order. `part` is `Read` or `Save`, or empty for a reply."""
    return Schema(endpoint, _document(endpoint, "xsd")).fields(part)


def _document(endpoint: str, suffix: str) -> bytes:
    if endpoint in RECORDED:
        return (_FOLDER / f"{endpoint}.{suffix}").read_bytes()
    # Every schema has all reply types, so the one endpoint that only reads can stand in.
    text, title = (_FOLDER / f"storage.{suffix}").read_text(), endpoint.capitalize()
    if suffix == "wsdl":
        return text.replace("storage", endpoint).replace("Storage", title).encode()
    text = text.replace("ReadStorage", f"Read{title}")
    return text.replace('"containerfolderprefix"', '"login"').encode()
