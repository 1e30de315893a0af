import shlex
import sys
from pathlib import Path

import pytest

from tests.executors.grid import certificates

COMMANDS = {
    "glite-wms-job": ("submit", "status", "output", "cancel"),
    "edg-job": ("submit", "status", "get-output", "cancel"),
    "dirac-wms-job": ("submit", "status", "get-output", "kill"),
}


@pytest.fixture
def proxy(tmp_path):
    (tmp_path / "proxy.pem").write_bytes(certificates.proxy())
    return tmp_path / "proxy.pem"


@pytest.fixture
def clients(stand_in):
    """The folder of the stand-in grid. `VERB.fault` there makes a command fail with that text."""
    pytest.importorskip("classad2")
    program = shlex.join([sys.executable, str(Path(__file__).with_name("clients.py"))])
    for prefix, verbs in COMMANDS.items():
        for verb in verbs:
            folder = stand_in(f"{prefix}-{verb}", f'exec {program} "$NOTES" "${{0##*/}}" "$@"')
    return folder
