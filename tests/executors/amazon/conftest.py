from datetime import timedelta

import pytest

from bfsubmit.executors import AwsBatch, Ec2
from bfsubmit.testing import Rig, script
from tests.executors.amazon.nodes import NEVER_BOOTS, Nodes

QUICK = {"poll_interval": timedelta(seconds=1)}


@pytest.fixture(scope="session")
def _server():
    # Importing moto takes seconds, which other tests need not pay.
    from tests.executors.amazon.cloud import Server

    with Server() as server:
        yield server


@pytest.fixture(scope="session")
def _loader():
    """Reads botocore's descriptions of the services once, not in every test."""
    from botocore.loaders import create_loader

    return create_loader()


@pytest.fixture
def cloud(_server, _loader, monkeypatch):
    from tests.executors.amazon.cloud import Cloud

    monkeypatch.setenv("AWS_ENDPOINT_URL", _server.url)
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    monkeypatch.setattr("botocore.session.create_loader", lambda *_: _loader)
    return Cloud(_server)


@pytest.fixture
def nodes(cloud, tmp_path):
    with Nodes(cloud, tmp_path / "nodes") as nodes:
        yield nodes


@pytest.fixture
def ec2(cloud):
    """Makes the executor."""
    site = {
        "bucket": cloud.name,
        "image": cloud.server.image,
        "instance_profile": "node",
        "instance_types": ["m5.4xlarge", NEVER_BOOTS, "r5.large", "m5.large", "c5.xlarge"],
    }
    return lambda **options: Ec2(**QUICK | site | options)


@pytest.fixture
def batch(cloud):
    """Makes the executor."""
    site = {"bucket": cloud.name, "queue": cloud.name, "job_definition": "lab"}
    return lambda **options: AwsBatch(**QUICK | site | options)


@pytest.fixture(params=["ec2", "batch"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def rig_of(tmp_path, fake_clock):
    """Makes a rig with simulated time, for tests that play the nodes' part themselves."""
    return lambda executor, **options: Rig(
        executor, tmp_path / "state", **{"clock": fake_clock, "patience": 600} | options
    )


@pytest.fixture
def launch(rig_of):
    """Submits one job, "a". Gives the rig, and the job's attempt."""

    def launch(executor, **fields):
        rig = rig_of(executor)
        rig.add(script("a", "true", **fields))
        rig.until(lambda: rig["a"].live)
        return rig, rig["a"].live

    return launch
