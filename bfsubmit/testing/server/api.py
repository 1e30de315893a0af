"""From a request's `parameters` element to the content of the reply's `return`."""

import math
from xml.sax.saxutils import escape

from lxml import etree

from bfsubmit.testing.server import queries, saves, schema
from bfsubmit.testing.server.database import Database, Record, append_log, compute_status
from bfsubmit.testing.server.items import Item, Report

PAGE = 100


def answer(
    database: Database, password: str, endpoint: str, operation: str, parameters: etree._Element
) -> str:
    given = [parameters.findtext(name, "").strip() for name in ("login", "password")]
    if not all(given):
        return ""
    try:
        if given != [database.login, password]:
            raise Report("Invalid login or password. Could not login.")
        id_only = parameters.findtext("idonly", "").strip().lower() == "true"
        with database.lock:
            if operation == "read":
                return _read(database, endpoint, parameters, id_only=id_only)
            if operation == "delete":
                return "".join(
                    _delete(database, endpoint, id_) for id_ in parameters.iterfind("id")
                )
            if operation in ("save", "changestatus"):
                items = (Item(database, endpoint, item) for item in parameters.iterfind(endpoint))
                return "".join(_save(item, operation, id_only=id_only) for item in items)
        raise Report(f"The mock does not carry out {operation}.")
    except Report as report:
        return _element("errorreport", str(report))


def _read(database: Database, endpoint: str, parameters: etree._Element, *, id_only: bool) -> str:
    query, number = parameters.find("query"), parameters.findtext("page", "").strip()
    details, found = queries.wants_details(query), queries.find(database, endpoint, query)
    page = max(1, int(number)) if number.isdecimal() else 1
    records = found[(page - 1) * PAGE : page * PAGE]
    counts = {
        "entitiesonpage": len(records),
        "numberofpages": math.ceil(len(found) / PAGE),
        "page": page,
    }
    if endpoint == "externaljob":
        id_only = False
        if len(records) == 1:
            append_log(records[0], f"fetched by {database.login}.")
    rows = (_entity(endpoint, record, details=details, id_only=id_only) for record in records)
    return "".join([*(_element(name, str(count)) for name, count in counts.items()), *rows])


def _save(item: Item, operation: str, *, id_only: bool) -> str:
    try:
        record = saves.save(item) if operation == "save" else _change_status(item)
    except Report as report:
        return f"<{item.endpoint}>{_element('errorreport', str(report))}</{item.endpoint}>"
    return _entity(item.endpoint, record, id_only=id_only)


def _change_status(item: Item) -> Record:
    """Despite its name, this sets the status of the workunit's resources."""
    workunit = item.linked("id", "workunit")
    status = str(item.choice("status", saves.RESOURCE_STATUSES, required=True))
    listed = {int(element.text or 0) for element in item.all("resourceid")}
    for resource in workunit.resource:
        if not listed or resource.id in listed:
            resource.status = status.lower()
    compute_status(workunit)
    return workunit


def _delete(database: Database, endpoint: str, element: etree._Element) -> str:
    text = (element.text or "").strip()
    if (record := database.tables[endpoint].get(int(text) if text.isdecimal() else 0)) is None:
        report = _element("errorreport", f"There is no {endpoint} with id {text}!")
    elif endpoint == "externaljob":
        report = _element("deletionreport", f"ExternalJob {text} is not deletable.")
    else:
        database.remove(record)
        report = _element("deletionreport", f"{endpoint.capitalize()} {text} removed successfully.")
    return f"<{endpoint}>{report}</{endpoint}>"


def _entity(tag: str, record: Record, *, details: bool = False, id_only: bool = False) -> str:
    if id_only:
        return f'<{tag} id="{record.id}"/>'
    parts, fields = [], vars(record)
    for name in schema.fields(record.classname):
        value = fields.get(name)
        if value is None or (name == "log" and not (details and value)):
            continue
        for member in value if isinstance(value, list) else [value]:
            if not isinstance(member, Record):
                parts.append(_element(name, queries.text_of(member)))
            elif details and record.classname == "workunit" and member.classname in schema.RECORDED:
                parts.append(_entity(name, member))
            else:
                parts.append(f'<{name} classname="{member.classname}" id="{member.id}"/>')
    return f'<{tag} classname="{record.classname}" id="{record.id}">{"".join(parts)}</{tag}>'


def _element(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"
