"""Fetches each GASW descriptor once."""

import os
import re
import tempfile
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from urllib.parse import unquote

from bfsubmit import units
from bfsubmit.errors import Refusal, Unavailable, one_line
from bfsubmit.execution.host import LocalHost
from bfsubmit.workflow.gasw import Descriptor, read_descriptor
from bfsubmit.workflow.location import Location
from bfsubmit.workflow.storage import Storage

MAX_BYTES = units.MIB
_SECONDS = 300
_LATE = f"fetching all descriptors may take {_SECONDS} s at most"


class Fetcher:
    """A relative `file:` is looked for in `beside`. `proxy` is for the storage commands."""

    def __init__(self, storage: Storage, beside: Path, proxy: Path | None) -> None:
        self.files: dict[str, bytes] = {}
        """What belongs in `gasw/`. Only a valid descriptor gets here, since `gasw/` is served."""
        self.names: dict[str, str] = {}
        """The name among `files` for each location."""
        self._storage = storage
        self._beside = beside
        self._proxy = proxy
        self._deadline = time.monotonic() + _SECONDS

    def __call__(self, location: str) -> Descriptor:
        try:
            content = self._fetch(location)
        except (OSError, ValueError) as error:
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
        if (seconds := round(self._deadline - time.monotonic(), 1)) <= 0:
            raise OSError(0, _LATE)
        if location.scheme in ("http", "https"):
            return _download(text, seconds)
        with tempfile.TemporaryDirectory() as folder:
            script, target = Path(folder, "fetch.sh"), Path(folder, "descriptor")
            script.write_bytes(self._storage.fetch_script(text, target))
            variables = [f"X509_USER_PROXY={self._proxy}"] if self._proxy else []
            argv = ["env", *variables, "/bin/sh", str(script)]
            try:
                done = LocalHost().run(argv, keep=os.environ, timeout=seconds)
            except Unavailable:
                raise OSError(0, _LATE) from None
            if done.status:
                raise OSError(0, done.complaint)
            return _read(target)


def _download(url: str, seconds: float) -> bytes:
    """In a thread, because a time-out of requests starts again with each byte that arrives."""
    import requests

    result: Future[bytes] = Future()

    def get() -> None:
        try:
            with requests.get(url, timeout=2 * seconds, stream=True) as reply:
                reply.raise_for_status()
                content = b""
                for chunk in reply.iter_content(2**16):
                    if len(content := content + chunk) > MAX_BYTES:
                        break
            result.set_result(content)
        except Exception as error:
            result.set_exception(error)

    thread = threading.Thread(target=get, daemon=True)
    thread.start()
    thread.join(seconds)
    if not result.done():
        raise OSError(0, _LATE)
    return result.result()


def _read(path: Path) -> bytes:
    # A pipe or a device might never end.
    if path.exists() and not path.is_file():
        raise OSError(0, "it is not a regular file")
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)
