"""One bad run never stops the others."""

import pytest

from bfsubmit.testing import HANG, FakeExecutor
from tests.flow import OK, finish_all, killed_after, statuses

ERROR = "<errorreport>Unexpected failure</errorreport>"
WELL = (["done"], "done", "AVAILABLE")


@pytest.fixture
def fake_executor(tmp_path):
    return FakeExecutor(work_dir=tmp_path / "work", max_running=2)


@pytest.fixture
def abandoned(bfabric, submit, fake_executor, fake_clock):
    def start():
        run = bfabric.add_workunit([OK])
        fake_executor.play(HANG)
        with killed_after(fake_clock, 5):
            submit(run)
        return run

    return start


@pytest.fixture
def watch(make_submitter, fake_clock):
    def for_a_while():
        with killed_after(fake_clock, 300):
            make_submitter().watch()

    return for_a_while


def test_workunit_that_cannot_be_read(bfabric, abandoned, watch, fake_executor):
    good = abandoned()
    bfabric.answer(ERROR, count=999, matching="<fulldetails>")
    abandoned()
    finish_all(fake_executor)
    watch()
    assert statuses(good) == WELL


def test_workunit_that_spoils_the_whole_request(bfabric, abandoned, watch, fake_executor):
    bad, good = abandoned(), abandoned()
    bfabric.answer(ERROR, count=999, matching=f"<workunit><id>{bad.workunit.id}</id>")
    finish_all(fake_executor)
    watch()
    assert statuses(good) == WELL


def test_log_that_cannot_be_read(abandoned, watch, fake_executor, tmp_path):
    bad, good = abandoned(), abandoned()
    log = tmp_path / "work" / fake_executor.tasks[0].id / "stdout"
    log.symlink_to(log)
    fake_executor.tasks[0].finish(3)
    fake_executor.tasks[1].finish(0)
    watch()
    assert statuses(good) == WELL
    assert "its output cannot be read" in bad.jobs[0].log


def test_damaged_journals_give_up_their_slots_and_are_healed_seldom(
    bfabric, abandoned, make_submitter, fake_executor, fake_clock
):
    for _ in range(2):
        abandoned()
    for journal in make_submitter().site().state.root.glob("runs/*/journal.jsonl"):
        journal.write_bytes(b"?" + journal.read_bytes())
    good, healers = bfabric.add_workunit([OK]), []
    fake_executor.play(HANG)
    fake_clock.after(600, lambda: finish_all(fake_executor))
    make_submitter().run(
        good.submit_job.id, heal=lambda: healers.append(make_submitter().watch(until_idle=True))
    )
    assert statuses(good) == WELL
    assert len(healers) < 10
