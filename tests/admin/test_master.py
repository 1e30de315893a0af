import os
import signal
import sys
from pathlib import Path

import pytest

from bfsubmit import BfsubmitError, Client, Submitter
from bfsubmit.admin.master import Master
from bfsubmit.execution.state import Owner
from bfsubmit.testing.server.database import upload
from tests.admin.conftest import LAB

SCRIPT = "#!/bin/sh\necho fine\n"


class Lab(Submitter):
    """Stands for the class in the file `lab` while that is registered."""


@pytest.fixture
def master(bfabric, fake_clock):
    client = Client(bfabric.credentials, clock=fake_clock)
    return Master(Submitter(client=client, clock=fake_clock).site())


@pytest.fixture
def submitted_by(bfabric):
    def add(content):
        upload(bfabric.submitter_executable, content.encode())
        return bfabric.add_workunit([SCRIPT])

    return add


@pytest.mark.parametrize(
    ("content", "words", "workunit_job"),
    [
        ("#!/bin/sh\necho 'no module' >&2\nexit 3\n", "status 3.\n[stderr]\nno module", "new"),
        ("\ufeff#!/bin/sh\r\nkill -9 $$\r\n", "exited with status 137 (SIGKILL)", "new"),
        ("#!/bin/sh\nyes | head -c 300000; cat; printf '\\033[31mend'; exit 1\n", "y\nend", "new"),
        ("#!/no/such/python\n", 'the interpreter in its "#!" line does not exist', "failed"),
        ("print('hello')\n", 'could not start: its file has no "#!" line', "failed"),
    ],
)
def test_a_death_without_a_verdict_fails_the_job(
    master, submitted_by, content, words, workunit_job
):
    run = submitted_by(content)
    assert master.run(run.submit_job.id).status == 1
    assert words in run.submit_job.log
    assert (run.submit_job.status, run.workunit.status) == ("failed", "FAILED")
    # One that ran may have submitted something, which Resubmit would run a second time.
    assert run.jobs[0].status == workunit_job


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"base64": None}, "cannot read its file"),
        ({"filechecksum": "0"}, "does not match its checksum"),
        ({"program": "/no/such/program"}, "/no/such/program: No such file"),
        ({"program": "it's"}, "its program is not a command"),
    ],
)
def test_an_executable_that_cannot_be_had(bfabric, master, submitted_by, fields, words):
    run = submitted_by(SCRIPT)
    vars(bfabric.submitter_executable).update(fields)
    master.run(run.submit_job.id)
    assert (run.submit_job.status, words in run.submit_job.log) == ("failed", True)


def test_a_program_is_run_with_the_id(bfabric, master, submitted_by, bfsubmit_home):
    run = submitted_by("")
    bfabric.submitter_executable.program = "/bin/echo 'two words'"
    assert master.run(run.submit_job.id).status == 0
    assert f"two words -j {run.submit_job.id}\n" in run.submit_job.log
    assert "so something else has to" in run.submit_job.log
    assert (run.submit_job.status, os.listdir(bfsubmit_home / "state/master")) == ("new", [])


def test_the_password_is_kept_out_of_the_log(bfabric, master, submitted_by):
    run = submitted_by("#!/bin/sh\ncat ~/.bfabricpy.yml\nexit 1\n")
    master.run(run.submit_job.id)
    assert "password: '***'" in run.submit_job.log


def test_a_job_that_somebody_else_started_is_not_failed(master, submitted_by):
    run = submitted_by("#!/bin/sh\nexit 1\n")
    run.submit_job.status = "running"
    master.run(run.submit_job.id)
    assert (run.submit_job.status, "exited with status 1" in run.submit_job.log) == (
        "running",
        True,
    )


def test_finished_jobs_and_users_jobs_are_never_run(bfabric, master, tmp_path):
    script = f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    run = bfabric.add_workunit([script], wrapper_creator=script)
    run.create_job.status = "done"
    assert [master.run(job.id).status for job in (run.create_job, run.jobs[0])] == [0, 2]
    assert (run.jobs[0].status, (tmp_path / "ran").exists()) == ("new", False)


@pytest.mark.parametrize("how", ["error", "reset"])
def test_it_outwaits_an_outage_and_a_late_row(bfabric, master, submitted_by, fake_clock, how):
    job = submitted_by("#!/bin/sh\nexit 7\n").submit_job
    bfabric.go_down(how)
    fake_clock.after(900, bfabric.come_back)
    bfabric.answer("<entitiesonpage>0</entitiesonpage>", 4)
    bfabric.lose_replies(3, matching="<logthis>")
    master.run(job.id)
    assert (job.status, "status 7" in job.log, fake_clock.elapsed > 900) == ("failed", True, True)


def test_it_outwaits_an_error_report_but_not_for_ever(bfabric, master, submitted_by):
    job = submitted_by("#!/bin/sh\nexit 7\n").submit_job
    bfabric.answer("<errorreport>Transaction aborted</errorreport>", 13)
    with pytest.raises(BfsubmitError, match="Transaction aborted"):
        master.run(job.id)
    master.run(job.id)
    assert "status 7" in job.log


def test_only_a_killed_masters_folder_is_swept(master, submitted_by):
    site = Submitter().site()
    killed, alive = Owner(site.state, site.scope), Owner(site.state, site.scope)
    for owner in (killed, alive):
        (site.state.root / "master" / owner.name / "stdout").mkdir(parents=True)
    killed.close()
    master.run(submitted_by(SCRIPT).submit_job.id)
    assert os.listdir(site.state.root / "master") == [alive.name]
    alive.close()


def test_a_job_that_never_appears(master):
    assert master.run(999).message.startswith("There is no external job 999 at")


def test_a_refused_login_is_written_to_the_log(bfabric, cli, bfsubmit_home):
    bfabric.server.password = "changed"
    assert cli("master", "-j", 5).returncode == 2
    assert "master -j 5: B-Fabric refuses the login" in (bfsubmit_home / "state/log").read_text()


@pytest.fixture
def registered(bfabric, command, lab, tmp_path, monkeypatch):
    """A master, and a submitter that keeps its state somewhere else. Gives its configuration."""
    config = tmp_path / "lab.toml"
    config.write_text('state_dir = "lab-state"\n[executor]\nname = "local"\n')
    monkeypatch.delenv("BFSUBMIT_STATE_DIR")
    assert command("register", "--master")[0] == 0
    assert command("register", "--config", config, submitter=Lab)[0] == 0
    bfabric.create_submitter("Lab")
    return config


def ended(bfabric, count=1):
    return [process.wait(120) for process in bfabric.masters[-count:]]


WRAPPER_CREATOR = """\
#!{python}
import sys
from bfsubmit import Client

client = Client.connect()
(job,) = client.jobs(id=int(sys.argv[2])).values()
script = b"#!/bin/sh\\n"
client.save("executable", name="a", context="WORKUNIT", workunitid=job.client_id, base64=script)
client.save("externaljob", id=job.id, status="done")
sys.exit(1)
"""


@pytest.mark.usefixtures("registered")
def test_the_whole_chain_from_the_wrapper_creator(bfabric):
    creator = WRAPPER_CREATOR.format(python=sys.executable)
    run = bfabric.add_workunit(wrapper_creator=creator, resources=["available"])
    assert ended(bfabric) + ended(bfabric) == [0, 0]
    assert [job.status for job in (run.create_job, run.submit_job, *run.jobs)] == ["done"] * 3
    assert run.workunit.status == "AVAILABLE"


@pytest.mark.usefixtures("registered")
def test_a_broken_edit_fails_the_workunit_and_a_mended_one_needs_only_resubmit(bfabric, lab):
    lab.write_text("import no_such_module\n")
    run = bfabric.add_workunit([SCRIPT], resources=["available"])
    assert (ended(bfabric), run.workunit.status) == ([1], "FAILED")
    assert "No module named 'no_such_module'" in run.submit_job.log
    lab.write_text(LAB)
    run.resubmit()
    assert (ended(bfabric), run.workunit.status) == ([0], "AVAILABLE")


def test_a_configuration_that_now_names_another_server(
    bfabric, registered, bfsubmit_home, configure
):
    configure("the master's own is broken")
    with type(bfabric)() as other:
        with (bfsubmit_home / ".bfabricpy.yml").open("a") as file:
            file.write(
                f"TEST: {{base_url: '{other.url}', login: labuser, password: x{other.password}}}"
            )
        registered.write_text(registered.read_text() + '[bfabric]\nenvironment = "TEST"')
        run = bfabric.add_workunit([SCRIPT])
        assert (ended(bfabric), other.requests) == ([1], [])
    assert (run.submit_job.status, "is registered at" in run.submit_job.log) == ("failed", True)


@pytest.fixture
def gate(tmp_path):
    """A script that runs until the test lets it end, and what does so."""
    (tmp_path / "shut").touch()
    wait = f"while [ -e {tmp_path}/shut ]; do sleep 0.1; done"
    yield f"#!/bin/sh\necho >>{tmp_path}/starts\n{wait}\n", (tmp_path / "shut").unlink
    (tmp_path / "shut").unlink(missing_ok=True)


def child_of(process):
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


def test_a_killed_submitter_is_resumed_not_failed(bfabric, registered, lab, cli, gate, eventually):
    script, let_it_end = gate
    run = bfabric.add_workunit([script], resources=["available"])
    eventually((lab.parent / "starts").exists)
    os.kill(child_of(bfabric.masters[0]), signal.SIGKILL)
    assert (ended(bfabric), run.submit_job.status) == ([1], "running")
    assert "(SIGKILL). Nothing is lost" in run.submit_job.log
    let_it_end()
    cli("watch", "--until-idle", "--config", registered, program=[lab])
    assert (run.workunit.status, (lab.parent / "starts").read_text()) == ("AVAILABLE", "\n")


@pytest.mark.usefixtures("registered")
def test_a_killed_master_costs_nothing(bfabric, lab, gate, eventually):
    script, let_it_end = gate
    run = bfabric.add_workunit([script], resources=["available"])
    eventually((lab.parent / "starts").exists)
    bfabric.masters[0].kill()
    let_it_end()
    eventually(lambda: run.submit_job.status == "done")
    assert run.workunit.status == "AVAILABLE"


def test_with_a_watcher_the_master_leaves_quietly(
    bfabric, registered, lab, spawn, gate, eventually
):
    script, let_it_end = gate
    watcher = spawn("watch", "--config", registered, program=[lab])
    assert "Watching" in watcher.stderr.readline()
    run = bfabric.add_workunit([script], resources=["available"])
    assert (ended(bfabric), run.submit_job.status) == ([0], "running")
    assert "exited" not in run.submit_job.log
    let_it_end()
    eventually(lambda: run.workunit.status == "AVAILABLE")
