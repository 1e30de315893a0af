"""Each command on a small and a large workunit, and the client and the mock on their own."""

import time

from tests.benchmarks._bench import bfsubmit, configure, mock, watcher

SIZES = (37, 370, 3700)


def commands(bfabric, count):
    """The jobs are held by `pause` and then cancelled, so that only our own work is timed."""
    run = bfabric.add_workunit([f"#!/bin/sh\n# {number}\n" for number in range(count)])
    job, workunit = run.submit_job.id, ("--workunit", run.workunit.id)

    def seconds(*arguments):
        return bfsubmit(*arguments, statuses=(0, 1)).seconds

    yield "-j --dry-run", seconds("-j", job, "--dry-run")
    yield "pause", seconds("pause")
    with watcher():
        yield "-j", seconds("-j", job)
    yield "status ID", seconds("status", job)
    yield "status --workunit", seconds("status", *workunit)
    yield "page ID", seconds("page", job)
    yield "logs ID", seconds("logs", run.jobs[-1].id)
    yield "doctor", seconds("doctor")
    yield "cancel", seconds("cancel", job)
    assert run.workunit.status == "FAILED"
    with watcher():
        yield "resubmit", seconds("resubmit", job)
    bfsubmit("cancel", *workunit)
    yield "register", seconds("register")
    bfabric.create_submitter("bfsubmit")
    started = bfabric.add_workunit(["#!/bin/sh\n"] * count).submit_job
    with watcher():
        yield "master -j", seconds("master", "-j", started.id)
    assert started.status == "running"
    bfsubmit("cancel", started.id)

    start = time.perf_counter()
    bfabric.client.workunit(run.workunit.id)
    ids = bfabric.client.jobs_of([run.workunit.id])
    yield "client and mock: read", time.perf_counter() - start
    start = time.perf_counter()
    bfabric.client.save_all("externaljob", [{"id": job_id, "logthis": "text"} for job_id in ids])
    yield "client and mock: save", time.perf_counter() - start


def measure():
    configure('executor.name = "local"')
    with mock() as bfabric:
        dict(commands(bfabric, 1))  # fills the WSDL cache
        columns = [dict(commands(bfabric, count)) for count in SIZES]
    print(f"{'executables':24}", *(f"{count:8}" for count in SIZES))
    for name in columns[0]:
        print(f"{name:24}", *(f"{column[name]:6.2f} s" for column in columns))
    print(f"demo, whose jobs sleep for 2 s: {bfsubmit('demo').seconds:.1f} s")
