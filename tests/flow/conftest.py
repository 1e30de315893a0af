import pytest

from bfsubmit import Client, Submitter


@pytest.fixture
def make_submitter(bfabric, fake_executor, fake_clock):
    client = Client(bfabric.credentials, clock=fake_clock)
    defaults = {"client": client, "executor": fake_executor, "clock": fake_clock}
    return lambda kind=Submitter, **options: kind(**defaults | options)


@pytest.fixture
def submit(make_submitter):
    """Runs a workunit's SUBMIT job, or another job, on the fake executor and the fake clock."""

    def run(what, kind=Submitter, **options):
        job = getattr(what, "submit_job", None) or what
        return make_submitter(kind, **options).run(job.id)

    return run
