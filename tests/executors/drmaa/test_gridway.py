"""On a stand-in for GridWay's library, whose hosts do not see the workspace."""

import os
from datetime import timedelta
from pathlib import Path

import pytest

from bfsubmit import Cause, Resources
from bfsubmit.execution.entry import JobState
from bfsubmit.executors.drmaa import parametric
from bfsubmit.executors.drmaa.session import Session
from bfsubmit.testing import Rig, script
from bfsubmit.testing.conformance import ExecutorConformance
from tests.executors.drmaa.scenes import Crash, gated, runs

pytestmark = pytest.mark.backend("C compiler and bubblewrap")

COMMUNICATION_FAILURE, NO_SESSION, NO_MEMORY, TRY_LATER = 2, 5, 6, 15


@pytest.fixture
def gridway(library):
    return library("GridWay")


@pytest.fixture
def rig(gridway, tmp_path):
    (tmp_path / "go").touch()
    return Rig(gridway.executor(), tmp_path / "state")


def crash_on_release(rig, monkeypatch):
    def crash(*_):
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(Session, "control", crash)
        with pytest.raises(Crash):
            rig.until(lambda: rig.run.finished)


class TestGridWay(ExecutorConformance):
    @pytest.fixture
    def executor(self, gridway):
        return gridway.executor()

    @pytest.fixture
    def unstartable(self):
        return Resources(queue="nowhere")


def test_range_is_one_bulk_and_every_job_is_reaped(rig, gridway):
    outcomes = rig.finish(*parametric(script("a", 'exit "$TASK_INDEX"'), 10, 1, -4))
    assert [outcome.exit_code for outcome in outcomes.values()] == [10, 6, 2]
    assert (gridway.calls["run_bulk_jobs"], gridway.calls["run_job"]) == (1, 0)
    assert gridway.jobs == []


def test_bulk_limit_splits_a_range(gridway, tmp_path):
    rig = Rig(gridway.executor(bulk_limit=2), tmp_path / "state")
    assert all(o.ok for o in rig.finish(*parametric(script("a", "true"), 1, 5)).values())
    assert (gridway.calls["run_bulk_jobs"], gridway.calls["run_job"]) == (2, 1)


def test_full_session_defers_the_rest_until_jobs_are_reaped(rig, gridway, tmp_path):
    gridway.set("session-limit", 3)
    keys = list("abcdef")
    assert all(o.ok for o in rig.finish(*(gated(key, tmp_path) for key in keys)).values())
    assert runs(tmp_path) == keys
    assert "session is full (TRY_LATER)" in (rig.run.folder / "log").read_text()


@pytest.mark.parametrize("code", [COMMUNICATION_FAILURE, NO_SESSION, NO_MEMORY, TRY_LATER])
@pytest.mark.parametrize(("call", "keys"), [("run_job", "a"), ("run_bulk_jobs", "ab")])
def test_passing_errors_defer(rig, gridway, tmp_path, code, call, keys):
    gridway.set(f"fail.{call}", code)
    rig.add(*(gated(key, tmp_path) for key in keys))
    rig.until(lambda: rig.run.held)
    gridway.unset(f"fail.{call}")
    assert all(outcome.ok for outcome in rig.finish().values())
    assert runs(tmp_path) == list(keys)
    assert gridway.calls["init"] == 1 + (code == NO_SESSION)


@pytest.mark.parametrize(
    ("code", "name"),
    [(1, "INTERNAL_ERROR"), (3, "AUTH_FAILURE"), (4, "INVALID_ARGUMENT"), (16, "DENIED_BY_DRM")],
)
def test_lasting_errors_refuse(rig, gridway, code, name):
    gridway.set("fail.run_job", code)
    outcome = rig.finish(script("a", "true"))["a"]
    assert outcome.cause is Cause.REFUSED
    assert f"as the test wished ({name})" in outcome.detail
    assert gridway.calls["run_job"] == 1


@pytest.mark.parametrize("mishap", [COMMUNICATION_FAILURE, -1, -2])
def test_job_that_was_taken_without_an_answer_never_starts(gridway, tmp_path, mishap):
    (tmp_path / "go").touch()
    rig = Rig(gridway.executor(command_timeout=timedelta(seconds=3)), tmp_path / "state")
    gridway.set("fail.after_submit", mishap)
    rig.add(gated("a", tmp_path))
    rig.until(lambda: gridway.jobs)
    gridway.unset("fail.after_submit")
    assert rig.finish()["a"].ok
    assert runs(tmp_path) == ["a"]
    assert not any((job / "released").exists() for job in gridway.jobs)


@pytest.mark.parametrize(("noted", "attempts"), [(True, 1), (False, 2)])
def test_crash_before_the_release_runs_the_job_once(rig, tmp_path, monkeypatch, noted, attempts):
    rig.add(gated("a", tmp_path, 3))
    crash_on_release(rig, monkeypatch)
    if not noted:
        os.unlink(f"{rig.executor.work_dir}/{rig['a'].live.name}/drmaa-ids")
    rig.restart()
    assert rig.finish()["a"].exit_code == 3
    assert (runs(tmp_path), len(rig["a"].attempts)) == (["a"], attempts)


def test_failed_transfer_is_no_success_and_no_reason_to_run_again(rig, gridway, tmp_path):
    gridway.set("no-way-back")
    outcome = rig.finish(gated("a", tmp_path))["a"]
    assert outcome.cause is Cause.LOST
    assert "transfer" in outcome.detail
    assert runs(tmp_path) == ["a"]


def test_reused_id_is_not_taken_for_the_job_that_had_it(rig, gridway):
    gridway.set("no-way-back")
    rig.finish(script("first", "true"))
    rig.add(script("second", "sleep 90"))
    rig.until(lambda: rig["second"].state is JobState.RUNNING)
    first = rig["first"].attempts[-1]
    assert first.native_id == rig["second"].live.native_id
    assert rig.executor.poll([first])[first.id].cause is Cause.LOST
    rig.cancel()
    rig.finish()


def test_cancel_reaches_the_jobs_processes(rig, tmp_path, eventually):
    rig.add(script("a", f"echo $$ >{tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; sleep 200"))
    rig.until((tmp_path / "pid").exists)
    process = Path("/proc", (tmp_path / "pid").read_text().strip(), "cwd")
    assert process.exists()
    rig.cancel()
    rig.finish()
    eventually(lambda: not process.exists())


def test_resources_become_requirements(rig, gridway):
    flags = ['REQUIREMENTS = ARCH = "x86_64";', "RANK=CPU_MHZ"]
    resources = Resources(queue="a,b", nodelist="*.org", memory="4G", cpus=2, flags=flags)
    assert rig.finish(script("a", "true", resources=resources))["a"].ok
    assert gridway.attribute("REQUIREMENTS") == (
        '(ARCH = "x86_64") & (QUEUE_NAME = "a" | QUEUE_NAME = "b") & (HOSTNAME = "*.org")'
        " & (SIZE_MEM_MB > 4095) & (CPU_SMP > 1)"
    )
    assert gridway.attribute("RANK") == "CPU_MHZ"
    assert gridway.attribute("NUMBER_OF_RETRIES") == "0"


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        (Resources(gpus=1), "no way to ask GridWay for gpus"),
        (Resources(queue='a" | HOSTNAME = "*'), "plain names"),
        (Resources(flags=["-l h_rt=5"]), "give NAME=VALUE"),
        (Resources(flags=["RANK=1\nEXECUTABLE=x"]), "give NAME=VALUE"),
    ],
)
def test_what_gridway_would_ignore_or_misread_is_refused(rig, gridway, resources, words):
    assert words in rig.finish(script("a", "true", resources=resources))["a"].detail
    assert not gridway.calls["run_job"]
