"""gLite, LCG and DIRAC, on stand-in clients."""

import shutil
from datetime import timedelta

import attrs
import pytest

from bfsubmit import Cause, Resources, Submitter
from bfsubmit.errors import ConfigError
from bfsubmit.execution.entry import JobState
from bfsubmit.execution.job import Retry
from bfsubmit.executors import Grid, Phase
from bfsubmit.executors.grid import executor as grid_module
from bfsubmit.executors.grid.jdl import Glite
from bfsubmit.testing import Rig, script
from bfsubmit.testing.conformance import ExecutorConformance
from tests.executors.grid import certificates

QUICK = {"poll_interval": timedelta(seconds=0.1), "grace": timedelta(seconds=0.3)}
NOWHERE = Resources(flags=['other.GlueCEName == "nowhere"'])


@pytest.fixture
def grid(clients, proxy, tmp_path):
    return Grid(grid_type="GLITE_WMS", proxy=proxy, work_dir=tmp_path / "work dir's ü", **QUICK)


@pytest.fixture
def rig(grid, tmp_path):
    return Rig(grid, tmp_path / "state")


@pytest.fixture(params=["GLITE_WMS", "DIRAC"])
def either(request, grid, tmp_path):
    return Rig(attrs.evolve(grid, grid_type=request.param), tmp_path / "state")


def nowhere(executor):
    return Resources(flags=['Site = "nowhere"']) if executor.grid_type == "DIRAC" else NOWHERE


def jobs(clients):
    return list(clients.glob("jobs/*"))


class TestJdlGrids(ExecutorConformance):
    shortest_time_limit = timedelta(seconds=1)

    @pytest.fixture(params=["GLITE_WMS", "LCG", "DIRAC"])
    def executor(self, request, grid):
        return attrs.evolve(grid, grid_type=request.param)

    @pytest.fixture
    def unstartable(self, executor):
        return nowhere(executor)


def test_each_attempt_leaves_its_script_and_description(grid, tmp_path):
    rig = Rig(attrs.evolve(grid, folder=tmp_path / "kept"), tmp_path / "state")
    assert rig.finish(script("a", "exit 4", retry=Retry(count=1)))["a"].exit_code == 4
    names = [attempt.name for attempt in rig["a"].attempts]
    kept = {str(path.relative_to(tmp_path / "kept")) for path in tmp_path.glob("kept/*/*")}
    assert len(names) == 2
    assert kept == {f"{kind}/{name}.{kind}" for kind in ("sh", "jdl") for name in names}


def test_grid_conf_reaches_a_submitters_jobs(clients, proxy, tmp_path, bfabric, configure):
    conf = tmp_path / "grid.conf"
    conf.write_text(
        'GRID=LCG\nSE=se.test\nRETRYCOUNT=1\nTIMEOUT=1\nENV="A=1 B=2"\nREQUIREMENTS=other.Disk > 1'
    )
    options = f'grid_conf = "{conf}"\nproxy = "{proxy}"\npoll_interval = "0.1s"'
    configure(f'[executor]\nname = "grid"\n{options}')
    run = bfabric.add_workunit(['#!/bin/sh\necho "got $A$B and $SE"\nsleep 60\n'])
    Submitter().run(run.submit_job.id)
    for words in ("got 12 and se.test", "ran out of time (1s)", "attempt 2 of 2", "LCG job https"):
        assert words in run.jobs[0].log
    assert ["(other.Disk > 1)" in (job / "jdl").read_text() for job in jobs(clients)] == [True] * 2


def test_grid_conf_without_a_retry_count_runs_a_submitters_job_once(grid, tmp_path, bfabric):
    (tmp_path / "grid.conf").write_text("GRID=LCG\n")
    run = bfabric.add_workunit(["#!/bin/sh\nexit 1\n"])
    Submitter(executor=attrs.evolve(grid, grid_conf=tmp_path / "grid.conf")).run(run.submit_job.id)
    assert "exited with status 1" in run.jobs[0].log
    assert "attempt" not in run.jobs[0].log


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "The grid type is not set"),
        ({"grid_type": "diane"}, "choose the pilot executor"),
        ({"grid_type": "arc"}, "needs computing_element"),
        ({"grid_type": "lcg", "requirements": "other.A =="}, "default requirements.*not complete"),
        ({"grid_conf": "/no/grid.conf"}, "/no/grid.conf cannot be read"),
    ],
)
def test_wrong_options_are_named(options, words, tmp_path):
    with pytest.raises(ConfigError, match=words):
        Grid(**options).settled(tmp_path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (certificates.proxy(hours=-1), "The proxy of /DC=test/CN=Test User expired on"),
        (certificates.proxy(hours=0.5), "left, and needs 1h"),
        (b"", "not in PEM format"),
        (None, "cannot be read: No such file"),
    ],
    ids=["expired", "short", "empty", "missing"],
)
def test_bad_proxy_is_refused_before_the_grid_is_asked(rig, proxy, clients, content, words):
    proxy.unlink() if content is None else proxy.write_bytes(content)
    outcome = rig.finish(script("a", "true"))["a"]
    assert outcome.cause is Cause.REFUSED
    assert words in outcome.detail
    assert not jobs(clients)


def test_missing_client_is_named(proxy, tmp_path):
    outcomes = Rig(Grid(grid_type="LCG", proxy=proxy), tmp_path).finish(script("a", "true"))
    assert "There is no edg-job-submit on the PATH" in outcomes["a"].detail


def test_refusal_fails_with_the_clients_words(rig, clients):
    (clients / "submit.fault").write_text("Error - user not authorised")
    outcome = rig.finish(script("a", "true", retry=Retry(count=2)))["a"]
    assert outcome.cause is Cause.REFUSED
    assert "user not authorised" in outcome.detail


def test_job_waits_while_the_service_is_down_and_then_runs_once(grid, clients, tmp_path):
    rig = Rig(attrs.evolve(grid, folder=tmp_path / "kept"), tmp_path / "state")
    (clients / "submit.fault").write_text("Unable to find any endpoint")
    rig.add(script("a", "true"))
    rig.until(lambda: "any endpoint" in rig.run.held)
    (clients / "submit.fault").unlink()
    assert rig.finish()["a"].ok
    assert len(jobs(clients)) == len(list(tmp_path.glob("kept/jdl/*"))) == 1


def test_unclear_submit_is_never_repeated(rig, clients):
    (clients / "submit.fault").write_text("Error - Connection timed out")
    assert rig.finish(script("a", "true", retry=Retry(count=2)))["a"].cause is Cause.UNKNOWN
    assert len(rig["a"].attempts) == 1


def test_client_that_hangs_after_printing_the_id_loses_nothing(grid, clients, stand_in, tmp_path):
    submit = (clients / "glite-wms-job-submit").read_text().replace("exec ", "")
    stand_in("glite-wms-job-submit", f"{submit}\nexec sleep 60")
    rig = Rig(attrs.evolve(grid, command_timeout=timedelta(seconds=4)), tmp_path / "state")
    assert rig.finish(script("a", "exit 5"))["a"].exit_code == 5
    assert "glite-wms-job-submit gave no answer" in (rig.run.folder / "log").read_text()


def test_outage_decides_nothing_and_an_expired_proxy_is_named(either, clients, proxy):
    (clients / "status.fault").write_text("ERROR the service is down")
    either.add(script("a", "true"))
    either.until(lambda: "the service is down" in either.run.trouble)
    proxy.write_bytes(certificates.proxy(hours=-1))
    either.until(lambda: "expired on" in either.run.trouble)
    proxy.write_bytes(certificates.proxy())
    (clients / "status.fault").unlink()
    assert either.finish()["a"].ok


def test_output_is_fetched_again_until_it_arrives(either, clients):
    (clients / "output.fault").write_text("gridftp is down")
    either.add(script("a", "true"))
    either.until(lambda: either["a"].state is JobState.RUNNING)
    either.idle(1)
    either.restart()
    (clients / "output.fault").unlink()
    assert either.finish()["a"].ok


def test_output_that_never_arrives_is_no_success(rig, clients, monkeypatch):
    monkeypatch.setattr(grid_module, "_FETCH_PATIENCE", timedelta())
    (clients / "output.fault").write_text("gridftp is down")
    outcome = rig.finish(script("a", "true"))["a"]
    assert outcome.cause is Cause.LOST
    assert "gridftp is down" in outcome.detail


def test_empty_record_from_a_broken_transfer_is_fetched_again(rig, clients, stand_in):
    fetch = (clients / "glite-wms-job-output").read_text()
    breaks = 'if mkdir "$NOTES/broke" 2>/dev/null; then touch "$4/exit"; exit 1; fi'
    stand_in("glite-wms-job-output", f"{breaks}\n{fetch}")
    assert rig.finish(script("a", "true"))["a"].ok
    assert (clients / "broke").exists()


def test_output_is_not_given_up_while_the_proxy_is_expired(rig, clients, proxy, monkeypatch):
    monkeypatch.setattr(grid_module, "_FETCH_PATIENCE", timedelta())
    (clients / "output.fault").write_text("authentication failed")
    rig.add(script("a", "true"))
    rig.until(lambda: rig["a"].live)
    proxy.write_bytes(certificates.proxy(hours=-1))
    rig.until(lambda: "expired on" in rig.run.trouble or rig["a"].final)
    proxy.write_bytes(certificates.proxy())
    (clients / "output.fault").unlink()
    assert rig.finish()["a"].ok


def test_job_of_which_the_grid_says_nothing_holds_up_no_other(rig, clients, stand_in, monkeypatch):
    monkeypatch.setattr(grid_module, "_IDS_A_COMMAND", 1)
    silent = queued_job(rig, clients).name
    status = (clients / "glite-wms-job-status").read_text()
    stand_in("glite-wms-job-status", f'case "$*" in */{silent}) exit 1 ;; esac\n{status}')
    rig.add(script("b", "true"))
    rig.until(lambda: rig["b"].final)
    assert (rig["b"].state, rig["a"].final) == (JobState.DONE, False)


def test_renewal_that_breaks_off_does_not_spoil_the_poll(rig, clients, proxy, monkeypatch):
    queued_job(rig, clients)
    monkeypatch.setattr(Glite, "renew_command", lambda *_: ["sh", "-c", "kill -s KILL $$"])
    proxy.write_bytes(certificates.proxy())
    (attempt,) = rig["a"].attempts
    assert rig.executor.poll([attempt])[attempt.id].phase is Phase.QUEUED


def queued_job(rig, clients):
    rig.add(script("a", "true", resources=nowhere(rig.executor)))
    rig.until(lambda: rig["a"].live)
    return jobs(clients)[0]


@pytest.mark.parametrize(
    ("reason", "cause"),
    [("no compatible resources", Cause.KILLED), ("exceeded the wall clock time", Cause.TIME)],
)
def test_job_that_the_grid_ends_fails_with_its_reason(either, clients, reason, cause):
    (queued_job(either, clients) / "state").write_text(f"aborted {reason}")
    outcome = either.finish()["a"]
    assert outcome.cause is cause
    assert reason in outcome.detail


def test_unknown_state_is_live_and_a_purged_job_is_lost(either, clients):
    job = queued_job(either, clients)
    (job / "state").write_text("Pondering")
    either.idle(1)
    assert not either["a"].final
    shutil.rmtree(job)
    assert either.finish()["a"].cause is Cause.LOST


def test_task_does_not_outlive_a_job_that_the_batch_system_kills(rig, tmp_path, eventually):
    rig.add(script("a", f"trap 'touch {tmp_path}/ended' TERM; touch {tmp_path}/began; sleep 90"))
    rig.until((tmp_path / "began").exists)
    rig.cancel()
    rig.finish()
    eventually((tmp_path / "ended").exists)


def test_link_in_the_output_sandbox_is_not_followed(rig, proxy):
    rig.finish(script("a", f"ln -sf {proxy} ../../../../std.out; echo mine >&2"))
    assert rig.output("a") == "[stderr]\nmine"


def test_only_the_end_of_a_huge_log_travels(rig):
    assert rig.finish(script("a", "head -c 20000000 /dev/zero; echo last words"))["a"].ok
    (log,) = rig.executor.workspace.read([f"{rig['a'].attempt.id}/stdout"], 11).values()
    assert (log.size, log.data) == (4 * 2**20, b"last words\n")
