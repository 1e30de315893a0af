"""What a save does on each endpoint. An item is checked whole before anything is changed."""

from collections.abc import Callable
from typing import Any

from bfsubmit.testing.server.database import (
    Record,
    append_log,
    compute_status,
    set_status,
    timestamp,
    upload,
)
from bfsubmit.testing.server.items import Item, Report

_JOB_STATUSES = ("DONE", "FAILED", "NEW", "RUNNING", "RESUBMITTED", "SUBMITTED")
_WORKUNIT_STATUSES = (
    "ARCHIVED",
    "AVAILABLE",
    "DELETED",
    "FAILED",
    "EXPIRED",
    "IMPORTED",
    "PROCESSING",
    "PENDING",
)
RESOURCE_STATUSES = (
    "ARCHIVED",
    "ARCHIVING",
    "AVAILABLE",
    "DELETED",
    "EXPIRED",
    "FAILED",
    "INVALID",
    "PENDING",
)
_OTHER_STATUSES = (
    *_WORKUNIT_STATUSES,
    *RESOURCE_STATUSES,
    "CANCELED",
    "FINISHED",
    "READY",
    "REJECTED",
)
_CONTEXTS = ("APPLICATION", "MASTER", "STORAGE", "SUBMITTER", "WORKUNIT", "WRAPPERCREATOR")
_PARAMETER_CONTENT = (
    *("id", "key", "label", "description", "type"),
    *("value", "enumeration", "required", "modifiable"),
)


def save(item: Item) -> Record:
    record = _SAVES[item.endpoint](item, item.existing())
    record.modified = timestamp()
    return record


def _texts(item: Item, existing: Record | None, **longest: int) -> dict[str, Any]:
    """The fields that were sent. A name is required on a create, and can never be cleared."""
    sent = (name for name in longest if name in item or (name == "name" and not existing))
    return {name: item.text(name, longest[name], required=name == "name") for name in sent}


def _booleans(item: Item, *names: str) -> dict[str, Any]:
    return {name: item.boolean(name) for name in names if name in item}


def _update(record: Record, fields: dict[str, Any]) -> Record:
    for name, value in fields.items():
        setattr(record, name, value)
    return record


def _job(item: Item, job: Record | None) -> Record:
    database, sent = item.database, item.raw("status")
    if sent is not None and (status := sent.strip().upper()) not in _JOB_STATUSES:
        if not status or status in _OTHER_STATUSES:
            raise Report("status must not be null")
        raise Report(f"Invalid status: {sent}. Valid values: [{', '.join(_JOB_STATUSES)}]!")
    action = item.text("action", 64, required=not job or "action" in item)
    updating = job is not None
    if job is None:
        executable, client = item.linked("executableid", "executable"), _client(item)
        job = database.add_job(str(action), executable, client)
    elif "executableid" in item and item.number("executableid") != job.executable.id:
        raise Report(
            "The external job is already connected to another executable "
            f"with the id {job.executable.id}!"
        )
    job.action = action or job.action
    if sent is not None:
        job.status = sent.strip().lower()
    for text in (sent and updating and f"Status set to {sent}.", item.raw("logthis")):
        if text and text.strip():
            append_log(job, f"updated by {database.login}.\n{text}")
    if updating:
        database.job_updated(job)
    return job


def _client(item: Item) -> Record:
    for name, classname in (("containerid", "project"), ("userid", "user")):
        if name in item:
            return Record(classname, item.number(name))
    if "workunitid" not in item:
        raise Report("No container, user or workunit id specified!")
    workunit = item.linked("workunitid", "workunit")
    if workunit.status == "AVAILABLE":
        raise Report(
            "The status of the specified workunit is AVAILABLE, "
            "therefore no external job can be attached to it!"
        )
    if workunit.container.closed:
        raise Report("Workunit's container is not extensible!")
    return workunit


def _executable(item: Item, executable: Record | None) -> Record:
    fields = _texts(item, executable, name=256, description=2**20, program=1024, version=32)
    fields |= _booleans(item, "enabled", "valid")
    if status := item.choice("status", ("AVAILABLE", "PENDING")):
        fields["status"] = status.lower()
    if "masterexecutableid" in item:
        master = fields["masterexecutable"] = item.linked("masterexecutableid", "executable")
        if master.context != "MASTER":
            raise Report(f"Executable {master.id} has not the context MASTER")
    content = item.content()
    listed = [Item(item.database, "parameter", element) for element in item.all("parameter")]
    nested = [_parameter_fields(p) for p in listed if any(name in p for name in _PARAMETER_CONTENT)]
    # The new rows are inserted before the old ones are deleted.
    if executable and {p.key for p in executable.parameter} & {p["key"] for p in nested}:
        raise Report("Unexpected failure: if this error persists, please report it to support")
    if executable is None:
        context = str(item.choice("context", _CONTEXTS, required=True))
        executable = item.database.add_executable("", context, None, _workunit_of(item, context))
    _update(executable, fields)
    if content is not None:
        upload(executable, content)
    elif "base64" in item:
        _update(executable, {"base64": None, "size": None, "filechecksum": ""})
    if listed:
        for old in executable.parameter:
            item.database.remove(old)
        executable.parameter = []
        for parameter in nested:
            item.database.add_parameter(executable, **parameter)
    return executable


def _workunit_of(item: Item, context: str) -> Record | None:
    if context != "WORKUNIT":
        if "workunitid" in item:
            raise Report(f"{context} executable cannot be linked with a workunit!")
        return None
    if "workunitid" not in item:
        raise Report("Context WORKUNIT requires specification of workunitid.")
    workunit = item.linked("workunitid", "workunit")
    refusal = f"The executable cannot be attached to the workunit with id {workunit.id} since"
    if workunit.container.closed:
        raise Report(f"{refusal} it belongs to a non-extensible container")
    if workunit.status == "AVAILABLE":
        raise Report(f"{refusal} its status is AVAILABLE.")
    return workunit


def _parameter_fields(item: Item, existing: Record | None = None) -> dict[str, Any]:
    fields = _texts(item, existing, key=256, label=256, value=256, description=1024)
    fields |= _booleans(item, "modifiable", "required")
    if not existing:
        fields["context"] = item.choice("context", _CONTEXTS, required=True)
        fields |= {name: item.text(name, required=True) for name in ("key", "label")}
    if kind := item.choice("type", ("BOOLEAN", "STRING")):
        fields["type"] = kind
    if kind == "BOOLEAN" and (fields.get("value") or "true").lower() not in ("true", "false"):
        raise Report(f"Invalid value: {fields['value']} for type BOOLEAN!")
    if choices := item.all("enumeration"):
        fields["enumeration"] = [choice.text or "" for choice in choices]
    return fields


def _parameter(item: Item, parameter: Record | None) -> Record:
    if parameter and parameter.workunit:
        raise Report(
            f"Unable to update parameter with id {parameter.id} "
            f"since it is attached to workunit {parameter.workunit.id}."
        )
    fields = _parameter_fields(item, parameter)
    if parameter:
        return _update(parameter, fields)
    owners = [
        name for name in ("workunit", "executable", "application", "storage") if f"{name}id" in item
    ]
    if len(owners) != 1:
        raise Report("A parameter needs exactly one owner!")
    owner = item.linked(f"{owners[0]}id", owners[0])
    taken = {(other.key.lower(), other.context) for other in owner.parameter or ()}
    if (fields["key"].lower(), fields["context"]) in taken:
        raise Report(f"The key {fields['key']} is not unique!")
    return item.database.add_parameter(owner, **fields)


def _workunit(item: Item, workunit: Record | None) -> Record:
    fields = _texts(item, workunit, name=256, description=2**20, progress=64)
    archiving, status = item.boolean("archiving"), item.choice("status", _WORKUNIT_STATUSES)
    if "inputresourceid" in item and not (workunit and workunit.status == "AVAILABLE"):
        ids = (int(element.text or 0) for element in item.all("inputresourceid"))
        fields["inputresource"] = [item.database.tables["resource"][number] for number in ids]
    if workunit is None:
        application = item.linked("applicationid", "application")
        workunit = item.database.add_workunit("", application, item.number("containerid"))
    elif workunit.container.closed:
        raise Report("Workunit's container is not extensible!")
    _update(workunit, fields)
    workunit.archiving = workunit.application.archiving if archiving is None else archiving
    set_status(workunit, status or workunit.status)
    if workunit.status != "FAILED":
        compute_status(workunit)
    return workunit


def _resource(item: Item, resource: Record | None) -> Record:
    fields = _texts(item, resource, name=256, description=2**20, relativepath=1024, filechecksum=64)
    fields |= _texts(item, resource, size=20, report=2**20)
    if "storageid" in item:
        fields["storage"] = item.linked("storageid", "storage")
    status, content = item.choice("status", RESOURCE_STATUSES), item.content()
    before = resource and resource.status
    resource = resource or item.database.add_resource(item.linked("workunitid", "workunit"))
    _update(resource, fields)
    if content is not None:
        upload(resource, content)
    resource.status = status.lower() if status else resource.status
    if resource.status != before:
        compute_status(resource.workunit)
    return resource


def _application(item: Item, application: Record | None) -> Record:
    fields = _texts(item, application, name=256, description=2**20, type=64)
    fields |= _booleans(item, "enabled", "valid", "hidden", "archiving")
    for name in ("executable", "storage"):
        if f"{name}id" in item:
            fields[name] = item.linked(f"{name}id", name)
    return _update(application or item.database.add("application"), fields)


_SAVES: dict[str, Callable[[Item, Record | None], Record]] = {
    "externaljob": _job,
    "executable": _executable,
    "parameter": _parameter,
    "workunit": _workunit,
    "resource": _resource,
    "application": _application,
}
