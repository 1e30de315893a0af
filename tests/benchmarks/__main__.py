"""Runs the benchmarks: all, or those named. Each module here has `measure()`, which prints."""

import importlib
import os
import pkgutil
import sys
import tempfile

import tests.conftest  # noqa: F401 - keeps AWS and Slurm clients on loopback
from tests import benchmarks

found = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
for name in sys.argv[1:] or [name for name in found if not name.startswith("_")]:
    with tempfile.TemporaryDirectory() as home:
        for variable in list(os.environ):
            if variable.startswith(("BFABRICPY_", "BFSUBMIT_", "XDG_")):
                del os.environ[variable]
        with open(f"{home}/config.toml", "w"):
            os.environ |= {"HOME": home, "BFSUBMIT_CONFIG": f"{home}/config.toml"}
        print(f"\n## {name}", flush=True)
        importlib.import_module(f"tests.benchmarks.{name}").measure()
