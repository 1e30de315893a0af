import re
from pathlib import Path

import attrs
import pytest

from bfsubmit import Job, Parameter, Submitter

SCRIPT = "#!/bin/sh\r\n#SBATCH --cpus-per-task=2 --comment=mine\r\necho 'ä $x'\r\n"


@pytest.fixture
def dry_run(bfabric, command, bfsubmit_home):
    """Also asserts that it has left no trace."""

    def records():
        tables = bfabric.database.tables.values()
        return [dict(vars(record)) for table in tables for record in table.values()]

    def run(job_id, *options, **more):
        before, state = records(), sorted(bfsubmit_home.glob("state/**/*"))
        result = command("-j", job_id, "--dry-run", *options, **more)
        assert records() == before
        assert sorted(bfsubmit_home.glob("state/**/*")) == state
        return result

    return run


@pytest.mark.usefixtures("lab")
def test_it_shows_each_value_with_its_origin_the_script_and_the_command(
    bfabric, dry_run, configure, stand_in
):
    stand_in("scontrol", "exit 1")  # the cluster is down

    class Lab(Submitter):
        parameters = (Parameter("queue", default="short"),)

        def adjust(self, workunit, job):
            return attrs.evolve(job, resources=attrs.evolve(job.resources, gpus=1))

    configure(
        '[resources]\nmemory = "1G"\naccount = "p{container.id}"\nflags = ["--qos=low"]\n'
        '[application."Lab app".resources]\nmemory = "8G"'
    )
    run = bfabric.add_workunit([SCRIPT] * 2, parameters={"time": "2h", "tiem": "1"})
    status, output = dry_run(run.submit_job.id, "--executor", "slurm", submitter=Lab)
    assert set(re.findall(r"^  (\w+) +(\S.*?) +from (.*)", output, re.MULTILINE)) == {
        ("queue", "short", "the declared default"),
        ("account", "p100", "[resources]"),
        ("flag", "--qos=low", "[resources] flags"),
        ("memory", "8 GiB", "the application's [resources]"),
        ("cpus", "2", "the script"),
        ("flag", "--comment=mine", "the script"),
        ("time", "2h", "the workunit's parameter"),
        ("gpus", "1", "adjust()"),
    }
    assert output.count("\n    echo 'ä $x'\n") == 1
    assert f"exec ./job.sh -j {run.jobs[1].id}\n" in output
    assert re.search(r"sbatch .*--array=1-2 .*--mem=8192M", output)
    assert (status, 'unknown parameter "tiem"' in output) == (0, True)


def test_the_task_that_it_shows_is_the_one_that_runs(bfabric, dry_run, configure, bfsubmit_home):
    configure('[executor]\nname = "local"\n[job]\nsetup = ["true"]\nenvironment = { A = "b c" }')
    run = bfabric.add_workunit([SCRIPT])
    _, output = dry_run(run.submit_job.id)
    Submitter().run(run.submit_job.id)
    (task,) = bfsubmit_home.glob("state/work/*/1/task.sh")
    assert "".join(f"    {line}\n" for line in Path(task).read_text().splitlines()) in output
    assert "is done, and would not be started" in dry_run(run.submit_job.id)[1]


@pytest.mark.parametrize(("executables", "jobs_each"), [(1, 0), (1, 1), (31, 1), (100, 1), (50, 2)])
@pytest.mark.parametrize("later_jobs", [1, 120])
def test_not_even_a_log_is_written_to(bfabric, dry_run, executables, jobs_each, later_jobs):
    run = bfabric.add_workunit([SCRIPT] * executables, jobs_per_executable=jobs_each)
    bfabric.add_workunit([SCRIPT] * (later_jobs - 1))
    assert f"{executables} job(s) would be submitted" in dry_run(run.submit_job.id)[1]


def test_refusals_are_shown_and_not_saved(bfabric, dry_run):
    run = bfabric.add_workunit(["no first line", SCRIPT])
    status, output = dry_run(run.submit_job.id)
    assert (status, 'would be refused: job.sh has no "#!"' in output) == (1, True)
    assert "1 job(s) would be submitted, and 1 refused" in output
    status, output = dry_run(bfabric.add_workunit([SCRIPT], parameters={"time": "9"}).submit_job.id)
    assert (status, output.startswith('The workunit would be refused: Parameter "time"')) == (
        1,
        True,
    )


def test_jobs_that_are_not_a_submitters(bfabric, dry_run):
    run = bfabric.add_workunit([SCRIPT])
    assert [dry_run(job_id)[0] for job_id in (run.jobs[0].id, 999)] == [2, 2]


@pytest.mark.usefixtures("lab")
def test_a_hook_may_build_jobs_but_not_save(bfabric, dry_run):
    class Builder(Submitter):
        saves = False

        def jobs(self, workunit):
            if self.saves:
                self.client.save("workunit", id=workunit.id, name="changed")
            return [Job(key="built", argv=["true"])]

    job = [bfabric.add_workunit().submit_job for _ in range(2)][-1]
    assert 'Job "built", external job to be created' in dry_run(job.id, submitter=Builder)[1]
    Builder.saves = True
    assert "a hook wants to save a workunit" in dry_run(job.id, submitter=Builder)[1]


def test_no_secret_or_escape_sequence_reaches_the_terminal(bfabric, dry_run):
    scripts = [f"#!/bin/sh\necho \x1b[2J {bfabric.password}\n", b"\x7fELF\0\1"]
    _, output = dry_run(bfabric.add_workunit(scripts).submit_job.id)
    assert "echo \\x1b[2J ***" in output
    assert "job.sh: 6 B, not shown" in output
