import contextlib
import os
import re
import shutil
import subprocess
import sys

import pytest

from bfsubmit import Cause, Submitter
from bfsubmit.execution.executor import Phase, Refused, Status
from bfsubmit.execution.state import Owner
from bfsubmit.testing import HANG
from tests.monitor.scenes import CONTROLS, HOSTILE, searches

SCRIPT = "#!/bin/sh\n"


def findings(command, run):
    answer = command("status", "--workunit", run.workunit.id, "--json")
    return {finding["kind"]: finding["text"] for finding in answer.json["findings"]}


def test_with_no_state_it_says_so_and_creates_nothing(command, state):
    assert "There are no runs" in command("status").out
    assert command("status", "--json").json == {"paused": None, "runs": [], "older_runs": 0}
    assert command("status", 7).status == 1
    assert not state.root.exists()


def test_the_table_has_unfinished_runs_first(bfabric, submit, command, fake_executor):
    stuck, failed = bfabric.add_workunit([SCRIPT]), bfabric.add_workunit([SCRIPT] * 3)
    fake_executor.play(HANG, 0, Cause.MEMORY, Cause.MEMORY)
    submit(stuck, 20)
    submit(failed)
    _, first, second = command("status").out.splitlines()
    assert re.match(rf"Workunit {stuck.workunit.id}: .* running .* no live process", first)
    assert re.search("failed +1 done, 2 failed .* 2 × ran out of memory", second)


def test_any_external_job_finds_its_finished_run_with_no_bfabric(
    bfabric, submit, command, fake_executor, configure, bfsubmit_home
):
    configure("[retry]\ncount = 1")
    run = bfabric.add_workunit([SCRIPT] * 2)
    fake_executor.play(Cause.NODE, 3, key=f"executable-{run.executables[1].id}")
    submit(run)
    bfabric.requests.clear()
    for _ in ("with credentials", "without"):
        whole = command("status", run.submit_job.id, "--json").json
        assert [job["state"] for job in whole["jobs"]] == ["done", "failed"]
        (job,) = command("status", run.jobs[1].id, "--json").json["jobs"]
        assert [(a["cause"], a["exit_code"]) for a in job["attempts"]] == [
            ("node", None),
            ("exit", 3),
        ]
        assert re.search(
            r"2 +fake job 3 +fake-node .* status 3", command("status", run.jobs[1].id).out
        )
        (bfsubmit_home / ".bfabricpy.yml").unlink(missing_ok=True)
    assert not bfabric.requests


def test_the_same_id_on_another_bfabric_is_another_job(bfabric, submit, command, bfsubmit_home):
    submit(run := bfabric.add_workunit([SCRIPT]))
    file = bfsubmit_home / ".bfabricpy.yml"
    file.write_text(file.read_text().replace("/bfabric", "/other"))
    assert command("status", run.submit_job.id).status == 1
    assert command("status", run.jobs[0].id).status == 1


@pytest.mark.parametrize(
    "journal", [None, b"", b"\0" * 9, b"junk\n" * 5, b"[1]\n", b'{"event": "job"}\n']
)
def test_a_damaged_journal_hides_no_other_run(bfabric, submit, command, folder_of, journal):
    bad, good = bfabric.add_workunit([SCRIPT]), bfabric.add_workunit([SCRIPT])
    submit(bad), submit(good)
    (path := folder_of(bad) / "journal.jsonl").unlink()
    if journal is not None:
        path.write_bytes(journal)
    states = {run["workunit"]: run["state"] for run in command("status", "--json").json["runs"]}
    assert states == {bad.workunit.id: "unreadable", good.workunit.id: "done"}
    assert command("status", good.jobs[0].id).status == command("page").status == 0
    for name in ("status", "logs", "page"):
        answer = command(name, bad.submit_job.id)
        assert answer.status == 1
        assert str(folder_of(bad)) in answer.err


def test_it_shows_the_runs_of_a_submitter_whose_executor_it_cannot_load(
    bfabric, submit, command, fake_executor, folder_of
):
    fake_executor.play(HANG, HANG)
    submit(bfabric.add_workunit([SCRIPT]), 20)
    submit(run := bfabric.add_workunit([SCRIPT]), 20, type("Proteomics", (Submitter,), {}))
    journal = folder_of(run) / "journal.jsonl"
    journal.write_text(journal.read_text().replace("bfsubmit.testing.fake:", "__main__:"))
    assert re.search(r"Proteomics +running", command("status").out)
    shown = command("status", run.submit_job.id).out
    assert "fake-node" in shown
    assert "the watch command of Proteomics" in shown


def test_a_long_run_shows_its_failures_first_and_is_found_by_name(command, state):
    rig = searches(state.root, 60, slots=60, fates={59: [1, 1]})
    shown = command("status", rig.run.id).out
    assert re.findall(r"sample-\d+", shown)[0] == "sample-59"
    assert "20 more" in shown
    assert command("status", rig.run.id, "--all").out.count("sample-") == 60
    assert command("status", "../runs/run").status == 1


def test_only_the_latest_finished_runs_are_read_and_nothing_heavy_is_imported(
    bfabric, submit, command, state, folder_of
):
    submit(run := bfabric.add_workunit([SCRIPT]))
    for number in range(1, 15):
        shutil.copytree(folder_of(run), state.run_folder(f"copy{number}"))
        (marker := state.root / "finished" / f"copy{number}").touch()
        os.utime(marker, (number, number))
    listed = command("status", "--json").json
    assert (len(listed["runs"]), listed["older_runs"]) == (10, 5)
    assert len(command("status", "--json", "--all").json["runs"]) == 15
    for arguments in ([], [str(run.jobs[0].id)]):
        argv = [sys.executable, "-X", "importtime", "-m", "bfsubmit", "status", *arguments]
        imports = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
        assert "attrs" in imports
        assert not re.findall(r" (zeep|requests|jinja2|rich)$", imports, re.MULTILINE)


def test_nobodys_text_can_control_the_terminal(bfabric, submit, command, fake_executor, state):
    run = bfabric.add_workunit([SCRIPT])
    run.workunit.name = "\x9b2J name"
    fake_executor.back_end.replies.append((Refused(HOSTILE), False))
    submit(run)
    state.pause(HOSTILE)
    for arguments in ([], [run.submit_job.id], [run.jobs[0].id], [run.jobs[0].id, "--json"]):
        shown = command("status", *arguments).out
        assert "onerror" in shown
        assert not re.search(CONTROLS, shown)


class TestWhyIsItStuck:
    def test_the_submitter_never_started(self, bfabric, command):
        run = bfabric.add_workunit([SCRIPT])
        assert f"-j {run.submit_job.id}" in findings(command, run)["never-started"]
        assert "as PENDING" in command("status", "--workunit", run.workunit.id).out

    def test_the_submitter_runs_elsewhere(self, bfabric, command):
        run = bfabric.add_workunit([SCRIPT])
        run.submit_job.status = "running"
        assert list(findings(command, run)) == ["unknown-here"]

    def test_the_wrapper_creator_has_not_ended(self, bfabric, command):
        run = bfabric.add_workunit()
        run.submit_job.action = "CREATE"
        assert f"job {run.submit_job.id} is new" in findings(command, run)["no-submit-job"]

    def test_the_submitter_died_while_bfabric_was_down(self, bfabric, submit, command):
        run = bfabric.add_workunit([SCRIPT])
        with bfabric.outage():
            submit(run, 5)
        assert list(findings(command, run)) == ["no-owner", "request-waits"]
        assert "no live process" in command("status", run.submit_job.id).out.lower()

    def test_the_owner_is_dead_until_another_takes_over(
        self, bfabric, submit, command, fake_executor, state, folder_of
    ):
        fake_executor.play(HANG)
        submit(run := bfabric.add_workunit([SCRIPT]), 20)
        assert list(findings(command, run)) == ["no-owner"]
        with contextlib.closing(Owner(state, Submitter().site().scope)) as owner:
            assert owner.acquire(folder_of(run).name)
            assert findings(command, run) == {}
            assert f"process {os.getpid()}" in command("status", run.submit_job.id).out

    def test_the_queue_gives_a_reason(self, bfabric, submit, command, fake_executor, fake_clock):
        def hold():
            for task in fake_executor.tasks:
                task.status = Status(Phase.QUEUED, reason="QOSMaxCpuPerUserLimit")

        fake_executor.back_end.manual = True
        fake_clock.after(5, hold)
        submit(run := bfabric.add_workunit([SCRIPT] * 2), 60)
        assert re.match("2 job.*QOSMaxCpuPerUserLimit", findings(command, run)["queued"])

    def test_the_back_end_is_down(self, bfabric, submit, command, fake_executor, fake_clock):
        fake_executor.play(HANG)
        fake_clock.after(5, lambda: setattr(fake_executor.back_end, "down", True))
        submit(run := bfabric.add_workunit([SCRIPT]), 60)
        assert "is down" in findings(command, run)["back-end-down"]

    def test_submissions_are_paused(self, bfabric, submit, command):
        command("pause", "--reason", "new disks")
        submit(run := bfabric.add_workunit([SCRIPT]), 10)
        assert "new disks" in findings(command, run)["held"]

    def test_a_result_is_not_delivered(self, bfabric, submit, command, fake_executor, fake_clock):
        fake_executor.play(HANG)
        fake_clock.after(5, lambda: (bfabric.go_down(), fake_executor.tasks[0].finish()))
        submit(run := bfabric.add_workunit([SCRIPT]), 15)
        answer = command("status", "--workunit", run.workunit.id)
        assert re.search("(?s)reporting.*not yet delivered[^\n]*obstacle: [^\n]*503", answer.out)
        assert (answer.status, "B-Fabric's side is unknown" in answer.err) == (1, True)

    @pytest.mark.parametrize(
        ("resources", "kinds"),
        [(["available"], []), (["available", "pending"], ["resource"]), ([], ["no-resource"])],
    )
    def test_all_jobs_are_done(self, bfabric, submit, command, resources, kinds):
        submit(run := bfabric.add_workunit([SCRIPT], resources=resources))
        if not resources:
            run.workunit.status = "PENDING"
        found = findings(command, run)
        assert list(found) == kinds
        if "resource" in kinds:
            assert f"{run.workunit.resource[1].id} (result.txt) is pending" in found["resource"]

    def test_a_job_failed_or_was_left_running(self, bfabric, submit, command, fake_executor):
        fake_executor.play(1)
        submit(run := bfabric.add_workunit([SCRIPT]))
        assert f"job {run.jobs[0].id} failed" in findings(command, run)["failed"]
        run.jobs[0].status = "running"
        assert list(findings(command, run)) == ["abandoned"]

    def test_there_is_no_such_workunit(self, bfabric, command):
        answer = command("status", "--workunit", 999)
        assert (answer.status, "no workunit 999" in answer.err) == (1, True)
