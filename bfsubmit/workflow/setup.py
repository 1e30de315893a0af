"""What a workflow keeps in its journal, so that it resumes whatever the site says by then."""

import os
import secrets
import time
from pathlib import Path

import attrs

from bfsubmit.execution.job import Job
from bfsubmit.workflow.folder import Folder
from bfsubmit.workflow.gasw import read_descriptor
from bfsubmit.workflow.inputs import read_inputs
from bfsubmit.workflow.plan import Plan, Planner, Step
from bfsubmit.workflow.scufl import read_workflow
from bfsubmit.workflow.storage import Storage


@attrs.frozen(kw_only=True)
class Setup:
    path: str
    url: str
    executor: str
    """Its key in the run."""
    takes_requirements: bool
    """Elsewhere than on the grid, a flag is a raw scheduler option, which no user may give."""
    pattern: Job
    """The site's settings for every job."""
    storage: Storage
    descriptors: dict[str, str]
    """The file in `gasw/` for each location."""
    first_unique: int

    @property
    def folder(self) -> Folder:
        return Folder(Path(self.path))

    def plan(self, documents: Path) -> Plan:
        """From the copies beside the journal: those in the folder may be edited or removed."""

        def read(name: str) -> bytes:
            return (documents / name).read_bytes()

        return Planner(
            read_workflow(read("workflow.xml")),
            read_inputs(read("inputs.xml")),
            lambda location: read_descriptor(read(f"gasw/{self.descriptors[location]}"), location),
            self.storage,
            self.first_unique,
        ).plan()

    def job(self, key: str, step: Step) -> Job:
        tool, pattern = step.tool, self.pattern
        stem = Path(self.descriptors[tool.location]).stem
        script = f"{stem}-{os.getpid()}-{int(time.time())}-{secrets.token_hex(4)}.sh"
        counts = (tool.descriptor.retry_count, tool.processor.retry_count, pattern.retry.count)
        resources = pattern.resources
        if self.takes_requirements and tool.descriptor.requirements:
            resources = attrs.evolve(resources, flags=tool.descriptor.requirements)
        return attrs.evolve(
            pattern,
            key=key,
            title=step.title,
            label=stem,
            files={script: self.storage.job_script(step.call())},
            argv=("/bin/sh", f"./{script}"),
            resources=resources,
            retry=attrs.evolve(pattern.retry, count=next(n for n in counts if n is not None)),
        )
