"""Starts a job's master executable the way the server does."""

import base64
import contextlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from bfsubmit.testing.server.database import Record


class Launcher:
    """With nothing but `-j ID`, a bare environment, and pipes that nobody reads or closes."""

    def __init__(self) -> None:
        self.default_master: Record | None = None
        self.processes: list[subprocess.Popen[bytes]] = []
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def __call__(self, job: Record) -> None:
        # With no master, the job stays new.
        if not (master := job.executable.masterexecutable or self.default_master):
            return
        self._folder = self._folder or tempfile.TemporaryDirectory()
        file = Path(self._folder.name, f"master-{len(self.processes)}")
        file.write_bytes(base64.b64decode(master.base64 or ""))
        file.chmod(0o700)
        process = subprocess.Popen(
            ["/bin/bash", "-c", f"{master.program or file} -j {job.id}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # Without HOME, a program would find the real one.
            env={"PATH": "/usr/bin:/bin", "HOME": self._folder.name, "no_proxy": "127.0.0.1"},
            cwd="/",
        )
        self.processes.append(process)

    def stop(self) -> None:
        """End the masters that still run, and what they started: it would wait for us for ever."""
        for process in self.processes:
            with process:
                children = [] if process.poll() is not None else _children(process.pid)
                process.kill()
                for child in children:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(child, signal.SIGKILL)
        if self._folder:
            self._folder.cleanup()


def _children(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return []
