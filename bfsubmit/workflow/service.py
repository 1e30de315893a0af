"""Creates workflows, takes them up, and tells how they stand."""

import contextlib
import enum
import secrets
import string
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import attrs

from bfsubmit.conversion import unstructure
from bfsubmit.errors import ConfigError, Refusal, one_line
from bfsubmit.execution.entry import JobState
from bfsubmit.execution.run import Run, note
from bfsubmit.execution.state import Owner
from bfsubmit.executors.grid.proxy import read_proxy
from bfsubmit.files import private_folder, replace_file
from bfsubmit.workflow import document
from bfsubmit.workflow.descriptors import Fetcher
from bfsubmit.workflow.engine import Engine
from bfsubmit.workflow.folder import COMPLETED, Folder
from bfsubmit.workflow.inputs import read_inputs
from bfsubmit.workflow.plan import Planner, check_size
from bfsubmit.workflow.scufl import read_workflow
from bfsubmit.workflow.setup import Setup
from bfsubmit.workflow.site import WorkflowSite

SCOPE = "workflow"


class Standing(enum.StrEnum):
    """MOTEUR's words."""

    RUNNING = "RUNNING"
    COMPLETE = "COMPLETE"
    """Every job is done."""
    TERMINATED = "TERMINATED"
    UNKNOWN = "UNKNOWN WORKFLOW"


@attrs.frozen
class Status:
    standing: Standing
    detail: str


def read_file(path: Path) -> bytes:
    """Enough of it to tell whether it is over the limit."""
    try:
        with path.open("rb") as file:
            return file.read(document.MAX_BYTES + 1)
    except OSError as error:
        raise Refusal(f"{path} cannot be read: {error.strerror}.") from None


def create(
    site: WorkflowSite,
    workflow_file: Path,
    inputs_file: Path,
    *,
    proxy: bytes | None = None,
    executor: str | None = None,
    name: str | None = None,
) -> str:
    """Check everything, then make the folder and the journal. Returns the id.

    A workflow whose `name` is known is not made again. One that is refused leaves no folder.
    """
    files = {"workflow.xml": read_file(workflow_file), "inputs.xml": read_file(inputs_file)}
    workflow = read_workflow(files["workflow.xml"], str(workflow_file))
    inputs = read_inputs(files["inputs.xml"], str(inputs_file))
    check_size(workflow, inputs, site.config.workflow.max_jobs)
    folder = site.folder(f"workflow-{name}") if name else _unused_folder(site)
    user = read_proxy(proxy).dn if proxy is not None else ""
    stored = site.admit(proxy) if proxy is not None else None
    private = site.state.run_folder(folder.id)
    if known := _known_folder(site, folder.id):
        if known.user != user or any(read_file(private / n) != files[n] for n in files):
            raise Refusal(f"{folder.id} exists, with other files or another user: rename it.")
        return folder.id
    chosen = site.executor(executor, folder, stored)
    if on_grid := chosen.name == "grid":
        chosen.check()
    storage, pattern = site.storage(chosen), site.pattern(chosen, stored)
    fetcher = Fetcher(storage, workflow_file.parent.absolute(), stored)
    first_unique = (10**9 + secrets.randbelow(9 * 10**9)) * 10**6
    plan = Planner(workflow, inputs, fetcher, storage, first_unique).plan()
    if on_grid:
        for requirements in {step.tool.descriptor.requirements for step in plan.steps.values()}:
            chosen.read_flags(requirements)
    files |= {f"gasw/{name}": content for name, content in fetcher.files.items()}
    with contextlib.closing(Owner(site.state, SCOPE)) as owner:
        if not owner.acquire(folder.id) or _known_folder(site, folder.id):
            raise Refusal(f"{folder.id} is being started by another process.")
        try:
            folder.create(files | {"user.txt": user.encode()})
        except OSError as error:
            owner.drop(folder.id)
            raise ConfigError(f"{folder.path} cannot be made: {error.strerror}.") from None
        private_folder(private_folder(private) / "gasw")
        for file, content in files.items():
            replace_file(private / file, content)
        run = Run(private, confirms=True)
        key, introduction = run.introduce(chosen)
        setup = Setup(
            path=str(folder.path),
            url=site.url(folder),
            executor=key,
            takes_requirements=on_grid,
            pattern=pattern,
            storage=storage,
            descriptors=fetcher.names,
            first_unique=first_unique,
        )
        run.commit([*introduction, note("setup", unstructure(setup))])
    site.log(f"{folder.id} was created{' for ' * bool(user)}{user}: {setup.url}")
    return folder.id


@contextlib.contextmanager
def engine_of(site: WorkflowSite, workflow_id: str, *, revive: bool) -> Iterator[Engine | None]:
    """An engine that has begun, or `None` if another lives.

    A workflow that has ended gives `None` too, unless `revive`: then what is not done runs again.
    """
    if not _known_folder(site, workflow_id):
        raise Refusal(f"There is no journal of {workflow_id} in {site.state.root}.")
    with contextlib.closing(Owner(site.state, SCOPE)) as owner:
        ended = site.state.holder(workflow_id) is None
        if not owner.acquire(workflow_id, create=revive and ended):
            yield None
            return
        engine = Engine(owner, run := Run(site.state.run_folder(workflow_id)))
        try:
            engine.begin(again=revive and ended)
            yield engine
        except BaseException as error:
            run.log(traceback.format_exc())
            engine.setup.folder.err(f"The engine has stopped. {one_line(error)}")
            raise


def renew(site: WorkflowSite, workflow_id: str, proxy: bytes) -> None:
    """Give a workflow, and all others of its user, a newer proxy."""
    folder = _known_folder(site, workflow_id) or site.folder(workflow_id)
    if (user := read_proxy(proxy).dn) != folder.user:
        raise Refusal(f"{workflow_id} was not started with a proxy of {user}.")
    site.admit(proxy)


def request_kill(site: WorkflowSite, workflow_id: str, reason: str) -> bool:
    """Whether there was anything to kill. The workflow's engine, or its next one, does it."""
    if unfinished := site.state.holder(site.folder(workflow_id).id) is not None:
        site.state.post(workflow_id, SCOPE, {"reason": reason})
        site.log(f"{workflow_id} is to be killed: {reason}")
    return unfinished


def status(site: WorkflowSite, workflow_id: str) -> Status:
    folder = site.folder(workflow_id)
    if holder := site.state.holder(workflow_id):
        run = Run(site.state.run_folder(workflow_id))
        counts = Counter(entry.state for entry in run.entries.values())
        tally = ", ".join(f"{counts[s]} {s.value}" for s in JobState if counts[s]) or "none"
        detail = f"Jobs so far: {tally}."
        if site.state.alive(holder["owner"]):
            return Status(Standing.RUNNING, f"{detail} {run.trouble or run.held}".strip())
        # An engine that has just finished is no longer alive either.
        if site.state.holder(workflow_id):
            return Status(Standing.TERMINATED, f"Its engine has stopped: resume it. {detail}")
    if not (words := folder.last_words):
        return Status(Standing.UNKNOWN, f"There is no {workflow_id} here.")
    return Status(Standing.COMPLETE if words.startswith(COMPLETED) else Standing.TERMINATED, words)


def _known_folder(site: WorkflowSite, workflow_id: str) -> Folder | None:
    setup = Run(site.state.run_folder(site.folder(workflow_id).id)).notes.get("setup")
    return Folder(Path(setup["path"])) if setup else None


def _unused_folder(site: WorkflowSite) -> Folder:
    while True:
        suffix = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(6))
        folder = site.folder(f"workflow-{suffix}")
        if not folder.path.exists() and not site.state.run_folder(folder.id).exists():
            return folder
