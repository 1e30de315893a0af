from datetime import timedelta

from bfsubmit import Config, Submitter
from bfsubmit.execution import housekeeping
from bfsubmit.execution.state import State
from bfsubmit.testing import FakeClock


def test_old_finished_runs_go_with_their_folders_and_unfinished_ones_stay(bfabric, fake_executor):
    submitter = Submitter(executor=fake_executor)
    finished, unfinished = (bfabric.add_workunit(["#!/bin/sh\n"]) for _ in range(2))
    for run in (finished, unfinished):
        submitter.run(run.submit_job.id)
    site, clock = submitter.site(), FakeClock(patience=1e9)
    state, kept = State(Config.load().state_path), site.run_id(unfinished.workunit.id)
    state.post(kept, site.scope, {"cancel": None, "reason": "test"})

    clock.sleep(29 * 86400)
    housekeeping.sweep(state, timedelta(days=30), clock)
    assert len(list(state.run_folder("").iterdir())) == 2

    clock.sleep(2 * 86400)
    housekeeping.sweep(state, timedelta(days=30), clock)
    assert [folder.name for folder in state.run_folder("").iterdir()] == [kept]
    assert len(fake_executor.workspace.names("")) == 2  # the markers, and the kept run's folder

    assert submitter.run(finished.submit_job.id).message.endswith("is done already.")
    assert len(fake_executor.jobs) == 2


def test_run_that_is_removed_at_once_still_gives_its_exit_status(bfabric, fake_executor, configure):
    configure('keep = "0s"')
    fake_executor.play(3)
    run = bfabric.add_workunit(["#!/bin/sh\n"])
    assert Submitter(executor=fake_executor).run(run.submit_job.id).status == 1
    assert not list(Config.load().state_path.glob("runs/*"))
