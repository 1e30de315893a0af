"""The pytest plug-in. With its fixtures, a test never sees real configuration or credentials."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from bfsubmit.config import CONFIG_VARIABLE, STATE_VARIABLE
from bfsubmit.testing.clock import FakeClock
from bfsubmit.testing.fake import FakeExecutor
from bfsubmit.testing.mock import MockBfabric

pytest.register_assert_rewrite("bfsubmit.testing.conformance")


@pytest.fixture
def bfsubmit_home(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Path:
    """An empty home folder with an empty `config.toml`, for this process and its children."""
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("BFABRICPY_", "XDG_")):
            monkeypatch.delenv(name)
    (home / "config.toml").touch()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv(CONFIG_VARIABLE, str(home / "config.toml"))
    monkeypatch.setenv(STATE_VARIABLE, str(home / "state"))
    # bfabricPy, which a job may use, would ask a proxy for the mock.
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    return home


@pytest.fixture
def bfabric(bfsubmit_home: Path) -> Iterator[MockBfabric]:
    """A running mock B-Fabric, which is the only one that `~/.bfabricpy.yml` knows."""
    with MockBfabric() as mock:
        mock.write_credentials(bfsubmit_home / ".bfabricpy.yml")
        yield mock


@pytest.fixture
def fake_executor(bfsubmit_home: Path) -> FakeExecutor:
    return FakeExecutor()


@pytest.fixture
def fake_clock() -> FakeClock:
    return FakeClock()
