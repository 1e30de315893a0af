import sys
import types
from pathlib import Path

import pytest

import bfsubmit
from bfsubmit import Submitter
from bfsubmit.cli import main

LAB = """\
from bfsubmit import Parameter, Submitter


class Lab(Submitter):
    parameters = (Parameter("memory", default="1G"), Parameter("genome", default="hg38"))


if __name__ == "__main__":
    Lab.main()
"""


@pytest.fixture(autouse=True)
def _local(configure, monkeypatch):
    configure('[executor]\nname = "local"')
    monkeypatch.setenv("PYTHONPATH", str(Path(bfsubmit.__file__).parents[1]))


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A submitter's file, under a name that needs quoting. `command` takes it for its own."""
    file = tmp_path / "the lab's $HOME.py"
    file.write_text(LAB)
    monkeypatch.setitem(sys.modules, "__main__", types.SimpleNamespace(__file__=str(file)))
    return file


@pytest.fixture
def command(capfd):
    """The command line, in this process. Gives the exit status and all that was printed."""

    def run(*arguments, submitter=Submitter):
        status = main(submitter, list(map(str, arguments)))
        return status, "".join(capfd.readouterr())

    return run
