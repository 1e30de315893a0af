"""A one-line local job, from `-j` to `done`, beside the bare import of zeep."""

from statistics import median

from tests.benchmarks._bench import bfsubmit, configure, installed, mock, saved_at, timed


def measure():
    configure('executor.name = "local"')
    with mock() as bfabric:
        rows = []
        for _ in range(12):
            zeep = timed(installed() / "python", "-c", "import zeep").seconds
            run = bfabric.add_workunit(["#!/bin/sh\ntrue\n"])
            process = bfsubmit("-j", run.submit_job.id)
            done = saved_at(bfabric, run.jobs[0], "done") - process.start
            rows.append((zeep, done, process.seconds, process.mebibytes))
    zeep, done, exited, memory = map(median, zip(*rows[1:], strict=True))
    print(f"import zeep {zeep:.2f} s; done after {done:.2f} s ({done / zeep:.1f}×)")
    print(f"exited after {exited:.2f} s; peak {memory:.0f} MiB")
