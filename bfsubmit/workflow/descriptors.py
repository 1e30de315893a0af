"""Fetches each GASW descriptor once."""

import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from bfsubmit import units
from bfsubmit.errors import Refusal, one_line
from bfsubmit.workflow.gasw import Descriptor, read_descriptor
from bfsubmit.workflow.location import Location
from bfsubmit.workflow.storage import Storage

MAX_BYTES = units.MIB
_SECONDS = 120


class Fetcher:
    """A relative `file:` is looked for in `beside`. `environment` is for the storage commands."""

    def __init__(self, storage: Storage, beside: Path, environment: Mapping[str, str]) -> None:
        self.files: dict[str, bytes] = {}
        """What belongs in `gasw/`. Only a valid descriptor gets here, since `gasw/` is served."""
        self.names: dict[str, str] = {}
        """The name among `files` for each location."""
        self._storage = storage
        self._beside = beside
        self._environment = environment

    def __call__(self, location: str) -> Descriptor:
        try:
            content = self._fetch(location)
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            reason = getattr(error, "strerror", None) or one_line(error)
            raise Refusal(f"The descriptor {location} cannot be fetched: {reason}") from None
        if len(content) > MAX_BYTES:
            raise Refusal(f"{location} is over the limit of {units.format_size(MAX_BYTES)}.")
        descriptor = read_descriptor(content, location)
        name = Location.of(location).name.removeprefix("file:")
        name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[-100:].lstrip(".") or "gasw.xml"
        while name in self.files:
            name = f"{len(self.files) + 1}-{name}"
        self.files[name], self.names[location] = content, name
        return descriptor

    def _fetch(self, text: str) -> bytes:
        location = Location.of(text)
        if text.lower().startswith("file:"):
            path = location.path if location.prefix else text[len("file:") :]
            return _read(self._beside / unquote(path))
        if location.scheme in ("http", "https"):
            import requests

            with requests.get(text, timeout=_SECONDS, stream=True) as reply:
                reply.raise_for_status()
                content = b""
                for chunk in reply.iter_content(2**16):
                    if len(content := content + chunk) > MAX_BYTES:
                        break
                return content
        with tempfile.TemporaryDirectory() as folder:
            script, target = Path(folder, "fetch.sh"), Path(folder, "descriptor")
            script.write_bytes(self._storage.fetch_script(text, target))
            done = subprocess.run(
                ["/bin/sh", script],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self._environment,
                timeout=_SECONDS,
            )
            if done.returncode:
                said = done.stderr.decode(errors="replace")[-500:]
                raise OSError(0, " ".join(said.split()) or f"status {done.returncode}")
            return _read(target)


def _read(path: Path) -> bytes:
    # A pipe or a device might never end.
    if path.exists() and not path.is_file():
        raise OSError(0, "it is not a regular file")
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)
