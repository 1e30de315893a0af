"""Workflows on grids: stand-in gLite clients, pilot agents, and a real ARC."""

import os
import shutil
import stat
import subprocess

import pytest

from bfsubmit.executors.grid.proxy import ProxyStore
from tests.executors.grid import certificates
from tests.executors.grid.conftest import clients, proxy  # noqa: F401
from tests.executors.grid.test_arc_real import arc  # noqa: F401
from tests.workflow.conftest import RANKINGS

QUICK_GRID = 'name = "grid"\npoll_interval = "0.2s"'
DN = "/DC=test/CN=Test User"


def require(lab, expression):
    descriptor = lab.root / "gasw/rank.xml"
    element = f"<requirement value='{expression}'/><retrycount"
    descriptor.write_text(descriptor.read_text().replace("<retrycount", element))


@pytest.fixture
def glite(lab, cli, request):
    """Runs the lab's workflow on the stand-in, with a proxy."""
    request.getfixturevalue("clients")
    lab.configure(QUICK_GRID)
    lab.grid_conf("GRID=GLITE_WMS\nREQUIREMENTS=other.Disk > 1\n")
    return lambda: cli("workflow", "run", *lab.files, "--proxy", request.getfixturevalue("proxy"))


def test_a_descriptors_requirement_replaces_that_of_grid_conf(lab, glite):
    require(lab, "other.Memory > 2")
    done = glite()
    assert done.returncode == 0, done.stderr
    assert lab.results("rankings") == RANKINGS
    descriptions = {file.name: file.read_text() for file in lab.folder.glob("jdl/*.jdl")}
    asked = [(n[:4], "Disk > 1" in text, "Memory > 2" in text) for n, text in descriptions.items()]
    assert sorted(asked) == [("rank", False, True)] * 2 + [("spli", True, False)] * 2
    assert stat.S_IMODE(ProxyStore(lab.server).users()[DN].stat().st_mode) == 0o400
    served = (file for file in lab.folder.rglob("*") if file.is_file())
    assert not any(b"PRIVATE KEY" in file.read_bytes() for file in served)


def test_a_requirement_that_is_more_than_an_expression_is_refused_at_the_start(lab, glite):
    require(lab, 'true; InputSandbox = {"other"}')
    assert "The requirement" in glite().stderr
    assert not lab.folders


@pytest.mark.parametrize(
    ("hours", "conf", "words"), [(2, "", "and needs 5h"), (12, "VO=lab", 'for the VO "lab"')]
)
def test_an_unfit_proxy_is_refused_and_not_stored(lab, cli, tmp_path, hours, conf, words):
    lab.grid_conf(f"GRID=LCG\n{conf}")
    (tmp_path / "proxy").write_bytes(certificates.proxy(hours=hours))
    assert words in cli("workflow", "run", *lab.files, "--proxy", tmp_path / "proxy").stderr
    assert (lab.folders, ProxyStore(lab.server).users()) == ([], {})


def test_diane_calls_the_sites_scripts_and_runs_agents(lab, cli, tmp_path):
    lab.grid_conf("GRID=DIANE")
    for name in ("startMaster.sh", "startAgents.sh"):
        (lab.server / name).write_text('#!/bin/sh\necho "for $1"\n')
        (lab.server / name).chmod(0o755)
    for name, user in (("own", "Test User"), ("other", "Other User")):
        (tmp_path / name).write_bytes(certificates.proxy([user]))
    done = cli("workflow", "run", *lab.files, "--proxy", tmp_path / "own")
    assert done.returncode == 0, done.stderr
    assert lab.results("rankings") == RANKINGS
    assert (lab.folder / "startAgents.log").read_text() == f"for {lab.folder}\n"
    assert "pilot" in (lab.folder / "workflow.out").read_text()
    renewal = cli("workflow", "resume", lab.folder.name, "--proxy", tmp_path / "other")
    assert "was not started with a proxy of /DC=test/CN=Other User" in renewal.stderr


@pytest.mark.backend("ARC")
def test_two_stages_on_the_real_arc_with_the_real_gfal_copy(lab, cli, request, monkeypatch):
    folder = request.getfixturevalue("arc").folder
    # The jobs run as nobody.
    lab.store = shutil.copytree(lab.store, folder / "storage")
    subprocess.run(["chmod", "-R", "a+rwX", lab.store], check=True)
    (lab.store / "rank.xml").write_bytes((lab.root / "gasw/rank.xml").read_bytes())
    lab.files[0].write_text(lab.files[0].read_text().replace("file:gasw/rank", "lfn:/rank"))
    lab.configure(
        QUICK_GRID.replace("0.2s", "2s"), f'storage="gfal2"\nlfn_base="file://{lab.store}"'
    )
    lab.grid_conf(
        f"GRID=ARC\nCE={os.environ['TEST_ARC_CE']}\nVO=testvo\nRETRYCOUNT=0\nTIMEOUT=600\n"
        "ENV=GFAL_PYTHONBIN=/usr/bin/python3\n"
    )
    monkeypatch.delenv("X509_USER_PROXY")
    done = cli("workflow", "run", *lab.files, "--proxy", folder / "proxy.pem")
    assert done.returncode == 0, done.stderr
    assert lab.results("rankings") == RANKINGS
    assert [file.owner() for file in lab.store.glob("results/*")] == ["nobody"] * 4
    # gfal-copy announces the upload test, the two downloads and the result.
    assert [log.read_text().count("Copying") for log in lab.folder.glob("out/*")] == [4] * 4
    assert len(list(lab.folder.glob("jdl/*.xrsl"))) == 4
