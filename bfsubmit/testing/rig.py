"""Jobs on an executor with no B-Fabric: a supervisor, one run, and a way to wait."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from bfsubmit.clock import Clock
from bfsubmit.execution.entry import Entry
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.job import Job
from bfsubmit.execution.outcome import Outcome
from bfsubmit.execution.run import Run
from bfsubmit.execution.state import State
from bfsubmit.execution.supervisor import Supervisor
from bfsubmit.files import private_folder


def script(key: str, text: str, **fields: Any) -> Job:
    """A job that runs these lines under `sh`, unless they begin with a `#!` of their own."""
    content = text if text.startswith("#!") else f"#!/bin/sh\n{text}\n"
    return Job(key=key, files={"job": content.encode()}, argv=("./job",), **fields)


class Rig:
    """`patience` is the number of seconds after which a wait fails the test."""

    def __init__(
        self,
        executor: Executor,
        state_dir: Path,
        *,
        clock: Clock | None = None,
        patience: float = 120,
        run_id: str = "run",
    ) -> None:
        self.state = State(state_dir)
        self.state.create()
        self.executor = executor.settled(state_dir)
        self.clock = clock or Clock()
        self._patience = patience
        self._folder = private_folder(self.state.run_folder(run_id))
        self.restart()

    def restart(self) -> None:
        """Forget all that is not in the journal, as after `kill -9`."""
        self.run = Run(self._folder, self.clock)
        self.supervisor = Supervisor(self.state, self.clock)
        self.supervisor.adopt(self.run)

    def add(self, *jobs: Job) -> None:
        self.supervisor.add(self.run, jobs, self.executor)

    def __getitem__(self, key: str) -> Entry:
        return self.run.entries[key]

    def until(self, condition: Callable[[], object]) -> None:
        deadline = self.clock.now() + self._patience
        while not condition():
            if self.clock.now() > deadline:
                states = {key: entry.state.value for key, entry in self.run.entries.items()}
                log = self._folder / "log"
                raise AssertionError(
                    f"Gave up: {states}\n{log.read_text() if log.exists() else ''}"
                )
            self.supervisor.step()
            self.supervisor.nap()

    def idle(self, seconds: float) -> None:
        """Go on supervising for this long."""
        end = self.clock.now() + seconds
        while self.clock.now() < end:
            self.supervisor.step()
            self.supervisor.nap()

    def finish(self, *jobs: Job) -> dict[str, Outcome]:
        """Add these jobs, and wait for the outcomes of all."""
        self.add(*jobs)
        self.until(lambda: self.run.finished)
        return {key: entry.outcome for key, entry in self.run.entries.items() if entry.outcome}

    def output(self, key: str) -> str:
        """The end of what the job's latest attempt printed."""
        attempt = self[key].attempts[-1]
        return self.run.executor(attempt.destination).workspace.tails([attempt.id])[attempt.id]

    def cancel(self, *keys: str) -> None:
        self.supervisor.cancel(self.run, keys or list(self.run.entries), "the test asked for it")
