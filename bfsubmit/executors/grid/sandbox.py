"""One grid job's folder in the workspace: what goes to the worker, and what has come back.

NAME/task.tar.gz, sh/, jdl/   the input sandbox and the description
NAME/receipt                  what the submit command printed
NAME/verdict                  the grid's last word
NAME/output/                  the output sandbox, until it is moved into NAME/1/
"""

import json
import re
import shutil
import time
from pathlib import Path

from bfsubmit.execution.workspace import MARKERS
from bfsubmit.execution.wrapper import WRAPPER
from bfsubmit.executors.grid.profile import ARCHIVE, OUTPUTS, Sighting, Stage
from bfsubmit.executors.tether import TETHER
from bfsubmit.files import private_folder, replace_file

RECEIPT = "receipt"
OUTPUT = "output"


def worker_script() -> bytes:
    return Path(__file__).with_name("worker.sh").read_bytes()


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._task = folder / "1"

    def pack(self) -> None:
        import tarfile

        parts = {"1": self._task, WRAPPER: self.folder / WRAPPER, TETHER.name: TETHER}
        with tarfile.open(self.folder / ARCHIVE, "w:gz", compresslevel=1) as archive:
            for name, path in parts.items():
                archive.add(path, f"{self.folder.name}/{name}")

    def receipt(self) -> str:
        path = self.folder / RECEIPT
        return path.read_text(errors="replace") if path.exists() else ""

    def submitted_before(self, proxy: Path) -> bool:
        path = self.folder / RECEIPT
        return path.exists() and path.stat().st_mtime < proxy.stat().st_mtime

    def note_renewal(self) -> None:
        (self.folder / RECEIPT).touch()

    def note_start(self, site: str) -> None:
        """Stands in for the wrapper's claim, which arrives only with the output."""
        if self._task.is_dir() and not (claim := self._task / "claim").exists():
            node = re.sub(r"\s+", "_", site)
            replace_file(claim, f"node={node} started={time.time():.0f}\n".encode(), sync=False)
            (self.folder.parent / MARKERS / f"{self.folder.name}.1.start").touch()

    def note_end(self, sighting: Sighting) -> None:
        """Fetching makes a grid forget the job, so its verdict is kept first."""
        verdict = [sighting.id, sighting.stage.value, sighting.reason, sighting.site]
        replace_file(private_folder(self.folder) / "verdict", json.dumps(verdict).encode())

    def end(self) -> Sighting | None:
        if not (path := self.folder / "verdict").exists():
            return None
        job_id, stage, reason, site = json.loads(path.read_bytes())
        return Sighting(job_id, Stage(stage), reason, site)

    def seconds_since_end(self) -> float:
        return time.time() - (self.folder / "verdict").stat().st_mtime

    def clear_output(self) -> None:
        """DIRAC skips a job whose folder exists, even if it is half empty."""
        shutil.rmtree(self.folder / OUTPUT, ignore_errors=True)
        private_folder(self.folder / OUTPUT)

    def unpack(self, status: int | None = None) -> bool:
        """Move a fetched sandbox into the task's folder. Returns whether the record is there.

        `status` is that of the fetch command, if its end was seen.
        """
        # A link from the worker would lead to a file of this machine.
        paths = (path for path in (self.folder / OUTPUT).rglob("*") if not path.is_symlink())
        found = {path.name: path for path in paths if path.is_file()}
        # A transfer that breaks off leaves an empty file, as does a worker that has no record.
        found = {n: p for n, p in found.items() if p.stat().st_size or (n, status) == ("exit", 0)}
        if status is not None or "exit" in found:
            for name, target in OUTPUTS.items():
                if name in found:
                    found[name].replace(private_folder(self._task) / target)
        return (self._task / "exit").exists()
