"""A two-stage workflow through the real command, on 1,000 and on 10,000 items.

The back end is the fake one, so this is the cost of the engine, the journal, the folder and the
page. `max_running` makes the jobs go through in many small rounds.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.benchmarks._bench import ROOT, configure, timed
from tests.workflow.documents import inputs

PROGRAM = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from bfsubmit import Submitter
from bfsubmit.testing.fake import FakeExecutor

class Bench(Submitter):
    executor = FakeExecutor(max_running=50, work_dir=sys.argv.pop(1))

Bench.main()
"""


def measure():
    figures = []
    for items in (1, 1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            lab = shutil.copytree(ROOT / "examples/word_count", Path(folder, "lab"))
            texts = [f"/texts/{number}.txt" for number in range(items)]
            (lab / "inputs.xml").write_bytes(inputs(texts=texts, how_many=[2]))
            configure(f'state_dir = "{folder}/state"\n[workflow]\nstorage = "disk"')
            command = ("workflow", "run", lab / "workflow.xml", lab / "inputs.xml")
            before = os.times().children_user
            run = timed(sys.executable, "-c", PROGRAM, lab / "work", *command)
            cpu = os.times().children_user - before
        figures.append((run.seconds, cpu, run.mebibytes))
        print(f"{items:>6} items: {run.seconds:5.1f} s, {cpu:5.1f} s CPU, {run.mebibytes:4.0f} MiB")
    for name, base, small, large in zip(("time", "user CPU", "memory"), *figures, strict=True):
        print(f"10 × the items: {(large - base) / (small - base):.1f} × the {name} above start-up")
