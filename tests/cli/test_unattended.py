"""Real processes, started and ended as the server and the admin do it."""

import os
import signal
import subprocess
import sys

import pytest

from bfsubmit import Config, Submitter
from bfsubmit.execution.state import State
from bfsubmit.flow.shifts import watcher_lock

TALKER = """
import sys
from bfsubmit import Submitter

class Talker(Submitter):
    def on_job_end(self, workunit, result):
        print("chatter " * 100, flush=True)
        print("chatter " * 100, file=sys.stderr)
        with open({notes!r}, "a") as file:
            print(workunit.id, file=file)

Talker.main()
"""


@pytest.fixture(autouse=True)
def _local(configure):
    configure('executor.name = "local"')


@pytest.fixture
def talker(tmp_path):
    (tmp_path / "talker.py").write_text(TALKER.format(notes=str(tmp_path / "notes")))
    return [tmp_path / "talker.py"]


class Gate:
    """A script that counts its runs, and waits until it is let through."""

    def __init__(self, folder):
        self._runs, self._open = folder / "runs", folder / "open"
        self.script = (
            f"#!/bin/sh\necho ran >>{self._runs}\n"
            f"for _ in $(seq 1200); do [ -e {self._open} ] && exit; sleep 0.1; done; exit 1\n"
        )

    def runs(self):
        return len(self._runs.read_text().split()) if self._runs.exists() else 0

    def open(self):
        self._open.touch()


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()


def watcher_lives(**kind):
    site = Submitter().site()
    return site.state.alive(watcher_lock(site, **kind))


@pytest.mark.parametrize("pipes", ["unread", "closed"])
def test_1000_executables_finish_whatever_becomes_of_the_pipes(
    bfabric, spawn, talker, configure, pipes
):
    configure('executor = {name = "local", max_running = 100}')
    run = bfabric.add_workunit(["#!/bin/sh\ncat\n"] * 1000)
    process = spawn("-j", run.submit_job.id, program=talker)
    if pipes == "closed":
        process.stdout.close()
        process.stderr.close()
    assert process.wait(220) == 0
    assert run.workunit.status == "AVAILABLE"
    assert pipes == "closed" or process.stdout.read() == "All 1000 jobs are done.\n"


def test_run_finishes_with_no_standard_streams_at_all(bfabric):
    run = bfabric.add_workunit(["#!/bin/sh\n"])
    command = f'"$0" -m bfsubmit -j {run.submit_job.id} <&- >&- 2>&-'
    assert subprocess.run(["sh", "-c", command, sys.executable], timeout=120).returncode == 0
    assert run.workunit.status == "AVAILABLE"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_jobs_outlive_the_submitter_and_the_run_resumes(
    bfabric, spawn, cli, gate, eventually, number
):
    run = bfabric.add_workunit([gate.script])
    process = spawn("-j", run.submit_job.id, start_new_session=True)
    eventually(gate.runs)
    os.killpg(process.pid, number)
    assert process.wait(60) != 0
    assert "Traceback" not in process.stderr.read()
    gate.open()
    assert cli("-j", run.submit_job.id).returncode == 0
    assert (run.workunit.status, gate.runs()) == ("AVAILABLE", 1)


def test_two_starts_at_once_make_one_submission(bfabric, spawn, gate, eventually):
    run = bfabric.add_workunit([gate.script])
    processes = [spawn("-j", run.submit_job.id) for _ in range(2)]
    (first,) = eventually(lambda: [process for process in processes if process.poll() == 0])
    assert "is in the hands of" in first.stdout.read()
    gate.open()
    assert [process.wait(60) for process in processes] == [0, 0]
    assert (run.workunit.status, gate.runs()) == ("AVAILABLE", 1)


def test_max_running_holds_across_processes(bfabric, spawn, configure, tmp_path):
    configure('executor = {name = "local", max_running = 1}')
    alone = f"#!/bin/sh\nmkdir {tmp_path}/licence || exit; sleep 0.2; rmdir {tmp_path}/licence\n"
    runs = [bfabric.add_workunit([alone] * 2) for _ in range(3)]
    processes = [spawn("-j", run.submit_job.id) for run in runs]
    assert [process.wait(120) for process in processes] == [0, 0, 0]


def test_watcher_takes_over_and_can_be_restarted(bfabric, spawn, cli, gate, eventually):
    watcher = spawn("watch")
    eventually(watcher_lives)
    assert cli("watch").returncode == 2
    run = bfabric.add_workunit([gate.script])
    done = cli("-j", run.submit_job.id)
    assert (done.returncode, "handed over" in done.stdout) == (0, True)
    assert "is submitted as" in run.jobs[0].log
    watcher.terminate()
    assert watcher.wait(60) == 0
    spawn("watch")
    gate.open()
    eventually(lambda: run.submit_job.status == "done")
    assert (run.workunit.status, gate.runs()) == ("AVAILABLE", 1)


def test_next_start_heals_a_dead_run_with_hooks_from_a_file_that_is_gone(
    bfabric, spawn, cli, talker, gate, eventually, tmp_path
):
    dead = bfabric.add_workunit([gate.script])
    process = spawn("-j", dead.submit_job.id, program=talker)
    eventually(gate.runs)
    process.kill()
    process.wait()
    assert (
        cli("-j", bfabric.add_workunit(["#!/bin/sh\n"]).submit_job.id, program=talker).returncode
        == 0
    )
    talker[0].unlink()
    gate.open()
    eventually(lambda: dead.submit_job.status == "done")
    assert str(dead.workunit.id) in (tmp_path / "notes").read_text().split()
    state = State(Config.load().state_path)
    eventually(lambda: not any(state.alive(p.name) for p in state.root.glob("locks/healer-*")))


def test_cancel_and_resubmit_from_the_shell(bfabric, spawn, cli, gate, eventually):
    run = bfabric.add_workunit([gate.script])
    process = spawn("-j", run.submit_job.id)
    eventually(gate.runs)
    assert cli("cancel", "--workunit", run.workunit.id).returncode == 0
    assert (process.wait(60), run.workunit.status) == (1, "FAILED")
    assert cli("cancel", run.submit_job.id).returncode == 1
    gate.open()
    done = cli("resubmit", run.jobs[0].id)
    assert (done.returncode, done.stdout) == (0, f"Workunit {run.workunit.id}: The job is done.\n")
    assert (run.workunit.status, gate.runs()) == ("AVAILABLE", 2)


def test_hostile_parameter_has_no_effect_but_its_message(bfabric, cli, tmp_path):
    run = bfabric.add_workunit(["#!/bin/sh\n"], parameters={"queue": f"x; touch {tmp_path}/pwned"})
    done = cli("-j", run.submit_job.id)
    assert (
        done.stderr == f'Parameter "queue" is "x; touch {tmp_path}/pwned": give a queue\'s name.\n'
    )
    assert not (tmp_path / "pwned").exists()
    assert not (Config.load().state_path / "work").exists()


def test_password_that_a_job_prints_is_masked(bfabric, cli):
    run = bfabric.add_workunit(["#!/bin/sh\ncat ~/.bfabricpy.yml; exit 1\n"])
    cli("-j", run.submit_job.id)
    assert "password: '***'" in run.jobs[0].log
    for file in Config.load().state_path.glob("runs/*/*"):
        assert bfabric.password.encode() not in file.read_bytes()


@pytest.mark.parametrize("arguments", [[], ["-j", "x"], ["-j", "1", "pause"], ["cancel"]])
def test_wrong_usage(cli, arguments):
    done = cli(*arguments)
    assert (done.returncode, done.stderr.startswith("usage:")) == (2, True)


@pytest.mark.backend("small disk")
def test_disk_that_really_fills_up_loses_no_result(bfabric, spawn, gate, eventually, bfsubmit_home):
    disk = bfsubmit_home / "state"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], check=True)
    try:
        first, second = (bfabric.add_workunit([gate.script]) for _ in range(2))
        processes = [spawn("-j", first.submit_job.id)]
        eventually(gate.runs)
        with pytest.raises(OSError, match="No space"):
            (disk / "ballast").write_bytes(bytes(2**21))
        gate.open()
        processes.append(spawn("-j", second.submit_job.id))
        eventually(lambda: any(disk.glob("work/*/1/exit.*")))
        with pytest.raises(subprocess.TimeoutExpired):
            processes[0].wait(8)
        (disk / "ballast").unlink()
        assert [process.wait(120) for process in processes] == [0, 0]
        assert (first.workunit.status, second.workunit.status) == ("AVAILABLE", "AVAILABLE")
        assert gate.runs() == 2
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
