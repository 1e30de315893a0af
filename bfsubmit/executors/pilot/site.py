"""A site's own `startMaster.sh` and `startAgents.sh`."""

import os
from pathlib import Path

from bfsubmit.errors import Refusal, Unavailable
from bfsubmit.execution.host import LocalHost

_SCRIPTS = ("startMaster.sh", "startAgents.sh")
_TIMEOUT = 300


def call_site_scripts(scripts: Path, folder: Path, proxy: str | None) -> None:
    """Call those that exist, once for each `folder`, which gets their logs."""
    for script in (scripts / name for name in _SCRIPTS):
        log = folder / f"{script.stem}.log"
        if log.exists() or not script.exists():
            continue
        folder.mkdir(parents=True, exist_ok=True)
        draft = log.with_suffix(".err")
        # With pipes, a daemon that the script leaves behind would hold us up.
        line = 'cd "$1" && exec "$2" "$3" >"$4" 2>&1'
        variables = [f"X509_USER_PROXY={proxy}"] if proxy else []
        paths = map(os.fspath, (scripts, script, folder, draft))
        argv = ["env", *variables, "/bin/sh", "-c", line, "sh", *paths]
        try:
            status = LocalHost().run(argv, timeout=_TIMEOUT).status
        except Unavailable:
            raise Refusal(f"{script} was killed, or took over {_TIMEOUT} s: see {draft}.") from None
        if status:
            raise Refusal(f"{script} exited with status {status}: see {draft}.")
        draft.replace(log)
