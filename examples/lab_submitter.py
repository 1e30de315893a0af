#!/opt/bfsubmit/bin/python
from bfsubmit import Parameter, Submitter
from bfsubmit.executors import GridEngine


class LabSubmitter(Submitter):
    executor = GridEngine(work_dir="/cluster/bfabric")
    parameters = (
        Parameter("queue", choices=("short", "long"), default="short"),
        Parameter("memory", default="4G"),
    )


if __name__ == "__main__":
    LabSubmitter.main()
