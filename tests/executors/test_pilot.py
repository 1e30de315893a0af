import os
import signal
from datetime import timedelta
from pathlib import Path

import attrs
import pytest

from bfsubmit import Cause, Resources, Submitter
from bfsubmit.errors import ConfigError
from bfsubmit.execution.job import Retry
from bfsubmit.executors import Deferred, Grid, GridEngine, Local, Pilot, Refused
from bfsubmit.executors.grid.choice import grid_executor
from bfsubmit.executors.grid.settings import GridSettings
from bfsubmit.testing import Rig, script
from bfsubmit.testing.conformance import ExecutorConformance

QUICK = {"idle": timedelta(seconds=1), "poll_interval": timedelta(seconds=0.3)}


@pytest.fixture
def pilot(tmp_path):
    return Pilot(runs_on=Local(), work_dir=tmp_path / "work dir's ü", **QUICK)


@pytest.fixture
def rig_with(pilot, tmp_path):
    return lambda **options: Rig(attrs.evolve(pilot, **options), tmp_path / "state")


class TestPilotOnLocal(ExecutorConformance):
    @pytest.fixture
    def executor(self, pilot):
        return pilot


def agents_used(rig):
    """The ids of the agents that claimed the run's tasks."""
    claims = (Path(rig.executor.work_dir, e.attempt.id, "claim") for e in rig.run.entries.values())
    return {claim.read_text().split()[1].removeprefix("id=") for claim in claims}


def agent_pid(rig):
    """The process group of the only agent that is at work."""
    (busy,) = (p for p in Path(rig.executor.work_dir).glob("*/*/current") if p.read_text().strip())
    return int(busy.with_name("claim").read_text().split()[1].removeprefix("id="))


def test_many_submissions_share_a_few_agents_and_each_job_runs_once(rig_with, tmp_path):
    rig = rig_with(agents=3, idle=timedelta(seconds=5))
    for batch in range(4):
        rig.add(*(script(f"{batch}-{i}", f"echo {batch}-{i} >>{tmp_path}/ran") for i in range(15)))
        rig.supervisor.step()
    outcomes = rig.finish()
    assert all(outcome.ok for outcome in outcomes.values())
    assert sorted((tmp_path / "ran").read_text().split()) == sorted(outcomes)
    assert len(agents_used(rig)) <= 3


def test_idle_agents_leave_and_are_cleared_away_and_new_ones_come(rig_with, eventually):
    rig = rig_with()
    rig.finish(script("a", "true"))
    (agent,) = agents_used(rig)
    folder = Path(rig.executor.work_dir, agent)
    eventually((folder / "exit").exists)
    assert rig.finish(script("b", "true", label="other"))["b"].ok
    assert not folder.parent.exists()


def test_old_agent_finishes_its_task_and_is_replaced(rig_with):
    rig = rig_with(agents=1, lifetime=timedelta(seconds=1))
    outcomes = rig.finish(script("a", "sleep 1.5"), script("b", "true"))
    assert [outcome.ok for outcome in outcomes.values()] == [True, True]
    assert len(agents_used(rig)) == 2


def test_dead_agents_task_is_ended_before_it_is_retried_and_the_rest_go_on(rig_with, tmp_path):
    log = tmp_path / "log"
    lines = f"[ ! -e {log} ] || exec echo again >>{log}\n"
    lines += f"trap 'echo ended >>{log}' TERM; echo began >>{log}; sleep 90"
    rig = rig_with(agents=1, grace=timedelta(seconds=20))
    rig.add(script("a", lines, retry=Retry(count=1)), script("b", "true"))
    rig.until(log.exists)
    os.killpg(agent_pid(rig), signal.SIGKILL)
    assert all(outcome.ok for outcome in rig.finish().values())
    assert rig["a"].attempts[0].outcome.cause is Cause.KILLED
    assert log.read_text().split() == ["began", "ended", "again"]


def test_task_that_dies_with_its_agent_is_lost_and_no_other_agent_runs_it(rig_with, tmp_path):
    pids = tmp_path / "pids"
    rig = rig_with(grace=timedelta(seconds=1))
    rig.add(script("a", f"echo $$ >>{pids}; exec sleep 90"))
    rig.until(lambda: pids.exists() and pids.read_text())
    (agent,) = agents_used(rig)
    for group in (agent_pid(rig), os.getpgid(int(pids.read_text()))):
        os.killpg(group, signal.SIGKILL)
    outcomes = rig.finish(script("b", "true"))
    assert (outcomes["a"].cause, outcomes["b"].cause) == (Cause.LOST, Cause.SUCCESS)
    assert len(pids.read_text().split()) == 1
    assert not Path(rig.executor.work_dir, agent).exists()


def test_agent_outlives_a_task_that_is_cancelled_or_kills_its_own_group(rig_with):
    rig = rig_with(agents=1, grace=timedelta(seconds=1))
    lines = {"cancelled": "sleep 90", "wild": "kill -s KILL 0", "good": "true"}
    rig.add(*(script(key, line) for key, line in lines.items()))
    rig.until(lambda: rig["cancelled"].live and rig["cancelled"].live.started)
    rig.cancel("cancelled")
    causes = [outcome.cause for outcome in rig.finish().values()]
    assert causes == [Cause.CANCELLED, Cause.LOST, Cause.SUCCESS]
    assert len(agents_used(rig)) == 1


def test_agents_that_never_start_fail_the_jobs_in_the_end(rig_with, stand_in):
    stand_in("setsid", "exit 0")
    outcome = rig_with().finish(script("a", "true"))["a"]
    assert outcome.cause is Cause.NOT_STARTED
    assert "did not start: it vanished" in outcome.detail


def test_refusal_of_the_agents_fails_the_jobs_with_its_reason(rig_with, monkeypatch):
    monkeypatch.setattr(Local, "submit", lambda *_: Refused("no such queue"))
    rig = rig_with()
    outcome = rig.finish(script("a", "true"))["a"]
    assert outcome.cause is Cause.REFUSED
    assert "no such queue" in outcome.detail
    assert list(Path(rig.executor.work_dir).glob("pilot/*/*")) == []


def test_back_end_with_room_for_one_agent_gets_one(rig_with, monkeypatch):
    submit = Local.submit
    monkeypatch.setattr(Local, "submit", lambda e, s: Deferred("") if s.size > 1 else submit(e, s))
    assert all(o.ok for o in rig_with().finish(*(script(key, "true") for key in "abcd")).values())


def test_pilot_and_its_back_end_come_from_toml(bfabric, configure):
    configure(
        '[executor]\nname = "pilot"\nagents = 2\nidle = "1s"\n'
        '[executor.runs_on]\nname = "local"\ngrace = "2 s"\n'
    )
    run = bfabric.add_workunit(["#!/bin/sh\n", "#!/bin/sh\necho oh\nexit 3\n"])
    Submitter().run(run.submit_job.id)
    assert [job.status for job in run.jobs] == ["done", "failed"]
    assert "pilot task WU" in run.jobs[1].log


def test_pilot_can_be_a_submitters_class_attribute(pilot, bfabric):
    class Lab(Submitter):
        executor = pilot

    run = bfabric.add_workunit(["#!/bin/sh\n"])
    assert Lab().run(run.submit_job.id).status == 0


def test_declaring_a_pilot_or_a_grid_imports_nothing_heavy(cli):
    lines = "import sys; from bfsubmit.executors import Grid, Pilot; Pilot(runs_on=Grid())\n"
    lines += "print({'cattrs', 'cryptography'} & set(sys.modules))"
    assert cli(program=("-c", lines)).stdout == "set()\n"


def test_scripts_directives_are_the_back_ends():
    directives = Pilot(runs_on=GridEngine()).read_script(b"#!/bin/sh\n#$ -q long\n")
    assert directives.resources.queue == "long"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"runs_on": Grid(grid_type="LCG")}, "cannot run on grid"),
        ({"runs_on": {"name": "locale"}}, 'did you mean "local"'),
        ({"runs_on": {"name": "local", "grase": "1s"}}, 'executor.runs_on: unknown key "grase"'),
        ({"runs_on": Local(work_dir="/a"), "work_dir": "/b"}, "give it only once"),
        ({"runs_on": "local", "site_scripts": "/a"}, "site_scripts needs folder"),
    ],
)
def test_wrong_options_are_named(options, words, tmp_path):
    with pytest.raises(ConfigError, match=words):
        Pilot(**options).settled(tmp_path)


class TestDiane:
    @pytest.fixture
    def rig(self, pilot, tmp_path):
        (tmp_path / "site").mkdir()
        executor = grid_executor(
            GridSettings(grid_type="DIANE"),
            tmp_path / "proxy",
            tmp_path / "flow",
            agents_on=pilot,
            site_scripts=tmp_path / "site",
        )
        return Rig(executor, tmp_path / "state")

    def site_script(self, path, lines):
        path.write_text(f"#!/bin/sh\n{lines}\n")
        path.chmod(0o755)

    def test_site_scripts_are_called_once_and_in_order(self, rig, tmp_path):
        for name in ("startMaster.sh", "startAgents.sh"):
            self.site_script(tmp_path / "site" / name, f'echo "{name} $1 $X509_USER_PROXY" >>calls')
        rig.finish(script("a", "true"))
        rig.restart()
        assert rig.finish(script("b", 'echo "$X509_USER_PROXY"'))["b"].ok
        assert f"{tmp_path}/proxy" in rig.output("b")
        assert (tmp_path / "site/calls").read_text().splitlines() == [
            f"start{part}.sh {tmp_path}/flow {tmp_path}/proxy" for part in ("Master", "Agents")
        ]

    def test_failing_site_script_stops_the_jobs_and_its_log_is_named(self, rig, tmp_path):
        self.site_script(tmp_path / "site/startAgents.sh", "echo no port; exit 3")
        outcome = rig.finish(script("a", "true"))["a"]
        assert f"status 3: see {tmp_path}/flow/startAgents.err" in outcome.detail
        assert (tmp_path / "flow/startAgents.err").read_text() == "no port\n"

    def test_agents_need_an_executor(self, tmp_path):
        with pytest.raises(ConfigError, match="needs an executor for its agents"):
            grid_executor(GridSettings(grid_type="DIANE"), None, tmp_path)


@pytest.mark.backend("Grid Engine")
class TestPilotOnGridEngine(ExecutorConformance):
    @pytest.fixture
    def cluster(self, backend):
        return backend("gridengine")

    @pytest.fixture
    def executor(self, cluster, pilot):
        return attrs.evolve(pilot, runs_on=GridEngine(), poll_interval=timedelta(seconds=1))

    @pytest.fixture
    def unstartable(self):
        return Resources(flags=["-l mem_total=9999G"])

    def test_cancel_takes_queued_agents_out_of_the_queue(self, rig, cluster, unstartable):
        rig.add(*(script(key, "true", resources=unstartable, label="stuck") for key in "ab"))
        rig.until(lambda: rig["a"].live)
        assert "stuck" in cluster.run("qstat")
        rig.cancel()
        rig.finish()
        assert "stuck" not in cluster.run("qstat")

    def test_task_ends_with_an_agent_that_an_admin_deletes(self, rig, cluster, tmp_path):
        rig.add(script("a", f"touch {tmp_path}/began; sleep 90", label="doomed"))
        rig.until((tmp_path / "began").exists)
        cluster.run("qdel", "doomed-agent-*")
        outcomes = rig.finish(script("b", "true", label="doomed"))
        assert (outcomes["a"].cause, outcomes["b"].cause) == (Cause.KILLED, Cause.SUCCESS)

    def test_agent_in_eqw_is_deleted_and_its_reason_fails_the_job(self, rig, cluster):
        job = script("a", "true", resources=Resources(flags=["-i /no/such/input"]))
        outcome = rig.finish(job)["a"]
        assert outcome.cause is Cause.NOT_STARTED
        assert "/no/such/input" in outcome.detail
        assert "Eqw" not in cluster.run("qstat")


@pytest.mark.backend("Slurm")
def test_agents_run_on_slurm(backend, rig_with):
    backend("slurm")
    rig = rig_with(runs_on="slurm", agents=2)
    rig.add(script("long", "sleep 90"), *(script(str(n), f"exit {n}") for n in range(10)))
    rig.until(lambda: rig["9"].final)
    rig.cancel("long")
    outcomes = rig.finish()
    assert outcomes.pop("long").cause is Cause.CANCELLED
    assert [outcome.exit_code for outcome in outcomes.values()] == list(range(10))


def test_agents_cannot_run_where_no_folder_is_shared(tmp_path):
    cloud = {"name": "aws-batch", "bucket": "bucket", "queue": "queue", "job_definition": "job"}
    with pytest.raises(ConfigError, match="cannot run on aws-batch"):
        Pilot(runs_on=cloud).settled(tmp_path)


def test_task_whose_picker_died_is_run_all_the_same(tmp_path, monkeypatch):
    submit = Pilot.submit

    def picked_first(pilot, submission):
        (Path(submission.folder) / "1/picked").touch()
        return submit(pilot, submission)

    monkeypatch.setattr(Pilot, "submit", picked_first)
    rig = Rig(Pilot(runs_on=Local(), agents=1, idle=timedelta(seconds=1)), tmp_path / "state")
    assert rig.finish(script("a", "true"))["a"].ok
    assert len(rig["a"].attempts) == 1
