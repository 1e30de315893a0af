"""Runs jobs on hosts that have an SSH server and no scheduler."""

import contextlib
import hashlib
import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import ClassVar, Self

import attrs
from attrs import validators

from bfsubmit.errors import ConfigError, Unavailable
from bfsubmit.execution.executor import Attempt, Submission
from bfsubmit.execution.remote.address import Address
from bfsubmit.executors.hosted import Remote
from bfsubmit.executors.processes import Processes

DEFAULT_SLOTS = 4


def _member(text: str) -> tuple[Address, int | None]:
    name, *count = re.split(r"\s+slots\s*=\s*", text.strip(), maxsplit=1)
    if count and not (count[0].isdecimal() and int(count[0])):
        raise ValueError(f'"{text}": give at least one slot, as in "{name} slots=2"')
    return Address.parse(name), int(count[0]) if count else None


def _hosts(value: str | Iterable[str]) -> tuple[str, ...]:
    listed = ",".join([value] if isinstance(value, str) else value)
    members = [_member(text) for text in listed.split(",") if text.strip()]
    machines = [address.machine for address, _ in members]
    if not members:
        raise ValueError("give at least one host")
    if twice := [machine for machine in machines if machines.count(machine) > 1]:
        raise ValueError(f'{twice[0]} is named twice: for two slots, write "{twice[0]} slots=2"')
    return tuple(f"{address} slots={n}" if n else str(address) for address, n in members)


@attrs.frozen(kw_only=True, slots=False)
class Ssh(Processes, Remote):
    """Each job is a detached process group on one of the hosts, and outlives the connection.

    The time limit is enforced; memory and CPUs are not.
    """

    name: ClassVar[str] = "ssh"
    title: ClassVar[str] = "SSH"
    # A single host may be gone for good, and nobody else can say that its jobs have ended.
    written_off_after: ClassVar[timedelta | None] = timedelta(days=1)

    hosts: tuple[str, ...] = attrs.field(converter=_hosts)
    """Each is `[USER@]NAME[:PORT]`, which ` slots=N` may follow."""
    slots: int | None = attrs.field(default=None, validator=validators.optional(validators.ge(1)))
    """How many jobs run at once on each host. The default is `max_running`, or else 4."""

    @property
    def address(self) -> Address:
        if len(self.hosts) > 1:
            raise TypeError("a pool runs no commands: ask one of its destinations()")
        return _member(self.hosts[0])[0]

    @property
    def place(self) -> str:
        machines = sorted(_member(host)[0].machine for host in self.hosts)
        if len(machines) == 1:
            return machines[0]
        # It becomes a file's name, however large the pool.
        return "pool-" + hashlib.sha256(" ".join(machines).encode()).hexdigest()[:12]

    def destinations(self) -> Sequence["Ssh"]:
        usual = self.slots or self.max_running or DEFAULT_SLOTS
        return [
            attrs.evolve(self, hosts=str(address), slots=None, max_running=slots or usual)
            for address, slots in map(_member, self.hosts)
        ]

    def settled(self, state_dir: Path) -> Self:
        return self._settled_there()

    def preview(self, submission: Submission) -> str:
        return f"# on {' or '.join(self.hosts)}\n{super().preview(submission)}"

    def describe(self, attempt: Attempt) -> str:
        return f"{super().describe(attempt)} at {self.address}"

    def check(self) -> Sequence[str]:
        problems, remarks = [], []
        for member in self.destinations():
            try:
                member.poll(())
                remarks += member._logout_remarks()
            except Unavailable as error:
                problems.append(str(error))
        if problems:
            raise Unavailable(" ".join(problems))
        return remarks

    def _logout_remarks(self) -> list[str]:
        text = ""
        with contextlib.suppress(ConfigError):  # no systemd
            text = self.run(["systemd-analyze", "cat-config", "systemd/logind.conf"]).stdout
        settings = dict(re.findall(r"(?m)^\s*(Kill\w+)\s*=\s*(.*?)\s*$", text))
        if settings.get("KillUserProcesses", "").lower() not in ("yes", "true", "on", "1"):
            return []
        user = self.output(["id", "-un"]).strip()
        if user in settings.get("KillExcludeUsers", "root").split():
            return []
        return [
            f"On {self.address}, systemd ends jobs when the connection closes: "
            f"add {user} to KillExcludeUsers in logind.conf."
        ]
