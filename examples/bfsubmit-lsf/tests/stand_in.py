"""Stands in for bsub, bjobs and bkill. Jobs really run; a minute of `-W` lasts a second."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["LSF_ENVDIR"])


def bsub(*words):
    name, _, last = words[words.index("-J") + 1].rstrip("]").partition("[1-")
    limit = words[words.index("-W") + 1] if "-W" in words else "inf"
    job = str(len(list(FOLDER.glob("*.script"))) + 1)
    (FOLDER / f"{job}.script").write_text(sys.stdin.read())
    for index in map(str, range(1, int(last) + 1) if last else [0]):
        label = f"{name}[{index}]" if last else name
        note(job, index, f"PEND|-|-|{label}")
        command = [sys.executable, "-S", __file__, "execute", job, index, label, limit, *words]
        silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.Popen(command, start_new_session=True, **silent)
    print(f"Job <{job}> is submitted to default queue <normal>.")


def execute(job, index, label, limit, *words):
    killed = FOLDER / f"{job}.{index}.killed"
    if "-H" in words:
        give_up = time.monotonic() + 300
        while not killed.exists() and time.monotonic() < give_up:
            time.sleep(0.05)
        note(job, index, f"EXIT|-|TERM_OWNER: job killed by owner|{label}")
        return
    note(job, index, f"RUN|node1|-|{label}")
    environment = os.environ | {"LSB_JOBID": job, "LSB_JOBINDEX": index}
    process = subprocess.Popen(["sh", FOLDER / f"{job}.script"], env=environment, process_group=0)
    deadline, reason = time.monotonic() + float(limit), "-"
    while process.poll() is None:
        if killed.exists() or time.monotonic() > deadline:
            reason = (
                "TERM_OWNER: job killed by owner" if killed.exists() else "TERM_RUNLIMIT: limit"
            )
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
        time.sleep(0.05)
    state = "DONE" if (process.returncode, reason) == (0, "-") else "EXIT"
    note(job, index, f"{state}|node1|{reason}|{label}")


def bjobs(*_):
    rows = [path.read_text() for path in FOLDER.glob("*.row")]
    if not rows:
        sys.exit("No job found")
    print(*rows, sep="\n")


def bkill(*tasks):
    for task in tasks:
        job, _, index = task.rstrip("]").partition("[")
        (FOLDER / f"{job}.{index or 0}.killed").touch()


def note(job, index, columns):
    draft = FOLDER / f"{job}.{index}.draft"
    draft.write_text(f"{job}|{index}|{columns}")
    draft.replace(draft.with_suffix(".row"))


if __name__ == "__main__":
    commands = {"bsub": bsub, "bjobs": bjobs, "bkill": bkill, "execute": execute}
    commands[sys.argv[1]](*sys.argv[2:])
