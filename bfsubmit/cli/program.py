"""The running program: its submitter, and its ways to the outside."""

import argparse
import contextlib
import functools
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from bfsubmit.errors import ConfigError
from bfsubmit.files import private_folder, replace_file
from bfsubmit.masking import mask

if TYPE_CHECKING:
    from bfsubmit.submitter import Submitter

_MAX_LINE = 2000
_MAX_LOG = 10 * 2**20


def positive_id(text: str) -> int:
    if not (text.strip().isdecimal() and 0 < int(text) < 2**63):
        raise argparse.ArgumentTypeError(f'"{text}" is not an id')
    return int(text)


class Program:
    def __init__(self, submitter: "type[Submitter]", config: str | None) -> None:
        self.submitter_class = submitter
        self._config = config
        self._pipes = {False: 1, True: 2}

    @functools.cached_property
    def submitter(self) -> "Submitter":
        return self.submitter_class(**({"config": self._config} if self._config else {}))  # type: ignore[arg-type]

    @property
    def file(self) -> Path | None:
        """The submitter's own file, or `None` for the plain `bfsubmit` command."""
        if self.submitter_class.__module__ == "bfsubmit.submitter":
            return None
        return Path(getattr(sys.modules["__main__"], "__file__", sys.argv[0])).absolute()

    def say(self, line: str, *, error: bool = False) -> None:
        """One short line. The pipe may be closed, and may never be read."""
        with contextlib.suppress(OSError):
            print(end="", flush=True)
        with contextlib.suppress(OSError):
            if line:
                os.write(self._pipes[error], f"{mask(line)[:_MAX_LINE]}\n".encode(errors="replace"))

    def leave_pipes(self) -> None:
        """Send all but `say` to a file: a hook that prints must not block on the server's pipes."""
        for number in (0, 1, 2):
            with contextlib.suppress(OSError):
                os.fstat(number)
                continue
            os.open(os.devnull, os.O_RDWR)  # else the next file that we open would get its number
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        if os.isatty(2):
            return
        self._pipes = {error: os.dup(number) for error, number in self._pipes.items()}
        sink = self._open_log()
        os.dup2(sink, 1)
        os.dup2(sink, 2)
        self.log_to_stderr(logging.WARNING)

    def log_to_stderr(self, level: int) -> None:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s [%(process)d] %(message)s"))
        logger = logging.getLogger("bfsubmit")
        logger.handlers = [handler]
        logger.setLevel(level)
        logging.raiseExceptions = False

    def healer(self) -> Callable[[], None]:
        """What starts `watch --until-idle`. Our file is read now: it may be a temporary one."""
        source = None
        with contextlib.suppress(OSError):
            source = self.file.read_bytes() if self.file else None
        return functools.partial(self._start_watcher, source)

    def _start_watcher(self, source: bytes | None) -> None:
        import hashlib
        import subprocess

        command, environment = [sys.executable, "-P", "-m", "bfsubmit"], dict(os.environ)
        if self.file:
            if source is None:
                return
            folder = private_folder(self.submitter.config.state_path / "programs")
            copy = folder / f"{hashlib.sha256(source).hexdigest()[:12]}.py"
            replace_file(copy, source, sync=False)
            command = [sys.executable, str(copy)]
            # The copy must find the modules that lie beside the original.
            environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        if file := self.submitter.config_file:
            command += ["--config", str(file)]
        environment["BFSUBMIT_STATE_DIR"] = str(self.submitter.config.state_path)
        sink = self._open_log()
        # Only a second fork takes it out of the process tree that the server may kill.
        detach = ["/bin/sh", "-c", '"$@" &', "sh"]
        subprocess.run(
            [*detach, *command, "watch", "--until-idle"],
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            env=environment,
            cwd="/",
            start_new_session=True,
            timeout=60,
        )
        os.close(sink)

    def _open_log(self) -> int:
        try:
            path = private_folder(self.submitter.config.state_path) / "log"
            if path.exists() and path.stat().st_size > _MAX_LOG:
                path.replace(path.with_suffix(".old"))
            return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        except (OSError, ConfigError):
            return os.open(os.devnull, os.O_WRONLY)
