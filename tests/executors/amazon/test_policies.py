"""The manual's IAM policies allow every request that is made."""

import fnmatch
import json
import re
from pathlib import Path

import pytest

from bfsubmit import Resources
from bfsubmit.execution import housekeeping
from bfsubmit.testing import Rig, script

pytestmark = pytest.mark.backend("bubblewrap")

MANUAL = Path(__file__).parents[3] / "docs/executors/amazon.md"
S3_ACTIONS = {"GET": "GetObject", "HEAD": "GetObject", "PUT": "PutObject", "POST": "DeleteObject"}


def allowed(heading):
    text = re.search(rf"### {heading}\n.*?```json\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    statements = json.loads(text)["Statement"]
    return [(action.lower(), s["Resource"]) for s in statements for action in s["Action"]]


def needed(call, bucket):
    """The action, and for S3 the resource."""
    if call.path == "/":
        return f"ec2:{call.action}".lower(), None
    if call.path.startswith("/v1/"):
        return f"batch:{call.action}", None
    arn = "arn:aws:s3:::" + call.path.strip("/").replace(bucket, "lab-jobs")
    if call.action == "POST":
        arn += "/" + re.search("<Key>(.*?)</Key>", call.request.get_data(as_text=True))[1]
    return f"s3:{S3_ACTIONS[call.action] if '/' in arn else 'ListBucket'}".lower(), arn


@pytest.mark.usefixtures("nodes")
def test_policies_allow_all_requests(cloud, either, tmp_path):
    rig = Rig(either(), tmp_path / "state")
    rig.executor.check()
    rig.add(script("a", "echo out; echo err >&2"), script("b", "", resources=Resources(gpus=1)))
    rig.until(lambda: rig["a"].final)
    rig.cancel()
    rig.finish()
    housekeeping.clear_workspaces(rig.run)
    service = {"ec2": "Submitter: EC2", "aws-batch": "Submitter: AWS Batch"}[rig.executor.name]
    policies = {True: allowed("Node"), False: allowed("Submitter: S3") + allowed(service)}
    assert {call.from_node for call in cloud.calls()} == {True, False}
    for call in cloud.calls():
        action, arn = needed(call, cloud.name)
        granted = [r for a, resources in policies[call.from_node] if a == action for r in resources]
        assert any(not arn or fnmatch.fnmatch(arn, pattern) for pattern in granted), (action, arn)
