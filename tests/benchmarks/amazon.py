"""Requests to AWS for 1,000 jobs, on moto. The counts carry over to AWS; the times do not."""

import contextlib
import os
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from bfsubmit.executors import AwsBatch, Ec2
from bfsubmit.testing import FakeClock, Rig, script
from tests.executors.amazon.cloud import Cloud, Server

JOBS = 1000


def measure():
    with Server() as server, mock.patch.dict(os.environ, AWS_ENDPOINT_URL=server.url):
        cloud = Cloud(server)
        _watch(cloud, AwsBatch(bucket=cloud.name, queue=cloud.name, job_definition="lab"))
        cloud = Cloud(server)
        site = {"image": server.image, "instance_profile": "node", "instance_types": ["m5.large"]}
        _watch(cloud, Ec2(bucket=cloud.name, max_running=JOBS, **site))


def _watch(cloud, executor):
    @contextlib.contextmanager
    def reported(what):
        began = time.perf_counter()
        with cloud.counting() as calls:
            yield
        counts = Counter(call.action for call in calls)
        kinds = ", ".join(f"{count} {action}" for action, count in counts.most_common())
        seconds = time.perf_counter() - began
        print(f"{executor.title}, {what}: {len(calls)} requests ({kinds}), {seconds:.1f} s")

    def one_round():
        rig.clock.sleep(1000)
        rig.supervisor.step()

    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(executor, Path(folder), clock=FakeClock())
        with reported(f"submit {JOBS} jobs"):
            rig.add(*(script(str(number), "true") for number in range(JOBS)))
            rig.supervisor.step()
        assert len(rig.run.live) == JOBS
        with reported("poll them"):
            one_round()
        with reported("adopt and poll them after a crash"):
            rig.restart()
            one_round()
