"""Write a B-Fabric submitter in ten lines: each job runs once, and its true result arrives."""

from bfsubmit.bfabric.client import Client
from bfsubmit.bfabric.entities import Executable, Workunit
from bfsubmit.config import Config
from bfsubmit.errors import BfsubmitError, Refusal, Unavailable
from bfsubmit.execution.entry import Result
from bfsubmit.execution.executor import Executor
from bfsubmit.execution.job import Job, Resources, Retry
from bfsubmit.execution.outcome import Cause
from bfsubmit.hooks import EXTERNAL_JOB_ID, Report
from bfsubmit.parameters import Parameter
from bfsubmit.submitter import Submitter

__all__ = [
    "EXTERNAL_JOB_ID",
    "BfsubmitError",
    "Cause",
    "Client",
    "Config",
    "Executable",
    "Executor",
    "Job",
    "Parameter",
    "Refusal",
    "Report",
    "Resources",
    "Result",
    "Retry",
    "Submitter",
    "Unavailable",
    "Workunit",
]
