import pytest

from bfsubmit import Job, Refusal, Submitter
from bfsubmit.executors import Local
from bfsubmit.executors.drmaa import INDEX, parametric

JOB = Job(key="scan", argv=["echo", INDEX])


def scanning(*bounds, stdout=None):
    class Scan(Submitter):
        def jobs(self, workunit):
            argv = ["sh", "-c", 'echo "$0 $TASK_NUMBER/$TASK_COUNT"', f"part-{INDEX}"]
            return parametric(Job(key="scan", argv=argv, stdout=stdout), *bounds)

    return Scan(executor=Local())


@pytest.mark.parametrize(
    ("bounds", "indexes"),
    [
        ((1, 3), [1, 2, 3]),
        ((1, 10, 4), [1, 5, 9]),
        ((10, 1, -4), [10, 6, 2]),
        ((10, 2, -4), [10, 6, 2]),
        ((-2, 2, 2), [-2, 0, 2]),
        ((5, 5, -3), [5]),
    ],
)
def test_range_includes_its_end_and_never_passes_it(bounds, indexes):
    jobs = list(parametric(JOB, *bounds))
    assert [job.argv[1] for job in jobs] == [str(index) for index in indexes]
    assert [job.key for job in jobs] == [f"scan[{index}]" for index in indexes]
    assert {job.environment["TASK_COUNT"] for job in jobs} == {str(len(indexes))}


@pytest.mark.parametrize("bounds", [(1, 5, 0), (5, 5, 0), (1, 5, -1), (5, 1, 1), (5, 4, 2)])
def test_incoherent_range_is_refused_at_once(bounds):
    with pytest.raises(Refusal, match="incoherent"):
        parametric(JOB, *bounds)


def test_range_runs_on_any_executor(bfabric, tmp_path):
    run = bfabric.add_workunit([])
    submitter = scanning(1, -1, -2, stdout=f"{tmp_path}/logs/{INDEX}.log")
    assert submitter.run(run.submit_job.id).status == 0
    logs = {path.name: path.read_text() for path in (tmp_path / "logs").iterdir()}
    assert logs == {"1.log": "part-1 0/2\n", "-1.log": "part--1 1/2\n"}


@pytest.mark.parametrize(("bounds", "words"), [((3, 1), "incoherent"), ((1, 10**30), "the limit")])
def test_bad_range_fails_the_submit_job_with_the_reason(bfabric, bounds, words):
    run = bfabric.add_workunit([])
    scanning(*bounds).run(run.submit_job.id)
    assert run.submit_job.status == "failed"
    assert words in run.submit_job.log
