import signal
import sys
from datetime import timedelta

import pytest

from bfsubmit import Cause, Resources, Submitter
from bfsubmit.execution.entry import JobState
from bfsubmit.executors import GridEngine
from bfsubmit.testing import Rig, script
from bfsubmit.testing.conformance import ExecutorConformance
from tests.executors.gridengine_settings import one_job_a_user

pytestmark = pytest.mark.backend("Grid Engine")


@pytest.fixture
def cluster(backend):
    return backend("gridengine")


@pytest.fixture
def executor(cluster, tmp_path):
    return GridEngine(
        work_dir=tmp_path / "work dir's 1:2,$HOME", poll_interval=timedelta(seconds=2)
    )


@pytest.fixture
def rig(executor, tmp_path):
    return Rig(executor, tmp_path / "state")


class TestGridEngine(ExecutorConformance):
    @pytest.fixture
    def executor(self, executor):
        return executor

    @pytest.fixture
    def unstartable(self):
        return Resources(flags=["-l mem_total=9999G"])


def test_unknown_queue_fails_with_qsubs_own_words_and_is_not_retried(executor, bfabric, configure):
    configure("[retry]\ncount = 2")
    run = bfabric.add_workunit(["#!/bin/sh\n"] * 2, parameters={"queue": "nope"})
    exit_ = Submitter(executor=executor).run(run.submit_job.id)
    assert exit_.status == 1
    for job in (*run.jobs, run.submit_job):
        assert job.status == "failed"
        assert job.log.count('job requests unknown queue "nope"') == 1
    assert len(list(executor.workspace.names(""))) == 2  # the markers and one submission


def test_resources_and_the_scripts_directives_reach_the_scheduler(executor, bfabric, tmp_path):
    text = f"""#!/bin/bash
#$ -N mine -V
#$ -pe smp 2 -l h_vmem=100M,h_rt=0:10:0
#$ -o {tmp_path}/logs/$JOB_ID.out -j y
#$HOME is no directive
echo "$NSLOTS slots, $(($(ulimit -v) / 1024)) MiB, $JOB_NAME" >&2
exit 1
"""
    run = bfabric.add_workunit([text], parameters={"cpus": "4", "memory": "2G"})
    Submitter(executor=executor).run(run.submit_job.id)
    (log,) = (tmp_path / "logs").iterdir()
    assert log.stem.isdecimal()
    assert log.read_text().startswith(f"4 slots, 2048 MiB, WU{run.workunit.id}-")
    assert "4 slots, 2048 MiB" in run.jobs[0].log
    assert 'Dropped the option "-V"' in run.submit_job.log


def test_job_in_eqw_is_deleted_and_fails_with_the_reason(rig, cluster):
    broken = script("a", "true", resources=Resources(flags=["-i /no/such/input"]))
    outcome = rig.finish(broken)["a"]
    assert outcome.cause is Cause.NOT_STARTED
    assert "/no/such/input" in outcome.detail
    assert len(rig["a"].attempts) == 3
    assert "Eqw" not in cluster.run("qstat")


def test_work_dir_that_the_node_cannot_see_is_named(cluster, tmp_path, eventually):
    rig = Rig(GridEngine(), tmp_path / "state")
    rig.add(script("a", "true", resources=Resources(flags=["-a 203701010000"])))
    rig.until(lambda: rig["a"].live)
    attempt = rig["a"].live
    rig.executor.workspace.delete([attempt.name])
    cluster.run("qalter", "-a", "200001010000", attempt.native_id)
    eventually(lambda: "can't chdir" in rig.executor.poll([attempt])[attempt.id].reason)
    cluster.run("qdel", attempt.native_id)


def test_job_that_an_admin_deletes_is_killed_not_lost(rig, cluster):
    rig.add(script("a", "sleep 90"))
    rig.until(lambda: rig["a"].state is JobState.RUNNING)
    cluster.run("qdel", rig["a"].live.native_id)
    assert rig.finish()["a"].cause is Cause.KILLED


def test_queued_job_shows_the_schedulers_reason(rig):
    rig.add(script("a", "true", resources=Resources(flags=["-l mem_total=9999G"])))
    rig.until(lambda: rig["a"].live and rig["a"].live.waiting)
    assert "mem_total" in rig["a"].live.waiting
    rig.cancel()
    rig.finish()


def test_users_submit_limit_defers_jobs(rig, cluster, tmp_path):
    with one_job_a_user(cluster, tmp_path):
        outcomes = rig.finish(*(script(key, "true", label=key) for key in "ab"))
    assert "jobs are allowed per user" in (rig.state.run_folder("run") / "log").read_text()
    assert all(outcome.ok for outcome in outcomes.values())


def test_memory_kill_is_named(rig):
    # Each process keeps within its own address-space limit, so only the sum is too much.
    hog = f"{sys.executable} -S -c 'import time; x = b\"x\" * 60_000_000; time.sleep(60)'"
    job = script("a", f"{hog} & {hog} & wait", resources=Resources(memory="100M", time="1h"))
    assert rig.finish(job)["a"].cause is Cause.MEMORY


def test_frozen_qmaster_fails_nothing_and_doubles_nothing(cluster, tmp_path):
    impatient = {"command_timeout": timedelta(seconds=1), "grace": timedelta(seconds=3)}
    rig = Rig(GridEngine(**impatient), tmp_path / "state")
    cluster.signal("qmaster/qmaster.pid", signal.SIGSTOP)
    try:
        rig.add(script("a", f"echo ran >>{tmp_path}/runs"))
        rig.idle(6)
        assert not rig["a"].final
        assert "gave no answer" in rig.run.trouble
    finally:
        cluster.signal("qmaster/qmaster.pid", signal.SIGCONT)
    assert rig.finish()["a"].ok
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_time_limit_is_named_though_accounting_lags(backend, tmp_path):
    backend("gridengine", GE_FLUSH_TIME="00:00:15")
    rig = Rig(GridEngine(poll_interval=timedelta(seconds=2)), tmp_path / "state")
    job = script("a", "sleep 90", resources=Resources(time="2s"))
    assert rig.finish(job)["a"].cause is Cause.TIME
