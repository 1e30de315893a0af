"""A scheduler whose commands give canned answers, under a supervisor on a fake clock."""

import os
import shlex
import subprocess

from bfsubmit.testing import FakeClock, Rig, script


class Canned:
    def __init__(self, executor, stand_in, state_dir):
        self.rig = Rig(executor, state_dir, clock=FakeClock(), patience=3600)
        self._stand_in = stand_in

    def says(self, command, out="", err="", status=0, then=""):
        """From now on the command answers like this. Its arguments and input are noted."""
        self.notes = self._stand_in(
            command,
            f"printf '%s\\n' \"$*\" >>$NOTES/{command}.calls; cat >$NOTES/{command}.input\n"
            f"printf '%s\\n' {shlex.quote(out)}; printf '%s\\n' {shlex.quote(err)} >&2\n"
            f"{then}\nexit {status}",
        )

    def calls(self, command):
        path = self.notes / f"{command}.calls"
        return path.read_text().splitlines() if path.exists() else []

    def submit(self, lines="true", **fields):
        """Submits the job "a", and returns its attempt."""
        self.rig.add(script("a", lines, **fields))
        self.rig.supervisor.step()
        return self.rig["a"].attempts[-1]

    def execute(self, command, **variables):
        """Runs the script that the command was last given, as a node would."""
        environment = {"PATH": os.environ["PATH"], **variables}
        subprocess.run(["sh", self.notes / f"{command}.input"], env=environment, timeout=60)

    def outcome(self):
        return self.rig.finish()["a"]
