"""With no DRMAA library at all."""

import subprocess
import sys

import pytest

from bfsubmit import Submitter
from bfsubmit.errors import ConfigError
from bfsubmit.executors import Drmaa, Local
from bfsubmit.executors.drmaa import installation


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("RuntimeError('Could not find\\nit')", "none was found. Install your scheduler's"),
        ("OSError('libdrmaa.so: wrong\\nELF class')", "wrong ELF class"),
        ("ModuleNotFoundError()", "bfsubmit[drmaa]"),
    ],
)
def test_import_that_raises_gets_a_one_line_remedy_and_harms_no_other_executor(
    bfabric, tmp_path, monkeypatch, session_processes, error, remedy
):
    (tmp_path / "drmaa.py").write_text(f"raise {error}")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigError) as raised:
        Drmaa().check()
    assert remedy in str(raised.value)
    assert "\n" not in str(raised.value)
    assert session_processes() == []
    run = bfabric.add_workunit(["#!/bin/sh\n"])
    assert Submitter(executor=Local()).run(run.submit_job.id).status == 0


def test_wrong_library_fails_the_submit_job_with_the_remedy(bfabric, configure, cli, tmp_path):
    configure(f'[executor]\nname = "drmaa"\nlibrary = "{tmp_path}/libdrmaa.so"')
    run = bfabric.add_workunit(["#!/bin/sh\n"])
    done = cli("-j", run.submit_job.id)
    assert (run.submit_job.status, run.workunit.status) == ("failed", "FAILED")
    assert f"{tmp_path}/libdrmaa.so" in run.submit_job.log
    assert "give its path as [executor] library" in run.submit_job.log
    assert "Traceback" not in done.stderr


def test_naming_the_executor_loads_no_library():
    code = "import sys, bfsubmit.executors as e; e.Drmaa(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"drmaa", "ctypes", "lxml", "tarfile"} & set(done.stdout.split())


def test_a_run_keeps_the_library_that_it_began_with(tmp_path, monkeypatch):
    library = tmp_path / "sge [1]" / "lib" / "lx-amd64" / "libdrmaa.so"
    library.parent.mkdir(parents=True)
    library.touch()
    monkeypatch.delenv("DRMAA_LIBRARY_PATH", raising=False)
    monkeypatch.setenv("SGE_ROOT", str(tmp_path / "sge [1]"))
    settled = Drmaa().settled(tmp_path)
    monkeypatch.setenv("DRMAA_LIBRARY_PATH", "/another.so")
    assert settled.settled(tmp_path).library == str(library)
    assert Drmaa().settled(tmp_path).library == "/another.so"


@pytest.mark.parametrize("given", ["~/lib/libdrmaa.so", "lib/libdrmaa.so"])
def test_library_path_is_made_absolute(bfsubmit_home, monkeypatch, given):
    monkeypatch.chdir(bfsubmit_home)
    assert Drmaa(library=given).settled(bfsubmit_home).library == f"{bfsubmit_home}/lib/libdrmaa.so"


def test_debians_cell_is_the_default_as_it_is_for_qsub(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "_DEBIAN_SGE_ROOT", str(tmp_path))
    monkeypatch.delenv("SGE_ROOT", raising=False)
    assert "SGE_ROOT" not in installation.environment(None, ())
    (tmp_path / "default").mkdir()
    assert installation.environment(None, ())["SGE_ROOT"] == str(tmp_path)
    monkeypatch.setenv("SGE_ROOT", "/opt/sge")
    assert installation.environment(None, ())["SGE_ROOT"] == "/opt/sge"
