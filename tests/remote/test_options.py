import subprocess
import sys

import pytest

from bfsubmit import Cause
from bfsubmit.conversion import structure
from bfsubmit.errors import ConfigError
from bfsubmit.execution.slots import slot_key
from bfsubmit.executors import GridEngine, Ssh
from bfsubmit.testing import Rig, script


def slots(pool):
    return {member.hosts[0]: member.max_running for member in pool.destinations()}


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        ("box", {"box": 4}),
        (" a, b slots = 1,", {"a": 4, "b": 1}),
        (["ssh://ada@lab.org@box:2222/"], {"ada@lab.org@box:2222": 4}),
        (["::1", "[::1]:2"], {"[::1]": 4, "[::1]:2": 4}),
    ],
)
def test_hosts_as_people_type_them(hosts, expected):
    assert slots(structure({"hosts": hosts}, Ssh)) == slots(Ssh(hosts=hosts)) == expected


def test_slots_default_to_max_running():
    assert slots(Ssh(hosts=["a", "b slots=1"], max_running=9)) == {"a": 9, "b": 1}
    assert slots(Ssh(hosts=["a", "b slots=1"], max_running=9, slots=2)) == {"a": 2, "b": 1}


@pytest.mark.parametrize(
    ("hosts", "words"),
    [
        ([], "at least one host"),
        (["a b"], '"a b" is no SSH host'),
        (["-oProxyCommand=x"], "is no SSH host"),
        (["a:99999"], "is no SSH host"),
        (["a:/data"], "is no SSH host"),
        (["a slots=0"], "at least one slot"),
        (["a", "ada@A:22"], "a is named twice"),
    ],
)
def test_bad_hosts_are_named(hosts, words):
    with pytest.raises(ConfigError, match=words):
        structure({"hosts": hosts}, Ssh)


def test_host_has_the_same_slots_in_every_pool_and_for_every_account():
    one, other = Ssh(hosts=["box", "a"]), Ssh(hosts=["ada@Box", *(f"n{n}" for n in range(200))])
    assert slot_key(one.destinations()[0]) == slot_key(other.destinations()[0])
    assert slot_key(one) != slot_key(other)
    assert len(slot_key(other)) < 255


@pytest.mark.parametrize("executor", [Ssh(hosts=["a", "b"]), GridEngine(host="a")])
def test_default_work_dir_is_on_the_host(executor, tmp_path):
    assert executor.settled(tmp_path).work_dir == "~/.local/state/bfsubmit/work"


@pytest.mark.parametrize("folder", ["work", "~", "~ada/work", "/a\nb"])
def test_work_dir_that_the_host_could_misread_is_refused(folder, tmp_path):
    with pytest.raises(ConfigError, match="give an absolute path on the host"):
        Ssh(hosts="a", work_dir=folder).settled(tmp_path)


def test_naming_the_executor_does_not_import_paramiko():
    code = "import sys; from bfsubmit.executors import Ssh; Ssh(hosts='a').workspace\n"
    code += "print({'paramiko', 'cryptography'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_missing_paramiko_gives_the_install_command(monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "bfsubmit.execution.remote.login", raising=False)
    monkeypatch.setitem(sys.modules, "paramiko", None)
    outcome = Rig(Ssh(hosts="127.0.0.1"), tmp_path / "state").finish(script("a", "true"))["a"]
    assert outcome.cause is Cause.REFUSED
    assert "[ssh]" in outcome.detail
