import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def check(done):
    assert done.returncode == 0, done.stderr
    assert "Alignment run: FAILED" in done.stdout
    assert done.stdout.count(": done") == 3
    assert "sample-3.fastq: no such file" in done.stdout


def test_demo_needs_no_configuration_and_leaves_no_run(cli, configure, bfsubmit_home, monkeypatch):
    configure("[broken")
    monkeypatch.delenv("no_proxy")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    check(cli("demo"))
    assert not (bfsubmit_home / "state").exists()


@pytest.mark.backend("Grid Engine")
def test_demo_on_a_cluster(cli, backend):
    backend("gridengine")
    done = cli("demo", "--executor", "gridengine")
    check(done)
    assert "Grid Engine job" in done.stdout


@pytest.mark.backend("package index")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_the_demo_outside_the_checkout(tmp_path, monkeypatch, source):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)

    monkeypatch.delenv("PYTHONPATH", raising=False)
    run(sys.executable, "-m", "venv", "venv").check_returncode()
    package = f"git+file://{ROOT}"
    if source == "wheel":
        run("venv/bin/pip", "wheel", "--no-deps", ROOT).check_returncode()
        (package,) = tmp_path.glob("*.whl")
    run("venv/bin/pip", "install", package).check_returncode()
    check(run("venv/bin/bfsubmit", "demo"))
