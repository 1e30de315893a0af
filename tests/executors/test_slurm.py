"""What the real Slurm cannot be made to show, on stand-in commands."""

import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from bfsubmit import Cause, Resources
from bfsubmit.errors import Unavailable
from bfsubmit.execution.entry import JobState
from bfsubmit.executors import Phase, Slurm
from bfsubmit.testing import script
from tests.executors.canned import Canned

DISABLED = "Slurm accounting storage is disabled"
FAILED = "sbatch: error: Batch job submission failed: "
TIMED_OUT = FAILED + "Socket timed out on send/recv operation"
POLICY = FAILED + (
    "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)


@pytest.fixture
def slurm(stand_in, tmp_path):
    slurm = Canned(Slurm(), stand_in, tmp_path / "state")
    slurm.says("sbatch", "41")
    slurm.says("scontrol", "MaxArraySize            = 1001")
    for command in ("squeue", "sacct", "scancel"):
        slurm.says(command)
    return slurm


def row(attempt, state, *, task=41, status="0:0", restarts=0, partition="main", reason="None"):
    return f"{task}|{state}|{status}|{restarts}|node1|{partition}|{reason}|{attempt.name}"


def finishes(slurm, attempt):
    slurm.execute("sbatch")
    slurm.says("squeue", row(attempt, "COMPLETED"))
    return slurm.outcome().ok


def test_one_job_costs_one_command_to_submit_and_one_to_conclude(slurm):
    assert finishes(slurm, slurm.submit())
    counts = [len(slurm.calls(command)) for command in ("scontrol", "sbatch", "squeue", "sacct")]
    assert counts == [0, 1, 1, 0]
    assert slurm.rig.clock.elapsed < 1


def test_thousand_jobs_are_one_submission_and_one_listing(slurm):
    slurm.rig.add(*(script(str(n), "true") for n in range(1000)))
    slurm.rig.supervisor.step()
    attempts = [entry.live for entry in slurm.rig.run.entries.values()]
    slurm.says("squeue", "\n".join(row(a, "PENDING", task=a.native_id) for a in attempts))
    assert len(slurm.rig.executor.poll(attempts)) == 1000
    assert [len(slurm.calls(command)) for command in ("sbatch", "squeue", "sacct")] == [1, 1, 0]


@pytest.mark.parametrize(
    ("config", "size"),
    [
        ("MaxArraySize = 1001", 1000),
        ("MaxArraySize = 0", 1),
        ("MaxArraySize = 4000001\nSchedulerParameters = defer,max_array_tasks=50", 50),
    ],
)
def test_array_size_is_the_clusters(slurm, config, size):
    slurm.says("scontrol", config)
    assert Slurm().max_batch == size


def test_id_is_found_amid_noise(slurm):
    slurm.says("sbatch", "You have used 97\n41;cluster2\n3 days until the outage", "sbatch: note 7")
    assert slurm.submit().native_id == "41"


def test_commands_get_the_configurations_place_and_no_other_variable(slurm, monkeypatch):
    for name in ("SLURM_CONF", "SLURM_JOB_ID", "SBATCH_PARTITION", "SLURM_JWT"):
        monkeypatch.setenv(name, "/dev/null")
    slurm.says("sbatch", "41", then="env >$NOTES/environment")
    slurm.submit()
    lines = (slurm.notes / "environment").read_text().splitlines()
    assert [line for line in lines if line.startswith(("SLURM", "SBATCH"))] == [
        "SLURM_CONF=/dev/null"
    ]


@pytest.mark.parametrize(
    "answer",
    [
        {"err": TIMED_OUT, "status": 1},
        {"err": FAILED + "Unexpected missing socket error", "status": 1},
        {"then": "kill -s KILL $$"},
        {"out": "no id"},
    ],
)
def test_job_that_was_queued_despite_an_unclear_answer_is_adopted(slurm, answer):
    slurm.says("sbatch", **answer)
    attempt = slurm.submit()
    slurm.says("squeue", row(attempt, "PENDING"))
    slurm.rig.idle(200)
    assert (attempt.accepted, attempt.native_id) == (True, "41")
    assert finishes(slurm, attempt)
    assert len(slurm.calls("sbatch")) == 1


def test_job_that_was_not_queued_is_submitted_again_and_runs_once(slurm, tmp_path):
    slurm.says("sbatch", err=TIMED_OUT, status=1)
    slurm.submit(f"echo ran >>{tmp_path}/runs")
    (slurm.notes / "sbatch.input").rename(slurm.notes / "straggler.input")
    slurm.says("sbatch", "42")
    slurm.rig.until(lambda: slurm.rig["a"].attempts[-1].accepted)
    slurm.execute("straggler")
    assert not (tmp_path / "runs").exists()
    assert finishes(slurm, slurm.rig["a"].live)
    assert (tmp_path / "runs").read_text() == "ran\n"


@pytest.mark.parametrize(
    "answer",
    [
        {"err": f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}"},
        {"err": f"sbatch: error: AssocGrpSubmitJobsLimit\n{POLICY}"},
        {"err": FAILED + "Unable to contact slurm controller (connect failure)"},
        {"err": FAILED + "Rate limit exceeded, please retry later"},
        {
            "err": "sbatch: error: Slurm job queue full, sleeping and retrying",
            "then": "exec sleep 99",
        },
    ],
)
def test_no_room_defers_for_as_long_as_it_takes(slurm, answer):
    slurm.says("sbatch", status=1, **answer)
    slurm.rig.add(script("a", "true"))
    slurm.rig.until(lambda: len(slurm.calls("sbatch")) > 25)
    assert answer["err"].splitlines()[0] in slurm.rig.run.held
    slurm.says("sbatch", "41")
    slurm.rig.until(lambda: slurm.rig["a"].live)
    assert finishes(slurm, slurm.rig["a"].live)


def test_limit_on_the_size_of_a_job_refuses_it(slurm):
    slurm.says("sbatch", err=f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}", status=1)
    slurm.submit()
    assert slurm.outcome().cause is Cause.REFUSED
    assert "QOSMaxWallDurationPerJobLimit" in slurm.outcome().detail


def test_failing_squeue_ends_no_job(slurm):
    attempt = slurm.submit()
    slurm.says("squeue", err="slurm_load_jobs error: Unable to contact slurm controller", status=1)
    slurm.rig.until(lambda: len(slurm.calls("squeue")) > 10)
    assert slurm.rig["a"].live is attempt
    assert "Unable to contact" in slurm.rig.run.trouble
    assert finishes(slurm, attempt)


def test_hung_squeue_is_ended(slurm):
    slurm.says("squeue", then="exec sleep 300")
    with pytest.raises(Unavailable, match="squeue gave no answer"):
        Slurm(command_timeout=timedelta(seconds=0.2)).poll(())


def test_row_that_cannot_be_read_is_not_taken_for_an_absence(slurm):
    attempt = slurm.submit()
    slurm.says("squeue", f"41|RUNNING|?|{attempt.name}")
    slurm.rig.idle(400)
    assert slurm.rig["a"].live is attempt
    assert "cannot be read" in slurm.rig.run.trouble


@pytest.mark.parametrize(
    "state",
    [
        "CONFIGURING",
        "SUSPENDED",
        "COMPLETING",
        "STAGE_OUT",
        "EXPEDITING",
        "RESV_DEL_HOLD",
        "BRAND_NEW",
    ],
)
def test_live_states_are_not_final_and_an_unknown_one_is_logged_once(slurm, state, caplog):
    attempt = slurm.submit()
    slurm.says("squeue", f"Welcome | to | the cluster\n{row(attempt, state)}")
    slurm.rig.idle(200)
    assert slurm.rig["a"].live is attempt
    assert caplog.text.count(state) == (state == "BRAND_NEW")


def test_job_that_fits_one_of_its_partitions_stays_queued(slurm):
    attempt = slurm.submit()
    slurm.says("squeue", row(attempt, "PENDING", partition="a,b", reason="PartitionTimeLimit"))
    slurm.rig.idle(200)
    assert (slurm.rig["a"].live, attempt.waiting) == (attempt, "PartitionTimeLimit")


@pytest.mark.parametrize("code", [0, 3])
def test_purged_job_has_its_own_result_at_once_where_there_is_no_accounting(slurm, code):
    slurm.says("sacct", err=DISABLED, status=1)
    slurm.submit(f"exit {code}")
    slurm.execute("sbatch")
    assert (slurm.outcome().exit_code, slurm.outcome().ok) == (code, not code)
    assert slurm.rig.clock.elapsed < 1


@pytest.mark.parametrize(
    ("state", "reason"), [("OUT_OF_MEMORY", "OutOfMemory"), ("COMPLETING", "OutOfMemory")]
)
def test_memory_kill_overturns_an_exit_status_of_0(slurm, state, reason):
    attempt = slurm.submit()
    slurm.execute("sbatch")
    slurm.says("squeue", row(attempt, "RUNNING"))
    slurm.rig.idle(20)
    slurm.says("squeue", row(attempt, state, status=253, reason=reason))
    assert (slurm.outcome().cause, slurm.outcome().exit_code) == (Cause.MEMORY, 0)


@pytest.mark.parametrize(
    ("state", "before_23_02", "since", "cause"),
    [
        ("COMPLETED", "0", "0:0", None),
        ("FAILED", "256", "1:0", None),
        ("FAILED", "9", "0:9", Cause.KILLED),
        ("FAILED", "4021", "0:53", Cause.NOT_STARTED),
        ("OUT_OF_MEMORY", "253", "0:125", Cause.MEMORY),
        ("CANCELLED", "-2", "", Cause.CANCELLED),
    ],
)
def test_exit_code_is_read_as_each_release_prints_it(slurm, state, before_23_02, since, cause):
    attempt = slurm.submit()
    for status in (before_23_02, since):
        slurm.says("squeue", row(attempt, state, status=status))
        found = slurm.rig.executor.poll([attempt])[attempt.id]
        assert (found.phase, found.cause) == (Phase.ENDED, cause)


@pytest.mark.parametrize("kind", ["memory", "virtual memory"])
def test_memory_kill_with_no_cgroup_is_read_from_slurms_log(slurm, kind):
    attempt = slurm.submit()
    said = f"error: StepId=41.batch exceeded {kind} limit (9 > 8), being killed"
    slurm.rig.executor.workspace.write({f"{attempt.id}/slurm.log": said.encode()})
    slurm.says("squeue", row(attempt, "FAILED", status="0:9"))
    assert slurm.rig.executor.poll([attempt])[attempt.id].cause is Cause.MEMORY


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("COMPLETED|0:0", Cause.SUCCESS),
        ("OUT_OF_MEMORY|0:125", Cause.MEMORY),
        ("OUT_OF_ME+|0:125", Cause.MEMORY),
        ("CANCELLED by 1001|0:0", Cause.CANCELLED),
        ("CANCELLED+|0:0", Cause.CANCELLED),
        ("TIMEOUT|0:0", Cause.TIME),
        ("NODE_FAIL|0:0", Cause.NODE),
        ("NODE_FAIL|", Cause.NODE),
        ("PREEMPTED|0:0", Cause.PREEMPTED),
        ("FAILED|0:9", Cause.KILLED),
    ],
)
def test_verdict_on_a_purged_job_is_awaited_while_the_accounting_is_down(slurm, columns, cause):
    attempt = slurm.submit()
    slurm.execute("sbatch")
    slurm.says("sacct", err="sacct: error: Problem talking to the database", status=1)
    slurm.rig.idle(20)
    slurm.says("sacct", f"41|RUNNING|0:0|node1|{attempt.name}")
    slurm.rig.idle(20)
    slurm.says("sacct", f"41|{columns}|node1|{attempt.name}")
    assert slurm.outcome().cause is cause


def test_purged_job_whose_id_was_never_stored_is_looked_up_by_name(slurm):
    slurm.says("sbatch", err=TIMED_OUT, status=1)
    attempt = slurm.submit()
    slurm.execute("sbatch")
    slurm.says("sacct", f"41|OUT_OF_MEMORY|0:125|node1|{attempt.name}")
    assert slurm.outcome().cause is Cause.MEMORY
    assert f"--name {attempt.name}" in slurm.calls("sacct")[0]


def test_old_job_with_the_same_id_is_ignored(slurm):
    slurm.says("sacct", "41|TIMEOUT|0:0|node1|older")
    slurm.says("squeue", "41|TIMEOUT|0|0|node1|main|TimeLimit|older")
    attempt = slurm.submit()
    slurm.rig.idle(60)
    assert finishes(slurm, attempt)


def test_cancelled_rest_of_an_array_does_not_overturn_its_first_task(slurm):
    slurm.rig.add(script("a", "true"), script("b", "true"))
    slurm.rig.supervisor.step()
    slurm.execute("sbatch", SLURM_ARRAY_TASK_ID="1")
    attempt = slurm.rig["a"].live
    slurm.says("squeue", f"{row(attempt, 'CANCELLED')}\n{row(attempt, 'COMPLETED', task='41_1')}")
    outcomes = slurm.rig.finish()
    assert (outcomes["a"].cause, outcomes["b"].cause) == (Cause.SUCCESS, Cause.CANCELLED)


@pytest.mark.parametrize(
    ("state", "status", "cancels"), [("PENDING", 0, ["41"]), ("FAILED", 256, [])]
)
def test_requeued_job_runs_once_and_fails_as_preempted(slurm, tmp_path, state, status, cancels):
    attempt = slurm.submit(f"echo ran >>{tmp_path}/runs; kill $PPID $$")
    slurm.execute("sbatch")
    slurm.execute("sbatch")
    slurm.says("squeue", row(attempt, state, status=status, restarts=1))
    assert (slurm.outcome().cause, slurm.outcome().exit_code) == (Cause.PREEMPTED, 143)
    assert (tmp_path / "runs").read_text() == "ran\n"
    assert slurm.calls("scancel") == cancels


def test_completed_job_waits_for_its_record_on_a_slow_disk(slurm):
    attempt = slurm.submit()
    slurm.says("squeue", row(attempt, "COMPLETED"))
    slurm.rig.idle(40)
    assert slurm.rig["a"].state is JobState.QUEUED
    assert finishes(slurm, attempt)


@pytest.mark.parametrize("listed", [True, False])
def test_job_that_leaves_no_record_is_lost_whatever_slurm_says(slurm, listed):
    slurm.says("sacct", err=DISABLED, status=1)
    attempt = slurm.submit(resources=Resources(time="1h"))
    slurm.says("squeue", row(attempt, "COMPLETED") if listed else "")
    assert slurm.outcome().cause is Cause.LOST


def test_hung_sbatch_is_ended_and_named(stand_in, tmp_path, eventually):
    slurm = Canned(Slurm(command_timeout=timedelta(seconds=2)), stand_in, tmp_path / "state")
    slurm.says("squeue", status=1)
    slurm.says("sbatch", then="echo $$ >$NOTES/pid; exec sleep 300")
    assert not slurm.submit().accepted
    assert "sbatch gave no answer" in (slurm.rig.state.run_folder("run") / "log").read_text()
    command = Path("/proc", (slurm.notes / "pid").read_text().strip(), "cmdline")
    eventually(lambda: not subprocess.run(["cat", command], capture_output=True).stdout)
