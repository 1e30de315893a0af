"""The supervisor on a fake back end and a fake clock, with both kinds of workspace."""

import errno
from datetime import timedelta

import attrs
import pytest

from bfsubmit import Cause, Resources
from bfsubmit.execution import journal
from bfsubmit.execution.entry import JobState
from bfsubmit.execution.executor import Deferred, Phase, Refused, Status, Unclear
from bfsubmit.execution.job import Retry
from bfsubmit.testing import HANG, FakeExecutor, Rig, script


@pytest.fixture(params=["memory", "folder"])
def make_rig(request, tmp_path, fake_clock):
    def make(kind=FakeExecutor, **options):
        work_dir = tmp_path / "work" if request.param == "folder" else None
        executor = kind(work_dir=work_dir, **options)
        return Rig(executor, tmp_path / "state", clock=fake_clock, patience=3600)

    return make


@pytest.fixture
def rig(make_rig):
    return make_rig()


def job(key="a", **fields):
    return script(key, "true", **fields)


def held(rig, *jobs):
    """Submit jobs that stay queued until the test moves them."""
    rig.executor.back_end.manual = True
    rig.add(*jobs or [job()])
    rig.until(lambda: rig.executor.tasks)
    return rig.executor.tasks


def runs(rig):
    return [task.job.key for task in rig.executor.tasks if task.ran]


def test_like_jobs_go_as_one_submission(rig):
    rig.finish(job("a"), job("big", resources=Resources(cpus=8)), job("b"))
    batches = [[job.key for job in s.jobs] for s in rig.executor.back_end.submissions]
    assert batches == [["a", "b"], ["big"]]


def test_adding_a_known_key_changes_nothing(rig):
    rig.finish(job())
    rig.finish(job())
    assert runs(rig) == ["a"]


def test_name_is_legal_and_unique_whatever_the_label(rig):
    rig.finish(job("a", label="2 runs/ä:b@c*"))
    rig.finish(job("b", label="2 runs/ä:b@c*"))
    first, second = (submission.name for submission in rig.executor.back_end.submissions)
    assert first != second
    assert first.startswith("job2-runs-b-c-")


@pytest.mark.parametrize("queued", [True, False])
def test_unclear_submit_runs_the_job_once(rig, queued):
    rig.executor.back_end.replies.append((Unclear("Socket timed out"), queued))
    assert rig.finish(job())["a"].ok
    assert runs(rig) == ["a"]
    assert len(rig.executor.back_end.submissions) == (1 if queued else 2)


def test_job_that_turns_up_after_it_was_given_up_does_not_run(rig):
    rig.executor.back_end.replies.append((Unclear("timed out"), True))
    (ghost,) = held(rig)
    ghost.status = None
    rig.until(lambda: len(rig.executor.tasks) == 2)
    ghost.start()
    rig.executor.tasks[1].finish()
    assert rig.finish()["a"].ok
    assert runs(rig) == ["a"]


@attrs.frozen(kw_only=True, slots=False)
class Sandboxed(FakeExecutor):
    shares_claims = False


def test_unclear_submit_with_no_shared_claim_fails_as_unknown(make_rig):
    rig = make_rig(Sandboxed)
    rig.executor.back_end.replies.append((Unclear("timed out"), False))
    assert rig.finish(job(retry=Retry(count=3)))["a"].cause is Cause.UNKNOWN
    assert len(rig.executor.back_end.submissions) == 1


def test_refusal_is_final(rig):
    rig.executor.back_end.replies.append((Refused("unknown queue"), False))
    outcome = rig.finish(job(retry=Retry(count=3)))["a"]
    assert (outcome.cause, outcome.detail) == (Cause.REFUSED, "fake refused it: unknown queue")


@pytest.mark.parametrize("reply", [Refused("misread"), Deferred("misread")])
def test_job_that_ran_despite_a_no_gets_its_true_result(rig, reply):
    rig.executor.back_end.replies.append((reply, True))
    assert rig.finish(job())["a"].ok
    assert runs(rig) == ["a"]


def test_deferred_array_is_halved_until_it_fits(rig):
    rig.executor.back_end.replies.extend([(Deferred("submit limit"), False)] * 2)
    rig.add(*(job(str(number)) for number in range(8)))
    rig.until(lambda: rig.run.held)
    assert "submit limit" in rig.run.held
    assert all(outcome.ok for outcome in rig.finish().values())
    assert [s.size for s in rig.executor.back_end.submissions][:3] == [8, 4, 2]
    assert len(runs(rig)) == 8
    assert not rig.run.held


def test_outage_of_any_length_fails_nothing(rig):
    (task,) = held(rig)
    task.start()
    rig.executor.back_end.down = True
    rig.add(job("later"))
    rig.idle(3000)
    assert not any(entry.final for entry in rig.run.entries.values())
    assert "is down" in rig.run.trouble
    rig.executor.back_end.down = rig.executor.back_end.manual = False
    task.finish(3)
    outcomes = rig.finish()
    assert (outcomes["a"].exit_code, outcomes["later"].exit_code) == (3, 0)


def test_result_arrives_while_the_scheduler_is_down(rig):
    (task,) = held(rig)
    rig.executor.back_end.down = True
    task.finish()
    assert rig.finish()["a"].ok


def test_record_that_shows_up_late_and_empty_still_counts(rig):
    (task,) = held(rig)
    task.status = None
    rig.idle(40)
    rig.executor.workspace.write({f"{task.id}/claim": b"", f"{task.id}/exit": b""})
    rig.idle(20)
    rig.executor.workspace.write({f"{task.id}/exit": b"exit=0 stopped=\n"})
    assert rig.finish()["a"].ok
    assert len(rig["a"].attempts) == 1


def test_job_that_vanishes_after_its_start_is_lost_and_not_run_again(rig, fake_clock):
    rig.executor.play(Cause.LOST)
    assert rig.finish(job())["a"].cause is Cause.LOST
    assert fake_clock.elapsed >= rig.executor.grace.total_seconds()
    assert runs(rig) == ["a"]


def test_job_that_never_starts_is_tried_three_times_and_then_lost(rig):
    held(rig)
    for number in range(3):
        rig.until(lambda: len(rig.executor.tasks) > number)  # noqa: B023
        rig.executor.tasks[-1].status = None
    outcome = rig.finish()["a"]
    assert (outcome.cause, outcome.never_started, len(rig.executor.tasks)) == (Cause.LOST, True, 3)


def test_wiped_workspace_is_no_proof_that_the_job_never_started(rig):
    (task,) = held(rig)
    task.finish()
    rig.executor.workspace.remove([task.id.partition("/")[0]])
    assert rig.finish()["a"].cause is Cause.LOST
    assert runs(rig) == ["a"]


def test_memory_kill_overturns_an_exit_status_of_0_even_after_an_outage(make_rig):
    rig = make_rig(overturns=True)
    (task,) = held(rig)
    task.finish(0)
    task.status = Status(Phase.ENDED, cause=Cause.MEMORY)
    rig.executor.back_end.down = True
    rig.idle(1000)
    rig.executor.back_end.down = False
    assert rig.finish()["a"].cause is Cause.MEMORY


def test_record_of_a_purged_job_stands(make_rig):
    rig = make_rig(overturns=True)
    (task,) = held(rig)
    task.finish(0)
    task.status = None
    assert rig.finish()["a"].ok


def test_back_ends_word_alone_is_never_success(rig):
    (task,) = held(rig)
    task.start()
    task.status = Status(Phase.ENDED)
    assert rig.finish()["a"].cause is Cause.LOST


def test_requeued_job_is_no_success_even_if_its_command_exited_with_0(make_rig):
    rig = make_rig(overturns=True)
    (task,) = held(rig)
    task.finish(0)
    task.status = Status(Phase.STUCK, cause=Cause.PREEMPTED)
    assert rig.finish()["a"].cause is Cause.PREEMPTED


def test_requeued_job_runs_once_and_is_taken_out_of_the_queue(make_rig):
    rig = make_rig(overturns=True)
    (task,) = held(rig)
    task.finish(143)
    task.status = Status(Phase.QUEUED)
    assert rig.finish()["a"].exit_code == 143
    assert not task.live


@pytest.mark.parametrize(
    ("count", "endings", "ok"), [(0, [1], False), (2, [1, 1, 1], False), (2, [1, 0], True)]
)
def test_attempts_are_count_plus_one(rig, count, endings, ok):
    for number, ending in enumerate(endings):
        rig.executor.play(ending, output=f"try {number}")
    assert rig.finish(job(retry=Retry(count=count)))["a"].ok is ok
    assert len(runs(rig)) == len(endings)
    assert "try 0" in rig["a"].attempts[0].outcome.tail


def test_false_start_does_not_use_up_a_retry(rig):
    rig.executor.play(Cause.NOT_STARTED, 1, 0)
    assert rig.finish(job(retry=Retry(count=1)))["a"].ok


def test_memory_and_time_grow_up_to_their_ceilings(rig):
    rig.executor.play(Cause.MEMORY, Cause.MEMORY, Cause.TIME, 0)
    retry = Retry(count=3, memory_factor=2, time_factor=3, max_memory="10G", max_time="2h")
    rig.finish(job(resources=Resources(memory="4G", time="1h"), retry=retry))
    asked = [
        (j.resources.memory / 2**30, j.resources.time / timedelta(hours=1))
        for j in rig.executor.jobs
    ]
    assert asked == [(4, 1), (8, 1), (10, 1), (10, 2)]


def test_wait_ends_at_its_limit_with_the_queues_reason(rig, fake_clock):
    (task,) = held(rig, job(retry=Retry(count=1, max_wait="10min")))
    task.status = Status(Phase.QUEUED, reason="Priority")
    rig.until(lambda: rig["a"].live.waiting == "Priority")
    outcome = rig.finish()["a"]
    assert (outcome.cause, outcome.detail) == (Cause.WAITED, "still queued after 10min (Priority)")
    assert 600 <= fake_clock.elapsed < 700
    assert not task.live


def test_wait_limit_spares_a_running_job(rig):
    (task,) = held(rig, job(retry=Retry(max_wait="1min")))
    task.start()
    rig.idle(300)
    task.finish()
    assert rig.finish()["a"].ok


def test_wait_for_an_earlier_stage_or_a_slot_does_not_count(make_rig):
    rig, retry = make_rig(max_running=1), Retry(max_wait="1min")
    rig.executor.back_end.replies.append((Deferred("busy for a moment"), False))
    tasks = held(rig, job("a"), job("b", retry=retry), job("c", retry=retry, stage=1))
    for number in range(3):
        rig.idle(30)
        tasks[number].start()
        rig.idle(300)
        tasks[number].finish()
    assert all(outcome.ok for outcome in rig.finish().values())


def test_wait_limit_also_ends_a_job_that_the_back_end_never_takes(rig):
    rig.executor.back_end.replies.extend([(Deferred("drained"), False)] * 100)
    outcome = rig.finish(job(retry=Retry(max_wait="5min")))["a"]
    assert outcome.cause is Cause.WAITED
    assert "drained" in outcome.detail


def test_cancel_survives_a_restart_and_is_never_retried(rig):
    running, queued = held(rig, job("a", retry=Retry(count=2)), job("b"), job("c", stage=1))
    running.start()
    rig.cancel()
    rig.restart()
    assert {outcome.cause for outcome in rig.finish().values()} == {Cause.CANCELLED}
    assert not running.live
    assert not queued.live
    assert runs(rig) == ["a"]


def test_cancel_that_comes_too_late_keeps_the_success(rig):
    (task,) = held(rig)
    task.finish()
    rig.cancel()
    assert rig.finish()["a"].ok


def test_stage_waits_for_all_earlier_jobs_and_a_failure_skips_the_rest(rig):
    jobs = [job("a"), job("b"), job("c", stage=1), job("d", stage=2), job("e", stage=3)]
    a, b = held(rig, *jobs)
    a.finish()
    rig.idle(60)
    assert rig["c"].state is JobState.PENDING
    b.finish()
    rig.until(lambda: rig["c"].live)
    rig.executor.tasks[-1].finish(1)
    outcomes = rig.finish()
    assert [outcomes[key].cause for key in "cde"] == [Cause.EXIT, Cause.SKIPPED, Cause.SKIPPED]


def test_max_running_holds_across_supervisors_and_while_one_is_dead(make_rig, fake_clock):
    first = make_rig(max_running=2)
    tasks = held(first, job("a"), job("b"))
    second = Rig(first.executor, first.state.root, clock=fake_clock, run_id="other")
    second.add(job("c"), job("d"))
    second.idle(60)
    assert len(tasks) == 2
    assert "max_running is 2" in second.run.held
    tasks[0].finish()
    first.restart()
    first.idle(5)
    second.idle(5)
    assert [task.job.key for task in tasks] == ["a", "b", "c"]


def test_pause_holds_new_submissions(rig):
    rig.state.pause("new disks")
    rig.add(job())
    rig.idle(60)
    assert (rig.executor.jobs, rig.run.held) == ([], "Submissions are paused: new disks")
    rig.state.unpause()
    assert rig.finish()["a"].ok


def test_full_disk_delays_but_loses_nothing(rig, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (task,) = held(rig)
    rig.add(job("b"))
    with monkeypatch.context() as patch:
        patch.setattr(journal, "_write_at", full)
        task.finish(3)
        rig.idle(120)
    assert runs(rig) == ["a"]
    rig.executor.back_end.manual = False
    assert [outcome.exit_code for outcome in rig.finish().values()] == [3, 0]
    assert runs(rig) == ["a", "b"]


def test_quiet_jobs_are_listed_seldom_and_together(rig):
    rig.executor.play(*[HANG] * 50)
    rig.add(*(job(str(number)) for number in range(50)))
    rig.idle(600)
    assert rig.executor.back_end.polls <= 600 / 30 + 6


def test_fault_in_a_plug_in_fails_the_job_and_leaves_its_traceback(rig, monkeypatch):
    monkeypatch.setattr(FakeExecutor, "submit", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in rig.finish(job())["a"].detail
    assert "Traceback" in (rig.run.folder / "log").read_text()
