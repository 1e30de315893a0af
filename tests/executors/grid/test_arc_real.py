"""A real ARC computing element. A job takes about 20 s there, so each test sends many."""

import contextlib
import hashlib
import os
import subprocess
import threading
from datetime import timedelta
from pathlib import Path

import attrs
import pytest

from bfsubmit import Cause, Job, Refusal, Resources
from bfsubmit.execution.entry import JobState
from bfsubmit.executors import Grid
from bfsubmit.executors.grid.proxy import ProxyStore, certificate_dn, read_proxy
from bfsubmit.testing import Rig, script

pytestmark = pytest.mark.backend("ARC")

ODD = "a b  'c' \"d\" $HOME `id` \\ ; & <ü>\nsecond line"


@pytest.fixture
def arc(backend):
    """The service publishes states once a minute unless it is prompted."""
    arc, over = backend("arc"), threading.Event()

    def publish():
        while not over.wait(2):
            with contextlib.suppress(AssertionError):  # a test has stopped the service
                arc.script("refresh")

    thread = threading.Thread(target=publish)
    thread.start()
    yield arc
    over.set()
    thread.join()


@pytest.fixture
def grid(arc, tmp_path):
    return Grid(
        grid_type="ARC",
        vo=os.environ["TEST_ARC_VO"],
        computing_element=os.environ["TEST_ARC_CE"],
        work_dir=tmp_path / "work dir's ü",
        poll_interval=timedelta(seconds=1),
    )


def rig_for(grid, tmp_path):
    return Rig(grid, tmp_path / "state", patience=200)


def make_proxy(arc, *options, vo="testvo"):
    pki, path = arc.folder / "pki", arc.folder / "made.pem"
    command = ["voms-proxy-fake", "-q", "-rfc", "-certdir", pki / "certificates", "-out", path]
    for option, name in (("", "user"), ("host", "host")):
        command += [f"-{option}cert", pki / f"{name}cert.pem"]
        command += [f"-{option}key", pki / f"{name}key.pem"]
    command += ["-voms", vo, "-uri", "localhost:15000", "-fqan", f"/{vo}", *options]
    subprocess.run(command, capture_output=True)  # it fails to verify one that has expired
    pem = path.read_bytes()
    path.unlink()
    return pem


class Crash(BaseException):
    pass


def test_jobs_of_every_kind_end_with_their_true_result(grid, tmp_path, monkeypatch):
    rig = rig_for(attrs.evolve(grid, folder=tmp_path / "kept"), tmp_path)
    submit = Grid.submit

    def submit_and_crash(executor, submission):
        submit(executor, submission)
        raise Crash

    rig.add(script("crash", "echo once; exit 7"))
    with monkeypatch.context() as patch:
        patch.setattr(Grid, "submit", submit_and_crash)
        with pytest.raises(Crash):
            rig.until(lambda: rig.run.finished)
    rig.restart()

    files = {"bytes": bytes(range(256)) * 300, "sub folder/ü'$x": b"\r\n"}
    odd = script("odd", 'cat bytes sub*/* | md5sum; printf %s "$1$ODD" | md5sum', label="2 ä/b")
    rig.add(
        script("cancelled", "trap 'exit 0' TERM; sleep 60 & wait"),
        attrs.evolve(odd, files=odd.files | files, argv=("./job", ODD), environment={"ODD": ODD}),
        *(script(str(code), f"echo said {code} >&2; exit {code}") for code in (3, 99, 255)),
        script("0", "true", resources=Resources(memory="2G", cpus=2, queue="fork", time="1h")),
        script("signal", "kill -s KILL $$"),
        Job(key="missing", argv=("no-such-program",)),
        script("slow", "sleep 90", resources=Resources(time="2s")),
        script("queue", "true", resources=Resources(queue="nope")),
        script("unmet", "true", resources=Resources(flags=['(runtimeenvironment="NOPE")'])),
    )
    rig.until(lambda: rig["cancelled"].state is JobState.RUNNING)
    rig.cancel("cancelled")
    outcomes = rig.finish()

    codes = {"crash": 7, "odd": 0, "0": 0, "3": 3, "99": 99, "255": 255, "signal": 137}
    assert {key: outcomes[key].exit_code for key in codes} == codes
    assert outcomes["missing"].exit_code == 127
    assert {key for key, outcome in outcomes.items() if outcome.ok} == {"odd", "0"}
    causes = [outcomes[key].cause for key in ("3", "cancelled", "slow", "queue")]
    assert causes == [Cause.EXIT, Cause.CANCELLED, Cause.TIME, Cause.REFUSED]
    assert "said 3" in outcomes["3"].tail
    assert "Requested queue nope is not allowed" in outcomes["queue"].detail
    assert "Job submission to LRMS failed" in outcomes["unmet"].detail
    for content in (b"".join(files.values()), 2 * ODD.encode()):
        assert hashlib.md5(content).hexdigest() in rig.output("odd")
    assert all(len(entry.attempts) == 1 for entry in rig.run.entries.values())
    assert len(list(tmp_path.glob("kept/jdl/*.xrsl"))) == len(outcomes)


def test_whole_run_from_a_grid_conf(grid, bfabric, configure, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKED", bfabric.password)
    conf = tmp_path / "grid.conf"
    conf.write_text(f'GRID=ARC\nVO=testvo\nCE={grid.computing_element}\nENV="SITE=far"\n')
    configure(f'[executor]\nname = "grid"\ngrid_conf = "{conf}"\npoll_interval = "1s"')
    telltale = '#!/bin/sh\necho "$* as $(id -un), $SITE, ${LEAKED:-no} leak"\nexit 3\n'
    run = bfabric.add_workunit(["#!/bin/sh\r\nexit 0\r\n", telltale])
    done = cli("-j", run.submit_job.id)
    assert done.returncode == 1, done.stderr
    assert [job.status for job in (*run.jobs, run.submit_job)] == ["done", "failed", "done"]
    assert f"-j {run.jobs[1].id} as nobody, far, no leak" in run.jobs[1].log
    assert f"ARC job {grid.computing_element}" in run.jobs[1].log
    assert run.workunit.status == "FAILED"


def test_work_goes_on_with_a_newer_proxy_and_through_an_outage(arc, grid, tmp_path):
    store = ProxyStore(tmp_path / "users")
    path = store.store(make_proxy(arc, "-hours", "2"))
    rig = rig_for(attrs.evolve(grid, proxy=path), tmp_path)
    wait = f"for i in $(seq 200); do [ -e {arc.folder}/go ] && exit; sleep 1; done; exit 1"
    rig.add(script("renewed", wait))
    rig.until(lambda: rig["renewed"].state is JobState.RUNNING)

    def short_delegations():
        files = filter(Path.is_file, arc.folder.glob("control/delegations/*/**/*"))
        pems = [pem for pem in map(Path.read_bytes, files) if b"END CERTIFICATE" in pem]
        return [pem for pem in pems if read_proxy(pem).time_left < timedelta(hours=3)]

    assert short_delegations()
    arc.script("stop")
    try:
        rig.add(script("late", "true"))
        rig.until(lambda: "Failed to connect" in rig.run.held and "arcstat" in rig.run.trouble)
        assert store.store(make_proxy(arc, "-hours", "11")) == path
    finally:
        arc.start()
    rig.until(lambda: rig["late"].live and not short_delegations())
    (arc.folder / "go").touch()
    assert [outcome.ok for outcome in rig.finish().values()] == [True, True]


def test_real_proxies_are_read_as_the_grids_own_tools_read_them(arc):
    real = read_proxy(Path(os.environ["X509_USER_PROXY"]).read_bytes())
    assert real.dn == arc.run("grid-proxy-info", "-identity").strip()
    assert real.dn == certificate_dn((arc.folder / "pki/usercert.pem").read_bytes())
    real.check(timedelta(hours=11), vo="testvo")
    faults = {
        "is for other, and must be": make_proxy(arc, vo="other"),
        "left, and needs 5h": make_proxy(arc, "-hours", "12", "-vomslife", "1"),
        "expired on": make_proxy(arc, "-hours", "12", "-vomslife", "1", "-pastac", "2:00"),
    }
    for words, pem in faults.items():
        with pytest.raises(Refusal, match=words):
            read_proxy(pem).check(vo="testvo")
