"""Runs what a node would run, under bubblewrap.

The root is read-only, the process has its own /tmp, /run and pid namespace, and there are no
capabilities. /usr/sbin holds only stubs, so `shutdown`, `poweroff`, `halt` and `reboot` just leave
a note, whether they are called by name or by absolute path. The network is the caller's, so the
metadata service is always switched off, and its address is a closed port on loopback.
"""

import contextlib
import json
import os
import signal
import subprocess

_STUB = """#!/bin/sh
echo "${0##*/} $*" >>/tmp/.power
case "$*" in *+[1-9]* | *-c*) ;; *) : >/tmp/.off ;; esac
"""
_CONFINED = {
    "PATH": "/usr/sbin:/usr/bin:/bin",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT": "http://127.0.0.1:9",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
}
DUMMY_KEYS = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing"}


class Sandbox:
    """Starts `argv` as process 1. It dies with the thread that starts it."""

    def __init__(self, folder, argv, environment=(), files=(), shell="/bin/sh"):
        self.folder = folder
        self.tmp, self.var_lib, sbin = folder / "tmp", folder / "var-lib", folder / "sbin"
        for path in (self.tmp, self.var_lib, sbin):
            path.mkdir(parents=True)
        stubs = {f"sbin/{name}": _STUB for name in ("shutdown", "poweroff", "halt", "reboot")}
        for name, text in (stubs | {"sbin/systemctl": _STUB} | dict(files)).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)

        command = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        command += ["--tmpfs", "/run", "--tmpfs", "/var/tmp", "--tmpfs", "/root"]
        command += ["--bind", self.tmp, "/tmp", "--bind", self.var_lib, "/var/lib"]
        command += ["--ro-bind", shell, os.path.realpath("/bin/sh")]
        for path in {os.path.realpath("/sbin"), "/usr/sbin"}:
            command += ["--ro-bind", sbin, path]
        if os.path.exists("/usr/bin/systemctl"):
            command += ["--ro-bind", sbin / "systemctl", "/usr/bin/systemctl"]
        command += ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--cap-drop", "ALL"]
        command += ["--die-with-parent", "--new-session", "--as-pid-1", "--chdir", "/"]
        with open(folder / "console", "wb") as console, open(folder / "info", "wb") as info:
            self.process = subprocess.Popen(
                [*command, "--info-fd", str(info.fileno()), *argv],
                env=DUMMY_KEYS | dict(environment) | _CONFINED,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=[info.fileno()],
            )

    @property
    def console(self):
        return (self.folder / "console").read_text()

    @property
    def power(self):
        """The calls of the stubs."""
        notes = self.tmp / ".power"
        return notes.read_text().splitlines() if notes.exists() else []

    @property
    def powered_off(self):
        return (self.tmp / ".off").exists()

    def terminate(self):
        """Send TERM to process 1. Returns whether there is one yet."""
        with contextlib.suppress(ValueError, ProcessLookupError):
            if self.process.poll() is None:
                os.kill(json.loads((self.folder / "info").read_text())["child-pid"], signal.SIGTERM)
                return True
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()
