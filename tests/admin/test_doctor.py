import os
import re
import shutil
from pathlib import Path

import pytest

from bfsubmit import Parameter, Submitter
from bfsubmit.admin.stub import Stub
from bfsubmit.execution.state import Owner, State
from bfsubmit.flow.shifts import watcher_lock
from bfsubmit.testing.server import schema

LOCAL = '[executor]\nname = "local"\n'


@pytest.fixture
def doctor(command, bfabric, monkeypatch):
    """Gives the findings of one level, each as its topic, text and remedy."""
    monkeypatch.setattr(Stub, "try_out", lambda _: None)

    def examine(*options, level="FAIL", **more):
        status, output = command("doctor", *options, **more)
        lines = re.findall(r"^(ok|note|FAIL) +(.*(?:\n {21}.*)?)", output, re.MULTILINE)
        failures = [text for found, text in lines if found == "FAIL"]
        assert status == bool(failures)
        assert all("\n" in text for text in failures), "Each failure needs its remedy."
        assert bfabric.password not in output
        return [" ".join(text.split()) for found, text in lines if found == level]

    return examine


def test_a_sound_installation_passes_and_is_left_as_it_was(bfabric, doctor, bfsubmit_home):
    run = bfabric.add_workunit()
    passed = doctor("--job", level="ok")
    assert [text.split()[0] for text in passed] == [
        *("configuration", "credentials", "server", "login", "state", "runs"),
        *("executor", "work", "probe"),
    ]
    assert {call.operation for call in bfabric.requests} == {"read"}
    state = bfsubmit_home / "state"
    assert (os.listdir(state / "work"), os.listdir(state / "runs")) == (["markers"], [])
    assert run.submit_job.log == ""


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[executor", "configuration .* not valid TOML"),
        ("", "No executor is chosen"),
        (LOCAL + 'workdir = "/x"', 'did you mean "work_dir"'),
        (LOCAL + 'work_dir = "/dev/null/work"', "work folder .*/dev/null/work.* set work_dir"),
        (LOCAL + '[resources]\naccount = "{project}"', 'unknown placeholder "project"'),
        (LOCAL + "[resources]\ncpus = 9\n[limits]\ncpus = 8", "over this site's limit"),
        (LOCAL + '[application."Lab app".executor]\nname = "lokal"', 'Lab app": .*"local"'),
        (LOCAL + '[application."lab ap".resources]', 'applications .*did you mean "lab app"'),
        (LOCAL + '[bfabric]\nenvironment = "MOK"', 'credentials .*did you mean "MOCK"'),
        (LOCAL + '[page]\nfolder = "/dev/null/pages"', r"pages .* set \[page\] folder"),
    ],
)
def test_one_mistake_is_one_failure(bfabric, doctor, configure, text, words):
    bfabric.add_workunit()
    configure(text)
    (failure,) = doctor()
    assert re.search(words, failure)


def test_an_executor_for_each_application_is_enough(bfabric, doctor, configure):
    application = bfabric.add_workunit().workunit.application
    configure(f'[application.{application.id}.executor]\nname = "local"')
    assert doctor() == []


def test_a_scheduler_that_is_not_installed(doctor, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    (failure,) = doctor("--executor", "slurm")
    assert failure.startswith("executor There is no squeue on the PATH")


def test_a_state_folder_that_cannot_be_made(doctor, monkeypatch):
    monkeypatch.setenv("BFSUBMIT_STATE_DIR", "/dev/null/state")
    assert re.fullmatch("state .*/dev/null/state.* set state_dir .*", doctor()[0])


def test_a_wrong_password_and_a_server_that_is_down(bfabric, doctor):
    bfabric.server.password = "changed"
    assert [text.split()[0] for text in doctor()] == ["login"]
    with bfabric.outage():
        assert re.fullmatch("server .*HTTP 503. Check base_url.*", *doctor())


def test_a_field_that_an_upgrade_removed_shows_despite_the_cache(bfabric, doctor, monkeypatch):
    bfabric.client.jobs(id=1)
    served = schema.document
    monkeypatch.setattr(
        schema, "document", lambda *names: served(*names).replace(b'"logthis"', b'"append"')
    )
    assert "lack externaljob.logthis (save)." in doctor()[0]


def test_stranded_runs_the_watcher_and_a_pause(doctor, bfsubmit_home):
    site = Submitter().site()
    owner = Owner(site.state, site.scope)
    owner.acquire(site.run_id(7))
    owner.hold(watcher_lock(site))
    assert "watcher It is running." in doctor(level="ok")
    assert doctor() == []
    owner.close()
    State(bfsubmit_home / "state").pause("new disks")
    assert re.fullmatch("runs .*: Workunit 7. Run the watch command of Submitter.", *doctor())
    assert "runs Submissions are paused: new disks Run unpause." in doctor(level="note")


def test_a_stranded_workflow_has_its_own_remedy(doctor):
    owner = Owner(Submitter().site().state, "workflow")
    owner.acquire("workflow-abc123")
    owner.close()
    assert doctor()[0].endswith(": workflow-abc123. Run workflow resume workflow-abc123.")


def test_a_page_folder_that_others_can_list(doctor, configure, tmp_path):
    configure(f'{LOCAL}[page]\nfolder = "{tmp_path}/www"')
    (tmp_path / "www/other").mkdir(parents=True)
    (tmp_path / "www").chmod(0o755)
    assert "pages Other accounts can list" in doctor()[0]
    (tmp_path / "www").chmod(0o711)
    assert doctor() == []


@pytest.mark.usefixtures("lab")
def test_the_registration_is_compared_with_the_program(bfabric, doctor, command, monkeypatch):
    class Lab(Submitter):
        parameters = (Parameter("genome"),)

    monkeypatch.setenv("LAB_ROOT", "/lab")
    command("register", "--env", "LAB_ROOT", submitter=Lab)
    assert "has no master" in doctor(submitter=Lab)[0]
    bfabric.create_submitter("Lab")
    unseen = bfabric.add_workunit().submit_job
    command("register", "--master")
    assert sum("is up to date" in text for text in doctor(submitter=Lab, level="ok")) == 2
    monkeypatch.setenv("LAB_ROOT", "/moved")
    Lab.parameters = (Parameter("genome", default="hg38"),)
    assert "has other parameters" in doctor(submitter=Lab)[0]
    notes = " ".join(doctor(submitter=Lab, level="note"))
    assert "differs from this shell in LAB_ROOT." in notes
    assert f"have not reached the submitter: {unseen.id}." in notes


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('setup = ["no-such-module load R"]', r"status 127 .*no-such-module.* Mend \[resources\]"),
        ('launcher = ["true"]', "could not show the file that it was given"),
    ],
)
def test_the_probe_job_has_the_sites_settings(doctor, configure, settings, words):
    configure(f"{LOCAL}[job]\n{settings}")
    assert doctor() == []
    assert re.search(words, *doctor("--job"))


def test_a_probe_job_that_takes_too_long_is_cancelled(doctor, configure, tmp_path):
    configure(f'{LOCAL}[job]\nsetup = ["echo $$ >{tmp_path}/pid", "sleep 200"]')
    assert re.search("is still (running|queued) after 2s", *doctor("--job", "--wait", "2s"))
    stat = f"/proc/{int((tmp_path / 'pid').read_text())}/cmdline"
    assert not os.path.exists(stat) or not Path(stat).read_bytes()


@pytest.mark.backend("Slurm")
def test_nodes_that_do_not_see_work_dir(backend, doctor, configure, stand_in, tmp_path):
    backend("slurm")
    configure(f'[executor]\nname = "slurm"\nwork_dir = "{tmp_path}/here"\ngrace = "1s"')
    assert doctor("--job") == []
    # The one node is this machine, so its jobs are given a path that it lacks.
    stand_in("sbatch", f'sed "s,/here/,/nowhere/," | {shutil.which("sbatch")} "$@"')
    assert f"See that every node has {tmp_path}/here" in doctor("--job")[0]
