"""Runs the YAML jobs that bfabricPy's `BfabricWrapperCreator` uploads.

The executor and the resources come from the configuration.
"""

import shlex

import yaml

from bfsubmit import Executable, Job, Refusal, Result, Submitter, Workunit


class YamlSubmitter(Submitter):
    def job(self, workunit: Workunit, executable: Executable) -> Job:
        if executable.content.startswith(b"#!"):
            return super().job(workunit, executable)
        try:
            settings = yaml.safe_load(executable.content)["job_configuration"]
            program, *options = shlex.split(str(settings["executable"]))
            parts = ("stdout", "stderr", "output")
            return Job(
                key=executable.key,
                # The document holds what users typed, so it only ever travels as a file.
                files={"job.yaml": executable.content},
                argv=(program, *options, "./job.yaml"),
                directory=".",  # makes the file's path absolute
                stdout=settings["stdout"]["url"],
                stderr=settings["stderr"]["url"],
                context={part: str(settings[part]["resource_id"]) for part in parts},
            )
        except (yaml.YAMLError, KeyError, TypeError, ValueError):
            raise Refusal("it is neither a script nor a wrapper creator's YAML job.") from None

    def on_job_end(self, workunit: Workunit, result: Result) -> None:
        """The logs exist however the job ended; the output only if it succeeded."""
        if result.attempt:
            ids = [id_ for part, id_ in result.job.context.items() if result.ok or part != "output"]
            self.client.save_all("resource", [{"id": id_, "status": "available"} for id_ in ids])


if __name__ == "__main__":
    YamlSubmitter.main()
