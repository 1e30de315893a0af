"""Where a DRMAA library lies, and which environment it gets."""

import glob
import os
from collections.abc import Collection

from bfsubmit.execution.host import BASIC_VARIABLES, DEFAULT_PATH
from bfsubmit.executors.gridengine import GridEngine
from bfsubmit.executors.paths import absolute_path
from bfsubmit.executors.slurm import Slurm

_LIBRARY = "DRMAA_LIBRARY_PATH"
_IN_INSTALLATIONS = {"SGE_ROOT": "lib/*/libdrmaa.so*", "GW_LOCATION": "lib/libdrmaa.so*"}
_DEBIAN_LIBRARIES = "/usr/lib/*-drmaa/lib/libdrmaa.so*"
_DEBIAN_SGE_ROOT = "/var/lib/gridengine"
_VARIABLES = (
    *BASIC_VARIABLES,
    *GridEngine.variables,
    *Slurm.variables,
    *("LD_LIBRARY_PATH", "SLURM_DRMAA_CONF", "GW_LOCATION"),
)


def find_library(given: str | None) -> str | None:
    """`None` leaves the search to the system's loader."""
    if named := given or os.environ.get(_LIBRARY):
        return absolute_path(named) if os.sep in named else named
    patterns = [
        f"{glob.escape(root)}/{pattern}"
        for variable, pattern in _IN_INSTALLATIONS.items()
        if (root := os.environ.get(variable))
    ]
    found = (
        path for pattern in (*patterns, _DEBIAN_LIBRARIES) for path in sorted(glob.glob(pattern))
    )
    return next(found, None)


def environment(library: str | None, keep: Collection[str]) -> dict[str, str]:
    """Minimal, because some libraries pass all of it on to the jobs."""
    found = {"PATH": DEFAULT_PATH}
    # Debian's qsub has this default, so its users never set the variable.
    if os.path.isdir(f"{_DEBIAN_SGE_ROOT}/default"):
        found["SGE_ROOT"] = _DEBIAN_SGE_ROOT
    found |= {name: os.environ[name] for name in (*_VARIABLES, *keep) if name in os.environ}
    return found | ({_LIBRARY: library} if library else {})
