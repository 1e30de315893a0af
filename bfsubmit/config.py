"""The site's TOML file. docs/configuration.md describes every key."""

import os
import unicodedata
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import attrs
import platformdirs

from bfsubmit.conversion import pasting_fault, structure
from bfsubmit.errors import ConfigError
from bfsubmit.execution.job import Resources, Retry, check_environment
from bfsubmit.parameters import ALIASES
from bfsubmit.units import Bytes

CONFIG_VARIABLE = "BFSUBMIT_CONFIG"
STATE_VARIABLE = "BFSUBMIT_STATE_DIR"


@attrs.frozen(kw_only=True)
class Limits:
    """`[limits]`: a job that asks for more is refused."""

    memory: Bytes | None = None
    time: timedelta | None = None
    cpus: int | None = None
    gpus: int | None = None
    queues: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class JobSettings:
    """`[job]`: how the site runs every job."""

    environment: dict[str, str] = attrs.field(factory=dict, validator=check_environment)
    setup: tuple[str, ...] = ()
    launcher: tuple[str, ...] = ()
    login_shell: bool = False
    interpreter: tuple[str, ...] = ()
    in_order: bool = False


@attrs.frozen(kw_only=True)
class Tables:
    """The tables that can be given again for an application."""

    executor: dict[str, Any] = attrs.field(factory=dict)
    resources: Resources = Resources()
    limits: Limits = Limits()
    retry: Retry = Retry()
    job: JobSettings = JobSettings()


@attrs.frozen(kw_only=True)
class Server:
    """`[bfabric]`."""

    environment: str | None = None


@attrs.frozen(kw_only=True)
class Page:
    """`[page]`: without it, monitoring pages stay private."""

    folder: str | None = None
    """Where pages are published."""
    url: str | None = None
    """The address under which that folder is served."""


@attrs.frozen(kw_only=True)
class Workflows:
    """`[workflow]`, which docs/workflows.md describes."""

    document_root: str | None = None
    """Holds `workflows/`. The default is private, in the state folder."""
    url: str | None = None
    """The address under which that folder is served."""
    server_dir: str | None = None
    """Holds `env.sh`, `conf/grid.conf`, the users' proxies and the service's log."""
    storage: str | None = None
    lfn_base: str = ""
    max_jobs: int = 100_000


@attrs.frozen(kw_only=True)
class Config(Tables):
    """A checked configuration. `Config()` is the empty one."""

    state_dir: str | None = None
    keep: timedelta = timedelta(days=30)
    """How long a finished run and its jobs' folders are kept."""
    bfabric: Server = Server()
    page: Page = Page()
    workflow: Workflows = Workflows()
    application: dict[str, Tables] = attrs.field(factory=dict)
    """By id or name. `limits`, `retry` and `job` have the site's values filled in."""

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """From `path`, else `BFSUBMIT_CONFIG`, the user's or the system's file, else empty."""
        if (file := find_config(path)) is None:
            return cls()
        data = read_toml(file)
        folders = [(data, "state_dir"), (data.get("page"), "folder")]
        folders += [(data.get("workflow"), key) for key in ("document_root", "server_dir")]
        for table, key in folders:
            if isinstance(table, dict) and isinstance(folder := table.get(key), str) and folder:
                table[key] = str(file.parent / os.path.expanduser(folder))
        try:
            return cls.from_dict(data)
        except ConfigError as error:
            raise ConfigError(f"{file}: {error}") from None

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """From what the TOML file would hold. Raises `ConfigError`, naming the key."""
        site = _unaliased({key: value for key, value in data.items() if key != "application"})
        config = structure(site, cls)
        if not isinstance(applications := data.get("application", {}), dict):
            raise ConfigError('application: write [application."NAME".resources], for example.')
        inherited = {name: site[name] for name in ("limits", "retry", "job") if name in site}
        tables = {
            name: structure(_merged(inherited, _unaliased(own)), Tables, f'application."{name}"')
            for name, own in applications.items()
        }
        return attrs.evolve(config, application=tables)

    @property
    def state_path(self) -> Path:
        folder = os.environ.get(STATE_VARIABLE) or self.state_dir
        return Path(folder or platformdirs.user_state_path("bfsubmit")).expanduser().absolute()

    def for_application(self, application_id: int, name: str) -> Tables:
        """The application's own `executor` and `resources`, and its other tables in effect."""
        wanted = (str(application_id), tidy_name(name))
        found = [key for key in self.application if tidy_name(key) in wanted]
        if len(found) > 1:
            raise ConfigError(f"Application {application_id} has two tables: {', '.join(found)}.")
        if found:
            return self.application[found[0]]
        return Tables(limits=self.limits, retry=self.retry, job=self.job)


def tidy_name(name: str) -> str:
    """An application's name, however it is capitalised, spaced and composed."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def find_config(path: str | os.PathLike[str] | None = None) -> Path | None:
    if named := path or os.environ.get(CONFIG_VARIABLE):
        return Path(named).expanduser().absolute()
    return next((file for file in default_files() if os.path.lexists(file)), None)


def default_files() -> list[Path]:
    folders = (platformdirs.user_config_path("bfsubmit"), Path("/etc/bfsubmit"))
    return [folder / "config.toml" for folder in folders]


def read_toml(file: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text := file.read_text("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text: save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        fault = pasting_fault(text) or f'{error}. Texts need plain "quotes"'
        raise ConfigError(f"{file} is not valid TOML: {fault}.") from None


def _unaliased(tables: Any) -> Any:
    if not isinstance(tables, dict) or not isinstance(resources := tables.get("resources"), dict):
        return tables
    renamed = {ALIASES.get(key, key): value for key, value in resources.items()}
    if len(renamed) < len(resources):
        raise ConfigError("resources: give queue or partition, and memory or mem, but not both.")
    return tables | {"resources": renamed}


def _merged(lower: Any, upper: Any) -> Any:
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    return lower | {key: _merged(lower.get(key), value) for key, value in upper.items()}
