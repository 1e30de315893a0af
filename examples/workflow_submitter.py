#!/opt/bfsubmit/bin/python
"""Runs a MOTEUR workflow as a workunit.

The workunit has two executables, workflow.xml and inputs.xml. Its one job is the engine, on this
machine; the workflow's own jobs go where `[executor]` or grid.conf says. Resubmit resumes it.
"""

import subprocess
import sys

from bfsubmit import Cause, Job, Refusal, Submitter
from bfsubmit.execution.job import Retry
from bfsubmit.executors import Local
from bfsubmit.workflow.site import WorkflowSite

FILES = ("workflow.xml", "inputs.xml")


class WorkflowSubmitter(Submitter):
    def choose_executor(self, workunit):
        # In a group of their own, engines never hold the slots that their jobs wait for.
        return Local(slot_group="engines", max_running=20)

    def jobs(self, workunit):
        executables = {executable.name: executable for executable in workunit.executables}
        if sorted(executable.name for executable in workunit.executables) != sorted(FILES):
            raise Refusal(f"The workunit must have two executables: {' and '.join(FILES)}.")
        site, name = WorkflowSite(self.config), self.workflow_name(workunit)
        engine = Job(
            key=executables["workflow.xml"].key,
            title=f"The workflow at {site.url(site.folder(f'workflow-{name}'))}",
            files={file: executables[file].content for file in FILES},
            argv=self.command("run", *FILES, "--name", name),
            environment={"BFSUBMIT_STATE_DIR": str(self.config.state_path)},
            retry=Retry(count=3),
        )
        # Every executable's external job must end, so the inputs get a job that does nothing.
        return [engine, Job(key=executables["inputs.xml"].key, title="inputs.xml", argv=("true",))]

    def should_retry(self, workunit, result, default):
        """An engine that was stopped is started again. One that gave its verdict is believed."""
        return default and result.outcome.exit_code not in (1, 2)

    def on_job_end(self, workunit, result):
        """A stopped engine leaves its jobs running, so a cancelled workunit has to end them."""
        if result.outcome.cause is Cause.CANCELLED:
            workflow_id = f"workflow-{self.workflow_name(workunit)}"
            subprocess.run(self.command("kill", workflow_id, "--detach"), capture_output=True)

    def workflow_name(self, workunit):
        """Two B-Fabric servers may have the same workunit id."""
        return f"WU{workunit.id}-{self.client.credentials.instance}"

    def command(self, *arguments):
        config = ("--config", str(self.config_file)) if self.config_file else ()
        return (sys.executable, "-P", "-m", "bfsubmit", *config, "workflow", *arguments)


if __name__ == "__main__":
    WorkflowSubmitter.main()
