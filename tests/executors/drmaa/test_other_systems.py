"""On stand-ins for Slurm's library and for one that is not known here."""

import os
import signal
from datetime import timedelta

import pytest

from bfsubmit import Cause, Resources, Submitter
from bfsubmit.errors import ConfigError, Unavailable
from bfsubmit.execution.entry import JobState
from bfsubmit.execution.executor import Phase
from bfsubmit.executors.drmaa import parametric
from bfsubmit.testing import Rig, script
from tests.executors.drmaa.scenes import crash_and_lose_the_ids, gated, runs

pytestmark = pytest.mark.backend("C compiler")


@pytest.fixture
def slurm(library, break_commands):
    break_commands()
    return library("SLURM 22.05")


@pytest.fixture
def other(library):
    return library("Acme Batch")


def test_slurm_gets_plain_megabytes_and_paths_with_a_colon(slurm, bfabric):
    text = "#!/bin/sh\n#SBATCH --time=1-02:00:30 --gres=gpu:2 -p long\n"
    run = bfabric.add_workunit([text], parameters={"memory": "4G"})
    assert Submitter(executor=slurm.executor()).run(run.submit_job.id).status == 0
    assert slurm.attribute("drmaa_output_path") == ":/dev/null"
    assert set(slurm.attribute("drmaa_native_specification").split()) == {
        *("--no-requeue", "--partition=long", "--mem=4096", "--time=26:01:00", "--gres=gpu:2")
    }


def test_slurm_runs_a_range_as_one_bulk(slurm, tmp_path):
    rig = Rig(slurm.executor(), tmp_path / "state")
    outcomes = rig.finish(*parametric(script("a", 'exit "$TASK_INDEX"'), 0, 8, 4))
    assert [outcome.exit_code for outcome in outcomes.values()] == [0, 4, 8]
    assert slurm.calls["run_bulk_jobs"] == 1


def test_slurms_own_verdict_overturns_an_exit_status_of_0(slurm, stand_in, tmp_path):
    name = f"$(cat {slurm.home}/*/*/drmaa_job_name)"
    stand_in("squeue", f'echo "1|OUT_OF_MEMORY|253|0|node|main|None|{name}"')
    rig = Rig(slurm.executor(), tmp_path / "state")
    assert rig.finish(script("a", "true"))["a"].cause is Cause.MEMORY


def test_slurm_jobs_get_neither_secrets_nor_loader_settings(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKED", "secret")
    monkeypatch.setenv("NEEDED", "kept")
    rig = Rig(slurm.executor(keep_variables=["NEEDED"]), tmp_path / "state")
    rig.finish(script("a", 'echo "[$LEAKED$GLIBC_TUNABLES$DRMAA_LIBRARY_PATH] $NEEDED"'))
    assert "[] kept" in rig.output("a")


@pytest.mark.parametrize("trouble", ["odd-usage", "fail.wait"])
def test_job_that_ended_well_is_done_though_wait_raises(slurm, tmp_path, trouble):
    slurm.set(trouble, 1)
    rig = Rig(slurm.executor(), tmp_path / "state")
    assert rig.finish(script("a", "true"))["a"].ok
    assert slurm.calls["wait"]
    assert not rig.run.trouble


def test_unknown_system_gets_single_jobs_with_a_time_limit_and_flags(other, tmp_path):
    rig = Rig(other.executor(), tmp_path / "state")
    job = script("a", 'exit "$TASK_INDEX"', resources=Resources(time="90min", flags=["-x 1"]))
    assert [o.exit_code for o in rig.finish(*parametric(job, 0, 1)).values()] == [0, 1]
    assert (other.calls["run_job"], other.calls["run_bulk_jobs"]) == (2, 0)
    limits = {path.read_text() for path in other.home.glob("*/*/drmaa_wct_hlimit")}
    flags = {path.read_text() for path in other.home.glob("*/*/drmaa_native_specification")}
    assert (limits, flags) == ({"1:30:00"}, {"-x 1"})


def test_unknown_system_is_not_silently_denied_its_memory(other, tmp_path):
    rig = Rig(other.executor(), tmp_path / "state")
    outcome = rig.finish(script("a", "true", resources=Resources(memory="1G")))["a"]
    assert outcome.cause is Cause.REFUSED
    assert "no way to ask Acme Batch for memory" in outcome.detail


def test_lost_answer_is_unclear_and_the_job_runs_once(slurm, tmp_path):
    (tmp_path / "go").touch()
    slurm.set("fail.after_submit", 2)
    slurm.set("drained")
    rig = Rig(slurm.executor(), tmp_path / "state")
    rig.add(gated("a", tmp_path, 3))
    rig.until(lambda: slurm.jobs)
    slurm.unset("fail.after_submit")
    rig.until(lambda: len(slurm.jobs) == 2)
    slurm.unset("drained")
    assert rig.finish()["a"].exit_code == 3
    rig.until(lambda: all((job / "status").exists() for job in slurm.jobs))
    assert runs(tmp_path) == ["a"]


def test_running_task_is_found_by_the_id_in_its_claim(slurm, tmp_path, monkeypatch, eventually):
    rig = Rig(slurm.executor(), tmp_path / "state")
    rig.add(gated("a", tmp_path), gated("b", tmp_path))
    crash_and_lose_the_ids(rig, monkeypatch)
    eventually(lambda: len(runs(tmp_path)) == 2)
    rig.restart()
    rig.until(lambda: rig["b"].live.accepted)
    assert rig["b"].live.native_id == "1_2"
    (tmp_path / "go").touch()
    assert all(outcome.ok for outcome in rig.finish().values())


@pytest.mark.parametrize("mishap", [1, 2, 5, -1, -2])
def test_library_that_fails_hangs_or_crashes_decides_no_jobs_fate(other, tmp_path, mishap):
    impatient = {"command_timeout": timedelta(seconds=3), "grace": timedelta()}
    rig = Rig(other.executor(**impatient), tmp_path / "state")
    rig.add(gated("a", tmp_path))
    rig.until(lambda: rig["a"].state is JobState.RUNNING)
    attempt = rig["a"].live
    other.set("fail.job_ps", mishap)
    with pytest.raises(Unavailable):
        rig.executor.poll([attempt])
    other.unset("fail.job_ps")
    assert rig.executor.poll([attempt])[attempt.id].phase is Phase.RUNNING
    (tmp_path / "go").touch()
    assert rig.finish()["a"].ok


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_session_that_hangs_in_a_call_ends_with_its_parent(
    other, bfabric, configure, spawn, eventually, session_processes, number
):
    configure(f'[executor]\nname = "drmaa"\nlibrary = "{other.library}"')
    other.set("fail.run_job", -1)
    process = spawn("-j", bfabric.add_workunit(["#!/bin/sh\n"]).submit_job.id)
    eventually(lambda: other.calls["run_job"])
    (hung,) = session_processes()
    process.send_signal(number)
    eventually(lambda: hung not in session_processes())


def test_all_runs_share_one_session_which_ends_with_the_last(other, session_processes):
    executors = [other.executor(), other.executor(max_running=3)]
    assert all("Acme Batch" in executor.check()[0] for executor in executors)
    assert len(session_processes()) == 1
    executors.clear()
    assert (session_processes(), other.calls["exit"]) == ([], 1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_gets_a_session_of_its_own_and_spares_the_parents(other):
    executor = other.executor()
    executor.check()
    if not (pid := os.fork()):
        try:
            executor.check()
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    executor.check()
    assert other.calls["init"] == 2


def test_ended_jobs_that_nobody_polled_do_not_fill_the_session(other, tmp_path):
    other.set("session-limit", 1)
    rig = Rig(other.executor(poll_interval=timedelta(hours=1)), tmp_path / "state")
    for key in "ab":
        assert rig.finish(script(key, "true"))[key].ok


def test_session_that_cannot_open_says_whether_to_wait(other):
    other.set("fail.init", 2)
    with pytest.raises(Unavailable, match="DRM_COMMUNICATION_FAILURE"):
        other.executor().check()
    other.set("fail.init", 7)
    with pytest.raises(ConfigError, match="INVALID_CONTACT_STRING"):
        other.executor().check()


def test_dry_run_shows_the_template_and_submits_nothing(slurm, bfabric, configure, cli):
    configure(f'[executor]\nname = "drmaa"\nlibrary = "{slurm.library}"')
    run = bfabric.add_workunit(["#!/bin/sh\n"] * 2, parameters={"memory": "4G"})
    shown = cli("-j", run.submit_job.id, "--dry-run").stdout
    assert "drmaa_run_bulk_jobs(1, 2, 1)" in shown
    assert "--mem=4096" in shown
    assert not slurm.calls
