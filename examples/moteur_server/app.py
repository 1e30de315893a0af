"""The front door: takes a workflow, its inputs and a proxy, and answers with the monitoring URL.

It runs code for its callers, so it belongs behind the TLS server of nginx.conf, and refuses
everyone until MOTEUR_USERS and MOTEUR_SECRET_FILE are set. docs/workflows.md has the steps.
"""

import hmac
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import unquote

from flask import Blueprint, Flask, abort, current_app, g, request, send_from_directory
from werkzeug.exceptions import HTTPException
from werkzeug.security import safe_join

from bfsubmit import BfsubmitError, Config, Refusal
from bfsubmit.executors.grid.proxy import certificate_dn, read_proxy
from bfsubmit.workflow import service
from bfsubmit.workflow.site import WorkflowSite

door = Blueprint("door", __name__)


def create_app():
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = 8 * 2**20
    app.config.from_prefixed_env("MOTEUR")
    app.register_blueprint(door)
    return app


@door.before_app_request
def admit():
    """The files are read for each request, so that a user who is struck off is out at once."""
    try:
        secret = Path(current_app.config["SECRET_FILE"]).read_bytes().strip()
        users = Path(current_app.config["USERS"]).read_text("utf-8-sig").splitlines()
    except (KeyError, OSError):
        secret, users = b"", []
    if len(secret) < 32:
        abort(503, "This server is not configured: it needs MOTEUR_USERS and MOTEUR_SECRET_FILE.")
    # Only the TLS server knows the secret, so only it can say whose certificate it saw.
    if not hmac.compare_digest(request.headers.get("X-Door-Secret", "").encode(), secret):
        abort(403, "Come through the site's TLS server.")
    if request.headers.get("X-Client-Verify") != "SUCCESS":
        abort(403, "Show a valid client certificate.")
    g.user = certificate_dn(unquote(request.headers.get("X-Client-Certificate", "")).encode())
    if not g.user or g.user not in (line.strip().strip('"') for line in users):
        abort(403, f"{g.user} is not on this site's list of users.")
    # A browser shows its certificate even when another site's page makes the request.
    if request.method not in ("GET", "HEAD") and "Origin" in request.headers:
        abort(403, "Web pages may only read.")
    g.site = WorkflowSite(Config.load())


@door.post("/submit")
def submit():
    if missing := [name for name in ("workflow", "inputs", "proxy") if name not in request.files]:
        abort(400, f"Upload these files too: {', '.join(missing)}.")
    proxy = request.files["proxy"].read()
    if (owner := read_proxy(proxy).dn) != g.user:
        abort(403, f"The proxy is that of {owner}, and you are {g.user}.")
    # Only a grid runs each job as its user. Elsewhere a job may read what this account can.
    executor = g.site.executor(None, g.site.folder("workflow-any"), None)
    if executor.name != "grid" and current_app.config.get("SHARED_ACCOUNT") is not True:
        abort(503, f"Jobs on {executor.name} could read all proxies: see MOTEUR_SHARED_ACCOUNT.")
    with tempfile.TemporaryDirectory() as folder:
        for name in ("workflow", "inputs"):
            request.files[name].save(Path(folder, f"{name}.xml"))
        arguments = ("workflow.xml", "inputs.xml", "--proxy", "/dev/stdin")
        url = detached("run", *arguments, cwd=folder, input=proxy).strip()
    return {"id": Path(url).stem, "url": url}, 201


@door.get("/status/<workflow_id>")
def status(workflow_id):
    found = service.status(g.site, own_folder(workflow_id).id)
    return {"id": workflow_id, "status": found.standing, "detail": found.detail}


@door.put("/<any(kill, resume):action>/<workflow_id>")
def act(action, workflow_id):
    detached(action, own_folder(workflow_id).id, input=b"")
    return status(workflow_id), 202


@door.get("/workflows/<workflow_id>/", defaults={"name": ""})
@door.get("/workflows/<workflow_id>/<path:name>")
def read(workflow_id, name):
    folder = own_folder(workflow_id)
    path = Path(safe_join(str(folder.path), name) or abort(404))
    if path.is_dir():
        return {"files": sorted(child.name for child in path.iterdir())}
    # All but our own page is users' text, which no browser may take for markup.
    kind = "text/html" if path == folder.page else "text/plain"
    reply = send_from_directory(folder.path, name, mimetype=kind)
    reply.headers["X-Content-Type-Options"] = "nosniff"
    return reply


def own_folder(workflow_id):
    """Somebody else's workflow looks like one that does not exist."""
    folder = g.site.folder(workflow_id)
    return folder if folder.user == g.user else abort(404, service.Standing.UNKNOWN)


def detached(*arguments, **options):
    """Each engine is a process of its own, which outlives this one."""
    command = [sys.executable, "-P", "-m", "bfsubmit", "workflow", *arguments, "--detach"]
    done = subprocess.run(command, capture_output=True, **options)
    complaint = done.stderr.decode(errors="replace").strip()
    if done.returncode:
        refused = done.returncode == 1 and "\n" not in complaint
        raise (Refusal if refused else BfsubmitError)(complaint)
    return done.stdout.decode()


@door.app_errorhandler(HTTPException)
def http_error(error):
    return {"error": error.description}, error.code


@door.app_errorhandler(BfsubmitError)
def our_error(error):
    if isinstance(error, Refusal):
        return {"error": str(error)}, 400
    current_app.logger.error("%s", error)
    return {"error": "The server cannot run workflows now. Its log says why."}, 503
