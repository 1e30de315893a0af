import json
import shutil
from pathlib import Path

import pytest

from bfsubmit import BfsubmitError, Cause
from bfsubmit.execution.run import Run, note
from bfsubmit.testing import Rig, script


@pytest.fixture
def journal(tmp_path):
    run = Run(tmp_path)
    run.commit([note("first", 1)])
    run.commit([note("second", 2), note("third", 3)])
    return tmp_path / "journal.jsonl"


def test_batch_torn_at_any_byte_counts_for_nothing_and_is_written_over(journal):
    whole = journal.read_bytes()
    start = whole.rindex(b"\n", 0, whole.index(b"second")) + 1
    for size in range(start, len(whole)):
        journal.write_bytes(whole[:size])
        run = Run(journal.parent)
        assert run.notes == {"first": 1}
    run.commit([note("fourth", 4)])
    assert Run(journal.parent).notes == {"first": 1, "fourth": 4}


def test_zeros_that_a_power_cut_leaves_in_the_last_batch_are_passed_over(journal):
    journal.write_bytes(journal.read_bytes().replace(b"second", b"\0" * 6))
    assert Run(journal.parent).notes == {"first": 1}


def test_damage_before_the_last_batch_is_an_error_not_a_shorter_history(journal):
    Run(journal.parent).commit([note("fourth", 4)])
    journal.write_bytes(journal.read_bytes().replace(b'"first"', b"\0"))
    with pytest.raises(BfsubmitError, match="is damaged"):
        Run(journal.parent)


def test_damage_that_no_power_cut_explains_is_an_error_wherever_it_is(journal):
    journal.write_bytes(journal.read_bytes().replace(b'"first"', b"?"))
    with pytest.raises(BfsubmitError, match="is damaged"):
        Run(journal.parent)


def test_journal_of_a_newer_version_is_refused(journal):
    journal.write_bytes(journal.read_bytes().replace(b'"version": 1', b'"version": 2'))
    with pytest.raises(BfsubmitError, match="newer bfsubmit"):
        Run(journal.parent)


def test_journal_is_private_and_one_object_a_line(tmp_path, fake_executor):
    rig = Rig(fake_executor, tmp_path / "state")
    rig.finish(script("a", "true"))
    path = rig.run.folder / "journal.jsonl"
    events = [json.loads(line)["event"] for line in path.read_text().splitlines()]
    assert events == ["journal", "executor", "job", "submitting", "accepted", "started", "ended"]
    assert path.stat().st_mode & 0o077 == rig.state.root.stat().st_mode & 0o077 == 0


def test_stored_version_1_opens_whole(tmp_path):
    run = Run(shutil.copytree(Path(__file__).with_name("journal-v1"), tmp_path / "run"))
    causes = {
        key: [a.outcome and a.outcome.cause for a in e.attempts] for key, e in run.entries.items()
    }
    assert causes == {
        "executable-8": [Cause.SUCCESS],
        "executable-10": [Cause.EXIT, Cause.EXIT, None],
        "executable-12": [Cause.CANCELLED],
    }
    entry = run.entries["executable-10"]
    assert run.next_job(entry).files == {"job.sh": b"#!/bin/sh\nexit 3\n"}
    assert entry.resources.memory == 2**30
    assert run.executor(entry.live.destination).max_running == 5
