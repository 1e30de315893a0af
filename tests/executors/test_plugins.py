"""Plug-ins, each in a fresh process that finds them as it finds any installed package."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "bfsubmit-lsf"
HEADER = "import attrs\nfrom bfsubmit.executors import Local, Scheduler\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a distribution's metadata as pip does, and returns the folder for its modules."""
    site = tmp_path / "site"
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    def write(distribution, **executors):
        metadata = site / f"{distribution}-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: {distribution}\nVersion: 1.0\n")
        lines = [f"{name} = {reference}" for name, reference in executors.items()]
        (metadata / "entry_points.txt").write_text("\n".join(["[bfsubmit.executors]", *lines]))
        return site

    return write


@pytest.fixture
def example(install):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    site = install("bfsubmit_lsf", **project["entry-points"]["bfsubmit.executors"])
    shutil.copy(EXAMPLE / "bfsubmit_lsf.py", site)


def test_example_passes_the_conformance_suite_through_its_entry_point(example, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", EXAMPLE / "tests"]
    command += [f"--basetemp={tmp_path}/example"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=220)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^\d+ passed in", done.stdout, re.MULTILINE)


def test_plugin_gets_its_options_from_the_configuration(example, bfabric, configure, cli, stand_in):
    notes = stand_in("bsub", 'echo "$@" >>$NOTES/calls; echo "No such queue." >&2; exit 255')
    configure('[executor]\nname = "lsf"\nmax_array_size = 2\n[resources]\nmemory = "0.5G"')
    run = bfabric.add_workunit(["#!/bin/sh\n"] * 3, parameters={"queue": "nope"})
    assert cli("-j", run.submit_job.id).returncode == 1
    array, single = (notes / "calls").read_text().splitlines()
    assert array.endswith("[1-2] -rn -o /dev/null -q nope -M 512MB")
    assert "[" not in single
    assert "LSF refused it: No such queue." in run.jobs[2].log


def test_misspelt_name_is_answered_with_the_plugins_name(example, bfabric, cli):
    run = bfabric.add_workunit(["#!/bin/sh\n"])
    done = cli("-j", run.submit_job.id, "--executor", "lsff")
    assert done.returncode == 2
    assert re.search(r"lsff.*\blsf\b", done.stdout + done.stderr)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("import no_such_package", "cannot be loaded: ModuleNotFoundError"),
        ("class Mine(", "cannot be loaded: SyntaxError"),
        ("", "has no attribute 'Mine'"),
        ("Mine = print", "is not a subclass of bfsubmit.Executor"),
        (
            "class Mine(Scheduler): pass",
            "lacks cancel_command, listing, name, submit_command, title",
        ),
    ],
)
def test_broken_plugin_is_named_with_its_fault(install, bfabric, cli, source, complaint):
    (install("broken", mine="broken:Mine") / "broken.py").write_text(HEADER + source)
    run = bfabric.add_workunit(["#!/bin/sh\n"])
    done = cli("-j", run.submit_job.id, "--executor", "mine")
    assert (done.returncode, run.submit_job.status) == (2, "failed")
    for text in (done.stdout + done.stderr, run.submit_job.log):
        assert "broken:Mine" in text
        assert complaint in text
        assert "Traceback" not in text


def test_broken_plugin_harms_no_other_and_replaces_none_of_ours(install, bfabric, cli):
    site = install("both", good="good:Good", bad="bad:Bad", local="bad:Bad")
    (site / "bad.py").write_text("raise RuntimeError")
    (site / "good.py").write_text(HEADER + "class Good(Local):\n    name = title = 'good'")
    for name in ("good", "local"):
        run = bfabric.add_workunit(["#!/bin/sh\n"])
        assert cli("-j", run.submit_job.id, "--executor", name).returncode == 0
        assert run.jobs[0].status == "done"
