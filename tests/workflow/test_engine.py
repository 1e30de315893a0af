"""The engine and the site's settings, on an executor that runs nothing."""

import contextlib
import socket
import threading
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bfsubmit import Config, Refusal
from bfsubmit.errors import ConfigError
from bfsubmit.execution.run import Run
from bfsubmit.testing.fake import FakeExecutor
from bfsubmit.workflow import descriptors, service
from bfsubmit.workflow.inputs import read_inputs
from bfsubmit.workflow.site import WorkflowSite
from tests.workflow.documents import after, constant, gasw, iterate, output, word

ONE = (word("x"), output("/r/%s"))


@pytest.fixture
def start(lab, fake_executor):
    lab.configure("")
    lab.tool("one", "", *ONE)
    lab.tool("two", "", word("y"), *ONE)

    def create(executor=fake_executor, **options):
        site = WorkflowSite(Config.load(), executor)
        return site, service.create(site, *lab.files, **options)

    return create


def finish(site, workflow_id, revive=True):
    with service.engine_of(site, workflow_id, revive=revive) as engine:
        return engine.finish()


def keys(executor):
    return [job.key for job in executor.jobs]


def one(name, **options):
    return gasw(name, "file:one.xml", **options)


def test_coordination_waits_for_every_job_even_through_a_constant(lab, start, fake_executor):
    links = ("xs -> p:x", "k:value -> q:x", "k:value -> end")
    lab.write(one("q"), one("p"), constant("k", "v"), *links, after("k", "p"), xs="ab")
    fake_executor.play(6, key="p#2")
    site, workflow_id = start()
    assert finish(site, workflow_id)[0] is False
    assert keys(fake_executor) == ["p#1", "p#2"]
    assert read_inputs((lab.folder / "results.xml").read_bytes()) == {"end": []}
    assert finish(site, workflow_id)[0] is True
    assert keys(fake_executor) == ["p#1", "p#2", "p#2", "q#1"]
    assert read_inputs((lab.folder / "results.xml").read_bytes()) == {"end": ["v"]}


@pytest.mark.parametrize(
    ("retrycount", "attributes", "attempts"),
    [("", "", 5), ("", 'maxretries="2"', 3), ('<retrycount value="0"/>', 'maxretries="2"', 1)],
)
def test_the_descriptors_retry_count_replaces_the_default(
    lab, start, fake_executor, retrycount, attributes, attempts
):
    lab.grid_conf("RETRYCOUNT=4\nTIMEOUT=600")
    lab.tool("one", "", retrycount, *ONE)
    lab.write(one("p", attributes=attributes), "xs -> p:x", xs="a")
    fake_executor.play(*[6] * 9)
    assert "exited with status 6" in finish(*start())[1]
    assert [job.resources.time for job in fake_executor.jobs] == [timedelta(minutes=10)] * attempts


def test_a_users_requirement_is_never_a_schedulers_option(lab, start, fake_executor):
    lab.configure("", more='[resources]\nflags = ["--site"]')
    lab.tool("one", "", '<requirement value="--uid=0"/>', *ONE)
    lab.write(one("p"), "xs -> p:x", xs="a")
    finish(*start())
    assert fake_executor.jobs[0].resources.flags == ("--site",)


def test_a_workflow_that_is_killed_before_it_starts_submits_nothing(lab, start, fake_executor):
    lab.write(one("p"), one("q"), "xs -> p:x", "p:out -> q:x", xs="ab")
    site, workflow_id = start()
    assert service.request_kill(site, workflow_id, "too slow")
    assert finish(site, workflow_id, revive=False) == (
        False,
        "The workflow was killed: too slow. 0 of 4 jobs are done.",
    )
    assert not fake_executor.jobs
    assert finish(site, workflow_id)[0]
    assert keys(fake_executor) == ["p#1", "p#2", "q#1", "q#2"]


class Crash(BaseException):
    pass


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    failing=st.sets(st.sampled_from(["p#1", "p#2", "q#1", "q#2", "r#2"]), max_size=2),
    crashes=st.lists(st.integers(1, 12), max_size=4),
)
def test_crashes_at_any_write_change_nothing(lab, start, failing, crashes):
    """p and q feed r by pairs, and s waits for all of r."""
    pairs = gasw("r", "file:two.xml", iterate("dot", "x", "y"))
    links = ("xs -> p:x", "xs -> q:x", "p:out -> r:x", "q:out -> r:y", "r:out -> s:x")
    lab.write(one("p"), one("q"), pairs, one("s"), *links, after("s", "r"), xs="ab")
    executor = FakeExecutor(grace=timedelta())
    for key in failing:
        executor.play(6, key=key)
    site, workflow_id = start(executor)
    commit = Run.commit
    for crash_at in crashes:
        writes = iter(range(1, 1000))

        def crashing(run, events, writes=writes, crash_at=crash_at):
            commit(run, events := list(events))
            if events and next(writes) == crash_at:
                raise Crash

        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Crash):
            patch.setattr(Run, "commit", crashing)
            if site.state.holder(workflow_id):
                finish(site, workflow_id)
    if site.state.holder(workflow_id):
        finish(site, workflow_id)
    expected = ["p#1", "p#2", "q#1", "q#2"]
    expected += [f"r#{n}" for n in (1, 2) if not failing & {f"p#{n}", f"q#{n}"}]
    expected += [] if failing else ["s#1", "s#2"]
    assert sorted(task.job.key for task in executor.tasks if task.ran) == expected
    assert service.status(site, workflow_id).standing == ("TERMINATED" if failing else "COMPLETE")
    assert len(Run(site.state.run_folder(workflow_id)).entries) == 8


def test_each_descriptor_is_fetched_once_by_its_scheme(lab, start, web):
    content = (lab.root / "one.xml").read_bytes()
    (web.folder / "one.xml").write_bytes(content)
    (lab.store / "one.xml").write_bytes(content)
    places = [f"{web.url}/one.xml"] * 2 + ["lfn:/one.xml", (lab.root / "one.xml").as_uri()]
    processors = [gasw(f"p{n}", place) for n, place in enumerate(places)]
    lab.write(*processors, *(f"xs -> p{n}:x" for n in range(4)), xs="ab")
    assert finish(*start())[0]
    assert web.paths == ["/one.xml"]
    assert [file.read_bytes() for file in (lab.folder / "gasw").iterdir()] == [content] * 3


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ("WEB/absent.xml", "404"),
        ("WEB/large.xml", "limit of 1 MiB"),
        ("lfn:/absent.xml", "No such file"),
        ("file:absent.xml", "No such file"),
        ("file:storage", "not a regular file"),
        ("file:storage/texts/cells.txt", "line 1, column 1"),
    ],
)
def test_what_is_no_descriptor_is_refused_and_not_published(lab, start, web, place, words):
    (web.folder / "large.xml").write_bytes(b" " * 2**21)
    lab.write(gasw("p", place.replace("WEB", web.url)), "xs -> p:x", xs="a")
    with pytest.raises(Refusal, match=words) as refusal:
        start()
    assert "divides" not in str(refusal.value)
    assert not lab.folders


def test_a_server_that_never_ends_its_answer_is_given_up(lab, start, monkeypatch):
    monkeypatch.setattr(descriptors, "_SECONDS", 1)
    over = threading.Event()

    def drip():
        with contextlib.suppress(OSError), server.accept()[0] as client:
            client.sendall(b"HTTP/1.0 200 OK\r\nX-Endless: ")
            while not over.wait(0.05):
                client.sendall(b"x")

    with socket.create_server(("127.0.0.1", 0)) as server, contextlib.ExitStack() as stack:
        stack.callback(over.set)
        threading.Thread(target=drip, daemon=True).start()
        url = f"http://127.0.0.1:{server.getsockname()[1]}/one.xml"
        lab.write(gasw("p", url), "xs -> p:x", xs="a")
        with pytest.raises(Refusal, match="fetching all descriptors may take"):
            start()


def test_a_storage_command_that_hangs_is_given_up(lab, start, stand_in, monkeypatch):
    monkeypatch.setattr(descriptors, "_SECONDS", 1)
    stand_in("cp", "exec sleep 600")
    lab.write(gasw("p", "lfn:/one.xml"), "xs -> p:x", xs="a")
    with pytest.raises(Refusal, match="fetching all descriptors may take"):
        start()


def test_a_name_stands_for_one_set_of_files(lab, start):
    lab.write(one("p"), "xs -> p:x", xs="a")
    assert start(name="n")[1] == start(name="n")[1] == "workflow-n"
    lab.write(one("p"), "xs -> p:x", xs="b")
    with pytest.raises(Refusal, match="exists, with other files"):
        start(name="n")


@pytest.mark.parametrize(
    ("storage", "words"),
    [
        ("#", r"Set \[workflow\] storage"),
        ('storage = "gfal"', 'did you mean "gfal2"'),
        ('storage = "dirac"', "needs SE"),
        ('storage = "gfal2"', "lfn_base to a storage URL"),
        ('storage = "disk"\nlfn_base = "data"', "lfn_base to a full path"),
    ],
)
def test_the_storage_is_never_guessed(lab, start, storage, words):
    lab.configure("", storage=storage)
    with pytest.raises(ConfigError, match=words):
        start()


@pytest.mark.parametrize("text", ["exit 3\n", "if then\n", "export A=1\r\n"])
def test_a_broken_env_sh_is_named(lab, text):
    lab.server.mkdir()
    (lab.server / "env.sh").write_bytes(text.encode())
    with pytest.raises(ConfigError, match=r"env\.sh"):
        WorkflowSite(Config.load()).environment()


def test_env_sh_may_leave_a_daemon_behind(lab):
    lab.server.mkdir()
    (lab.server / "env.sh").write_text("(while [ ! -e over ]; do sleep 0.1; done) &\nA=$#\n")
    try:
        assert WorkflowSite(Config.load()).environment()["A"] == "0"
    finally:
        (lab.server / "over").touch()


def test_an_env_sh_that_hangs_is_named(lab, monkeypatch):
    monkeypatch.setattr("bfsubmit.workflow.site._ENV_SECONDS", 0.2)
    lab.server.mkdir()
    (lab.server / "env.sh").write_text("sleep 600\n")
    with pytest.raises(ConfigError, match=r"env\.sh was killed, or took over"):
        WorkflowSite(Config.load()).environment()
