"""examples/moteur_server, alone and behind the real nginx."""

import io
import runpy
import secrets
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
import requests

from tests.backends import free_ports
from tests.executors.grid import certificates
from tests.executors.grid.conftest import clients  # noqa: F401
from tests.workflow.conftest import CHAIN, EXAMPLES, RANKINGS

DOOR = EXAMPLES / "moteur_server"
SECRET = secrets.token_hex(32)


@pytest.fixture
def settings(lab, monkeypatch):
    (lab.root / "users").write_text('# Our users\r\n/DC=test/CN=First\r\n"/DC=test/CN=Second"\r\n')
    (lab.root / "secret").write_text(f"{SECRET}\n")
    monkeypatch.setenv("MOTEUR_USERS", str(lab.root / "users"))
    monkeypatch.setenv("MOTEUR_SECRET_FILE", str(lab.root / "secret"))
    monkeypatch.setenv("MOTEUR_SHARED_ACCOUNT", "true")


def upload(lab, user="First", hours=12):
    workflow = lab.files[0].read_text().replace("file:", f"file:{lab.root}/").encode()
    proxy = certificates.proxy([user], hours)
    return {"workflow": workflow, "inputs": lab.files[1].read_bytes(), "proxy": proxy}


def post(files, user="First", **headers):
    """To the application itself, with what the TLS server would add."""
    told = {
        "X-Door-Secret": SECRET,
        "X-Client-Verify": "SUCCESS",
        "X-Client-Certificate": quote(certificates.certificate([user])),
    }
    told |= {name.replace("_", "-"): value for name, value in headers.items()}
    data = {name: (io.BytesIO(content), name) for name, content in files.items()}
    client = runpy.run_path(DOOR / "app.py")["create_app"]().test_client()
    reply = client.post("/submit", data=data, headers=told)
    return reply.status_code, reply.json.get("error")


@pytest.mark.usefixtures("settings")
@pytest.mark.parametrize("variable", ["USERS", "SECRET_FILE", "SHARED_ACCOUNT"])
def test_everyone_is_refused_until_it_is_configured(lab, monkeypatch, variable):
    monkeypatch.delenv(f"MOTEUR_{variable}")
    status, error = post(upload(lab))
    assert (status, f"MOTEUR_{variable}" in error, lab.folders) == (503, True, [])


@pytest.mark.usefixtures("settings")
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"X_Door_Secret": ""}, "through the site's TLS server"),
        ({"X_Client_Verify": "NONE"}, "valid client certificate"),
        ({"user": "Third"}, "/DC=test/CN=Third is not on"),
        ({"user": "Second"}, "The proxy is that of /DC=test/CN=First"),
        ({"Origin": "https://localhost"}, "only read"),
    ],
)
def test_who_is_turned_away(lab, change, words):
    status, error = post(upload(lab), **change)
    assert (status, words in error, lab.folders) == (403, True, [])


@pytest.mark.usefixtures("settings")
def test_bad_uploads_get_their_reason(lab):
    good = upload(lab)
    assert post({"proxy": good["proxy"]}) == (400, "Upload these files too: workflow, inputs.")
    assert post(good | {"inputs": b"<inputdata/>"})[1].startswith('The inputs have no source "t')
    assert "expired" in post(upload(lab, hours=-1))[1]
    assert post(good | {"proxy": b"words"})[0] == 400
    assert post(good | {"inputs": b" " * 9 * 2**20})[0] == 413
    lab.configure(storage='storage = "typo"')
    assert post(good) == (503, "The server cannot run workflows now. Its log says why.")
    assert not lab.folders


@pytest.mark.usefixtures("settings", "clients")
def test_on_a_grid_it_needs_no_shared_account(lab, monkeypatch, eventually):
    monkeypatch.delenv("MOTEUR_SHARED_ACCOUNT")
    lab.configure('name = "grid"\ngrid_type = "LCG"\npoll_interval = "0.2s"')
    assert post(upload(lab)) == (201, None)
    eventually(lambda: "completed execution" in (lab.folder / "workflow.out").read_text())
    assert lab.results("rankings") == RANKINGS


def issue(folder, name, subject, signer=None):
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", subject]
    command += ["-keyout", f"{name}key.pem", "-out", f"{name}cert.pem"]
    if signer:
        command += ["-CA", f"{signer}cert.pem", "-CAkey", f"{signer}key.pem"]
        command += [
            "-addext",
            "basicConstraints=CA:FALSE",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
        ]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@pytest.fixture
def call(lab, settings, spawn, eventually):
    """Makes a request as a user, through the example's nginx.conf with its paths filled in."""
    port = free_ports(1)
    lab.configure(more=f'url = "https://127.0.0.1:{port}"')
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        issue(folder, "ca", "/CN=Throw-away CA")
        issue(folder, "forged", "/DC=test/CN=First")
        for user in ("host", "First", "Second", "Third"):
            issue(folder, user, f"/DC=test/CN={user}", "ca")
        (folder / "ca.pem").symlink_to("cacert.pem")
        server = (DOOR / "nginx.conf").read_text().replace('"SECRET"', SECRET)
        server = server.replace("/etc/moteur", name).replace("/run/moteur", name)
        server = server.replace("listen 443", f"listen 127.0.0.1:{port}")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {name}/{kind};" for kind in kinds)
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {name}/pid; events {{}}\n"
            f"http {{ access_log off; {paths}\n{server} }}"
        )
        flask = ("--app", DOOR / "app.py", "run", "--host", f"unix://{name}/door.sock")
        spawn(*flask, program=("-m", "flask"), stderr=subprocess.DEVNULL)

        def request(user, method, path, **options):
            cert = user and (f"{name}/{user}cert.pem", f"{name}/{user}key.pem")
            url = f"https://127.0.0.1:{port}{path}" if path.startswith("/") else path
            return requests.request(method, url, cert=cert, verify=f"{name}/ca.pem", **options)

        def listens():
            with socket.socket() as probe:
                return not probe.connect_ex(("127.0.0.1", port))

        command = ["/usr/sbin/nginx", "-e", f"{name}/log", "-c", f"{name}/nginx.conf"]
        with subprocess.Popen(command) as nginx:
            try:
                eventually(lambda: listens() and request("First", "GET", "/").status_code == 404)
                yield request
            finally:
                nginx.terminate()


@pytest.mark.backend("nginx")
def test_a_workflow_through_nginx_is_its_callers_alone(lab, call, eventually):
    reply = call("First", "POST", "/submit", files=upload(lab))
    assert reply.status_code == 201, reply.text
    name, url = reply.json()["id"], reply.json()["url"]
    eventually(lambda: call("First", "GET", f"/status/{name}").json()["status"] == "COMPLETE")
    assert lab.results("rankings") == RANKINGS
    page = call("First", "GET", url)
    assert ("text/html" in page.headers["Content-Type"], "rank #2" in page.text) == (True, True)
    document = call("First", "GET", f"/workflows/{name}/workflow.xml")
    assert document.headers["Content-Type"].startswith("text/plain")
    assert len(call("First", "GET", f"/workflows/{name}/out").json()["files"]) == 4
    outside = f"/workflows/{name}/..%2F..%2F..%2Fsecret"
    assert SECRET not in call("First", "GET", outside).text
    for path in (url, f"/status/{name}", f"/workflows/{name}/", "/status/workflow-absent"):
        assert call("Second", "GET", path).json() == {"error": "UNKNOWN WORKFLOW"}


@pytest.mark.backend("nginx")
def test_only_its_caller_kills_and_resumes_a_workflow(lab, call, eventually):
    lab.write(*lab.gated(), *CHAIN, xs="a")
    name = call("First", "POST", "/submit", files=upload(lab)).json()["id"]

    def status():
        return call("First", "GET", f"/status/{name}").json()["status"]

    eventually(lambda: (lab.gates / "first-a.pid").exists())
    assert (call("Second", "PUT", f"/kill/{name}").status_code, status()) == (404, "RUNNING")
    assert call("First", "PUT", f"/kill/{name}").status_code == 202
    eventually(lambda: status() == "TERMINATED" and not lab.is_running("first-a"))
    lab.open("first-a", "second-a")
    assert call("First", "PUT", f"/resume/{name}").status_code == 202
    eventually(lambda: status() == "COMPLETE")


@pytest.mark.backend("nginx")
def test_nginx_and_the_list_admit_nobody_else(lab, call):
    claims = {"X-Client-Certificate": quote(certificates.certificate(["First"]))}
    claims["X-Client-Verify"] = "SUCCESS"
    for user, status in ((None, 400), ("forged", 400), ("Third", 403), ("Second", 403)):
        reply = call(user, "POST", "/submit", files=upload(lab), headers=claims)
        assert reply.status_code == status
    large = upload(lab) | {"inputs": b" " * 9 * 2**20}
    assert call("First", "POST", "/submit", files=large).status_code == 413
    assert not lab.folders
