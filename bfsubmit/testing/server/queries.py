"""Which records a query finds."""

import contextlib
import operator
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from lxml import etree

from bfsubmit.testing.server import schema
from bfsubmit.testing.server.database import Database, Record
from bfsubmit.testing.server.items import Report

LIMIT = 100

_SWITCHES = ("fulldetails", "includeassociations", "includedeletableupdateable")
_CASE_BLIND = {
    ("parameter", "context"),
    *(("application", f) for f in ("type", "category", "pageflow")),
}


def wants_details(query: etree._Element | None) -> bool:
    text = "false" if query is None else query.findtext("fulldetails", "false").strip()
    if text not in ("true", "1", "false", "0"):
        raise Report("Unexpected failure: if this error persists, please report it to support")
    return text in ("true", "1")


def find(database: Database, endpoint: str, query: etree._Element | None) -> list[Record]:
    """By descending id. A field that the schema lacks is dropped, and so filters nothing."""
    known = schema.fields(endpoint, "Read")
    wanted: dict[str, list[str]] = {}
    for child in () if query is None else query:
        if child.tag in known and child.tag not in _SWITCHES:
            wanted.setdefault(str(child.tag), []).append((child.text or "").strip())
    if (count := sum(map(len, wanted.values()))) > LIMIT:
        raise Report(
            f"Query has {count} elements and exceeds the maximum of {LIMIT} allowed elements."
        )
    found = _candidates(database, endpoint, wanted)
    for name, values in wanted.items():
        found = filter(_test(endpoint, name, values, numeric=known[name] == "long"), found)
    return sorted(found, key=operator.attrgetter("id"), reverse=True)


def _candidates(
    database: Database, endpoint: str, wanted: dict[str, list[str]]
) -> Iterable[Record]:
    """Uses an index where there is one, and removes the fields that it has dealt with."""
    table = database.tables[endpoint]
    if "id" in wanted:
        return [table[number] for number in _numbers(wanted.pop("id")) if number in table]
    if "cliententityid" in wanted and wanted.get("cliententityclass") == ["Workunit"]:
        del wanted["cliententityclass"]
        workunits = (Record("workunit", n) for n in _numbers(wanted.pop("cliententityid")) if n)
        return [
            job for workunit in workunits for job in database.jobs_of(workunit) if job.id in table
        ]
    return table.values()


def _test(
    endpoint: str, name: str, values: list[str], *, numeric: bool
) -> Callable[[Record], bool]:
    if dated := re.fullmatch(r"(\w+)(after|before)", name):
        compare = operator.ge if dated[2] == "after" else operator.le
        field, bounds = dated[1], [_date(name, value) for value in values]
        return lambda record: all(
            getattr(record, field) and compare(_date(name, getattr(record, field)), bound)
            for bound in bounds
        )
    if numeric:
        numbers = _numbers(values)
        return lambda record: _number(record, name) in numbers
    field = "cliententityclassname" if name == "cliententityclass" else name
    blind = name == "status" or (endpoint, name) in _CASE_BLIND
    like = "|".join(re.escape(value).replace("%", ".*").replace("_", ".") for value in values)
    pattern = re.compile(like, re.DOTALL | (re.IGNORECASE if blind else 0))
    return lambda r: (
        getattr(r, field) is not None and bool(pattern.fullmatch(text_of(getattr(r, field))))
    )


def _number(record: Record, name: str) -> int | None:
    own, linked = getattr(record, name), getattr(record, name.removesuffix("id"))
    number: int | None = own if own is not None or linked is None else linked.id
    return number


def _numbers(values: list[str]) -> set[int | None]:
    return {int(value) if re.fullmatch(r"-?\d+", value) else None for value in values}


def _date(name: str, text: str) -> datetime:
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text).replace(tzinfo=None)
    with contextlib.suppress(ValueError):
        return datetime.strptime(text, "%d.%m.%Y")
    raise Report(f"{name} {text} is not a date!")


def text_of(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
