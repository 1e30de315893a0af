"""bfabricPy's submitter, as a site calls it: `_peer.py EXTERNALJOB SCRIPT_FOLDER`."""

import sys
from pathlib import Path

from bfabric import Bfabric
from bfabric.wrapper_creator.bfabric_submitter import BfabricSubmitter

job, folder = int(sys.argv[1]), Path(sys.argv[2])
options = {"scheduler": "Slurm", "scheduleroot": "/usr/", "script_dir": folder}
BfabricSubmitter(Bfabric.connect(), job, **options).submitter_yaml()
