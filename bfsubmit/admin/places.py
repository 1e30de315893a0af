"""The executors that a submitter's declaration and configuration name, with no workunit at hand."""

from typing import Any

from bfsubmit.errors import ConfigError
from bfsubmit.execution.executor import Executor
from bfsubmit.flow.choice import configured_executor
from bfsubmit.hooks import Hooks
from bfsubmit.submitter import Submitter


def executors_of(submitter: Submitter, name: str | None = None) -> dict[str | None, Executor]:
    """By the name of the application's table; `None` stands for all other applications."""
    config, declared = submitter.config, submitter.executor
    tables: dict[str | None, dict[str, Any]] = {None: {}}
    tables |= {key: own.executor for key, own in config.application.items()}
    hooked = type(submitter).choose_executor is not Hooks.choose_executor
    site_wide = bool(name or declared or "name" in config.executor)
    # A hook or the applications' tables may be the only choice.
    if not site_wide and (hooked or any("name" in table for table in tables.values())):
        tables = {key: table for key, table in tables.items() if "name" in table}
    executors: dict[str | None, Executor] = {}
    for key, table in tables.items():
        try:
            executor = configured_executor(declared, config, table, name)
            executors[key] = executor.settled(config.state_path)
        except ConfigError as error:
            if key is None:
                raise
            raise ConfigError(f'application."{key}": {error}') from None
    return executors
