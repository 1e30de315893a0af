"""200 executables started on an SSH host, against an scp and an ssh for each."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from bfsubmit.executors import Ssh
from bfsubmit.testing import Rig, script
from tests.backends import Backend

JOBS = 200


def measure():
    with Backend("sshd") as server:
        config = server.folder / "ssh_config"
        ours, theirs = _timed(_executor, config), _timed(_scp_and_ssh, config)
    print(f"From the first connection until {JOBS} executables have begun to run:")
    print(f"  the ssh executor             {ours:6.2f} s")
    print(f"  an scp and an ssh for each   {theirs:6.2f} s ({theirs / ours:.0f} times as long)")


def _timed(start, config):
    """Each job shows that it runs by making a file."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "begun").mkdir()
        texts = [f"#!/bin/sh\n: >{folder}/begun/{number}\n" for number in range(JOBS)]
        began = time.perf_counter()
        finish = start(texts, folder, config)
        while len(os.listdir(folder / "begun")) < JOBS:
            assert time.perf_counter() - began < 600, "Some jobs never began."
            time.sleep(0.005)
        seconds = time.perf_counter() - began
        finish()
    return seconds


def _executor(texts, folder, config):
    rig = Rig(Ssh(hosts="testhost", slots=JOBS, ssh_config=config), folder / "state")
    rig.add(*(script(str(number), text) for number, text in enumerate(texts)))
    rig.until(lambda: not rig.run.ready())
    return rig.finish


def _scp_and_ssh(texts, folder, config):
    for number, text in enumerate(texts):
        file = folder / f"job-{number}"
        file.write_text(text)
        file.chmod(0o700)
        subprocess.run(["scp", "-qF", config, file, f"testhost:{file}.copy"], check=True)
        command = f"setsid -f {file}.copy </dev/null >/dev/null 2>&1"
        subprocess.run(["ssh", "-nF", config, "testhost", command], check=True)
    return lambda: None
