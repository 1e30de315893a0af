"""Boots a test's instances and starts its containers, each in a sandbox."""

import base64
import threading

from tests.executors.amazon.sandbox import Sandbox

NEVER_BOOTS = "g4dn.xlarge"
"""An instance of this type never runs its user data, and a Batch job with a GPU never starts."""


class Nodes:
    def __init__(self, cloud, folder):
        self.sandboxes = {}
        self.environment = {}
        self._cloud = cloud
        self._folder = folder
        self._told = set()
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._thread.join()
        for name, sandbox in self.sandboxes.items():
            sandbox.kill()
            print(f"{name}: {sandbox.console}")

    def _run(self):
        while not self._over.wait(0.1):
            for instance in self._cloud.instances():
                self._instance(instance)
            for job in self._cloud.jobs():
                self._container(job)

    def _instance(self, instance):
        sandbox = self.sandboxes.get(instance.id)
        if instance.state == "terminated":
            if sandbox:
                sandbox.kill()
        elif not sandbox and instance.instance_type != NEVER_BOOTS:
            self.sandboxes[instance.id] = self.boot(instance, instance.id)
        elif sandbox and sandbox.powered_off:
            if instance.instance_initiated_shutdown_behavior == "terminate":
                self._cloud.end_instance(instance, "Client.InstanceInitiatedShutdown")
            else:
                instance.stop()

    def boot(self, instance, name):
        files = {
            "tmp/user-data": base64.b64decode(str(instance.user_data)).decode(),
            "var-lib/cloud/data/instance-id": instance.id,
        }
        # On Amazon Linux, sh is bash. The containers keep this machine's sh.
        return Sandbox(
            self._folder / name, ["/tmp/user-data"], self.environment, files, "/bin/bash"
        )

    def _container(self, job):
        sandbox, terminated = self.sandboxes.get(job.job_id), self._cloud.is_terminated(job)
        needs = job.container_overrides.get("resourceRequirements", ())
        if job.job_stopped:
            return
        if sandbox and (status := sandbox.process.poll()) is not None:
            self._cloud.end_job(job, "Essential container in task exited", exitCode=status)
        elif sandbox and terminated and job.job_id not in self._told and sandbox.terminate():
            self._told.add(job.job_id)
        elif not sandbox and terminated:
            self._cloud.end_job(job, "Terminated")
        elif not sandbox and not any(need["type"] == "GPU" for need in needs):
            variables = {"AWS_BATCH_JOB_ID": job.job_id} | self.environment
            if "index" in job.array_properties:
                variables["AWS_BATCH_JOB_ARRAY_INDEX"] = str(job.array_properties["index"])
            command = job.container_overrides["command"]
            self.sandboxes[job.job_id] = Sandbox(self._folder / job.job_id, command, variables)
            job.status = "RUNNING"
