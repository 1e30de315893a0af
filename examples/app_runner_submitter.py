"""Runs applications that have no wrapper creator, with `bfabric-app-runner`.

The executor and the resources come from the configuration.
"""

from collections.abc import Iterable

from bfsubmit import Job, Refusal, Submitter, Workunit


class AppRunnerSubmitter(Submitter):
    runner = "bfabric-app-runner"
    """As the nodes find it."""
    scratch = "/scratch/bfabric"

    def jobs(self, workunit: Workunit) -> Iterable[Job]:
        if workunit.executables:
            return super().jobs(workunit)
        if not (definition := workunit.application.program):
            raise Refusal("The application's executable needs an app definition as its program.")
        argv = (
            *(self.runner, "run", "workunit"),
            *("--app-definition", definition),
            *("--scratch-root", self.scratch),
            *("--workunit-ref", str(workunit.id)),
        )
        return [Job(key="application", title=workunit.application.name, argv=argv)]


if __name__ == "__main__":
    AppRunnerSubmitter.main()
