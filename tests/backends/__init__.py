"""Real back ends on loopback. Each has a script here with `start DIR` and `stop DIR`."""

import contextlib
import os
import random
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

SCRIPTS = Path(__file__).parent


def free_ports(count):
    """The first of some consecutive free ports, below the range that the kernel hands out."""
    while True:
        first = random.SystemRandom().randrange(12000, 32000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as sockets:
            for port in range(first, first + count):
                sockets.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first


class Backend:
    """A private instance. `settings` are the variables that its script describes."""

    def __init__(self, name, **settings):
        self.name = name
        ports = {"GE_PORT": free_ports(2), "SLURM_TEST_PORT": free_ports(4)}
        self._settings = {key: str(value) for key, value in (ports | settings).items()}
        self.environment = {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"{self.name}-"))
        self.folder.chmod(0o755)
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.script("stop")
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        """Start whatever is not running."""
        words = shlex.split(self.script("start"))
        self.environment = dict(word.split("=", 1) for word in words if "=" in word)

    def script(self, action):
        command = ["bash", SCRIPTS / f"{self.name}.sh", action, self.folder]
        done = subprocess.run(
            command, env=os.environ | self._settings, capture_output=True, text=True, timeout=200
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self, *argv, check=True):
        """The output of one of its client commands."""
        environment = os.environ | self.environment
        done = subprocess.run(argv, env=environment, capture_output=True, text=True, timeout=120)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def cut_connections(self):
        """For sshd: end its open connections. Returns the pids that served them."""
        return self.script("cut").split()

    def signal(self, pid_file, number=signal.SIGTERM):
        os.kill(int((self.folder / pid_file).read_text()), number)
