import os
import signal
from pathlib import Path

import pytest

from bfsubmit import Cause, Resources
from bfsubmit.errors import Unavailable
from bfsubmit.executors import Local
from bfsubmit.testing import Rig, script
from bfsubmit.testing.conformance import ExecutorConformance


class TestLocal(ExecutorConformance):
    @pytest.fixture
    def executor(self, tmp_path):
        return Local(work_dir=tmp_path / "work dir's ü")


@pytest.fixture
def rig(tmp_path):
    return Rig(Local(), tmp_path / "state")


def alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def pid_in(rig, path):
    rig.until(lambda: path.exists() and path.read_text().endswith("\n"))
    return int(path.read_text())


def test_cancel_ends_the_whole_process_group_and_nothing_else(rig, tmp_path, eventually):
    stubborn = "(trap '' TERM; exec sleep 90) & echo $! >{}; wait"
    rig.add(*(script(key, stubborn.format(tmp_path / key)) for key in "ab"))
    children = {key: pid_in(rig, tmp_path / key) for key in "ab"}
    rig.cancel("a")
    rig.until(lambda: rig["a"].final)
    eventually(lambda: not alive(children["a"]))
    assert alive(children["b"])
    rig.cancel()
    rig.finish()


def test_job_that_ignores_the_time_limits_signal_is_killed(rig):
    job = script("deaf", "trap '' TERM; sleep 60", resources=Resources(time="1s"))
    assert rig.finish(job)["deaf"].cause is Cause.TIME


def test_children_left_by_a_finished_job_are_ended(rig, tmp_path, eventually):
    assert rig.finish(script("a", f"sleep 90 & echo $! >{tmp_path}/pid"))["a"].ok
    eventually(lambda: not alive(pid_in(rig, tmp_path / "pid")))


def test_job_whose_wrapper_is_killed_fails_and_does_not_run_on(rig, tmp_path, eventually):
    rig.add(script("a", f"echo $$ >{tmp_path}/pid; exec sleep 90"))
    pid = pid_in(rig, tmp_path / "pid")
    os.kill(os.getpgid(pid), signal.SIGKILL)
    assert rig.finish()["a"].cause is Cause.KILLED
    eventually(lambda: not alive(pid))


def test_job_killed_with_its_whole_group_is_lost(tmp_path):
    rig = Rig(Local(grace=Resources(time="0.2s").time), tmp_path / "state")
    rig.add(script("a", f"echo $$ >{tmp_path}/pid; exec sleep 90"))
    os.killpg(os.getpgid(pid_in(rig, tmp_path / "pid")), signal.SIGKILL)
    assert rig.finish()["a"].cause is Cause.LOST
    assert len(rig["a"].attempts) == 1


def test_interrupt_signal_reaches_the_command(rig):
    assert rig.finish(script("a", "kill -s INT $$; sleep 1"))["a"].exit_code == 130


def test_search_for_processes_that_breaks_off_is_no_listing(stand_in):
    stand_in("grep", "kill -s KILL $$")
    with pytest.raises(Unavailable, match="cannot be listed"):
        Local().poll(())


def test_short_jobs_leave_no_process_behind(tmp_path, eventually):
    rig = Rig(Local(max_running=100), tmp_path / "state")
    assert all(o.ok for o in rig.finish(*(script(str(n), "true") for n in range(100))).values())
    name = rig["0"].attempts[-1].name
    eventually(lambda: not any(name in task for task in rig.executor.poll([])))
