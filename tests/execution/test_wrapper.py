"""The real wrapper, started by hand."""

import shutil
import subprocess

import attrs
import pytest

from bfsubmit.execution.folder import FolderWorkspace
from bfsubmit.execution.workspace import TAIL_BYTES
from bfsubmit.execution.wrapper import WRAPPER, submission_files
from bfsubmit.testing import script


@pytest.fixture(params=["sh", "bash"])
def wrap(request, tmp_path):
    workspace = FolderWorkspace(str(tmp_path / "work"))

    def run(job, copies=1):
        workspace.put("name", submission_files([job], contained=False))
        command = [shutil.which(request.param), f"{workspace.root}/name/{WRAPPER}", "1", "77"]
        statuses = [p.wait(60) for p in [subprocess.Popen(command) for _ in range(copies)]]
        return (
            statuses,
            workspace.records(["name/1"])["name/1"],
            workspace.tails(["name/1"])["name/1"],
        )

    run.workspace = workspace
    return run


def test_wrapper_is_small():
    assert len(submission_files([], contained=False)[WRAPPER]) < 8192


def test_of_many_copies_one_runs(wrap):
    statuses, record, tail = wrap(script("a", "echo ran"), copies=8)
    assert (sorted(statuses), record.clean, tail) == ([0] + [1] * 7, True, "[stdout]\nran")


def test_withdrawn_task_does_not_run(wrap):
    wrap.workspace.put("name", {"1/task.sh": b""})
    wrap.workspace.withdraw(["name/1"])
    statuses, record, tail = wrap(script("a", "echo ran"))
    assert (statuses, record.withdrawn, tail) == ([1], True, "")


def test_true_status_is_recorded_but_the_wrapper_exits_with_1(wrap):
    statuses, record, _ = wrap(script("a", "exit 99"))
    assert (statuses, record.exit_code) == ([1], 99)


def test_stop_signal_spoils_an_exit_status_of_0(wrap):
    wrapper = "$(cut -d' ' -f4 /proc/$$/stat)"
    statuses, record, _ = wrap(script("a", f"kill -s TERM {wrapper}; exit 0"))
    assert (statuses, record.exit_code, record.clean) == ([1], 0, False)


def test_setup_and_launcher_come_before_the_command(wrap):
    job = script("a", 'echo "$A $B"', setup=["A=1", "export A"], launcher=["env", "B=2"])
    assert wrap(job)[2] == "[stdout]\n1 2"


@pytest.mark.parametrize("line", ["false", "if broken"])
def test_failed_setup_line_stops_the_job(wrap, line):
    _, record, tail = wrap(script("a", "echo ran", setup=[line]))
    assert record.exit_code not in (0, None)
    assert "ran" not in tail


def test_login_shell_reads_the_profile(wrap, bfsubmit_home):
    (bfsubmit_home / ".bash_profile").write_text("module() { export LOADED=$2; }\ncd /\n")
    job = script("a", "echo $LOADED ${PWD##*/}", setup=["module load R"], login_shell=True)
    assert wrap(job)[2].startswith("[stdout]\nR work")


def test_log_path_is_literal_but_for_its_variables(wrap, tmp_path):
    job = script("a", "echo out; echo err >&2", stdout=f"{tmp_path}/a b/$(id)-${{JOB_ID}}.log")
    assert wrap(attrs.evolve(job, stderr=job.stdout))[2].endswith("out\nerr")
    assert (tmp_path / "a b/$(id)-77.log").read_text() == "out\nerr\n"


def test_unusable_log_path_fails_the_job_with_the_reason(wrap):
    _, record, tail = wrap(script("a", "echo ran", stdout="/dev/null/log"))
    assert record.exit_code
    assert "/dev/null" in tail
    assert "ran" not in tail


def test_job_can_run_in_another_folder(wrap, tmp_path):
    assert wrap(script("a", "pwd", directory=str(tmp_path)))[2] == f"[stdout]\n{tmp_path}"


def test_only_the_end_of_a_huge_output_is_read(wrap):
    tail = wrap(script("a", "truncate -s 10G ../stdout; echo ' the end'"))[2]
    assert tail.endswith("the end")
    assert len(tail) < TAIL_BYTES + 20
