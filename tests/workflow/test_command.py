"""Whole workflows through the real command, with real processes."""

import re
import signal
import stat

import pytest

from tests.workflow.conftest import CHAIN, RANKINGS
from tests.workflow.documents import gasw, output, word


def test_the_example_runs_and_leaves_moteurs_layout(lab, cli):
    lab.configure(more='url = "https://localhost/"')
    done = cli("workflow", "run", *lab.files)
    assert done.returncode == 0, done.stderr
    folder = lab.folder
    assert re.fullmatch(r"workflow-[A-Za-z0-9]{6}", name := folder.name)
    assert done.stdout.splitlines()[0] == f"https://localhost/workflows/{name}/html/{name}.html"
    assert lab.results("rankings") == RANKINGS
    assert stat.S_IMODE(folder.stat().st_mode) == 0o755
    assert "application/vlemed/jobids .vljids" in (folder.parent / ".htaccess").read_text()
    assert [(folder / file.name).read_bytes() for file in lab.files] == [
        file.read_bytes() for file in lab.files
    ]
    assert sorted(file.name for file in (folder / "gasw").iterdir()) == ["rank.xml", "split.xml"]
    scripts = [file.name for file in (folder / "sh").iterdir()]
    assert [bool(re.fullmatch(r"(split|rank)-\d+-\d+-\w+\.sh", s)) for s in scripts] == [True] * 4
    assert ["return value 0" in log.read_text() for log in folder.glob("out/*.out")] == [True] * 4
    assert "rank #2 (stars.words)" in (folder / f"html/{name}.html").read_text()
    assert "] completed execution of workflow" in (folder / "workflow.out").read_text()
    assert not (folder / "workflow.err").read_text()
    assert f"{name} was created" in (lab.server / "moteur_service.log").read_text()
    assert (lab.server / "env.sh").exists()
    assert cli("workflow", "status", name).stdout.startswith("COMPLETE\n")
    assert cli("workflow", "status").stdout.startswith(f"{name}  COMPLETE")


def test_an_item_moves_on_alone_and_a_failure_stops_only_its_own_line(lab, cli, spawn, eventually):
    lab.write(*lab.gated(), *CHAIN, xs="abc")
    engine = spawn("workflow", "run", *lab.files)
    lab.open("first-c", "second-c")
    lab.open("first-b", status=5)
    eventually(lambda: (lab.store / "r/c.2").exists())
    assert cli("workflow", "status", lab.folder.name).stdout.startswith("RUNNING\n")
    lab.open("first-a", "second-a")
    assert engine.wait() == 1
    assert "4 of 6 jobs are done. 1 failed, and 1 depend on those" in engine.stderr.read()
    assert lab.results("end") == ["second of a\n", "second of c\n"]
    assert "The application exited with status 5" in (lab.folder / "workflow.err").read_text()
    status = cli("workflow", "status", lab.folder.name)
    assert (status.returncode, status.stdout.splitlines()[0]) == (1, "TERMINATED")

    lab.open("first-b", "second-b")
    assert cli("workflow", "resume", lab.folder.name).returncode == 0
    assert lab.starts == sorted(
        ["first-b", *(f"{s}-{x}" for s in ("first", "second") for x in "abc")]
    )
    assert lab.results("end") == [f"second of {x}\n" for x in "abc"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_engine_resumes_and_runs_nothing_twice(lab, cli, spawn, eventually, number):
    lab.write(*lab.gated(), *CHAIN, xs="ab")
    engine = spawn("workflow", "run", *lab.files)
    lab.open("first-a")
    eventually(lambda: len(lab.starts) == 3)
    name = lab.folder.name
    assert "another engine" in cli("workflow", "resume", name).stderr
    engine.send_signal(number)
    engine.wait()
    assert "TERMINATED\nIts engine has stopped" in cli("workflow", "status", name).stdout
    lab.open("first-b", "second-a", "second-b")
    # Neither the site's settings nor the served copies count any more.
    lab.configure('name = "gridengine"', storage='storage = "dirac"')
    (lab.folder / "inputs.xml").write_text("edited")
    assert cli("workflow", "resume", name).returncode == 0
    assert lab.starts == ["first-a", "first-b", "second-a", "second-b"]
    assert lab.results("end") == ["second of a\n", "second of b\n"]


@pytest.mark.parametrize("engine_lives", [True, False])
def test_kill_ends_the_jobs(lab, cli, spawn, eventually, engine_lives):
    lab.write(*lab.gated(), *CHAIN, xs="a")
    engine = spawn("workflow", "run", *lab.files)
    eventually(lambda: (lab.gates / "first-a.pid").exists())
    if not engine_lives:
        engine.kill()
        engine.wait()
    assert cli("workflow", "kill", lab.folder.name).returncode == 0
    assert engine.wait() != 0
    eventually(lambda: not lab.is_running("first-a"))
    assert (
        "TERMINATED\nThe workflow was killed" in cli("workflow", "status", lab.folder.name).stdout
    )
    assert lab.starts == ["first-a"]
    assert "Running on" in next(lab.folder.glob("out/*.out")).read_text()
    assert "not under way" in cli("workflow", "kill", lab.folder.name).stderr


def test_detach_returns_the_url_of_a_running_workflow(lab, cli, eventually):
    lab.write(*lab.gated(), *CHAIN, xs="a")
    done = cli("workflow", "run", *lab.files, "--detach", "--name", "mine")
    assert done.stdout == (lab.folder / "html/workflow-mine.html").as_uri() + "\n"
    assert cli("workflow", "status", "workflow-mine").stdout.startswith("RUNNING")
    lab.open("first-a", "second-a")
    eventually(lambda: cli("workflow", "status", "workflow-mine").stdout.startswith("COMPLETE"))
    assert cli("workflow", "run", *lab.files, "--name", "mine").returncode == 0
    assert lab.starts == ["first-a", "second-a"]


def test_env_sh_sets_up_the_engine_and_grid_conf_the_jobs(lab, cli):
    lab.grid_conf("GRID=LOCAL\nRETRYCOUNT=2\nENV=COLOUR=green\n")
    (lab.server / "env.sh").write_text("echo chatter\nexport PATH=$PATH:/grid/bin TOKEN=private\n")
    tries = lab.root / "tries"
    script = f'echo >>{tries}; echo "${{PATH##*:}} $COLOUR $TOKEN"; [ $(wc -l <{tries}) = 3 ]'
    lab.tool("p", script, word("x"), output("/r/$na1", ">"))
    lab.write(gasw("p"), "xs -> p:x", "p:out -> end", xs="a")
    assert cli("workflow", "run", *lab.files).returncode == 0
    assert lab.results("end") == ["/grid/bin green \n"]
    assert len(list(lab.folder.glob("err/*.err"))) == 3


def test_a_refusal_is_one_line_and_leaves_no_folder(lab, cli):
    done = cli("workflow", "run", *reversed(lab.files))
    assert (done.returncode, len(done.stderr.splitlines()), lab.folders) == (1, 1, [])
    assert "the root is <inputdata>" in done.stderr
    assert cli("workflow", "status", "workflow-absent").stdout.startswith("UNKNOWN WORKFLOW")
    assert "not a workflow's id" in cli("workflow", "kill", "../x").stderr


@pytest.mark.backend("Grid Engine")
def test_the_example_runs_on_grid_engine(lab, cli, backend):
    backend("gridengine")
    done = cli("workflow", "run", *lab.files, "--executor", "gridengine")
    assert done.returncode == 0, done.stderr
    assert lab.results("rankings") == RANKINGS
    assert "Grid Engine job" in (lab.folder / "workflow.out").read_text()
