"""A workflow's folder under the document root, which is for people and may be served.

workflows/.htaccess
workflows/workflow-XXXXXX/workflow.xml, inputs.xml, results.xml, user.txt
                          workflow.out, workflow.err
                          gasw/, sh/, jdl/, out/, err/, html/workflow-XXXXXX.html
"""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path

import attrs

from bfsubmit.files import replace_file
from bfsubmit.text import plain_line

COMPLETED = "completed execution of workflow"
"""Begins the last line of `workflow.out` once every job is done."""
_HTACCESS = b"""\
AddType application/vlemed/jobids .vljids
AddType application/dirmapper .rdf
AddType text/plain .err .out .xml .sh .jdl .xrsl
"""


def log_line(path: Path, text: str) -> None:
    """A full disk must not stop a workflow."""
    with contextlib.suppress(OSError), path.open("a", encoding="utf-8") as file:
        file.write(f"[{time.ctime()}] {plain_line(text)}\n")


@attrs.frozen
class Folder:
    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def page(self) -> Path:
        return self.path / "html" / f"{self.id}.html"

    @property
    def user(self) -> str:
        """The DN of the proxy that it was started with, if any."""
        return self._text("user.txt").strip()

    @property
    def last_words(self) -> str:
        return self._text("workflow.out").rstrip().rpartition("\n")[2].partition("] ")[2]

    def create(self, files: Mapping[str, bytes]) -> None:
        """Make what is missing, and write these files."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not (htaccess := self.path.parent / ".htaccess").exists():
            replace_file(htaccess, _HTACCESS, mode=0o644)
        for name in (".", "gasw", "sh", "jdl", "out", "err", "html"):
            (self.path / name).mkdir(exist_ok=True)
            (self.path / name).chmod(0o755)
        for name in ("workflow.out", "workflow.err"):
            (self.path / name).touch()
        for name, content in files.items():
            replace_file(self.path / name, content, mode=0o644)

    def keep(self, name: str, content: bytes) -> None:
        """Write a copy that nothing depends on."""
        with contextlib.suppress(OSError):
            replace_file(self.path / name, content, mode=0o644, sync=False)

    def out(self, text: str) -> None:
        log_line(self.path / "workflow.out", text)

    def err(self, text: str) -> None:
        log_line(self.path / "workflow.err", text)

    def _text(self, name: str) -> str:
        try:
            return (self.path / name).read_text("utf-8", "replace")
        except FileNotFoundError:
            return ""
