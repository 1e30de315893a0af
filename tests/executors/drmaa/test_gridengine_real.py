"""On Grid Engine's own DRMAA library, with no loader setting and no path to it."""

import signal
from datetime import timedelta

import pytest

from bfsubmit import Cause, Resources, Submitter
from bfsubmit.execution.entry import JobState
from bfsubmit.executors import Drmaa, Phase
from bfsubmit.executors.drmaa import INDEX, parametric
from bfsubmit.testing import Rig, script
from bfsubmit.testing.conformance import ExecutorConformance
from tests.executors.drmaa.scenes import crash_and_lose_the_ids, gated, runs
from tests.executors.gridengine_settings import one_job_a_user

pytestmark = pytest.mark.backend("Grid Engine")

UNSTARTABLE = Resources(flags=["-l mem_total=9999G"])


@pytest.fixture
def cluster(backend, monkeypatch):
    started = backend("gridengine")
    monkeypatch.delenv("GLIBC_TUNABLES")
    monkeypatch.delenv("DRMAA_LIBRARY_PATH")
    return started


@pytest.fixture
def executor(cluster, tmp_path):
    return Drmaa(work_dir=tmp_path / "work dir's", poll_interval=timedelta(seconds=2))


@pytest.fixture
def rig(executor, tmp_path):
    return Rig(executor, tmp_path / "state")


@pytest.fixture
def no_commands(cluster, break_commands):
    break_commands()


@pytest.mark.usefixtures("no_commands")
class TestDrmaaAlone(ExecutorConformance):
    @pytest.fixture
    def executor(self, executor):
        return executor

    @pytest.fixture
    def unstartable(self):
        return UNSTARTABLE


def test_whole_run_leaves_no_process_behind(cluster, bfabric, configure, cli, session_processes):
    configure('[executor]\nname = "drmaa"')
    run = bfabric.add_workunit(["#!/bin/sh\n", "#!/bin/sh\nenv >&2\nexit 99\n"] * 10)
    assert cli("-j", run.submit_job.id).returncode == 1
    assert [job.status for job in run.jobs] == ["done", "failed"] * 10
    assert "with status 99 " in run.jobs[1].log
    assert "GLIBC_TUNABLES" not in run.jobs[1].log
    assert (run.workunit.status, run.submit_job.status) == ("FAILED", "done")
    assert session_processes() == []


def test_resources_and_directives_reach_the_scheduler(executor, bfabric):
    text = """#!/bin/bash
#$ -N mine -pe smp 2 -l h_vmem=100M -ac "note=two words"
echo "$NSLOTS slots, $(($(ulimit -v) / 1024)) MiB, $JOB_NAME"
exit 1
"""
    run = bfabric.add_workunit([text], parameters={"cpus": "4", "memory": "2G", "queue": "all.q"})
    Submitter(executor=executor).run(run.submit_job.id)
    assert f"4 slots, 2048 MiB, WU{run.workunit.id}-" in run.jobs[0].log
    assert 'Dropped the option "-N mine"' in run.submit_job.log


def test_falling_range_is_one_bulk_in_which_each_task_knows_its_index(rig):
    lines = 'echo "$TASK_INDEX $TASK_NUMBER/$TASK_COUNT $IN"'
    job = script("scan", lines, environment={"IN": f"in.{INDEX}"})
    assert all(outcome.ok for outcome in rig.finish(*parametric(job, 4, -5, -4)).values())
    said = [rig.output(key).split("\n")[1] for key in rig.run.entries]
    assert said == ["4 0/3 in.4", "0 1/3 in.0", "-4 2/3 in.-4"]
    ids = [entry.attempts[-1].native_id.partition(".") for entry in rig.run.entries.values()]
    assert ids == [(ids[0][0], ".", task) for task in "123"]


def test_unknown_queue_is_refused_in_the_schedulers_words(rig):
    outcome = rig.finish(script("a", "true", resources=Resources(queue="nope")))["a"]
    assert outcome.cause is Cause.REFUSED
    assert 'unknown queue "nope"' in outcome.detail


def test_disabled_queue_makes_the_job_wait(rig, cluster):
    cluster.run("qmod", "-d", "all.q")
    try:
        rig.add(script("a", "true"))
        rig.until(lambda: rig["a"].final or (rig["a"].live and rig["a"].live.accepted))
    finally:
        cluster.run("qmod", "-e", "all.q")
    assert rig.finish()["a"].ok


def test_users_job_limit_defers(rig, cluster, tmp_path):
    with one_job_a_user(cluster, tmp_path):
        rig.add(gated("a", tmp_path), gated("b", tmp_path, label="other"))
        rig.until(lambda: rig.run.held)
    assert "takes no jobs now" in rig.run.held
    (tmp_path / "go").touch()
    assert all(outcome.ok for outcome in rig.finish().values())
    assert runs(tmp_path) == ["a", "b"]


def test_job_that_cannot_start_fails_and_leaves_the_queue(rig, cluster):
    broken = script("a", "true", resources=Resources(flags=["-i /no/such/input"]))
    assert rig.finish(broken)["a"].cause is Cause.NOT_STARTED
    assert "Eqw" not in cluster.run("qstat")


def test_job_that_an_admin_deletes_is_killed_not_lost(rig, cluster, request):
    qdel = "/usr/lib/gridengine/qdel"
    request.getfixturevalue("no_commands")
    rig.add(script("a", "sleep 90"))
    rig.until(lambda: rig["a"].state is JobState.RUNNING)
    cluster.run(qdel, rig["a"].live.native_id)
    assert rig.finish()["a"].cause is Cause.KILLED


def test_cancelling_one_task_spares_the_rest_of_its_bulk(rig, tmp_path):
    rig.add(*(gated(key, tmp_path) for key in "abc"))
    rig.until(lambda: len(runs(tmp_path)) == 3)
    rig.cancel("b")
    rig.until(lambda: rig["b"].final)
    (tmp_path / "go").touch()
    assert [outcome.ok for outcome in rig.finish().values()] == [True, False, True]


def test_large_bulk_is_polled_in_one_listing_and_cancelled_whole(
    rig, cluster, stand_in, break_commands
):
    rig.add(*parametric(script("a", "true", resources=UNSTARTABLE), 1, 250))
    rig.until(lambda: rig.run.live)
    attempts = [entry.live for entry in rig.run.live.values()]
    notes = stand_in("qstat", 'echo "$1" >>"$NOTES/calls"; exec /usr/lib/gridengine/qstat "$@"')
    listed = rig.executor.poll(attempts)
    assert (notes / "calls").read_text().count("-xml") == 1
    break_commands()
    asked = rig.executor.poll(attempts)
    for statuses in (listed, asked):
        assert {(s.id, s.phase) for s in statuses.values()} == {
            (attempt.native_id, Phase.QUEUED) for attempt in attempts
        }
    name = rig["a[1]"].live.name
    rig.cancel()
    assert {outcome.cause for outcome in rig.finish().values()} == {Cause.CANCELLED}
    assert name not in cluster.run("/usr/lib/gridengine/qstat", "-xml")


@pytest.mark.usefixtures("no_commands")
@pytest.mark.parametrize("keys", ["a", "ab"])
def test_running_job_whose_id_was_never_written_down_is_not_lost(
    cluster, tmp_path, monkeypatch, eventually, keys
):
    quick = Drmaa(grace=timedelta(seconds=1), poll_interval=timedelta(seconds=1))
    rig = Rig(quick, tmp_path / "state")
    rig.add(*(gated(key, tmp_path, 3) for key in keys))
    crash_and_lose_the_ids(rig, monkeypatch)
    eventually(lambda: runs(tmp_path) == list(keys))
    rig.restart()
    rig.idle(3)
    assert all(rig[key].live and rig[key].live.native_id for key in keys)
    (tmp_path / "go").touch()
    assert {outcome.exit_code for outcome in rig.finish().values()} == {3}
    assert runs(tmp_path) == list(keys)


@pytest.mark.parametrize(("commands", "attempts"), [(True, 1), (False, 2)])
def test_queued_job_whose_id_was_never_written_down_runs_once(
    rig, cluster, tmp_path, monkeypatch, request, commands, attempts
):
    qstat = "/usr/lib/gridengine/qstat"
    if not commands:
        request.getfixturevalue("no_commands")
    (tmp_path / "go").touch()
    cluster.run("qmod", "-d", "all.q")
    try:
        rig.add(gated("a", tmp_path, 3))
        crash_and_lose_the_ids(rig, monkeypatch)
        rig.restart()
        rig.until(lambda: rig["a"].live and rig["a"].live.accepted)
    finally:
        cluster.run("qmod", "-e", "all.q")
    assert rig.finish()["a"].exit_code == 3
    rig.until(lambda: rig["a"].attempts[0].name not in cluster.run(qstat, "-xml"))
    assert (runs(tmp_path), len(rig["a"].attempts)) == (["a"], attempts)


def test_after_kill_9_the_session_ends_and_the_next_start_has_the_true_results(
    cluster, bfabric, configure, spawn, eventually, session_processes, tmp_path
):
    configure('[executor]\nname = "drmaa"')
    waits = gated("waits", tmp_path, 3).files["job"].decode()
    slow = f"#!/bin/sh\n#$ -l h_rt=4\necho slow >>{tmp_path}/runs\nsleep 90\n"
    run = bfabric.add_workunit([waits, slow])
    first = spawn("-j", run.submit_job.id)
    eventually(lambda: len(runs(tmp_path)) == 2)
    assert len(session_processes()) == 1
    first.kill()
    eventually(lambda: not session_processes())
    name = f"WU{run.workunit.id}-*"
    eventually(lambda: "h_rt" in cluster.run("qacct", "-j", name, check=False))
    second = spawn("-j", run.submit_job.id)
    eventually(lambda: run.jobs[1].status == "failed")
    (tmp_path / "go").touch()
    assert second.wait(90) == 1
    assert "with status 3 " in run.jobs[0].log
    assert "ran out of time" in run.jobs[1].log
    assert runs(tmp_path) == ["slow", "waits"]


@pytest.mark.usefixtures("no_commands")
def test_frozen_qmaster_fails_nothing_and_doubles_nothing(cluster, tmp_path, session_processes):
    impatient = {"command_timeout": timedelta(seconds=3), "grace": timedelta(seconds=1)}
    rig = Rig(Drmaa(**impatient), tmp_path / "state")
    rig.add(gated("before", tmp_path))
    rig.until(lambda: runs(tmp_path))
    cluster.signal("qmaster/qmaster.pid", signal.SIGSTOP)
    try:
        rig.add(gated("during", tmp_path))
        rig.until(lambda: "gave no answer" in rig.run.trouble)
        rig.idle(2)
        assert not rig["before"].final
        assert not rig["during"].final
    finally:
        cluster.signal("qmaster/qmaster.pid", signal.SIGCONT)
    (tmp_path / "go").touch()
    assert all(outcome.ok for outcome in rig.finish().values())
    assert runs(tmp_path) == ["before", "during"]
    assert len(session_processes()) <= 1


def test_stopped_qmaster_is_an_outage_and_not_the_end_of_jobs(backend, tmp_path, break_commands):
    cluster = backend("gridengine", GE_SLOTS=9)  # one of its own, since it stays down
    break_commands()
    quick = Drmaa(grace=timedelta(seconds=1), poll_interval=timedelta(seconds=1))
    rig = Rig(quick, tmp_path / "state")
    rig.add(script("queued", "true", resources=UNSTARTABLE), gated("running", tmp_path, 3))
    rig.until(lambda: runs(tmp_path))
    cluster.signal("qmaster/qmaster.pid")
    rig.until(lambda: rig.run.trouble)
    rig.add(script("later", "true"))
    (tmp_path / "go").touch()
    rig.until(lambda: rig.run.held and rig["running"].final)
    assert rig["running"].outcome.exit_code == 3
    assert rig["queued"].live
    assert len(rig["queued"].attempts) == 1
    assert not rig["later"].final


def test_missing_sge_root_is_named(cluster, bfabric, configure, cli, monkeypatch):
    configure('[executor]\nname = "drmaa"')
    monkeypatch.setenv("SGE_ROOT", "")
    run = bfabric.add_workunit(["#!/bin/sh\n"])
    assert cli("-j", run.submit_job.id).returncode == 2
    assert "No DRMAA session can be opened" in run.submit_job.log
    assert "SGE_ROOT" in run.submit_job.log
