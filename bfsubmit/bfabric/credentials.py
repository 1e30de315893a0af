"""The server's address and our login, from where bfabricPy keeps them."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import attrs

from bfsubmit.conversion import pasting_fault, unknown
from bfsubmit.errors import ConfigError
from bfsubmit.masking import conceal

OVERRIDE = "BFABRICPY_CONFIG_OVERRIDE"
ENVIRONMENT = "BFABRICPY_CONFIG_ENV"
SERVER = "BFSUBMIT_SERVER"
"""Set by a registered stub: the address of the B-Fabric that started this process."""


def _base_url(url: str) -> str:
    return url.strip().rstrip("/")


def _address(url: str) -> str:
    parts = urlsplit(_base_url(url))
    return re.sub(r":(80|443)$", "", parts.netloc.lower()) + parts.path


@attrs.frozen(kw_only=True)
class Credentials:
    base_url: str = attrs.field(converter=_base_url)
    login: str
    password: str = attrs.field(repr=False)
    environment: str | None = None
    """bfabricPy's name for this server and login."""

    def __attrs_post_init__(self) -> None:
        conceal(self.password)
        if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", self.base_url, re.IGNORECASE):
            raise ConfigError("base_url must look like https://example.org/bfabric.")

    @property
    def instance(self) -> str:
        """A short name for the server, the same however its address is spelt."""
        return hashlib.sha256(_address(self.base_url).encode()).hexdigest()[:8]


def credentials_file() -> Path:
    return Path.home() / ".bfabricpy.yml"


def load_credentials(environment: str | None = None, *, default: bool = True) -> Credentials:
    """From `BFABRICPY_CONFIG_OVERRIDE`, else from an environment of `~/.bfabricpy.yml`.

    Without `default`, the file's `default_config` is used only if it is the only environment.
    """
    environment = environment or os.environ.get(ENVIRONMENT) or None
    if override := os.environ.get(OVERRIDE):
        return _from_override(override, environment)
    path = credentials_file()
    sections = _read_yaml(path)
    general = sections.pop("GENERAL", {})
    if not sections:
        raise ConfigError(f"{path} has no environment with base_url, login and password.")
    if default or len(sections) == 1:
        environment = environment or general.get("default_config")
    if not isinstance(environment, str):
        raise ConfigError(
            f"{path} has no GENERAL.default_config: set it, or [bfabric] environment."
        )
    if environment not in sections:
        raise ConfigError(f"{path}: {unknown('environment', environment, list(sections))}.")
    return _credentials(sections[environment], environment, f"{path}, environment {environment},")


def _from_override(text: str, environment: str | None) -> Credentials:
    try:
        data = json.loads(text)
        fields = data["client"] | (data.get("auth") or {})
    except (ValueError, KeyError, TypeError):
        raise ConfigError(
            f'{OVERRIDE} must be JSON with the objects "client" and "auth".'
        ) from None
    return _credentials(fields, environment or data.get("env_name"), OVERRIDE)


def _credentials(fields: dict[str, Any], environment: str | None, where: str) -> Credentials:
    if fields.get("pat"):
        fields = fields | {"login": "__oauth__", "password": fields["pat"]}
    elif fields.get("auth_method") == "oauth" and not fields.get("password"):
        raise ConfigError(f"{where} is an interactive login: give login and password, or pat.")
    values = {}
    for key in ("base_url", "login", "password"):
        value = fields.get(key)
        if not isinstance(value, str | int) or not str(value).strip():
            raise ConfigError(f"{where} has no {key}.")
        values[key] = str(value).strip()
        if not values[key].isprintable():
            raise ConfigError(f"{where} has an invisible character in its {key}: type it again.")
    try:
        credentials = Credentials(**values, environment=environment)
    except ConfigError as error:
        raise ConfigError(f"{where} is wrong: {error}") from None
    # The same id on another server is somebody else's job.
    if (starter := os.environ.get(SERVER)) and _address(starter) != _address(credentials.base_url):
        raise ConfigError(
            f"This program is registered at {starter}, but {where} is for {credentials.base_url}. "
            "Choose the right environment, or register again."
        )
    return credentials


def _read_yaml(path: Path) -> dict[str, dict[str, Any]]:
    import yaml

    class Loader(yaml.SafeLoader):
        """Leaves scalars as typed: to YAML, a password of digits is a number."""

    for kind in ("int", "float", "bool", "timestamp"):
        Loader.add_constructor(f"tag:yaml.org,2002:{kind}", lambda _, node: node.value)
    try:
        content = path.read_bytes()
        # YAML would take most of these for part of a key or of the password.
        if fault := pasting_fault(content.decode("utf-8-sig", "replace")):
            raise ConfigError(f"{path}: {fault}.")
        data = yaml.load(content, Loader)
    except OSError as error:
        raise ConfigError(
            f"{path} cannot be read ({error.strerror}). It must hold B-Fabric's address and login."
        ) from None
    except yaml.MarkedYAMLError as error:
        # YAML's own message quotes the line, which may be the password's.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(
            f"{path} is not valid YAML at line {line}: indent with spaces, and quote odd values."
        ) from None
    except yaml.YAMLError:
        raise ConfigError(f"{path} is not plain text: save it as UTF-8.") from None
    sections = data.items() if isinstance(data, dict) else ()
    return {str(name): fields for name, fields in sections if isinstance(fields, dict)}
