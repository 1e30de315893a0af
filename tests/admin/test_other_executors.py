"""The admin's commands on the executors that do not work as a scheduler's commands do."""

import json
import socket

import pytest

from bfsubmit import Submitter
from tests.backends import sshd
from tests.executors.drmaa.conftest import library  # noqa: F401
from tests.executors.grid.conftest import clients, proxy  # noqa: F401
from tests.workflow.conftest import Lab

SCRIPT = "#!/bin/sh\necho from the job\n"


@pytest.fixture(
    params=[
        *("pilot", "GLITE_WMS", "DIRAC"),
        pytest.param("drmaa", marks=pytest.mark.backend("C compiler")),
    ]
)
def executor(request, configure):
    use = request.getfixturevalue
    if request.param == "pilot":
        table = 'name = "pilot"\nruns_on = { name = "local" }\nidle = "1s"'
    elif request.param == "drmaa":
        table = f'name = "drmaa"\nlibrary = "{use("library")("Acme Batch").library}"'
    else:
        use("clients")
        table = f'name = "grid"\ngrid_type = "{request.param}"\nproxy = "{use("proxy")}"'
    configure(f'[executor]\npoll_interval = "1s"\n{table}')


@pytest.mark.usefixtures("executor")
def test_doctor_dry_run_logs_and_status(bfabric, command):
    status, output = command("doctor", "--job")
    assert (status, "The probe job ran" in output) == (0, True), output
    run = bfabric.add_workunit([SCRIPT])
    status, output = command("-j", run.submit_job.id, "--dry-run")
    assert (status, "1 job(s) would be submitted" in output) == (0, True), output
    assert Submitter().run(run.submit_job.id).status == 0
    assert "\nfrom the job\n" in command("logs", run.jobs[0].id)[1]
    assert "(1 done)" in command("status", run.submit_job.id)[1]


@pytest.fixture
def pool(configure, monkeypatch):
    """Configures a pool of two hosts. They refuse connections, unless the second is named."""
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with socket.socket() as first, socket.socket() as second:
        for closed in (first, second):
            closed.bind(("127.0.0.1", 0))
        down = [f"127.0.0.1:{closed.getsockname()[1]}" for closed in (first, second)]
        yield lambda other=down[1]: configure(
            f'[executor]\nname = "ssh"\nhosts = ["{down[0]}", "{other}"]'
        )


def test_a_dry_run_needs_no_host_of_a_pool(bfabric, command, pool):
    pool()
    status, output = command("-j", bfabric.add_workunit([SCRIPT]).submit_job.id, "--dry-run")
    assert (status, "(or one of 1 more)" in output) == (0, True), output


@pytest.mark.backend("sshd")
@pytest.mark.usefixtures("bfabric")
def test_doctor_checks_the_other_hosts_when_one_is_down(backend, command, pool, bfsubmit_home):
    (bfsubmit_home / ".ssh").mkdir()
    (bfsubmit_home / ".ssh/config").write_text(sshd.client_config(box=backend("sshd")))
    pool("box")
    status, output = command("doctor", "--job")
    assert (status, output.count("FAIL"), "The probe job ran" in output) == (1, 1, True), output


def test_status_logs_and_page_of_a_workflow(command, configure, cli, tmp_path):
    lab = Lab(tmp_path / "lab", configure)
    assert cli("workflow", "run", *lab.files).returncode == 0
    (run,) = json.loads(command("status", "--json")[1])["runs"]
    assert (run["id"], run["state"], run["counts"]) == (lab.folder.name, "done", {"done": 4})
    assert "rank #2 (stars.words)" in command("status", run["id"])[1]
    assert "return value 0" in command("logs", run["id"])[1]
    assert command("page", run["id"])[0] == 0
