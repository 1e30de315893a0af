import contextlib

import pytest

from bfsubmit.execution.remote import config, host
from bfsubmit.execution.remote.shell import Shell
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


@pytest.fixture
def submit_host(box, backend, monkeypatch):
    """Only a login to the host knows where the cluster is."""

    def use(name):
        cluster = backend(name)
        sshd.make_submit_host(box, cluster)
        for variable in cluster.environment.keys() - {"PATH"}:
            monkeypatch.setenv(variable, "/dev/null")

    return use


@pytest.fixture
def requests(monkeypatch):
    """Grows by one for each round trip to a host's shell."""
    made, exchange = [], Shell._exchange

    def counting(shell, data, *arguments, **options):
        made.append(data)
        return exchange(shell, data, *arguments, **options)

    monkeypatch.setattr(Shell, "_exchange", counting)
    return made
