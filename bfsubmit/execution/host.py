"""A machine on which commands run and a workspace lies."""

import abc
import os
import signal
import subprocess
from collections.abc import Collection, Sequence

import attrs

from bfsubmit.errors import ConfigError, Unavailable
from bfsubmit.execution.folder import FolderWorkspace
from bfsubmit.execution.workspace import Workspace

BASIC_VARIABLES = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ")
DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
SIGNALLED = range(129, 160)
"""The statuses with which a shell reports a command that was killed: 128 + the signal."""


@attrs.frozen
class Completed:
    """A command that ran to its end."""

    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        """What the command said, as one line."""
        return " ".join(f"{self.stderr} {self.stdout}".split())[:1000] or f"status {self.status}"


class Host(abc.ABC):
    @abc.abstractmethod
    def run(
        self, argv: Sequence[str], *, stdin: str = "", keep: Collection[str] = (), timeout: float
    ) -> Completed:
        """Run a command whose environment holds only `BASIC_VARIABLES` and those in `keep`.

        Raises `Unavailable` if its end was not seen, so that it may or may not have had an
        effect, and `ConfigError` if there is no such program.
        """

    @abc.abstractmethod
    def workspace(self, folder: str) -> Workspace: ...


class LocalHost(Host):
    def run(
        self, argv: Sequence[str], *, stdin: str = "", keep: Collection[str] = (), timeout: float
    ) -> Completed:
        names = (*BASIC_VARIABLES, *keep)
        environment = {"PATH": DEFAULT_PATH}
        environment |= {name: os.environ[name] for name in names if name in os.environ}
        try:
            process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
                cwd="/",
                encoding="utf-8",
                errors="replace",
                start_new_session=True,  # Ctrl-C must not reach it
            )
        except FileNotFoundError:
            raise ConfigError(f"There is no {argv[0]} on the PATH {environment['PATH']}.") from None
        with process:
            try:
                stdout, stderr = process.communicate(stdin, timeout)
            except subprocess.TimeoutExpired:
                raise Unavailable(f"{argv[0]} gave no answer in {timeout:g} s.") from None
            finally:
                if process.returncode is None:
                    # The command may be a script, whose hung child would stay behind.
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode < 0:
            raise Unavailable(f"{argv[0]} was ended by signal {-process.returncode}.")
        return Completed(process.returncode, stdout, stderr)

    def workspace(self, folder: str) -> Workspace:
        return FolderWorkspace(folder)
