"""moto on loopback, in this process, with a log of requests and a way to make them fail.

moto runs nothing. Here Batch jobs stay RUNNABLE until a test, or `Nodes`, moves them on.
"""

import contextlib
import io
import json
import logging
import secrets
import threading
from urllib.parse import parse_qs

import attrs
import boto3
import pytest
from moto.batch.models import Job, batch_backends
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends
from moto.ec2.models.instances import StateReason
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from bfsubmit.executors.amazon.base import WORKSPACE_TAG

REGION = "us-east-1"


@attrs.frozen
class Call:
    """`action` is `RunInstances`, `submitjob`, `LIST`, or for an S3 object the method."""

    action: str
    path: str
    parameters: dict
    from_node: bool
    request: Request


@attrs.define
class Fault:
    action: str
    path: str
    status: int
    code: str
    message: str
    times: float
    carried_out: bool

    def response(self, call):
        if call.path.startswith("/v1/"):
            body = json.dumps({"message": self.message})
            return Response(body, self.status, {"x-amzn-errortype": self.code})
        error = f"<Error><Code>{self.code}</Code><Message>{self.message}</Message></Error>"
        ec2 = f"<Response><Errors>{error}</Errors></Response>"
        return Response(ec2 if call.path == "/" else error, self.status)


class Server:
    def __init__(self):
        self.lock = threading.RLock()
        self.calls, self.faults = [], []
        self.before_reply = {}
        """For an action, a function that is called once, when it has been carried out."""
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._patch = pytest.MonkeyPatch()

    def __enter__(self):
        describe = Job.describe
        self._patch.setattr(Job, "start", lambda job: setattr(job, "status", "RUNNABLE"))
        self._patch.setattr(Job, "describe", lambda job: _described(job, describe(job)))
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._http = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=[0.05], daemon=True).start()
        keys = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
        session = boto3.Session(region_name=REGION, **keys)
        self.s3, self.ec2, self.batch, self.iam = (
            session.client(name, endpoint_url=self.url) for name in ("s3", "ec2", "batch", "iam")
        )
        self.image = self.ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
        self.iam.create_instance_profile(InstanceProfileName="node")
        self.role = self.iam.create_role(RoleName="node", AssumeRolePolicyDocument="{}")["Role"]
        self.environment = self.batch.create_compute_environment(
            computeEnvironmentName="lab", type="UNMANAGED", serviceRole=self.role["Arn"]
        )["computeEnvironmentArn"]
        container = {"image": "lab", "vcpus": 1, "memory": 512, "jobRoleArn": self.role["Arn"]}
        self.batch.register_job_definition(
            jobDefinitionName="lab", type="container", containerProperties=container
        )
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._patch.undo()

    def _answer(self, environ, start_response):
        request = Request(dict(environ))
        body = request.get_data()
        environ["wsgi.input"] = io.BytesIO(body)
        call = _call(request, body)
        # moto is not made for threads, and a conditional write must be atomic.
        with self.lock:
            self.calls.append(call)
            due = (f for f in self.faults if f.times and f.action == call.action)
            fault = next((f for f in due if call.path.endswith(f.path)), None)
            if not fault or fault.carried_out:
                response = Response.from_app(self._moto, environ, buffered=True)
            if fault:
                fault.times -= 1
                response = fault.response(call)
        if hook := self.before_reply.pop(call.action, None):
            hook()
        return response(environ, start_response)


def _call(request, body):
    action, parameters = request.method, {}
    if request.path == "/":
        parameters = {key: values[0] for key, values in parse_qs(body.decode()).items()}
        action = parameters["Action"]
    elif request.path.startswith("/v1/"):
        action, parameters = request.path.removeprefix("/v1/"), json.loads(body or "{}")
    elif "list-type" in request.args:
        action = "LIST"
    from_node = request.user_agent.string.startswith("curl/")
    return Call(action, request.path, parameters, from_node, request)


def _described(job, facts):
    facts["container"] |= getattr(job, "container_facts", {})
    return facts


class Cloud:
    """One test's share of the server: a bucket and a queue of the same name."""

    def __init__(self, server):
        self.server = server
        self.name = f"lab-{secrets.token_hex(4)}"
        server.faults.clear()
        server.before_reply.clear()
        # moto's listings take time in the square of all instances that it has ever had.
        ec2 = ec2_backends[DEFAULT_ACCOUNT_ID][REGION]
        ec2.reservations.clear()
        ec2.tags.clear()
        server.s3.create_bucket(Bucket=self.name)
        order = [{"order": 1, "computeEnvironment": server.environment}]
        server.batch.create_job_queue(
            jobQueueName=self.name, state="ENABLED", priority=1, computeEnvironmentOrder=order
        )
        server.calls.clear()

    def fail(self, action, status, code, *, message="no", path="", times=float("inf"), after=False):
        """Answer such requests with an error; with `after`, once they have been carried out."""
        self.server.faults.insert(0, Fault(action, path, status, code, message, times, after))

    def mend(self):
        self.server.faults.clear()

    def calls(self, action=None):
        return [call for call in self.server.calls if action in (None, call.action)]

    def write(self, path, text):
        self.server.s3.put_object(Bucket=self.name, Key=f"bfsubmit/{path}", Body=text.encode())

    def claim(self, attempt):
        """Do what a node does when it starts a job."""
        self.write(f"{attempt.id}/claim", "node=n1 started=1\n")
        self.write(f"markers/{attempt.name}.{attempt.index}.start", "")

    def record(self, attempt, status, stopped="", *, marker=True):
        """Do what a node does when its job has ended."""
        self.write(f"{attempt.id}/exit", f"exit={status} stopped={stopped} ended=2\n")
        if marker:
            self.write(f"markers/{attempt.name}.{attempt.index}.end", "")

    def objects(self):
        pages = self.server.s3.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        keys = (item["Key"] for page in pages for item in page.get("Contents", ()))
        return [key.removeprefix("bfsubmit/") for key in keys]

    def instances(self):
        """moto's own objects."""
        with self.server.lock:
            everyone = ec2_backends[DEFAULT_ACCOUNT_ID][REGION].all_instances()
            ours = (WORKSPACE_TAG, f"{self.name}/bfsubmit")
            return [i for i in everyone if ours in ((t["key"], t["value"]) for t in i.get_tags())]

    def jobs(self):
        """moto's own objects, without the parents of arrays."""
        with self.server.lock:
            queue = batch_backends[DEFAULT_ACCOUNT_ID][REGION].get_job_queue(self.name)
            return [job for job in queue.jobs if not job._child_jobs]

    def end_instance(self, instance, code):
        with self.server.lock:
            if instance.state != "terminated":
                instance.terminate()
                instance.state_reason = StateReason(f"{code}: the reason", code)

    def end_job(self, job, status_reason, **container):
        with self.server.lock:
            job.container_facts = container
            job.job_stopped_reason = job.job_stopped_reason or status_reason
            job._mark_stopped(success=container.get("exitCode") == 0)

    def is_terminated(self, job):
        """Whether TerminateJob was called for the job, or for its array."""
        return job.stop or job.all_jobs[job.job_id.partition(":")[0]].stop

    @contextlib.contextmanager
    def counting(self):
        """Gives a list that holds, afterwards, the submitter's requests within the block."""
        first, calls = len(self.server.calls), []
        yield calls
        calls += [call for call in self.server.calls[first:] if not call.from_node]
