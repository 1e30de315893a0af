"""The behaviour that every executor must show, as tests to inherit.

```python
class TestPbs(ExecutorConformance):
    @pytest.fixture
    def executor(self, tmp_path):
        return Pbs(work_dir=tmp_path)
```
"""

import hashlib
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import attrs
import pytest

from bfsubmit.execution import registry
from bfsubmit.execution.entry import JobState
from bfsubmit.execution.executor import Executor, Phase, Reply, Submission
from bfsubmit.execution.job import Job, Resources
from bfsubmit.execution.outcome import Cause
from bfsubmit.submitter import Submitter
from bfsubmit.testing.mock import MockBfabric
from bfsubmit.testing.rig import Rig, script

_ODD_TEXT = "a b  'c' \"d\" $HOME `id` $(id) \\ ! * ; & | <ü> #$ -q x,y=z\nsecond line"


class _Crash(BaseException):
    """Not an `Exception`, which the supervisor would outlast."""


class ExecutorConformance:
    """Subclass it under a name that begins with `Test`, and define the fixture `executor`."""

    patience: float = 120
    """Seconds to wait for any one thing."""
    shortest_time_limit = timedelta(seconds=2)
    """The shortest time limit that the back end enforces."""

    @pytest.fixture
    def executor(self) -> Executor:
        raise NotImplementedError("Define the fixture `executor`.")

    @pytest.fixture
    def unstartable(self) -> Resources:
        """Resources with which a job stays queued. Without any, it is cancelled as it starts."""
        return Resources()

    @pytest.fixture
    def rig(self, executor: Executor, bfsubmit_home: Path) -> Iterator[Rig]:
        rig = Rig(executor, bfsubmit_home / "state", patience=self.patience)
        yield rig
        rig.cancel()
        rig.finish()

    def test_options_survive_the_journal(self, rig: Rig) -> None:
        assert registry.from_spec(registry.spec_of(rig.executor)) == rig.executor

    def test_exit_statuses_and_signals_arrive_as_they_are(self, rig: Rig) -> None:
        codes = {str(code): code for code in (0, 1, 3, 99, 100, 128, 255)}
        jobs = [script(key, f"echo said {key} >&2; exit {key}") for key in codes]
        signals = {"KILL": 137, "TERM": 143, "SEGV": 139}
        jobs += [script(name, f"ulimit -c 0; kill -s {name} $$") for name in signals]
        outcomes = rig.finish(*jobs, Job(key="missing", argv=("no-such-program",)))
        expected = codes | signals | {"missing": 127}
        assert {key: outcome.exit_code for key, outcome in outcomes.items()} == expected
        assert [key for key, outcome in outcomes.items() if outcome.ok] == ["0"]
        assert outcomes["3"].cause is Cause.EXIT
        assert "said 3" in outcomes["3"].tail
        assert all(rig[key].runs == 1 and rig[key].attempts[-1].node for key in outcomes)

    def test_files_arguments_and_environment_arrive_unchanged(self, rig: Rig) -> None:
        files = {"bytes": bytes(range(256)) * 300, "empty": b"", "sub folder/ü'$x": b"#$ -q no\r\n"}
        lines = (
            'cat bytes empty sub*/* | md5sum\nprintf %s "$1$ODD" | md5sum\nread -r line || echo eof'
        )
        job = script("odd", lines, environment={"ODD": _ODD_TEXT}, label="2 runs/ä:b@c*")
        job = attrs.evolve(job, files=job.files | files, argv=(*job.argv, _ODD_TEXT))
        assert rig.finish(job)["odd"].ok
        for content in (b"".join(files.values()), 2 * _ODD_TEXT.encode()):
            assert hashlib.md5(content, usedforsecurity=False).hexdigest() in rig.output("odd")
        assert "eof" in rig.output("odd")

    def test_cancel_ends_a_running_job_even_if_it_then_exits_with_0(self, rig: Rig) -> None:
        rig.add(script("long", "trap 'exit 0' TERM\nsleep 90 &\nwait"))
        rig.until(lambda: rig["long"].state is JobState.RUNNING)
        rig.cancel()
        assert rig.finish()["long"].cause is Cause.CANCELLED
        rig.until(lambda: self._is_gone(rig, "long"))

    def test_cancel_ends_a_queued_job(self, rig: Rig, unstartable: Resources) -> None:
        rig.add(script("waits", "sleep 90", resources=unstartable))
        rig.until(lambda: rig["waits"].live)
        rig.cancel()
        assert rig.finish()["waits"].cause is Cause.CANCELLED
        assert unstartable == Resources() or rig["waits"].attempts[-1].started is None
        rig.until(lambda: self._is_gone(rig, "waits"))

    def test_time_limit_ends_the_job_and_is_named_as_the_cause(self, rig: Rig) -> None:
        limit = self.shortest_time_limit
        seconds = round(limit.total_seconds()) + 100
        job = script("slow", f"sleep {seconds}", resources=Resources(time=limit))
        assert rig.finish(job)["slow"].cause is Cause.TIME

    def test_crash_between_submit_and_journal_runs_each_job_once(
        self, rig: Rig, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        kind = type(rig.executor.destinations()[0])
        submit = kind.submit

        def submit_and_crash(executor: Executor, submission: Submission) -> Reply:
            submit(executor, submission)
            raise _Crash

        rig.add(script("a", "sleep 1; echo once"), script("b", "exit 3"))
        with monkeypatch.context() as patch:
            patch.setattr(kind, "submit", submit_and_crash)
            with pytest.raises(_Crash):
                rig.until(lambda: rig.run.finished)
        rig.restart()
        outcomes = rig.finish()
        assert (outcomes["a"].exit_code, outcomes["b"].exit_code) == (0, 3)
        assert [len(rig[key].attempts) for key in outcomes] == [1, 1]
        assert rig.output("a").count("once") == 1

    def test_job_that_ends_while_nobody_watches_is_collected(self, rig: Rig) -> None:
        rig.add(script("alone", "sleep 1; exit 7"))
        rig.until(lambda: rig["alone"].live)
        rig.clock.sleep(3)
        rig.restart()
        assert rig.finish()["alone"].exit_code == 7

    def test_whole_run_reports_to_bfabric_and_leaks_no_secret(
        self,
        executor: Executor,
        bfabric: MockBfabric,
        bfsubmit_home: Path,
        monkeypatch: pytest.MonkeyPatch,
    ) -> None:
        monkeypatch.setenv("LEAKED", bfabric.password)
        telltale = '#!/bin/sh\necho "$* in $BFABRICPY_CONFIG_ENV, ${LEAKED:-no} leak"\nexit 3\n'
        run = bfabric.add_workunit(["#!/bin/sh\r\nexit 0\r\n", telltale])
        assert Submitter(executor=executor).run(run.submit_job.id).status == 1
        assert [job.status for job in (*run.jobs, run.submit_job)] == ["done", "failed", "done"]
        assert f"-j {run.jobs[1].id} in MOCK, no leak" in run.jobs[1].log
        assert run.workunit.status == "FAILED"
        for folder in {bfsubmit_home / "state", Path(executor.work_dir or bfsubmit_home / "state")}:
            for path in filter(Path.is_file, folder.rglob("*")):
                assert bfabric.password.encode() not in path.read_bytes(), path

    def _is_gone(self, rig: Rig, key: str) -> bool:
        attempt = rig[key].attempts[-1]
        status = rig.run.executor(attempt.destination).poll([attempt]).get(attempt.id)
        return status is None or status.phase is Phase.ENDED
