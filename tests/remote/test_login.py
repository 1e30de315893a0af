"""Logins to a real sshd, set up as people set up their own ssh."""

import base64
import concurrent.futures
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from bfsubmit.errors import ConfigError, Unavailable
from bfsubmit.execution.remote.address import Address
from bfsubmit.execution.remote.config import Settings
from bfsubmit.execution.remote.host import ssh_host
from bfsubmit.execution.remote.known_hosts import KnownHosts
from bfsubmit.execution.remote.login import open_shell
from bfsubmit.executors import GridEngine, Ssh
from bfsubmit.testing import Rig, script
from tests.backends import Backend, sshd

pytestmark = pytest.mark.backend("sshd")


def log_in(name="box"):
    open_shell(Address.parse(name), None, 60).close()


def ssh_gets_in(dot_ssh):
    command = ["ssh", "-n", "-F", dot_ssh / "config", "-o", "UpdateHostKeys=no", "box", "true"]
    return not subprocess.run(command, capture_output=True).returncode


def prepend(dot_ssh, *lines):
    (dot_ssh / "config").write_text("\n".join([*lines, (dot_ssh / "config").read_text()]))


def keygen(path, *options):
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", *options, "-f", path], check=True
    )
    return Path(f"{path}.pub").read_text().strip()


def sign(authority, key, *options):
    command = ["ssh-keygen", "-q", "-s", authority, "-I", "test", *options, f"{key}.pub"]
    subprocess.run(command, check=True)


@pytest.fixture(scope="module")
def keys():
    """The folder of the keys, and each public key by its name."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        made = {name: keygen(folder / name) for name in ("stranger", "authority")}
        made["rsa"] = keygen(folder / "rsa", "-t", "rsa", "-b", "2048")
        made["ecdsa"] = keygen(folder / "ecdsa", "-t", "ecdsa")
        made["pem"] = keygen(folder / "pem", "-t", "rsa", "-b", "2048", "-m", "PEM")
        made["locked"] = keygen(folder / "locked", "-N", "a passphrase", "-a", "1")
        yield folder, made


@pytest.fixture(scope="module")
def _shared(keys):
    folder, _ = keys
    lines = [f"HostKey {folder}/rsa", f"HostKey {folder}/ecdsa"]
    lines += [f"TrustedUserCAKeys {folder}/authority.pub"]
    with Backend("sshd", SSHD_EXTRA="\n".join(lines)) as server:
        yield server


@pytest.fixture
def server(_shared, dot_ssh, keys):
    """It has three host keys. `~/.ssh` holds its entry, in which no login key is named."""
    lines = sshd.client_config(box=_shared).splitlines()
    lines = [line for line in lines if "Identit" not in line]
    (dot_ssh / "config").write_text("\n".join(lines).replace(str(_shared.folder), str(dot_ssh)))
    shutil.copy(_shared.folder / "known_hosts", dot_ssh)
    admitted = [keys[1][name] for name in ("rsa", "ecdsa", "pem", "locked")]
    (_shared.folder / "authorized_keys").write_text("\n".join(admitted))
    return _shared


@pytest.fixture
def known(server, dot_ssh, keys):
    """Writes known_hosts."""
    prepend(dot_ssh, f"IdentityFile {keys[0]}/ecdsa")
    port = server.environment["TEST_SSH_PORT"]
    fields = keys[1] | {"own": (server.folder / "host_key.pub").read_text().strip()}
    fields |= {"name": f"[127.0.0.1]:{port}", "port": port}
    return lambda text: (dot_ssh / "known_hosts").write_text(text.format(**fields) + "\n")


@pytest.mark.parametrize(
    "text",
    [
        "# mine\n\nnonsense\n|1|broken x y\nx ssh-rsa A\n  other,{name}\t{own}\r",
        "[127.0.0.?]:* {own}",
        "127.0.0.1 {own}",
        "{name} {stranger}\n{name} {own}",
        "@cert-authority *.lab {authority}\n@revoked * {stranger}\n{name} {own}",
        "{name} {rsa}",
        "{name} {ecdsa}",
    ],
)
def test_host_on_record_is_accepted(known, dot_ssh, text):
    known(text)
    log_in()
    assert ssh_gets_in(dot_ssh)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", r"\(SHA256:.{43}\) is not in .*known_hosts. Log in once"),
        ("#{name} {own}\n#x,{name} {own}", "is not in"),
        ("[127.0.0.1]:1 {own}", "is not in"),
        ("*,!{name},!127.0.0.1 {own}", "is not in"),
        ("@cert-authority * {own}", "is not in"),
        ("\n{name} {stranger}", "differs from the one in .*known_hosts, line 2"),
        ("{name} {stranger}\n127.0.0.1 {own}", "differs"),
        ("{name} {own}\n@revoked * {own}", "is revoked"),
    ],
)
def test_host_that_is_not_on_record_is_offered_no_key(known, server, dot_ssh, text, words):
    known(text)
    assert not ssh_gets_in(dot_ssh)
    prepend(dot_ssh, "StrictHostKeyChecking no")
    before, record = sshd.logins(server), (dot_ssh / "known_hosts").read_text()
    with pytest.raises(Unavailable, match=words):
        log_in()
    assert (sshd.logins(server), (dot_ssh / "known_hosts").read_text()) == (before, record)


def test_hashed_names_an_alias_and_the_systems_file(known, dot_ssh, tmp_path):
    known("{name} {own}")
    subprocess.run(["ssh-keygen", "-qHf", dot_ssh / "known_hosts"], check=True, capture_output=True)
    assert "127.0.0.1" not in (dot_ssh / "known_hosts").read_text()
    log_in()
    known("cluster {own}")
    prepend(dot_ssh, "HostKeyAlias cluster")
    (tmp_path / "etc-ssh").mkdir()
    (dot_ssh / "known_hosts").rename(tmp_path / "etc-ssh/ssh_known_hosts")
    log_in()


def test_list_of_revoked_keys_is_honoured(known, server, dot_ssh):
    prepend(dot_ssh, f"RevokedHostKeys {server.folder}/host_key.pub")
    with pytest.raises(Unavailable, match="is revoked"):
        log_in()


@pytest.mark.parametrize(
    ("signer", "options", "more", "flaw"),
    [
        ("authority", "-h -n 127.0.0.1", "", None),
        ("rsa", "-h -n 127.0.0.1", "@cert-authority * {rsa}", None),
        ("stranger", "-h -n 127.0.0.1", "", "no known authority has signed"),
        ("authority", "-h -n other", "", "is for other hosts"),
        ("authority", "-h -n 127.0.0.1 -V -2d:-1d", "", "is not valid now"),
        ("authority", "-h -n 127.0.0.1", "@revoked * {authority}", "is revoked"),
    ],
)
def test_host_certificate(start_sshd, dot_ssh, keys, tmp_path, signer, options, more, flaw):
    keygen(tmp_path / "key", "-t", "rsa" if signer == "rsa" else "ecdsa")
    sign(keys[0] / signer, tmp_path / "key", *options.split())
    extra = f"HostKey {tmp_path}/key\nHostCertificate {tmp_path}/key-cert.pub"
    box = start_sshd("box", SSHD_EXTRA=extra)
    text = "@cert-authority [127.0.0.*]:* {authority}\n" + more
    (box.folder / "known_hosts").write_text(text.format(**keys[1]))
    assert ssh_gets_in(dot_ssh) == (flaw is None)
    if flaw:
        with pytest.raises(Unavailable, match=flaw):
            log_in()
    else:
        log_in()


def test_certificate_with_a_damaged_signature_is_refused(dot_ssh, keys, tmp_path):
    key = base64.b64decode(keygen(tmp_path / "key").split()[1])
    sign(keys[0] / "authority", tmp_path / "key", "-h", "-n", "box")
    certificate = base64.b64decode((tmp_path / "key-cert.pub").read_text().split()[1])
    (dot_ssh / "known_hosts").write_text(f"@cert-authority * {keys[1]['authority']}")
    hosts = KnownHosts(Settings(Address("box")))
    hosts.verify(key, certificate)
    with pytest.raises(ConfigError, match="is not validly signed"):
        hosts.verify(key, certificate[:-8] + bytes(8))


@pytest.mark.parametrize("name", ["rsa", "ecdsa", "pem"])
def test_key_file_after_others_that_fail(server, dot_ssh, keys, name):
    prepend(dot_ssh, *(f"IdentityFile {keys[0]}/{n}" for n in ("gone", "stranger", "locked", name)))
    log_in()


def test_default_key_file(server, dot_ssh, keys):
    shutil.copy(keys[0] / "rsa", dot_ssh / "id_rsa")
    log_in()


def test_refusal_says_what_was_tried(server, dot_ssh, keys):
    prepend(dot_ssh, *(f"IdentityFile {keys[0]}/{n}" for n in ("gone", "stranger", "locked")))
    words = "accepts no key .*gone is missing; tried .*stranger; .*locked needs a passphrase"
    with pytest.raises(Unavailable, match=words):
        log_in()


@pytest.fixture
def agent(eventually):
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/socket"
        with subprocess.Popen(
            ["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL
        ) as process:
            eventually(lambda: os.path.exists(path))

            def add(*files):
                environment = os.environ | {"SSH_AUTH_SOCK": path}
                subprocess.run(["ssh-add", "-q", *files], env=environment, check=True)
                return path

            yield add
            process.terminate()


def test_agent(server, dot_ssh, keys, agent, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", agent(keys[0] / "stranger", keys[0] / "rsa"))
    log_in()
    for line in ("IdentitiesOnly yes", "IdentityAgent none"):
        prepend(dot_ssh, line)
        with pytest.raises(Unavailable, match="accepts no key"):
            log_in()
        prepend(dot_ssh, "IdentitiesOnly no")


def test_named_key_goes_first_in_a_crowded_agent(server, dot_ssh, keys, agent, tmp_path):
    crowd = [tmp_path / str(number) for number in range(7) if keygen(tmp_path / str(number))]
    path = agent(*crowd, keys[0] / "ecdsa")
    prepend(dot_ssh, f"IdentityAgent {path}", f"IdentityFile {keys[0]}/ecdsa.pub")
    log_in()


def test_agent_that_has_gone_leaves_the_key_files(server, dot_ssh, keys, tmp_path, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", f"{tmp_path}/gone")
    prepend(dot_ssh, f"IdentityFile {keys[0]}/rsa")
    log_in()


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
@pytest.mark.parametrize("holder", ["file", "agent"])
def test_user_certificate(server, dot_ssh, keys, agent, tmp_path, holder, kind):
    keygen(tmp_path / "key", "-t", kind, "-b", "2048")
    sign(keys[0] / "authority", tmp_path / "key", "-n", server.environment["TEST_SSH_USER"])
    key = tmp_path / "key"
    prepend(dot_ssh, f"IdentityFile {key}" if holder == "file" else f"IdentityAgent {agent(key)}")
    log_in()


def test_proxy_jump_through_two_hosts_that_are_each_verified(start_sshd, dot_ssh, tmp_path):
    servers = [start_sshd(name) for name in ("gate", "inner", "box")]
    (dot_ssh / "config").rename(dot_ssh / "hosts")
    (dot_ssh / "config").write_text("Include hosts\nHost box\n  ProxyJump gate,inner\n")
    before = [sshd.logins(server) for server in servers]
    rig = Rig(Ssh(hosts="box"), tmp_path / "state")
    assert rig.finish(script("a", "exit 3"))["a"].exit_code == 3
    assert [sshd.logins(server) for server in servers] == [count + 1 for count in before]
    servers[0].script("cut")
    assert rig.finish(script("b", "exit 4"))["b"].exit_code == 4
    servers[2].script("stop")
    with pytest.raises(Unavailable, match=r"No connection to 127\.0\.0\.1 port"):
        log_in()
    (servers[0].folder / "known_hosts").write_text("")
    with pytest.raises(
        Unavailable, match=f"{servers[0].environment['TEST_SSH_PORT']} .* is not in"
    ):
        log_in()


def test_proxy_jump_in_a_circle_is_named(box, dot_ssh):
    prepend(dot_ssh, "ProxyJump box")
    with pytest.raises(Unavailable, match="ProxyJump leads in a circle"):
        log_in()


def test_proxy_command(start_sshd, dot_ssh):
    gate, _ = start_sshd("gate"), start_sshd("box")
    prepend(dot_ssh, "Host box", f"ProxyCommand ssh -F {dot_ssh}/config -W %h:%p gate")
    before = sshd.logins(gate)
    log_in()
    assert sshd.logins(gate) == before + 1


def test_ssh_config_option_replaces_the_usual_file(box, dot_ssh):
    (dot_ssh / "config").write_text("HostName 127.0.0.1\nPort none")
    executor = Ssh(hosts="testhost", ssh_config=box.folder / "ssh_config")
    assert executor.run(["printenv", "HOME"]).stdout == f"{box.folder}/home\n"
    with pytest.raises(Unavailable, match="no ssh_config file"):
        Ssh(hosts="127.0.0.1", ssh_config=dot_ssh / "gone").check()


def test_all_executors_and_threads_share_one_connection_and_one_session(start_sshd):
    box = start_sshd("box", SSHD_EXTRA="MaxSessions 1")
    before = sshd.logins(box)
    executors = [Ssh(hosts="box", slots=n) for n in range(1, 20)] + [GridEngine(host="box")]

    def echo(number):
        return int(executors[number].run(["echo", str(number)]).stdout)

    with concurrent.futures.ThreadPoolExecutor(20) as threads:
        assert list(threads.map(echo, range(20))) == list(range(20))
    assert sshd.logins(box) == before + 1


def test_login_that_a_busy_server_turns_away_is_tried_again(start_sshd, eventually):
    box = start_sshd("box", SSHD_EXTRA="MaxStartups 1")
    log = box.folder / "sshd.log"
    with (
        concurrent.futures.ThreadPoolExecutor() as threads,
        socket.create_connection(("127.0.0.1", box.environment["TEST_SSH_PORT"])) as first,
    ):
        first.recv(100)
        login = threads.submit(log_in)
        eventually(lambda: "MaxStartups" in log.read_text())
    login.result()


def test_large_output_on_both_streams_and_a_long_input(box):
    command = ["sh", "-c", "tee /dev/stderr; echo $0", "x" * 100_000]
    done = ssh_host(Address("box"), None, 60).run(command, stdin="line\n" * 600_000, timeout=60)
    assert done.stdout == "line\n" * 600_000 + "x" * 100_000 + "\n"
    assert done.stderr.count("line") == 600_000


def test_dropped_connection_prints_nothing(box):
    code = "import sys; from bfsubmit.executors import Ssh\n"
    code += "try: Ssh(hosts='box').run(['bash', *sys.argv[1:]])\n"
    code += "except Exception as error: print(error)"
    cut = [Path(sshd.__file__).with_suffix(".sh"), "cut", box.folder]
    done = subprocess.run([sys.executable, "-c", code, *cut], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("box: The connection was lost.\n", "")


@pytest.fixture
def account():
    name = f"bftest{secrets.token_hex(3)}"
    subprocess.run(["useradd", "-M", "-d", "/", "-s", "/usr/bin/tcsh", "-p", "*", name], check=True)
    yield name
    subprocess.run(["userdel", "-f", name], check=True, capture_output=True)


def test_tcsh_account_with_chatty_profiles(account, start_sshd, tmp_path):
    box = start_sshd("box", SSHD_USER=account)
    chatter = "echo 'task 1 1 x/1'; echo listed started; sh -c 'yes | head -c 3000000 >&2'\n"
    (box.folder / "home/.tcshrc").write_text(chatter + "printf 'no line end'\n")
    (box.folder / "home/.login").write_text(chatter + "setenv PATH ${PATH}:/opt/site\n")
    rig = Rig(Ssh(hosts="box"), tmp_path / "state")
    job = script("a", 'echo "$(id -un) ${PATH##*:} $ODD"; exit 3', environment={"ODD": "!x\n2>&1"})
    outcome = rig.finish(job)["a"]
    assert (outcome.exit_code, outcome.tail) == (3, f"[stdout]\n{account} /opt/site !x\n2>&1")
    assert rig.executor.poll(()).keys().isdisjoint({"x/1"})

    rig = Rig(Ssh(hosts="box", work_dir=box.folder / "not mine"), tmp_path / "other")
    assert "Permission denied" in rig.finish(script("a", "true"))["a"].detail


def test_account_without_a_shell_is_named(start_sshd):
    box = start_sshd("box")
    (box.folder / "home/.bashrc").write_text("echo This account is closed.; exit 1")
    with pytest.raises(Unavailable, match="gives no shell: This account is closed"):
        log_in()
