import signal
import sys
from datetime import timedelta

import pytest

from bfsubmit import Cause, Resources, Submitter
from bfsubmit.execution.entry import JobState
from bfsubmit.execution.job import Retry
from bfsubmit.executors import Phase, Slurm
from bfsubmit.testing import Rig, script
from bfsubmit.testing.conformance import ExecutorConformance

pytestmark = pytest.mark.backend("Slurm")

LATER = Resources(flags=["--begin=now+1hour"])
SPARTAN = {
    "SLURM_TEST_ACCOUNTING": 0,
    "SLURM_TEST_EXTRA": "MaxArraySize=4\nMessageTimeout=4\nJobAcctGatherType=jobacct_gather/linux\n"
    "JobAcctGatherParams=OverMemoryKill\nJobAcctGatherFrequency=task=1",
}


@pytest.fixture
def cluster(backend):
    return backend("slurm")


@pytest.fixture
def executor(cluster, tmp_path):
    # With an hour's grace, a test passes only if nothing waits for it to run out.
    waits = {"poll_interval": timedelta(seconds=1), "grace": timedelta(hours=1)}
    return Slurm(work_dir=tmp_path / "work dir's %j", **waits)


@pytest.fixture
def rig(executor, tmp_path):
    return Rig(executor, tmp_path / "state")


def running(rig, job):
    rig.add(job)
    rig.until(lambda: rig[job.key].state is JobState.RUNNING)
    return rig[job.key].live


class TestSlurm(ExecutorConformance):
    shortest_time_limit = timedelta(minutes=1)

    @pytest.fixture
    def executor(self, executor):
        return executor

    @pytest.fixture
    def unstartable(self):
        return LATER


class TestWithoutAccounting(TestSlurm):
    test_time_limit_ends_the_job_and_is_named_as_the_cause = None  # It takes 90 s.

    @pytest.fixture
    def cluster(self, backend):
        return backend("slurm", **SPARTAN)

    def test_doctor_notes_it(self, executor):
        (remark,) = executor.check()
        assert "accounting storage is disabled" in remark

    def test_arrays_stay_within_the_clusters_size(self, rig):
        outcomes = rig.finish(*(script(f"j{n}", f"exit {n}") for n in range(7)))
        assert [outcome.exit_code for outcome in outcomes.values()] == list(range(7))
        assert [rig[key].attempts[-1].index for key in outcomes] == [1, 2, 3, 1, 2, 3, 1]
        assert not rig.run.held

    def test_memory_kill_is_named_and_the_retry_gets_more(self, rig):
        hog = f"{sys.executable} -c 'import time; x = b\"x\" * 90_000_000; time.sleep(4)'; exit 0"
        retry = Retry(count=1, memory_factor=10)
        assert rig.finish(script("a", hog, resources=Resources(memory="40M"), retry=retry))["a"].ok
        assert rig["a"].attempts[0].outcome.cause is Cause.MEMORY

    def test_task_that_an_admin_takes_from_the_queue_is_cancelled(self, rig, cluster):
        rig.add(*(script(key, "true", resources=LATER) for key in "abc"))
        rig.until(lambda: rig["c"].live)
        cluster.run("scancel", rig["b"].live.native_id)
        rig.until(lambda: rig["b"].final)
        assert [bool(rig[key].live) for key in "abc"] == [True, False, True]
        cluster.run("scancel", rig["a"].live.native_id, rig["c"].live.native_id)
        assert {outcome.cause for outcome in rig.finish().values()} == {Cause.CANCELLED}
        assert [len(rig[key].attempts) for key in "abc"] == [1, 1, 1]

    def test_stopped_controller_defers_new_jobs_and_loses_no_result(self, rig, cluster, tmp_path):
        running(rig, script("old", f"until [ -e {tmp_path}/go ]; do sleep 0.1; done; exit 3"))
        cluster.signal("slurmctld.pid")
        try:
            rig.until(lambda: "Unable to contact" in rig.run.trouble)
            (tmp_path / "go").touch()
            rig.add(script("new", "true"))
            rig.until(lambda: "Unable to contact" in rig.run.held)
        finally:
            cluster.start()
        outcomes = rig.finish()
        assert (outcomes["old"].exit_code, outcomes["new"].exit_code) == (3, 0)


class TestSubmitting:
    def test_doctor_has_nothing_to_say(self, executor):
        assert not executor.check()

    def test_resources_and_directives_reach_the_scheduler(
        self, executor, bfabric, configure, cluster, tmp_path, monkeypatch
    ):
        monkeypatch.setenv("SBATCH_PARTITION", "nope")
        monkeypatch.setenv("SQUEUE_STATES", "PENDING")
        configure('[resources]\ncpus = 4\nmemory = "1G"\nflags = ["-L matlab"]')
        text = f"""#!/bin/bash
#SBATCH -J mine --requeue
#SBATCH -n 4 --mem-per-cpu=50 --gres=gpu:test:1  # don't ask for more
#SBATCH -t 10 -o {tmp_path}/logs/%x.%j.100%%.out
#PBS -q nope
scontrol show job $SLURM_JOB_ID >&2
#SBATCH -p nope
"""
        node = cluster.run("sinfo", "-h", "-p", "main", "-o", "%N").strip()
        parameters = {"partition": "urgent", "gpus": "2", "nodelist": node}
        run = bfabric.add_workunit([text], parameters=parameters)
        assert Submitter(executor=executor).run(run.submit_job.id).status == 0
        (log,) = (tmp_path / "logs").iterdir()
        shown = dict(word.partition("=")[::2] for word in log.read_text().split())
        assert log.name == f"{shown['JobName']}.{shown['JobId']}.100%.out"
        assert shown["JobName"].startswith(f"WU{run.workunit.id}-")
        assert shown["TresPerNode"].endswith("gpu:test:2")
        expected = {"NumCPUs": "4", "NumTasks": "4", "MinMemoryCPU": "50M", "Requeue": "0"}
        expected |= {"TimeLimit": "00:10:00", "Partition": "urgent", "ReqNodeList": node}
        assert expected.items() <= shown.items()
        assert shown["Licenses"].startswith("matlab")
        for option in ("--job-name=mine", "--requeue", "#PBS -q nope"):
            assert f'Dropped the option "{option}"' in run.submit_job.log

    def test_srun_and_module_work_in_the_clean_environment(
        self, executor, bfabric, configure, tmp_path, monkeypatch
    ):
        monkeypatch.setenv("LEAKED", "yes")
        monkeypatch.setenv("SLURM_JOB_ID", "999999")
        (tmp_path / "modules").mkdir()
        (tmp_path / "modules" / "tool").write_text(f"#%Module\nprepend-path PATH {tmp_path}\n")
        (tmp_path / "tool").write_text('#!/bin/sh\necho "task $SLURM_PROCID, ${LEAKED:-clean}"\n')
        (tmp_path / "tool").chmod(0o755)
        configure(f'[job]\nlogin_shell = true\nsetup = ["module use {tmp_path}/modules"]')
        run = bfabric.add_workunit(
            ["#!/bin/bash\n#SBATCH -n 2\nmodule load tool\nsrun tool\nfalse"]
        )
        Submitter(executor=executor).run(run.submit_job.id)
        assert "task 0, clean" in run.jobs[0].log
        assert "task 1, clean" in run.jobs[0].log

    @pytest.mark.parametrize(
        ("resources", "words"),
        [
            (Resources(queue="nope"), "Invalid partition name specified"),
            (Resources(memory="9999G"), "Requested node configuration is not available"),
            (Resources(flags=["--no-such-option"]), "unrecognized option"),
        ],
    )
    def test_refusal_has_sbatchs_own_words_and_is_not_retried(self, rig, resources, words):
        outcome = rig.finish(script("a", "true", resources=resources, retry=Retry(count=2)))["a"]
        assert (outcome.cause, len(rig["a"].attempts)) == (Cause.REFUSED, 1)
        assert words in outcome.detail

    @pytest.mark.parametrize(
        ("resources", "reason"),
        [
            (Resources(cpus=9999), "PartitionConfig"),
            (Resources(queue="urgent", time="2h"), "PartitionTimeLimit"),
        ],
    )
    def test_request_that_is_accepted_but_can_never_run_fails(self, rig, resources, reason):
        outcome = rig.finish(script("a", "true", resources=resources))["a"]
        assert outcome.cause is Cause.NOT_STARTED
        assert reason in outcome.detail

    def test_drained_partition_defers_the_job(self, rig, cluster):
        cluster.run("scontrol", "update", "partition=urgent", "state=drain")
        try:
            rig.add(script("a", "true", resources=Resources(queue="urgent")))
            rig.until(lambda: rig.run.held)
        finally:
            cluster.run("scontrol", "update", "partition=urgent", "state=up")
        assert "inactive or drain" in rig.run.held
        assert rig.finish()["a"].ok

    def test_job_waits_for_a_drained_node_and_shows_the_reason(self, rig, cluster):
        node = "nodename=" + cluster.run("sinfo", "-h", "-p", "main", "-o", "%N").strip()
        cluster.run("scontrol", "update", node, "state=drain", "reason=repair")
        try:
            rig.add(script("a", "true", resources=Resources(cpus=4)))
            rig.until(lambda: rig["a"].live and rig["a"].live.waiting)
        finally:
            cluster.run("scontrol", "update", node, "state=resume")
        assert rig.finish()["a"].ok
        assert len(rig["a"].attempts) == 1

    def test_work_dir_that_the_node_cannot_see_is_named(self, rig, cluster, eventually):
        rig.add(script("a", "true", resources=LATER))
        rig.until(lambda: rig["a"].live)
        attempt = rig["a"].live
        rig.executor.workspace.delete([attempt.name])
        cluster.run("scontrol", "update", f"job={attempt.native_id}", "starttime=now")
        eventually(lambda: rig.executor.poll([attempt])[attempt.id].phase is Phase.ENDED)
        status = rig.executor.poll([attempt])[attempt.id]
        assert status.cause is Cause.NOT_STARTED
        assert "work_dir" in status.reason

    def test_name_of_another_job_does_no_harm(self, rig, cluster):
        odd = ["sbatch", "--parsable", "-H", "-J", "a|b\n1|c|d", "-o", "/dev/null", "--wrap=true"]
        other = cluster.run(*odd).strip()
        assert rig.executor.poll(()) == {}
        cluster.run("scancel", other)


class TestEnds:
    def test_job_that_an_admin_cancels_is_cancelled(self, rig, cluster):
        attempt = running(rig, script("a", "trap 'exit 0' TERM\nsleep 90 &\nwait"))
        cluster.run("scancel", attempt.native_id)
        assert rig.finish()["a"].cause is Cause.CANCELLED

    def test_preempted_job_is_not_requeued(self, rig, tmp_path):
        whole_node = Resources(cpus=64)
        running(rig, script("low", f"echo ran >>{tmp_path}/runs; sleep 90", resources=whole_node))
        outcomes = rig.finish(script("high", "true", resources=Resources(queue="urgent")))
        assert outcomes["high"].ok
        assert outcomes["low"].cause is Cause.PREEMPTED
        assert (tmp_path / "runs").read_text() == "ran\n"

    def test_job_that_an_admin_requeues_runs_again_only_by_the_retry_policy(
        self, rig, cluster, tmp_path, eventually
    ):
        lines = (
            f"[ -e {tmp_path}/runs ] || pause=90; echo ran >>{tmp_path}/runs; sleep ${{pause:-0}}"
        )
        first = running(rig, script("a", lines, retry=Retry(count=1)))
        eventually((tmp_path / "runs").exists)
        cluster.run("scontrol", "update", f"job={first.native_id}", "requeue=1")
        cluster.run("scontrol", "requeue", first.native_id)
        assert rig.finish()["a"].ok
        assert first.outcome.cause is Cause.PREEMPTED
        assert (tmp_path / "runs").read_text() == "ran\nran\n"
        assert not cluster.run("squeue", "-h", "-t", "pending", "-n", first.name)

    def test_node_failure_is_named(self, rig, cluster):
        node = f"nodename={running(rig, script('a', 'sleep 90')).node.partition('.')[0]}"
        cluster.run("scontrol", "update", node, "state=down", "reason=fire")
        try:
            assert rig.finish()["a"].cause is Cause.NODE
        finally:
            cluster.run("scontrol", "update", node, "state=resume", check=False)

    def test_frozen_controller_fails_nothing_and_doubles_nothing(self, cluster, tmp_path):
        rig = Rig(Slurm(command_timeout=timedelta(seconds=1)), tmp_path / "state")
        cluster.signal("slurmctld.pid", signal.SIGSTOP)
        try:
            rig.add(script("a", f"echo ran >>{tmp_path}/runs"))
            rig.until(lambda: "gave no answer" in rig.run.trouble)
            assert not rig["a"].final
        finally:
            cluster.signal("slurmctld.pid", signal.SIGCONT)
        assert rig.finish()["a"].ok
        assert (tmp_path / "runs").read_text() == "ran\n"


class TestSmallCluster:
    @pytest.fixture
    def cluster(self, backend, eventually):
        extra = "MaxJobCount=6\nAccountingStorageEnforce=limits"
        cluster = backend("slurm", SLURM_TEST_MIN_JOB_AGE=2, SLURM_TEST_EXTRA=extra)
        if "capped" not in cluster.run("sacctmgr", "-n", "list", "account"):
            # On a new cluster, root's own account may submit nothing.
            add = ["sacctmgr", "-i", "add"]
            cluster.run(*add, "account", "lab,capped")
            cluster.run(*add, "user", "root", "account=lab", "DefaultAccount=lab")
            cluster.run(*add, "user", "root", "account=capped", "MaxSubmitJobs=2")
            eventually(lambda: "MaxSubmitJobs=2" in cluster.run("scontrol", "show", "assoc_mgr"))
        return cluster

    def test_accounts_submit_limit_defers_jobs(self, rig):
        line = '[ "$SLURM_JOB_ACCOUNT" = capped ]'
        outcomes = rig.finish(
            *(script(k, line, resources=Resources(account="capped")) for k in "abc")
        )
        assert "AssocMaxSubmitJobLimit" in (rig.state.run_folder("run") / "log").read_text()
        assert all(outcome.ok for outcome in outcomes.values())

    def test_full_cluster_defers_the_job_instead_of_blocking(self, rig, cluster, eventually):
        eventually(lambda: not cluster.run("squeue", "-h", "-t", "all"))
        filler = ["sbatch", "--parsable", "-H", "-o", "/dev/null", "--wrap=true"]
        fillers = [cluster.run(*filler).strip() for _ in range(5)]  # one below MaxJobCount
        rig.add(script("a", "true"))
        rig.until(lambda: rig.run.held)
        assert "sleeping and retrying" in rig.run.held
        cluster.run("scancel", *fillers)
        assert rig.finish()["a"].ok

    def test_jobs_that_squeue_has_forgotten_are_found_in_the_accounting(
        self, rig, cluster, eventually
    ):
        rig.add(script("done", "sleep 2", label="one"), script("killed", "sleep 90"))
        rig.add(*(script(key, "true", resources=LATER) for key in "ab"))
        rig.until(lambda: rig["killed"].state is JobState.RUNNING and rig["a"].live)
        cluster.run("scancel", rig["killed"].live.native_id, rig["a"].live.native_id.split("_")[0])
        eventually(lambda: not cluster.run("squeue", "-h", "-t", "all"))
        rig.restart()
        outcomes = rig.finish()
        assert outcomes.pop("done").ok
        assert {outcome.detail for outcome in outcomes.values()} == {"CANCELLED by 0"}
