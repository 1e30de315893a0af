"""Step 10: the external jobs that each job reports to. They are looked up, else created."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import attrs

from bfsubmit.bfabric.client import Client
from bfsubmit.bfabric.entities import Executable, ExternalJob, Workunit
from bfsubmit.execution.job import Job
from bfsubmit.flow.planning import STAND_IN

_STAND_IN_TEXT = (
    b"#!/bin/sh\necho 'This file stands for a job that the submitter builds.' >&2\nexit 1\n"
)


class Targets:
    """After a lost reply the whole opening starts over, so that nothing is created twice."""

    def __init__(self, client: Client, workunit: Workunit, jobs: Mapping[int, ExternalJob]) -> None:
        self.workunit = workunit
        self.jobs = dict(jobs)
        self._client = client
        self._by_key = {executable.key: executable.id for executable in workunit.executables}
        self._by_name = {e.name: e.id for e in reversed(workunit.executables)}
        self._by_executable: dict[int | None, list[ExternalJob]] = defaultdict(list)
        for job in jobs.values():
            self._by_executable[job.executable_id].append(job)

    def of(self, key: str) -> list[ExternalJob]:
        return self._by_executable.get(self.executable_id(key) or -1, [])

    def executable_id(self, key: str) -> int | None:
        return self._by_key.get(key) or self._by_name.get(_stand_in_name(key))

    def create(self, jobs: Sequence[Job]) -> None:
        workunit = {"workunitid": self.workunit.id}
        names = [_stand_in_name(job.key) for job in jobs if not self.executable_id(job.key)]
        files = [
            {"name": n, "context": "WORKUNIT", "base64": _STAND_IN_TEXT} | workunit for n in names
        ]
        created = [Executable.of(entity) for entity in self._client.save_all("executable", files)]
        self._by_name |= {name: made.id for name, made in zip(names, created, strict=True)}
        executables = (*self.workunit.executables, *created)
        self.workunit = attrs.evolve(self.workunit, executables=executables)
        missing = [self.executable_id(job.key) for job in jobs if not self.of(job.key)]
        items = [{"action": "WORKUNIT", "executableid": id_} | workunit for id_ in missing]
        for job in map(ExternalJob.of, self._client.save_all("externaljob", items)):
            self.jobs[job.id] = job
            self._by_executable[job.executable_id].append(job)


def _stand_in_name(key: str) -> str:
    """B-Fabric rewrites all other characters, so a hash keeps two keys apart."""
    digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:8]
    return f"{STAND_IN}{re.sub(r'[^A-Za-z0-9.-]', '-', key)[:100]}-{digest}"
