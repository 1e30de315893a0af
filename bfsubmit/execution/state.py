"""The state folder: runs, who owns each, and the requests left for them.

runs/ID/          journal, payloads and log
active/ID         unfinished work, with its scope and owner
finished/ID       empty; its time is the run's end
requests/ID~…     left for the run's owner
aliases/NAME      links to runs
locks/            one for each live process, and one that orders all changes of ownership
"""

import contextlib
import fcntl
import json
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

from bfsubmit.files import names_in, private_folder, replace_file

_FOLDERS = ("runs", "active", "finished", "requests", "aliases", "locks", "slots")


class State:
    """Reading needs no lock, and creates nothing."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def create(self) -> None:
        private_folder(self.root)
        for name in _FOLDERS:
            private_folder(self.root / name)

    def run_folder(self, run_id: str) -> Path:
        return self.root / "runs" / run_id

    def active(self) -> list[str]:
        return names_in(self.root / "active")

    def finished(self) -> dict[str, float]:
        """The finished runs, each with the time of its end."""
        folder, ends = self.root / "finished", {}
        for run_id in names_in(folder):
            with contextlib.suppress(FileNotFoundError):
                ends[run_id] = os.stat(f"{folder}/{run_id}").st_mtime
        return ends

    def holder(self, item: str) -> dict[str, Any] | None:
        """The `scope`, `owner` and `data` of unfinished work."""
        try:
            holder: dict[str, Any] = json.loads((self.root / "active" / item).read_bytes())
        except FileNotFoundError:
            return None
        return holder

    def alive(self, name: str | None) -> bool:
        """Whether some process holds the lock of that name."""
        try:
            with open(self.root / "locks" / (name or "nobody"), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    @contextlib.contextmanager
    def mutex(self) -> Iterator[None]:
        with open(self.root / "locks" / "mutex", "ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def post(self, run_id: str, scope: str, request: dict[str, Any]) -> None:
        """Leave a request. The run is unfinished until its owner has removed it."""
        with self.mutex():
            if self.holder(run_id) is None:
                self._assign(run_id, scope, None)
            path = self.root / "requests" / f"{run_id}~{time.time_ns()}"
            replace_file(path, json.dumps(request).encode())

    def requests(self) -> dict[str, list[Path]]:
        """The requests of each run, oldest first."""
        found = defaultdict(list)
        for name in sorted(names_in(self.root / "requests")):
            found[name.rpartition("~")[0]].append(self.root / "requests" / name)
        return dict(found)

    def alias(self, name: str, run_id: str) -> None:
        with contextlib.suppress(FileExistsError):
            (self.root / "aliases" / name).symlink_to(f"../runs/{run_id}")

    def resolve(self, alias: str) -> str | None:
        path = self.root / "aliases" / alias
        return path.readlink().name if path.exists() else None

    def paused(self) -> str | None:
        """The reason for which submissions are held."""
        try:
            return (self.root / "paused").read_text("utf-8", "replace")
        except FileNotFoundError:
            return None

    def pause(self, reason: str) -> None:
        replace_file(self.root / "paused", reason.encode(errors="replace"))

    def unpause(self) -> None:
        (self.root / "paused").unlink(missing_ok=True)

    def _assign(self, item: str, scope: str, owner: str | None, data: Any = None) -> None:
        holder = {"scope": scope, "owner": owner, "data": data}
        replace_file(self.root / "active" / item, json.dumps(holder).encode())
        (self.root / "finished" / item).unlink(missing_ok=True)


class Owner:
    """A process's hold on work of one scope. One lock shows that it lives, however much it owns."""

    def __init__(self, state: State, scope: str) -> None:
        self.state = state
        self.scope = scope
        self.name = f"{os.getpid()}-{secrets.token_hex(4)}"
        self._locks = contextlib.ExitStack()
        state.create()
        self.hold(self.name)

    def hold(self, name: str) -> bool:
        """Take a named lock until `close`, unless another process has it."""
        with self.state.mutex():
            if self.state.alive(name):
                return False
            path = self.state.root / "locks" / name
            fcntl.flock(self._locks.enter_context(path.open("ab")), fcntl.LOCK_EX)
            self._locks.callback(path.unlink, missing_ok=True)
        return True

    def close(self) -> None:
        """Let go of everything. Unfinished work is then free to be adopted."""
        self._locks.close()

    def acquire(self, item: str, data: Any = None, *, create: bool = True) -> bool:
        """Become the owner, unless the work has a live one or belongs to another scope."""
        with self.state.mutex():
            holder = self.state.holder(item)
            if holder is None and not create:
                return False
            if holder and holder["owner"] == self.name:
                return True
            if holder and (holder["scope"] != self.scope or self.state.alive(holder["owner"])):
                return False
            self.state._assign(item, self.scope, self.name, holder["data"] if holder else data)
        return True

    def orphans(self, known: Container[str] = ()) -> list[str]:
        """Unfinished work of this scope whose owner has died or left."""
        holders = {i: self.state.holder(i) for i in self.state.active() if i not in known}
        ours = {item: h["owner"] for item, h in holders.items() if h and h["scope"] == self.scope}
        living = {owner for owner in set(ours.values()) if self.state.alive(owner)}
        return sorted(item for item, owner in ours.items() if owner not in living)

    def drop(self, item: str) -> None:
        """Forget work that left no run behind."""
        (self.state.root / "active" / item).unlink(missing_ok=True)

    def finish(self, run_id: str) -> bool:
        """Declare a run finished, unless a request has arrived."""
        with self.state.mutex():
            if run_id in self.state.requests():
                return False
            (self.state.root / "finished" / run_id).touch(0o600)
            self.drop(run_id)
        return True
