"""The mock's records, and the rules by which a workunit's status follows from them."""

import base64
import hashlib
import re
import threading
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from typing import Any

_RESOURCE_PRIORITY = ("failed", "deleted", "expired", "archived", "pending")


class Record:
    """An entity, with its reply fields as attributes. One that is not set is `None`."""

    def __init__(self, classname: str, id: int, **fields: Any) -> None:
        self.classname, self.id = classname, id
        self.__dict__.update(fields)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return None

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value
        if name == "status" and self.on_status:
            self.on_status(self)

    def __repr__(self) -> str:
        return f"<{self.classname} {self.id} {self.status or ''}>"


class Database:
    """Hold `lock` to change it while the server runs."""

    def __init__(self, login: str) -> None:
        self.login = login
        self.lock = threading.RLock()
        self.tables: dict[str, dict[int, Record]] = defaultdict(dict)
        self.on_launch: Callable[[Record], object] | None = None
        """Called with each job for which the server would start its master executable."""
        self.next_id = 1
        self._jobs: dict[int, list[Record]] = defaultdict(list)
        self._failed: dict[int, set[int]] = defaultdict(set)
        self._undone: dict[int, set[int]] = defaultdict(set)
        self._contexts: dict[int, set[str]] = defaultdict(set)
        self.storage = self.add(
            "storage",
            name="Lab storage",
            basepath="/data/",
            containerseparated=True,
            enabled=True,
            host="storage.invalid",
            local=False,
            projectfolderprefix="p",
            protocol="scp",
        )
        self.user = self.add("user", id=1, login=login)

    def add(self, classname: str, **fields: Any) -> Record:
        now = timestamp()
        stamps = {
            "created": now,
            "createdby": self.login,
            "modified": now,
            "modifiedby": self.login,
        }
        if not (number := fields.pop("id", None)):
            number, self.next_id = self.next_id, self.next_id + 1
        record = Record(classname, number, **stamps | fields)
        self.tables[classname][record.id] = record
        return record

    def remove(self, record: Record) -> None:
        del self.tables[record.classname][record.id]
        if record.classname == "workunit":
            owned = (*record.parameter, *record.resource, *record.workunitexecutable)
            for part in (*self._jobs.pop(record.id, ()), *owned):
                self.tables[part.classname].pop(part.id, None)
        elif workunit := record.workunit:
            field = "workunitexecutable" if record.classname == "executable" else record.classname
            getattr(workunit, field).remove(record)

    def add_application(self, name: str, program: str | None = None) -> Record:
        executable = self.add_executable("tool.sh", "APPLICATION", None)
        executable.program = program
        return self.add(
            "application",
            name=name,
            enabled=True,
            valid=True,
            executable=executable,
            outputfileformat="zip",
            storage=self.storage,
            technology=["General"],
            type="Analysis",
        )

    def add_workunit(self, name: str, application: Record, container_id: int) -> Record:
        self.add("project", id=container_id, name=f"Project {container_id}")
        return self.add(
            "workunit",
            name=name,
            container=Record("project", container_id),
            containerid=container_id,
            application=application,
            applicationexecutable=application.executable,
            archiving=application.archiving,
            exportable=False,
            status="PENDING",
            parameter=[],
            resource=[],
            workunitexecutable=[],
        )

    def add_executable(
        self, name: str, context: str, content: bytes | None, workunit: Record | None = None
    ) -> Record:
        executable = self.add(
            "executable",
            name=name,
            context=context,
            enabled=True,
            valid=True,
            status="available",
            statusmodified=datetime.now().isoformat("T", "milliseconds"),
            statusmodifiedby=self.user,
            supervisor=self.user,
            storage=self.storage,
            filechecksum="",
            workunit=workunit,
            parameter=[],
        )
        if content is not None:
            upload(executable, content)
        if workunit:
            workunit.workunitexecutable.append(executable)
        return executable

    def add_parameter(self, owner: Record, **fields: Any) -> Record:
        defaults = {"inUse": True, "modifiable": True, "required": False, "type": "STRING"}
        defaults |= {"parentAllowsModification": False, owner.classname: owner}
        parameter = self.add("parameter", **defaults | fields)
        owner.parameter = sorted([*(owner.parameter or ()), parameter], key=lambda p: p.key)
        return parameter

    def add_resource(self, workunit: Record, **fields: Any) -> Record:
        defaults = {"filechecksum": "", "size": 0, "status": "pending", "junk": False}
        links = {"storage": self.storage, "container": workunit.container, "workunit": workunit}
        resource = self.add("resource", **defaults | links | fields)
        workunit.resource.append(resource)
        return resource

    def add_job(self, action: str, executable: Record, client: Record, **fields: Any) -> Record:
        kind = {"project": "Container"}.get(client.classname, client.classname.capitalize())
        job = self.add(
            "externaljob",
            action=action,
            executable=executable,
            cliententityclassname=kind,
            cliententityid=client.id,
            log="",
            **fields,
        )
        if kind == "Workunit":
            self._jobs[client.id].append(job)
            self._contexts[client.id].add(executable.context)
            job.on_status = self._count
        job.status = job.status or "new"
        return job

    def start_submitter(self, workunit: Record) -> Record:
        return self.start("SUBMIT", workunit.submitterexecutable, workunit)

    def start(self, action: str, executable: Record, workunit: Record) -> Record:
        """A job that the server makes itself, and so starts a master for."""
        job = self.add_job(action, executable, workunit)
        if self.on_launch:
            self.on_launch(job)
        return job

    def jobs_of(self, workunit: Record) -> list[Record]:
        return self._jobs.get(workunit.id, [])

    def job_updated(self, job: Record) -> None:
        """What the server does after every update of an existing job, even of its log alone."""
        workunit = self.tables["workunit"].get(job.cliententityid)
        if job.cliententityclassname != "Workunit" or workunit is None:
            return
        contexts = self._contexts[workunit.id]
        if workunit.status != "AVAILABLE":
            if self._failed[workunit.id]:
                set_status(workunit, "FAILED")
            elif "WORKUNIT" in contexts and not self._undone[workunit.id]:
                compute_status(workunit)
        if job.status == "done" and "SUBMITTER" not in contexts and workunit.submitterexecutable:
            self.start_submitter(workunit)

    def _count(self, job: Record) -> None:
        # Kept up to date, so that a save does not cost a pass over all the workunit's jobs.
        undone = job.status != "done" and job.executable.context == "WORKUNIT"
        for ids, member in ((self._failed, job.status == "failed"), (self._undone, undone)):
            (ids[job.cliententityid].add if member else ids[job.cliententityid].discard)(job.id)


def set_status(workunit: Record, status: str) -> None:
    workunit.status = status
    if status != "PROCESSING":
        workunit.progress = None


def compute_status(workunit: Record) -> None:
    statuses = {resource.status for resource in workunit.resource}
    if workunit.status == "PROCESSING":
        return
    if statuses:
        worst = next((status for status in _RESOURCE_PRIORITY if status in statuses), "available")
        set_status(workunit, worst.upper())
    elif workunit.status in ("ARCHIVED", "DELETED", "EXPIRED", "IMPORTED"):
        set_status(workunit, "PENDING")


def upload(record: Record, content: bytes) -> None:
    record.name = re.sub(r"[^A-Za-z0-9.-]", "_", record.name)
    record.base64 = base64.b64encode(content).decode()
    record.filechecksum = hashlib.md5(content, usedforsecurity=False).hexdigest()
    record.size, record.status = len(content), "available"
    record.relativepath = f"lab/{record.id}_{record.name}"
    record.absolutepath = f"/srv/repo/{record.relativepath}"


def timestamp() -> str:
    return datetime.now().isoformat(" ", "seconds")


def append_log(job: Record, line: str) -> None:
    job.log += f"[{datetime.now().isoformat('T', 'milliseconds')}] {line}\n---\n"
    job.modified = timestamp()
