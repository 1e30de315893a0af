import contextlib

import pytest

from bfsubmit.execution.remote import config, host
from tests.backends import Backend, sshd


@pytest.fixture(autouse=True)
def _own_ssh_setup(monkeypatch, tmp_path):
    """No test sees the real agent, the system's SSH files or another test's connections."""
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setattr(config, "SYSTEM_FOLDER", str(tmp_path / "etc-ssh"))
    yield
    while host._connections:
        if shell := host._connections.popitem()[1]._shell:
            shell.close()


@pytest.fixture
def dot_ssh(bfsubmit_home):
    (bfsubmit_home / ".ssh").mkdir()
    return bfsubmit_home / ".ssh"


@pytest.fixture
def start_sshd(dot_ssh):
    """Starts a server that is the test's own, and names it in `~/.ssh/config`."""
    with contextlib.ExitStack() as stack:

        def start(name, **settings):
            server = stack.enter_context(Backend("sshd", **settings))
            with (dot_ssh / "config").open("a") as file:
                file.write(sshd.client_config(**{name: server}))
            return server

        yield start


@pytest.fixture
def box(start_sshd):
    return start_sshd("box")
