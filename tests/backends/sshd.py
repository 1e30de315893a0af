"""What tests do with a running `Backend("sshd")`, beyond its script's `cut` and `freeze`."""

import shlex


def address(server):
    return f"127.0.0.1:{server.environment['TEST_SSH_PORT']}"


def client_config(**servers):
    """The text of an ssh_config that knows each server under its keyword."""
    texts = {name: (s.folder / "ssh_config").read_text() for name, s in servers.items()}
    return "".join(text.replace("testhost", name) for name, text in texts.items())


def logins(server):
    """How many it has accepted so far."""
    return (server.folder / "sshd.log").read_text().count("Accepted publickey")


def make_submit_host(server, cluster):
    """Have a login there set up the cluster's commands, as a site's profile does."""
    lines = (f"export {name}={shlex.quote(value)}\n" for name, value in cluster.environment.items())
    (server.folder / "home/.profile").write_text("".join(lines))
