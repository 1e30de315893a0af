"""A two-stage workflow through the real command, on 1,000 and on 10,000 items.

The back end is the fake one, so this is the cost of the engine, the journal, the folder and the
page. `max_running` makes the jobs go through in many small rounds.
"""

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
    figures = {}
    for items in (1, 1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            lab = shutil.copytree(ROOT / "examples/word_count", Path(folder, "lab"))
            texts = [f"/texts/{number}.txt" for number in range(items)]
            (lab / "inputs.xml").write_bytes(inputs(texts=texts, how_many=[2]))
            configure(f'state_dir = "{folder}/state"\n[workflow]\nstorage = "disk"')
            command = ("workflow", "run", lab / "workflow.xml", lab / "inputs.xml")
            run = figures[items] = timed(sys.executable, "-c", PROGRAM, lab / "work", *command)
        print(
            f"{items:>6} items, {2 * items:>6} jobs: {run.seconds:5.1f} s, {run.mebibytes:4.0f} MiB"
        )
    for name, unit in (("time", "seconds"), ("memory", "mebibytes")):
        base, small, large = (getattr(run, unit) for run in figures.values())
        print(
            f"10 times the items take {(large - base) / (small - base):.1f} times the extra {name}"
        )
