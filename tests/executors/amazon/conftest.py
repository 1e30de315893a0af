from datetime import timedelta

import pytest

from bfsubmit.executors import AwsBatch, Ec2
from bfsubmit.testing import Rig
from tests.executors.amazon.nodes import NEVER_BOOTS, Nodes

QUICK = {"poll_interval": timedelta(seconds=1)}


@pytest.fixture(scope="session")
def _server():
    # Importing moto takes seconds, which other tests need not pay.
    from tests.executors.amazon.cloud import Server

    with Server() as server:
        yield server


@pytest.fixture
def cloud(_server, monkeypatch):
    from tests.executors.amazon.cloud import Cloud

    monkeypatch.setenv("AWS_ENDPOINT_URL", _server.url)
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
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
def rig_of(tmp_path):
    return lambda executor, **options: Rig(executor, tmp_path / "state", **options)
