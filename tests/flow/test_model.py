"""Any story of a workunit, with a crash at any journal write or outside call, ends truthfully."""

import contextlib
import itertools
import os
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import attrs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bfsubmit import Cause, Client, Config, Submitter
from bfsubmit.bfabric.soap import Soap
from bfsubmit.execution.executor import Deferred, Phase, Unclear
from bfsubmit.execution.journal import Journal
from bfsubmit.execution.state import Owner, State
from bfsubmit.testing import FakeClock, FakeExecutor, MemoryWorkspace
from tests.flow import OK

EFFECTS = {
    Journal: ("append", "store"),
    Soap: ("_post",),
    FakeExecutor: ("submit", "poll", "cancel"),
    MemoryWorkspace: ("put", "take_markers", "withdraw"),
    State: ("post", "alias"),
    Owner: ("acquire", "drop", "finish"),
    Path: ("unlink",),
}


class Crash(BaseException):
    pass


@attrs.frozen
class Story:
    endings: list
    """What happens to the attempts, in the order in which the back end gets to them."""
    jobs: int = 2
    existing: int = 1
    retries: int = 0
    in_order: bool = False
    cap: int | None = None
    overturns: bool = False
    replies: list = ()
    lost_replies: int = 0
    outage: int | None = None
    cancel: int | None = None
    resubmit: bool = False


class World:
    def __init__(self, bfabric, client, story, crashes):
        self.bfabric, self.client, self.story, self.crashes = bfabric, client, story, crashes
        self.clock = FakeClock()
        self.executor = FakeExecutor(max_running=story.cap, overturns=story.overturns)
        self.executor.back_end.manual = True
        self.executor.back_end.replies.extend(story.replies)
        self.endings = itertools.chain(story.endings, itertools.repeat(0))
        self.run = bfabric.add_workunit([OK] * story.jobs, jobs_per_executable=story.existing)
        self.points, self.outside, self.peak = 0, False, 0

    def point(self):
        self.points += not self.outside
        if not self.outside and self.points in self.crashes:
            raise Crash

    def crashing(self, original):
        def effect(*args, **kwargs):
            self.point()
            result = original(*args, **kwargs)
            self.point()
            return result

        return effect

    def advance(self):
        """The back end moves each task on by one step, whether or not anybody watches."""
        live = [task for task in self.executor.tasks if task.live]
        self.peak = max(self.peak, sum(task.ran for task in live))
        for task in live:
            if task.status.phase is Phase.QUEUED:
                task.start()
            elif task.status.phase is Phase.RUNNING:
                task.finish(next(self.endings))
        self.clock.after(1, self.advance)

    def submitter(self):
        story = self.story
        config = Config.from_dict(
            {"retry": {"count": story.retries}, "job": {"in_order": story.in_order}}
        )
        return Submitter(
            client=self.client, executor=self.executor, config=config, clock=self.clock
        )

    def cancel(self):
        site, self.outside = self.submitter().site(), True
        if site.state.holder(run_id := site.run_id(self.run.workunit.id)):
            site.state.post(run_id, site.scope, {"cancel": None, "reason": "the test says so"})
        self.outside = False

    def see_through(self, job):
        """After a crash `-j` and the watcher take turns, as they might in life."""
        for life in itertools.count():
            with contextlib.suppress(Crash):
                if life % 2 == 0:
                    self.submitter().run(job.id)
                self.submitter().watch(until_idle=True)
                if life % 2 == 0:
                    return
            self.clock.sleep(life % 3)

    def play(self):
        story, clock = self.story, self.clock
        clock.after(1, self.advance)
        self.bfabric.server.mishaps.clear()
        self.bfabric.lose_replies(story.lost_replies, matching="save")
        if story.outage is not None:
            clock.after(story.outage, self.bfabric.go_down)
            clock.after(story.outage + 8, self.bfabric.come_back)
        if story.cancel is not None:
            clock.after(story.cancel, self.cancel)
        with contextlib.ExitStack() as stack:
            stack.callback(self.bfabric.come_back)
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            stack.enter_context(mock.patch.dict(os.environ, BFSUBMIT_STATE_DIR=folder))
            # Only the process dies here, so nothing needs to reach the disk.
            for name in ("fsync", "fdatasync"):
                stack.enter_context(mock.patch.object(os, name, int))
            for cls, names in EFFECTS.items():
                for name in names:
                    stack.enter_context(
                        mock.patch.object(cls, name, self.crashing(getattr(cls, name)))
                    )
            self.see_through(self.run.submit_job)
            self.check(self.run.submit_job, 0)
            if story.resubmit and self.run.workunit.status == "FAILED" and self.failed():
                before, again = len(self.executor.tasks), self.run.resubmit()
                self.see_through(again)
                self.check(again, before)
            assert State(Path(folder)).active() == []

    def failed(self):
        return any(job.status == "failed" for job in self.run.jobs)

    def check(self, submit_job, first_task):
        ran = [task for task in self.executor.tasks if task.ran]
        # No executable starts twice unasked.
        starts = Counter(task.job.key for task in self.executor.tasks[first_task:] if task.ran)
        assert max(starts.values(), default=0) <= self.story.retries + 1
        assert self.peak <= (self.story.cap or self.story.jobs)
        assert len(self.run.jobs) == self.story.jobs
        for job in self.run.jobs:
            endings = [t.ending for t in ran if t.job.key == f"executable-{job.executable.id}"]
            assert 0 not in endings[:-1]
            # Done only ever means success, and success always arrives.
            assert job.status == ("done" if endings[-1:] == [0] else "failed")
            assert endings or self.story.cancel is not None or "earlier stage" in job.log
        # Every run reaches its end.
        assert submit_job.status in ("done", "failed")
        failed = self.failed() or submit_job.status == "failed"
        assert self.run.workunit.status == ("FAILED" if failed else "AVAILABLE")
        assert not any(task.live and task.ran for task in ran)


@pytest.fixture
def play(bfabric):
    client = Client(bfabric.credentials, clock=FakeClock(patience=1e9))

    def run(story, crashes):
        world = World(bfabric, client, story, crashes)
        world.play()
        return world.points

    return run


@pytest.mark.parametrize(
    "story",
    [
        Story([0, 3], existing=0, resubmit=True),
        Story([Cause.MEMORY, 0], retries=1, in_order=True, overturns=True),
        Story([0], cap=1, cancel=3, replies=[(Unclear("?"), False), (Deferred("full"), False)]),
    ],
    ids=["resubmit", "retry", "cancel"],
)
def test_crash_at_every_point(play, story):
    points = play(story, ())
    assert points > 50
    for point in range(1, points + 1):
        play(story, {point})


STORIES = st.builds(
    Story,
    endings=st.lists(st.sampled_from([0, 0, 3, Cause.MEMORY, Cause.NODE, Cause.LOST]), max_size=6),
    jobs=st.integers(1, 4),
    existing=st.integers(0, 1),
    retries=st.integers(0, 2),
    in_order=st.booleans(),
    cap=st.none() | st.integers(1, 2),
    overturns=st.booleans(),
    replies=st.lists(
        st.tuples(st.sampled_from([Unclear("?"), Deferred("full")]), st.booleans()), max_size=3
    ),
    lost_replies=st.integers(0, 4),
    outage=st.none() | st.integers(0, 6),
    cancel=st.none() | st.none() | st.integers(0, 8),
    resubmit=st.booleans(),
)


@settings(max_examples=120, suppress_health_check=list(HealthCheck))
@given(story=STORIES, crashes=st.sets(st.integers(1, 250), max_size=12))
def test_any_story_with_any_crashes(play, story, crashes):
    play(story, crashes)
