"""The executor that a grid type stands for."""

import os

import attrs

from bfsubmit.errors import ConfigError
from bfsubmit.execution.executor import Executor
from bfsubmit.executors.grid import Grid
from bfsubmit.executors.grid.settings import GridSettings, GridType
from bfsubmit.executors.local import Local
from bfsubmit.executors.pilot import Pilot

PathLike = str | os.PathLike[str]


def grid_executor(
    settings: GridSettings,
    proxy: PathLike | None,
    folder: PathLike,
    *,
    agents_on: Executor | None = None,
    site_scripts: PathLike | None = None,
) -> Executor:
    """`Grid`, or `Pilot` for DIANE, or `Local` for LOCAL. Building it has no side effect.

    `folder` gets `sh/`, `jdl/` and the site scripts' logs. For DIANE, `agents_on` runs the agents
    and `site_scripts` may hold `startMaster.sh` and `startAgents.sh`. The retry count, time-out
    and environment are not the executor's: the caller puts them into its jobs.
    """
    if settings.grid_type is GridType.LOCAL:
        return Local()
    if settings.grid_type is not GridType.DIANE:
        return Grid(
            grid_type=settings.grid_type,
            vo=settings.vo,
            computing_element=settings.computing_element,
            requirements=settings.requirements,
            proxy=proxy,
            folder=folder,
        )
    if agents_on is None:
        raise ConfigError("Grid type DIANE needs an executor for its agents: set [executor] name.")
    # A site that has configured the pilot itself keeps its options.
    pilot = agents_on if isinstance(agents_on, Pilot) else Pilot(runs_on=agents_on)
    return attrs.evolve(pilot, proxy=proxy, folder=folder, site_scripts=site_scripts)
