"""Real processes and back ends under random faults: is any job lost, doubled or wrong?"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import tests.conftest  # noqa: F401 - keeps AWS and Slurm clients on loopback
from bfsubmit.execution.state import State
from bfsubmit.testing import MockBfabric
from tests.backends import Backend

BACKENDS = {"local": None, "gridengine": "gridengine", "slurm": "slurm", "ssh": "sshd"}
MASTERS = {"gridengine": "qmaster/qmaster.pid", "slurm": "slurmctld.pid"}
IN_FLIGHT = 6


class Soak:
    def __init__(self, executor, home, bfabric, backend, options):
        self.executor, self.home, self.bfabric, self.backend = executor, home, bfabric, backend
        self.random = random.Random(options.seed)
        sabotaged = [str(Path(__file__).with_name("sabotaged.py"))]
        self.program = [sys.executable, *(sabotaged if options.sabotage else ["-m", "bfsubmit"])]
        self.state = State(home / "state")
        self.environment = {
            name: value
            for name, value in (os.environ | (backend.environment if backend else {})).items()
            if not name.startswith(("BFABRICPY_", "XDG_"))
        }
        self.environment |= {
            "HOME": str(home),
            "BFSUBMIT_CONFIG": str(home / "config.toml"),
            "BFSUBMIT_STATE_DIR": str(self.state.root),
        }
        self.runs, self.codes, self.processes = [], {}, {}
        self.watcher = None
        self.lasting = {}
        self.dealt = Counter()
        self.configure()

    def configure(self):
        options = f'name = "{self.executor}"\nwork_dir = "{self.home}/work"\n'
        # Short, so that a frozen master does not hold each process for a minute.
        options += 'command_timeout = "3s"\npoll_interval = "5s"\n'
        if self.executor == "ssh":
            file = self.backend.environment["TEST_SSH_CONFIG"]
            options += f'hosts = "testhost"\nssh_config = "{file}"\n'
        (self.home / "config.toml").write_text(f"[executor]\n{options}")
        (self.home / "starts").mkdir()
        self.bfabric.write_credentials(self.home / ".bfabricpy.yml")

    def start(self, *arguments):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.Popen(
            [*self.program, *map(str, arguments)], env=self.environment, **quiet
        )

    def unfinished(self):
        return [run for run in self.runs if run.submit_job.status not in ("done", "failed")]

    def add_workunit(self):
        codes = self.random.choices([0, 0, 0, 3, 99], k=self.random.randint(1, 4))
        count = f"#!/bin/sh\necho started >>{self.home}/starts/$2\n"
        scripts = [f"{count}sleep {self.random.random():.1f}\nexit {code}\n" for code in codes]
        run = self.bfabric.add_workunit(scripts)
        self.codes |= dict(zip((job.id for job in run.jobs), codes, strict=True))
        self.runs.append(run)
        self.processes[run.submit_job.id] = self.start("-j", run.submit_job.id)

    def restart_the_unnoted(self):
        """A start that was killed before it reached the disk left nothing for anyone to find."""
        for job_id, process in list(self.processes.items()):
            if process.poll() is None:
                continue
            del self.processes[job_id]
            noted = any(self.state.root.glob(f"a*/*-job{job_id}"))
            if process.returncode < 0 and (not noted or self.random.random() < 0.5):
                self.processes[job_id] = self.start("-j", job_id)

    def kill_submitter(self):
        # Most of a young process's life is Python starting up, so those that own work come first.
        living = [process for process in self.processes.values() if process.poll() is None]
        owners = self.owners()
        working = [process for process in living if process.pid in owners]
        if victims := working if working or self.random.random() < 0.8 else living:
            self.random.choice(victims).kill()
        return bool(victims)

    def kill_while_submitting(self):
        """Aims at the moment between the submit and its journal entry."""
        deadline = time.monotonic() + 0.5
        while time.monotonic() < deadline:
            for item in self.state.active():
                with contextlib.suppress(OSError, IndexError, TypeError, AttributeError):
                    last = (
                        (self.state.run_folder(item) / "journal.jsonl")
                        .read_bytes()
                        .splitlines()[-1]
                    )
                    owner = self.state.holder(item)["owner"]
                    if b'"submitting"' in last and self.state.alive(owner):
                        time.sleep(self.random.random() / 100)
                        os.kill(int(owner.partition("-")[0]), signal.SIGKILL)
                        return True
            time.sleep(0.002)
        return False

    def kill_watcher(self):
        """Either the one that stays, or the detached one that a submitter has started."""
        submitters = {process.pid for process in self.processes.values()}
        for pid in self.owners() - submitters:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                return True
        if (self.watcher is None or self.watcher.poll() is not None) and self.random.random() < 0.5:
            self.watcher = self.start("watch")
        return False

    def owners(self):
        """The processes that hold a lock in this soak's own state folder."""
        names = (path.name for path in self.state.root.glob("locks/[0-9]*"))
        return {int(name.partition("-")[0]) for name in names if self.state.alive(name)}

    def lose_reply(self):
        if any(mishap.count for mishap in self.bfabric.server.mishaps):
            return False
        self.bfabric.lose_replies(matching=self.random.choice(["", "save", "<status>done"]))
        return True

    def bfabric_outage(self):
        how = self.random.choice(["error", "reset"])
        return self.last("bfabric", lambda: self.bfabric.go_down(how), self.bfabric.come_back, 1)

    def freeze_master(self):
        def send(number):
            return lambda: self.backend.signal(MASTERS[self.executor], number)

        return self.last("master", send(signal.SIGSTOP), send(signal.SIGCONT), 5)

    def stop_master(self):
        pid = (
            int((self.backend.folder / MASTERS[self.executor]).read_text())
            if self.idle("master")
            else 0
        )

        def revive():
            stat = Path(f"/proc/{pid}/stat")
            with contextlib.suppress(OSError):
                while ") Z" not in stat.read_text():
                    time.sleep(0.1)
            self.backend.start()

        return self.last("master", lambda: os.kill(pid, signal.SIGTERM), revive, 3)

    def cut_connection(self):
        return bool(self.backend.cut_connections())

    def idle(self, part):
        return part not in self.lasting or not self.lasting[part].is_alive()

    def last(self, part, begin, end, longest):
        """A fault that lasts a while, unless that part has one already."""
        if not self.idle(part):
            return False
        begin()
        self.lasting[part] = threading.Timer(self.random.uniform(0.1, longest), end)
        self.lasting[part].start()
        return True

    def deal(self, count):
        faults = {
            self.kill_submitter: 20,
            self.kill_while_submitting: 25,
            self.kill_watcher: 15,
            self.lose_reply: 25,
            self.bfabric_outage: 5,
        }
        if self.executor in MASTERS:
            faults |= {self.freeze_master: 3, self.stop_master: 0.4}
        if self.executor == "ssh":
            faults[self.cut_connection] = 20
        while self.dealt.total() < count:
            self.restart_the_unnoted()
            if len(self.unfinished()) < (IN_FLIGHT if self.processes else 3 * IN_FLIGHT):
                self.add_workunit()
            (fault,) = self.random.choices(list(faults), faults.values())
            self.dealt[fault.__name__] += fault()
            time.sleep(self.random.random() * 0.3)

    def recover(self):
        for timer in self.lasting.values():
            timer.join()
        self.bfabric.server.mishaps.clear()
        if self.watcher is None or self.watcher.poll() is not None:
            self.watcher = self.start("watch")
        deadline = time.monotonic() + 600
        while self.unfinished() and time.monotonic() < deadline:
            self.restart_the_unnoted()
            time.sleep(0.5)
        time.sleep(5)  # a stray copy would start by now

    def stop(self):
        for process in filter(None, [*self.processes.values(), self.watcher]):
            process.kill()
            process.wait()
        while self.owners():
            self.kill_watcher()
        for timer in self.lasting.values():
            timer.join()

    def verdict(self):
        found = Counter(lost=0, doubled=0, wrong=0)
        for run in self.runs:
            for job in run.jobs:
                path = self.home / "starts" / str(job.id)
                starts, code = (
                    len(path.read_text().split()) if path.exists() else 0,
                    self.codes[job.id],
                )
                true = job.status == "done" if code == 0 else f"with status {code} " in job.log
                problems = {
                    "lost": not starts or job.status not in ("done", "failed"),
                    "doubled": starts > 1,
                    "wrong": job.status in ("done", "failed")
                    and not (true and (job.status == "done") == (code == 0)),
                }
                found.update(name for name, present in problems.items() if present)
                if problems["lost"] or problems["wrong"]:
                    print(f"Job {job.id} of workunit {run.workunit.id}: {starts} starts\n{job.log}")
            expected = "FAILED" if any(self.codes[job.id] for job in run.jobs) else "AVAILABLE"
            found["wrong"] += (run.workunit.status, run.submit_job.status) != (expected, "done")
        return found


def soak(executor, options):
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        backend = BACKENDS[executor] and stack.enter_context(Backend(BACKENDS[executor]))
        trial = Soak(executor, home, stack.enter_context(MockBfabric()), backend, options)
        stack.callback(trial.stop)
        trial.deal(options.faults)
        trial.recover()
        found = trial.verdict()
        print(f"{executor}: {len(trial.codes)} jobs in {len(trial.runs)} workunits")
        print(
            f"  {trial.dealt.total()} faults:",
            ", ".join(f"{n} {name}" for name, n in trial.dealt.items()),
        )
        print("  " + ", ".join(f"{count} {name}" for name, count in found.items()), flush=True)
        return found.total() == 0


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("executors", nargs="*", default=list(BACKENDS))
parser.add_argument("--faults", type=int, default=1000)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--sabotage", action="store_true", help="take out the claim and the look-up")
arguments = parser.parse_args()
sys.exit(not all([soak(executor, arguments) for executor in arguments.executors]))  # noqa: C419
