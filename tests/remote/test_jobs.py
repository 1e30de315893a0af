"""Jobs behind a real sshd, while connections and hosts fail."""

import itertools
import os
import signal
import socket
import subprocess
from datetime import timedelta

import pytest

from bfsubmit import Cause, Resources
from bfsubmit.errors import Unavailable
from bfsubmit.execution.entry import JobState
from bfsubmit.executors import GridEngine, Slurm, Ssh
from bfsubmit.testing import FakeClock, Rig, script
from tests.backends import sshd
from tests.flow.test_whole_runs import SCRIPTS

pytestmark = pytest.mark.backend("sshd")

HASTY = {"poll_interval": timedelta(seconds=0.3), "grace": timedelta(seconds=0.3)}


@pytest.fixture
def gated(tmp_path):
    """A job that notes its pid, and ends with status 7 once `gated.open()` is called."""

    def job(key):
        lines = f"echo $$ >>{tmp_path}/{key}.pid\nuntil [ -e {tmp_path}/open ]; do sleep 0.2; done"
        return script(key, f"{lines}\necho still here; exit 7")

    job.open = (tmp_path / "open").touch
    job.pids = lambda key: [
        int(w) for p in tmp_path.glob(f"{key}.pid") for w in p.read_text().split()
    ]
    yield job
    job.open()


@pytest.fixture
def rig(box, tmp_path, gated):
    """Its job "a" is running."""
    rig = Rig(Ssh(hosts="box", **HASTY), tmp_path / "state")
    rig.add(gated("a"))
    rig.until(lambda: rig["a"].state is JobState.RUNNING and gated.pids("a"))
    return rig


def ends_once(rig, gated):
    gated.open()
    assert rig.finish()["a"].tail == "[stdout]\nstill here"
    assert (rig["a"].outcome.exit_code, len(gated.pids("a"))) == (7, 1)


def test_job_outlives_dropped_connections(rig, box, gated):
    for _ in range(2):
        before = sshd.logins(box)
        box.script("cut")
        rig.until(lambda: sshd.logins(box) > before)  # noqa: B023
    ends_once(rig, gated)


def test_job_that_ends_while_the_host_is_unreachable_is_collected(rig, box, gated):
    box.script("stop")
    rig.until(lambda: "Connection refused" in rig.run.trouble)
    gated.open()
    rig.idle(2)
    assert not rig["a"].final
    box.start()
    ends_once(rig, gated)


def test_job_waits_while_its_hosts_key_is_refused(rig, box, gated):
    record = (box.folder / "known_hosts").read_text()
    (box.folder / "known_hosts").write_text("")
    box.script("cut")
    rig.until(lambda: "The host key" in rig.run.trouble)
    rig.idle(2)
    (box.folder / "known_hosts").write_text(record)
    ends_once(rig, gated)


def test_server_that_goes_silent_fails_the_poll_and_not_the_job(box, tmp_path, gated):
    executor = Ssh(hosts="box", command_timeout=timedelta(seconds=3), **HASTY)
    rig = Rig(executor, tmp_path / "state")
    rig.add(gated("a"))
    rig.until(lambda: gated.pids("a"))
    box.script("freeze")
    with pytest.raises(Unavailable, match="box: It gave no answer"):
        executor.poll([rig["a"].live])
    ends_once(rig, gated)


def test_server_that_goes_silent_fails_a_large_upload(box):
    executor = Ssh(hosts="box", work_dir="~/work", command_timeout=timedelta(seconds=3))
    executor.workspace.write({"small": b""})
    box.script("freeze")
    with pytest.raises(Unavailable, match="gave no answer"):
        executor.workspace.write({"large": bytes(30_000_000)})


def test_connection_cut_during_the_start_runs_each_job_once(box, tmp_path, gated):
    folder, cut = box.folder / "home", f"bash {sshd.__file__[:-2]}sh cut {box.folder}"
    (folder / ".profile").write_text(f"PATH={folder}:$PATH")
    (folder / "setsid").write_text(
        f'#!/bin/sh\n[ "$4" != 2 ] || {{ rm {folder}/setsid; {cut}; exit 1; }}\n'
        'exec /usr/bin/setsid "$@"'
    )
    (folder / "setsid").chmod(0o755)
    gated.open()
    rig = Rig(Ssh(hosts="box", **HASTY), tmp_path / "state")
    outcomes = rig.finish(*map(gated, "abc"))
    assert "Unclear: box: The connection was lost" in (rig.run.folder / "log").read_text()
    assert [(outcomes[key].exit_code, len(gated.pids(key))) for key in "abc"] == [(7, 1)] * 3


def reboot(box, gated):
    box.script("stop")
    os.killpg(os.getpgid(gated.pids("a")[0]), signal.SIGKILL)
    box.start()


def test_rebooted_host_makes_its_job_lost_and_takes_new_ones(rig, box, gated):
    reboot(box, gated)
    outcomes = rig.finish(script("b", "true"))
    assert (outcomes["a"].cause, outcomes["b"].cause) == (Cause.LOST, Cause.SUCCESS)
    assert len(gated.pids("a")) == 1


def test_process_that_has_the_jobs_pid_after_a_reboot_is_left_alone(rig, box, gated):
    reboot(box, gated)
    attempt = rig["a"].live
    with subprocess.Popen(["sleep", "90"], start_new_session=True) as bystander:
        claim = f"node=box id={bystander.pid} started=1\n".encode()
        rig.executor.workspace.write({f"{attempt.id}/claim": claim})
        rig.executor.cancel([attempt])
        assert rig.finish()["a"].cause is Cause.LOST
        bystander.send_signal(signal.SIGUSR1)
    assert bystander.returncode == -signal.SIGUSR1


def test_job_outlives_its_submitter(box, bfabric, configure, spawn, cli, gated, eventually):
    configure('[executor]\nname = "ssh"\nhosts = ["box"]')
    run = bfabric.add_workunit([gated("a").files["job"].decode()])
    submitter = spawn("-j", run.submit_job.id)
    eventually(lambda: gated.pids("a"))
    submitter.kill()
    submitter.wait()
    gated.open()
    assert cli("-j", run.submit_job.id).returncode == 1
    assert "exited with status 7" in run.jobs[0].log
    assert len(gated.pids("a")) == 1


def test_job_with_megabytes_on_both_streams(box, tmp_path):
    rig = Rig(Ssh(hosts="box"), tmp_path / "state")
    outcome = rig.finish(script("a", "seq 500000; seq 500001 >&2; exit 1"))["a"]
    assert "\n500000\n[stderr]" in outcome.tail
    path = f"{rig['a'].attempts[-1].id}/stdout"
    whole = rig.executor.workspace.read([path], 10**7)[path].data
    assert whole.split() == [b"%d" % number for number in range(1, 500001)]


def test_pool_fills_each_hosts_slots_across_runs(start_sshd, tmp_path, gated):
    start_sshd("one"), start_sshd("two")
    pool = Rig(Ssh(hosts=["one slots=1", "two"], slots=2), tmp_path / "state")
    other = Rig(Ssh(hosts="one", max_running=1), tmp_path / "state", run_id="other")
    pool.add(*map(gated, "abcd"))
    pool.until(lambda: "free slot" in pool.run.held)
    other.add(gated("e"))
    other.until(lambda: "free slot" in other.run.held)
    places = [pool.run.executor(e.live.destination).place for e in pool.run.live.values()]
    assert (sorted(places), other.run.live) == (["one", "two", "two"], {})
    gated.open()
    assert [o.exit_code for rig in (pool, other) for o in rig.finish().values()] == [7] * 5


def test_pool_passes_over_hosts_that_are_down_silent_or_refused(start_sshd, dot_ssh, tmp_path):
    start_sshd("down").script("stop")
    (start_sshd("unknown").folder / "known_hosts").write_text("")
    (start_sshd("closed").folder / "authorized_keys").write_text("")
    good = start_sshd("good")
    with socket.create_server(("127.0.0.1", 0)) as silent, (dot_ssh / "config").open("a") as file:
        port = silent.getsockname()[1]
        print(
            f"Host silent\nHostName 127.0.0.1\nPort {port}\nConnectTimeout 1", file=file, flush=True
        )
        pool = Ssh(hosts="down, unknown, closed, silent, good", slots=2)
        rig = Rig(pool, tmp_path / "state")
        outcomes = rig.finish(*(script(key, "echo $HOME") for key in "abcdef"))
        with pytest.raises(Unavailable, match=r"down: .*unknown: .*closed: .*silent: It gave no"):
            rig.executor.check()
    assert all(outcome.ok and len(rig[key].attempts) == 1 for key, outcome in outcomes.items())
    assert {rig.output(key) for key in outcomes} == {f"[stdout]\n{good.folder}/home"}


def test_pool_refuses_jobs_only_if_no_host_can_write_to_work_dir(start_sshd, tmp_path):
    bad, good = start_sshd("bad"), start_sshd("good")
    (bad.folder / "home/work").touch()
    rig = Rig(Ssh(hosts="bad, good", slots=1, work_dir="~/work/jobs"), tmp_path / "state")
    assert all(o.ok for o in rig.finish(*(script(key, "true") for key in "abc")).values())
    (good.folder / "home/work").rename(good.folder / "home/old")
    (good.folder / "home/work").touch()
    outcome = rig.finish(script("d", "true"))["d"]
    assert outcome.cause is Cause.REFUSED
    assert "work_dir cannot be written to" in outcome.detail


def test_cancelled_job_on_a_host_that_never_comes_back_ends_after_a_day(box, tmp_path, gated):
    clock = FakeClock(patience=200_000)
    rig = Rig(Ssh(hosts="box"), tmp_path / "state", clock=clock)
    rig.add(gated("a"), gated("b"))
    rig.supervisor.step()
    box.script("stop")
    rig.cancel("a")
    for final in (False, False, True):
        clock.sleep(9 * 3600)
        rig.supervisor.step()
        assert rig["a"].final is final
    assert rig["a"].outcome.cause is Cause.UNKNOWN
    assert "may still be running" in rig["a"].outcome.detail
    assert rig["b"].live


def test_job_waits_with_the_reason_until_its_only_host_is_back(box, tmp_path):
    box.script("stop")
    rig = Rig(Ssh(hosts="box"), tmp_path / "state")
    rig.add(script("a", "true"))
    rig.until(lambda: "box: No connection to 127.0.0.1" in rig.run.held)
    box.start()
    assert rig.finish()["a"].ok


@pytest.mark.parametrize(
    ("settings", "remarks"),
    [("#KillUserProcesses=yes", 0), ("KillUserProcesses=yes\nKillExcludeUsers=ada", 1)],
)
def test_check_warns_where_a_logout_ends_jobs(box, stand_in, settings, remarks):
    folder = stand_in("systemd-analyze", f"echo '{settings}'")
    (box.folder / "home/.profile").write_text(f"PATH={folder}:$PATH")
    assert ["KillExcludeUsers" in remark for remark in Ssh(hosts="box").check()] == [True] * remarks


@pytest.mark.parametrize("name", ["ssh", "gridengine", "slurm"])
def test_whole_run(name, submit_host, box, bfabric, configure, cli):
    if name != "ssh":
        submit_host(name)
    configure(f'[executor]\nname = "{name}"\n{"hosts" if name == "ssh" else "host"} = "box"')
    cases = list(itertools.islice(itertools.cycle(SCRIPTS), 12))
    run = bfabric.add_workunit([text for text, _, _ in cases])
    before = sshd.logins(box)
    assert cli("-j", run.submit_job.id).returncode == 1
    for job, (_, status, words) in zip(run.jobs, cases, strict=True):
        assert (job.status, job.log.count(words)) == (status, 1)
    assert (run.workunit.status, run.submit_job.status) == ("FAILED", "done")
    assert sshd.logins(box) == before + 1
    assert (box.folder / "home/.local/state/bfsubmit/work/markers").is_dir()


@pytest.mark.parametrize("name", ["ssh", "gridengine", "slurm"])
def test_poll_of_1000_jobs_is_a_listing_and_one_more_request(
    name, submit_host, tmp_path, requests, monkeypatch, eventually
):
    executor, flags, listing = {
        "ssh": (Ssh(hosts="box", slots=1000), [], b"set -- list"),
        "gridengine": (GridEngine(host="box"), ["-l mem_total=9999G"], b" qstat -xml"),
        "slurm": (Slurm(host="box"), ["--begin=now+1hour"], b" squeue "),
    }[name]
    if name != "ssh":
        submit_host(name)
    clock = FakeClock()
    rig = Rig(executor, tmp_path / "state", clock=clock)
    rig.add(
        *(script(str(n), "exec sleep 600", resources=Resources(flags=flags)) for n in range(1000))
    )
    rig.supervisor.step()
    attempts = [entry.live for entry in rig.run.live.values()]
    member = rig.run.executor(attempts[0].destination)
    try:
        eventually(lambda: len(member.poll(attempts).keys() & {a.id for a in attempts}) == 1000)
        # With no markers, the poll has to find out everything.
        monkeypatch.setattr(member.workspace, "take_markers", lambda _: {})
        requests.clear()
        clock.sleep(60)
        rig.supervisor.step()
        assert [listing in request for request in requests] in ([True], [True, False])
        assert (len(rig.run.live), rig.run.trouble) == (1000, "")
    finally:
        member.cancel(attempts)
