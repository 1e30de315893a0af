"""The site's storage, and the script that moves a job's files through it."""

import functools
import posixpath
from collections.abc import Iterable
from pathlib import Path
from shlex import join, quote
from urllib.parse import unquote

import attrs

from bfsubmit.errors import Refusal
from bfsubmit.workflow.gasw import Call
from bfsubmit.workflow.location import Location

KINDS = ("gfal2", "lcg-utils", "dirac", "disk")
_WEB = ("http", "https")


@attrs.frozen(kw_only=True)
class Storage:
    kind: str
    """One of `KINDS`. Each has a file in `storages/`."""
    lfn_base: str = ""
    """What is put in front of an LFN: a folder for `disk`, a storage URL for `gfal2`."""
    vo: str = ""
    elements: tuple[str, ...] = ()
    use_close_element: bool = False
    background_script: str = ""

    def address(self, text: str, *, upload: bool = False) -> str:
        """A location as the script takes it. Equal files have equal addresses."""
        location = Location.of(text)
        scheme, path = location.scheme, location.path
        reachable = (
            scheme == "lfn"
            or self.kind == "gfal2"
            or (self.kind, scheme) == ("disk", "file")
            or (not upload and (scheme in _WEB or self.kind == "lcg-utils"))
        )
        if not reachable:
            raise Refusal(f'The storage here, {self.kind}, cannot reach "{text}": give an LFN.')
        if scheme not in ("lfn", "file"):
            return scheme + text[len(scheme) :]
        base = self.lfn_base.rstrip("/")
        if scheme == "file":
            base, path = "" if self.kind == "disk" else "file://", unquote(path)
        if not path.startswith("/") or ".." in path.split("/") or not path.isprintable():
            raise Refusal(f'"{text}" is not a full path: begin it with "/", and use no "..".')
        return base + posixpath.normpath("/" + path.lstrip("/"))

    def job_script(self, call: Call) -> bytes:
        uploads = [(name, self.address(to, upload=True), str(n)) for name, to, n in call.uploads]
        redirections = (f" {sign}./{quote(name)}" for sign, name in call.redirections.items())
        steps: list[list[str]] = [["enter"]]
        if self.background_script:
            steps += [["background", self.address(self.background_script)]]
        steps += [["probe", address] for _, address, _ in uploads[:1]]
        steps += [["get", self.address(source), name] for name, source in call.downloads.items()]
        steps += [["run"], *(["expect", name] for name, _, _ in uploads)]
        steps += [["put", *upload] for upload in uploads]
        application = f"application() {{ {join(call.argv)}{''.join(redirections)}; }}"
        return self._script([application, *map(join, steps), "leave 0"])

    def fetch_script(self, location: str, target: Path) -> bytes:
        """What copies one file on this machine."""
        return self._script([join(["fetch", self.address(location), str(target)])])

    def _script(self, steps: Iterable[str]) -> bytes:
        settings = {
            "vo": self.vo,
            "elements": " ".join(self.elements),
            "close": "yes" if self.use_close_element else "",
        }
        values = (f"gasw_{name}={quote(value)}" for name, value in settings.items())
        parts = [_source("job.sh"), _source(f"storages/{self.kind}.sh"), *values, *steps, ""]
        return "\n".join(parts).encode()


@functools.cache
def _source(name: str) -> str:
    return (Path(__file__).parent / name).read_text()
