import os
import shlex
import sys
from pathlib import Path

import pytest


@pytest.fixture
def lsf_commands(tmp_path, monkeypatch):
    """Puts stand-ins for LSF's commands on the PATH. Leave it out to test on a real cluster."""
    folder = tmp_path / "lsf"
    folder.mkdir()
    program = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("stand_in.py"))])
    for command in ("bsub", "bjobs", "bkill"):
        (folder / command).write_text(f'#!/bin/sh\nexec {program} {command} "$@"\n')
        (folder / command).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("LSF_ENVDIR", str(folder))
