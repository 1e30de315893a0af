"""Runs with a life-like history, played on the fake executor in fake time."""

import random
from datetime import timedelta
from typing import ClassVar

import attrs

from bfsubmit import Cause, Resources
from bfsubmit.execution.job import Retry
from bfsubmit.testing import FakeClock, FakeExecutor, Rig, script

HOSTILE = (
    "</pre></title></script><script>window.hacked=1</script><img src=x onerror='window.hacked=1'>"
    '" onmouseover="window.hacked=1" {{ 7*7 }} <!-- <meta http-equiv=refresh content=0>'
    "\x1b]0;title\x07\x1b[2J\x9b31m\x08\x7f the end"
)
CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
STEPS = "Reading sample-{0}.raw\nSearching 20,431 proteins\n"
ENDINGS = {
    0: STEPS + "Wrote sample-{0}.mzid\n",
    1: "Reading sample-{0}.raw\nError: sample-{0}.raw is truncated after scan 18,204\n",
    Cause.MEMORY: STEPS + "Building the fragment index\n",
    Cause.TIME: STEPS,
}


@attrs.frozen(kw_only=True, slots=False)
class Cluster(FakeExecutor):
    title: ClassVar[str] = "Slurm"
    poll_interval: timedelta = timedelta(minutes=1)


def cluster_rig(folder, **options):
    executor = Cluster(**options)
    executor.back_end.manual = True
    return Rig(executor, folder, clock=FakeClock(patience=10**7), patience=10**7)


def searches(folder, count, *, slots, minutes=None, fates=None, cap=None):
    """A run of `count` jobs on `slots` cores, seen after `minutes` or at its end.

    `fates` gives the endings of a job's attempts by its number. By default a few fail.
    """
    rig, chance = cluster_rig(folder, max_running=cap), random.Random(1)
    if fates is None:
        choices = [[0], [Cause.MEMORY, 0], [1, 1], [Cause.TIME] * 2, [Cause.MEMORY] * 2]
        fates = dict(enumerate(chance.choices(choices, [950, 25, 12, 5, 8], k=count), 1))
    fates = {number: list(endings) for number, endings in fates.items()}
    settings = {
        "resources": Resources(queue="short", cpus=8, memory="16G", time="2h"),
        "retry": Retry(count=1, memory_factor=2),
    }
    names = [f"{number:0{len(str(count))}}" for number in range(1, count + 1)]
    rig.add(*(script(name, "", title=f"Search sample-{name}", **settings) for name in names))
    ends = {}
    while not rig.run.finished and (minutes is None or rig.clock.elapsed < minutes * 60):
        rig.supervisor.step()
        rig.clock.sleep(20)
        for task in [task for task, end in ends.items() if end <= rig.clock.now()]:
            ending = (fates.get(int(task.job.key)) or [0]).pop(0)
            task.finish(ending, ENDINGS[ending].format(task.job.key))
            del ends[task]
        queued = [task for task in rig.executor.tasks if task.live and not task.ran]
        for task in queued[: slots - len(ends)] if rig.clock.elapsed > 200 else ():
            task.start()
            claim = f"node=node{chance.randint(1, 24):02} started={rig.clock.now():.0f}\n"
            files = {"claim": claim, "stderr": STEPS.format(task.job.key)}
            rig.executor.workspace.write({f"{task.id}/{n}": t.encode() for n, t in files.items()})
            ends[task] = rig.clock.now() + chance.lognormvariate(6.6, 0.35)
    return rig
