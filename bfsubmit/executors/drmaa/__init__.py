"""Any scheduler with a DRMAA 1.0 library: Grid Engine, Slurm, GridWay and others."""

from bfsubmit.executors.drmaa.executor import Drmaa
from bfsubmit.executors.drmaa.parametric import INDEX, parametric

__all__ = ["INDEX", "Drmaa", "parametric"]
