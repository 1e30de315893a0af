import email
import re
import runpy
import socketserver
import threading
from pathlib import Path

import pytest
import yaml

from bfsubmit import Cause
from tests.testing.bfabricpy import connect_bfabricpy

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPT = "#!/bin/sh\n"


def example(file, name):
    return runpy.run_path(str(EXAMPLES / file))[name]


@pytest.fixture
def application(stand_in):
    """Makes a program that notes its arguments, and is killed the first time that it runs."""

    def write(name, lines=""):
        notes = 'printf "%s\\n" "$@" >"$NOTES/arguments"; echo out; echo err >&2'
        killed = 'if mkdir "$NOTES/ran" 2>/dev/null; then kill -9 $$; fi'
        return stand_in(name, f"{notes}\n{killed}\n{lines}")

    return write


def test_a_yaml_job_from_the_real_wrapper_creator_is_killed_and_resubmitted(
    bfabric, application, cli, tmp_path
):
    from bfabric.wrapper_creator.bfabric_wrapper_creator import BfabricWrapperCreator

    notes = application("app", 'cd / && cp "$1" "$NOTES/$WORKUNIT_ID-$EXTERNALJOB_ID.yaml"')
    # The wrapper creator has this id built in, for the storage of logs.
    bfabric.database.add("storage", id=13, name="Logs", basepath=f"{tmp_path}/logs")
    run = bfabric.add_workunit(program=f"{notes}/app", wrapper_creator=SCRIPT)
    typed = f"'; touch {tmp_path}/pwned; $(touch {tmp_path}/pwned)"
    bfabric.database.add_parameter(run.workunit, context="APPLICATION", key="k", value=typed)
    document, *_ = BfabricWrapperCreator(connect_bfabricpy(bfabric), run.create_job.id).create()
    program = [EXAMPLES / "yaml_submitter.py"]

    def resources():
        return [resource.status for resource in run.workunit.resource]

    cli("-j", run.submit_job.id, program=program)
    assert (run.workunit.status, resources()) == ("FAILED", ["pending", "available", "available"])
    assert "SIGKILL" in run.jobs[0].log
    assert cli("-j", run.resubmit().id, program=program).returncode == 0
    assert (run.workunit.status, resources()) == ("AVAILABLE", ["available"] * 3)
    seen = yaml.safe_load((notes / f"{run.workunit.id}-{run.jobs[0].id}.yaml").read_text())
    assert (seen, seen["application"]["parameters"]) == (document, {"k": typed})
    assert Path(document["job_configuration"]["stdout"]["url"]).read_text() == "out\nout\n"
    assert not (tmp_path / "pwned").exists()


def test_the_yaml_submitter_runs_scripts_and_refuses_the_rest(bfabric, fake_executor):
    run = bfabric.add_workunit([SCRIPT, "a: [", "job_configuration: {}", "text"])
    example("yaml_submitter.py", "YamlSubmitter")(executor=fake_executor).run(run.submit_job.id)
    assert [job.status for job in run.jobs] == ["done", "failed", "failed", "failed"]
    assert all("neither a script nor" in job.log for job in run.jobs[1:])


def test_an_application_with_no_wrapper_creator_is_killed_and_resubmitted(
    bfabric, application, cli
):
    notes = application("bfabric-app-runner")
    run = bfabric.add_workunit(program="/apps/my app.yml", resources=["available"])
    program = [EXAMPLES / "app_runner_submitter.py"]
    cli("-j", run.submit_job.id, program=program)
    assert (run.workunit.status, "SIGKILL" in run.jobs[0].log) == ("FAILED", True)
    assert cli("-j", run.resubmit().id, program=program).returncode == 0
    assert (run.workunit.status, len(run.jobs)) == ("AVAILABLE", 1)
    assert (notes / "arguments").read_text().splitlines() == [
        *("run", "workunit", "--app-definition", "/apps/my app.yml"),
        *("--scratch-root", "/scratch/bfabric", "--workunit-ref", str(run.workunit.id)),
    ]


def test_an_application_with_no_definition_is_refused(bfabric, fake_executor):
    run = bfabric.add_workunit()
    submitter = example("app_runner_submitter.py", "AppRunnerSubmitter")(executor=fake_executor)
    assert "needs an app definition" in submitter.run(run.submit_job.id).message


@pytest.fixture
def accounting():
    """The submitter, with a mail server on loopback, and the mails that arrive there."""
    mails = []

    class Smtp(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354\r\n")
                    content = b"".join(iter(self.rfile.readline, b".\r\n"))
                    mails.append(email.message_from_bytes(content))
                self.wfile.write(b"221\r\n" if line.upper().startswith(b"QUIT") else b"250\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        submitter = example("accounting_submitter.py", "AccountingSubmitter")
        submitter.mail_server = server.server_address
        yield submitter, mails
        server.shutdown()


def test_one_mail_for_a_failed_run_and_none_for_a_good_one(bfabric, accounting, fake_executor):
    submitter, mails = accounting
    fake_executor.play(3, Cause.MEMORY)
    failed = bfabric.add_workunit([SCRIPT] * 3, container_id=7)
    good = bfabric.add_workunit([SCRIPT], container_id=1000)
    for run in (failed, failed, good):
        submitter(executor=fake_executor).run(run.submit_job.id)
    assert [job.resources.account for job in fake_executor.jobs] == ["p7", "p7", "p7", "teaching"]
    (mail,) = mails
    assert mail["Subject"] == f"Workunit {failed.workunit.id} of project 7 failed"
    assert b"ran out of memory" in mail.get_payload(decode=True)


@pytest.mark.backend("Slurm")
def test_a_script_cannot_charge_another_project(bfabric, accounting, backend, eventually):
    slurm = backend("slurm")
    eventually(lambda: "test" in slurm.run("sacctmgr", "-n", "list", "cluster"))
    slurm.run("sacctmgr", "-i", "add", "account", "p7", "cluster=test")
    slurm.run("sacctmgr", "-i", "add", "user", "root", "account=p7", "cluster=test")
    eventually(lambda: "Account=p7 UserName=root" in slurm.run("scontrol", "show", "assoc_mgr"))
    script = "#!/bin/sh\n#SBATCH -A p1\n"
    run = bfabric.add_workunit([script], container_id=7)
    assert accounting[0]().run(run.submit_job.id).status == 0
    job = re.search(r"Slurm job (\d+)", run.jobs[0].log)[1]
    assert slurm.run("squeue", "-h", "--states=all", "--format=%a", "-j", job).split() == ["p7"]
