import re
import shutil
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bfsubmit import Submitter
from bfsubmit.errors import Unavailable
from bfsubmit.execution.executor import Attempt
from bfsubmit.execution.job import Resources
from bfsubmit.monitor import output
from bfsubmit.monitor.output import OutputReader
from bfsubmit.testing import MemoryWorkspace
from tests.monitor.scenes import CONTROLS, HOSTILE

SCRIPT = "#!/bin/sh\n"


@pytest.fixture
def local(bfabric, configure):
    """Runs scripts for real, to their ends."""

    def run(*scripts, more=""):
        configure(f'[executor]\nname = "local"\n{more}')
        workunit = bfabric.add_workunit([f"{SCRIPT}{text}\n" for text in scripts])
        Submitter().run(workunit.submit_job.id)
        return workunit

    return run


def test_one_job_shows_all_and_a_run_the_last_lines_of_each(local, command):
    run = local("seq 500", "echo out; echo broken >&2; exit 1", "true")
    assert command("logs", run.jobs[0].id).out.splitlines()[1:] == list(map(str, range(1, 501)))
    assert command("logs", run.jobs[0].id, "-n", 2).out.splitlines()[2:] == ["499", "500"]
    shown = command("logs", "--workunit", run.workunit.id).out
    assert re.search(r"left out of /\S+/stdout\]\n491\n", shown)
    assert "stdout <==\nout\n" in shown
    assert "stderr <==\nbroken\n" in shown
    assert f"Executable {run.executables[2].id}: no output" in shown
    failed = command("logs", run.submit_job.id, "--failed").out
    assert ("broken" in failed, "500" in failed) == (True, False)
    assert (
        command("logs", run.submit_job.id, "--key", f"Executable {run.executables[1].id}").out
        == failed
    )


def test_an_earlier_attempt_can_be_asked_for(bfabric, submit, command, fake_executor, configure):
    configure("[retry]\ncount = 1")
    fake_executor.play(1, output="first")
    fake_executor.play(0, output="second")
    submit(run := bfabric.add_workunit([SCRIPT]))
    assert command("logs", run.jobs[0].id).out.endswith("attempt 2, stderr <==\nsecond\n")
    assert command("logs", run.jobs[0].id, "--attempt", 1).out.endswith("first\n")
    assert [command("logs", run.jobs[0].id, "--attempt", n).status for n in (0, 3)] == [2, 2]


def test_output_has_no_control_sequence_and_no_password(bfabric, submit, command, fake_executor):
    secret = bfabric.password
    fake_executor.play(0, output=f"{HOSTILE} {secret[:9]}\x1b[0m{secret[9:]}")
    submit(run := bfabric.add_workunit([SCRIPT]))
    shown = command("logs", run.jobs[0].id).out
    assert shown.endswith("the end ***\n")
    assert not re.search(CONTROLS, shown)


def test_a_log_of_10_gb_takes_little_memory(local, command, state):
    run = local("echo first")
    (path,) = state.root.glob("work/*/1/stdout")
    with path.open("r+b") as file:
        file.seek(10 * 2**30)
        file.write(b"\nlast\n")
    tracemalloc.start()
    try:
        shown = command("logs", run.jobs[0].id).out
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        path.unlink()
    assert shown.endswith(f"[10 GiB left out of {path}]\n\nlast\n")
    assert peak < 30 * 2**20


def test_the_journal_keeps_a_failures_last_words(local, command, state):
    run = local("echo last words; exit 1")
    shutil.rmtree(state.root / "work")
    assert "as the journal has it <==\n[stdout]\nlast words" in command("logs", run.jobs[0].id).out


def test_a_workspace_that_cannot_be_asked_is_not_an_empty_log(
    bfabric, submit, command, monkeypatch
):
    def fail(*_):
        raise Unavailable("The host is down.")

    submit(run := bfabric.add_workunit([SCRIPT]))
    monkeypatch.setattr(MemoryWorkspace, "read", fail)
    answer = command("logs", run.jobs[0].id)
    assert (answer.status, answer.out) == (1, "")
    assert "The host is down" in answer.err


def test_follow_goes_through_retries_to_the_end(bfabric, configure, spawn, eventually, tmp_path):
    configure('[executor]\nname = "local"\n[retry]\ncount = 1')
    gate = tmp_path / "gate"
    text = f"[ -e {gate} ] && exec seq 3000\necho waiting\nuntil [ -e {gate} ]; do sleep 0.05; done"
    run = bfabric.add_workunit([f"{SCRIPT}{text}\nprintf 'gave up'\nexit 1\n"])
    submitter = spawn("-j", run.submit_job.id)
    eventually(lambda: "is submitted" in run.jobs[0].log)
    follower = spawn("logs", "-f", run.jobs[0].id)
    assert [follower.stdout.readline() for _ in range(2)][1] == "waiting\n"
    gate.touch()
    lines = follower.stdout.read().splitlines()
    assert "gave up" in lines[:2]
    assert lines[-3000:] == list(map(str, range(1, 3001)))
    assert (follower.wait(), submitter.wait()) == (0, 0)


def test_a_reader_that_leaves_early_is_no_fault(local, spawn):
    reader = spawn("logs", local("seq 150000").jobs[0].id)
    assert "stdout" in reader.stdout.readline()
    reader.stdout.close()
    assert (reader.stderr.read(), reader.wait()) == ("", 0)


class Growing:
    """One live attempt, whose files the test writes."""

    def __init__(self):
        self.workspace = MemoryWorkspace()
        self._attempt = Attempt(
            name="a", index=1, resources=Resources(), destination="", submitted=0
        )
        self._reader = OutputReader(self, size=100)
        self._reader.from_start(self._attempt)

    def executor(self, _):
        return self

    def read(self, content, *, streams=("stdout",), growing=True):
        self.workspace.write({f"a/1/{stream}": content for stream in streams})
        return list(self._reader.read([self._attempt], growing=growing))


@given(
    st.text("aé漢 \n", max_size=40), st.integers(1, 400), st.lists(st.floats(0, 1)), st.booleans()
)
def test_following_gives_each_character_once(text, repeats, cuts, joined):
    log, content = Growing(), (text * repeats).encode()
    streams = ("stdout", "stderr") if joined else ("stdout",)
    parts = [content[: int(cut * len(content))] for cut in sorted(cuts)]
    pieces = [piece for part in parts for piece in log.read(part, streams=streams)]
    pieces += log.read(content, streams=streams, growing=False)
    assert "".join(piece.text for piece in pieces) == text * repeats
    assert not any(piece.skipped for piece in pieces)


def test_following_says_what_it_skips_and_notices_an_emptied_file(monkeypatch):
    monkeypatch.setattr(output, "MOST", 5000)
    log = Growing()
    (piece,) = log.read(b"123456789\n" * 1000)
    assert (piece.skipped + len(piece.text), piece.text[:10]) == (10_000, "123456789\n")
    assert piece.skipped >= 5000
    assert [piece.text for piece in log.read(b"anew\n")] == ["anew\n"]


def test_following_a_node_that_sends_only_the_end_until_the_job_is_over():
    log, content = Growing(), "".join(f"{number}\n" for number in range(20_000)).encode()
    windows = [content[:end][-9000:] for end in range(0, 90_000, 4001)]
    pieces = [piece for window in windows for piece in log.read(window)]
    pieces += log.read(content, growing=False)
    assert "".join(piece.text for piece in pieces).encode() == content
