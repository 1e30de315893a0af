"""Ten times the executables, or the output, through `-j` on `local`."""

from tests.benchmarks._bench import bfsubmit, configure, mock


def measure():
    configure('executor = {name = "local", max_running = 50}')
    with mock() as bfabric:

        def show(title, scripts):
            process = bfsubmit("-j", bfabric.add_workunit(scripts).submit_job.id, statuses=(0, 1))
            print(
                f"{title:>22}: {process.seconds:6.2f} s, {process.mebibytes:4.0f} MiB", flush=True
            )

        bfsubmit("-j", bfabric.add_workunit(["#!/bin/sh\n"]).submit_job.id)
        for count in (100, 1000, 10_000):
            show(f"{count} executables", [f"#!/bin/sh\n# {n} {'x' * 2000}\n" for n in range(count)])
        for size in ("1M", "1G", "10G"):
            # A sparse file, so that writing it is not what is measured.
            show(f"{size} of output", [f"#!/bin/sh\ntruncate -s {size} ../stdout\nexit 1\n"])
