"""How a node gets its role's keys. The services are stand-ins on loopback."""

import json
import threading
from pathlib import Path

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from bfsubmit.executors import amazon
from tests.executors.amazon.sandbox import Sandbox

pytestmark = pytest.mark.backend("bubblewrap")

KEYS = {"AccessKeyId": "dummy", "SecretAccessKey": "dum/my+", "Token": "t/o+k=", "Code": "Success"}
SIGNER = 'user = "dummy:dum/my+"\nheader = "x-amz-security-token: t/o+k="\n'
ROLES = "/latest/meta-data/iam/security-credentials/"


@Request.application
def _service(request):
    if request.path == "/container" and request.headers.get("Authorization") == "pass":
        return Response(json.dumps(KEYS, separators=(",", ":")))
    if (request.method, request.path) == ("PUT", "/latest/api/token"):
        return Response(
            "ticket", 200 if "X-aws-ec2-metadata-token-ttl-seconds" in request.headers else 400
        )
    if request.headers.get("X-aws-ec2-metadata-token") != "ticket":
        return Response(status=401)
    pages = {ROLES: "node", f"{ROLES}node": json.dumps(KEYS, indent=2, separators=(",", " : "))}
    return Response(pages[request.path])


@pytest.fixture
def service():
    server = make_server("127.0.0.1", 0, _service)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


@pytest.fixture
def shell(tmp_path):
    def run(line, **environment):
        functions = Path(amazon.__file__).with_name("s3.sh").read_text()
        sandbox = Sandbox(tmp_path / "node", ["/bin/sh", "-c", functions + line], environment)
        sandbox.process.wait(60)
        return sandbox.console

    return run


def test_instance_asks_with_an_imdsv2_token_and_past_any_proxy(shell, service):
    line = f'role_signer "$(instance_role {service})"'
    assert shell(line, http_proxy="http://127.0.0.1:9") == SIGNER


def test_container_asks_where_its_environment_says(shell, service):
    environment = {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{service}/container",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN": "pass",
    }
    assert shell('role_signer "$(role_keys)"', **environment) == SIGNER
