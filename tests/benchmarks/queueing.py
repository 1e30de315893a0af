"""From `-j` until all jobs are in Slurm's queue and B-Fabric is told, beside bfabricPy."""

import json
import os
import socket
import sys
from pathlib import Path
from statistics import median

from tests.backends import Backend
from tests.benchmarks._bench import bfsubmit, configure, mock, timed, wait, watcher

LOG = {"url": "/dev/null", "resource_id": 1}
# JSON is YAML, which is what bfabricPy's submitter expects in place of a script.
DOCUMENT = json.dumps(
    {
        "application": {"output": ["localhost:/nowhere"]},
        "job_configuration": {
            "executable": "/bin/true",
            "external_job_id": 1,
            "workunit_id": 1,
            "stdout": LOG,
            "stderr": LOG,
            "output": LOG,
        },
    }
)


def measure():
    with Backend("slurm") as slurm, mock(latency=0.02) as bfabric:
        os.environ |= slurm.environment
        configure('executor.name = "slurm"')
        # bfabricPy's job scripts contact other hosts, so no job may ever start.
        for partition in slurm.run("sinfo", "-a", "-h", "-o", "%R").split():
            slurm.run("scontrol", "update", f"partition={partition}", "state=down")
        assert set(slurm.run("sinfo", "-a", "-h", "-o", "%a").split()) == {"down"}
        parameters = {
            "partition": "main",
            "nodelist": socket.gethostname().partition(".")[0],
            "memory": "100M",
        }

        def trial(name, count):
            text = DOCUMENT if name == "bfabricPy" else f"#!/bin/sh\n# {DOCUMENT}\n"
            scripts = [f"{text}\n# {number}\n" for number in range(count)]
            run = bfabric.add_workunit(scripts, parameters=parameters)
            bfabric.requests.clear()
            if name == "bfabricPy":
                peer = Path(__file__).with_name("_peer.py")
                process = timed(sys.executable, peer, run.submit_job.id, Path.home())
            else:
                process = bfsubmit("-j", run.submit_job.id)
            told, requests = bfabric.requests[-1].time - process.start, len(bfabric.requests)
            queued = len(slurm.run("squeue", "-h", "-r", "-t", "pending").splitlines())
            slurm.run("scancel", "--partition=main")
            wait(lambda: run.submit_job.status in ("done", "failed"))
            return told, process.seconds, process.mebibytes, requests, queued

        with watcher():
            print("executables  submitter    told   exited   MiB  SOAP  queued")
            for count, repeats in ((1, 21), (100, 5), (1000, 3)):
                names = ("bfabricPy", "bfsubmit")
                rounds = [[trial(name, count) for name in names] for _ in range(repeats + 1)][1:]
                rows = [
                    [median(c) for c in zip(*t, strict=True)] for t in zip(*rounds, strict=True)
                ]
                for name, row in zip(names, rows, strict=True):
                    print(
                        "{:11}  {:10} {:5.2f} s  {:5.2f} s  {:4.0f}  {:4}  {:6}".format(
                            count, name, *row
                        )
                    )
                print(f"{'':11}  {rows[0][0] / rows[1][0]:.2f}× as fast")
