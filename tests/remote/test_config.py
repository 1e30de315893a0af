import subprocess

import pytest

from bfsubmit.errors import ConfigError
from bfsubmit.execution.remote.address import Address
from bfsubmit.execution.remote.config import Settings

# Each gives "HOSTNAME PORT USER PROXYJUMP" for the host "box".
CASES = {
    "Host box\n  HostName real\nHost *\n  HostName other\n  Port 2": "real 2 me ",
    'host=box\r\n\thostname = "real"  # a comment\r\nPORT\t2\r\n': "real 2 me ",
    "Host b?x !boxer\n  HostName %h.lab\nHost * !box\n  Port 2": "box.lab 22 me ",
    "Host b[o]x\n  Port 2\nHost other # box\n  Port 3": "box 22 me ",
    "Host box\n  User LAB\\ada": "box 22 LAB\\ada ",
    "Host box\n  User a#b": "box 22 a#b ",
    "Include {folder}/parts/*\nPort 9\nUser ada": "first 2 ada ",
    "Host other\n  Include {folder}/parts/1\nHost box\n  Include {folder}/none": "box 22 me ",
    "Host box\n  HostName real\nMatch host real,x originalhost box\n  Port 2": "real 2 me ",
    "Match !host box\n  Port 2\nMatch all\n  Port 3": "box 3 me ",
    'Match exec false\n  Port 2\nMatch exec "test %n = box"\n  Port 3': "box 3 me ",
    "Host real\n  Port 2\nHost box\n  HostName real\nMatch final all\n User ada": "real 2 ada ",
    "Host box\n  ProxyJump ada@a:2,b\nHost *\n  ProxyJump c": "box 22 me ada@a:2,b",
    "Host box\n  ProxyJump none\nHost *\n  ProxyJump c": "box 22 me ",
    "ProxyCommand true\nProxyJump c": "box 22 me ",
}


@pytest.fixture
def write(dot_ssh):
    (dot_ssh / "parts").mkdir()
    (dot_ssh / "parts/1").write_text("Host box\n  HostName first\nHost other\n")
    (dot_ssh / "parts/2").write_text("HostName second\nPort 2\nHost other\n")

    def write(text):
        ending = "\nMatch final all" if "final" in text else "\nHost *"
        (dot_ssh / "config").write_text(f"{text.format(folder=dot_ssh)}{ending}\nUser me\n")
        return dot_ssh / "config"

    return write


def summary(address="box", file=None):
    found = Settings(Address.parse(address), file)
    return f"{found.hostname} {found.port} {found.user} {found.word('proxyjump')}"


@pytest.mark.parametrize(("text", "expected"), CASES.items())
def test_settings_for_a_host(write, text, expected):
    write(text)
    assert summary() == expected


@pytest.mark.backend("OpenSSH client")
@pytest.mark.parametrize(("text", "expected"), CASES.items())
def test_ssh_reads_the_same_settings(write, text, expected):
    printed = subprocess.check_output(["ssh", "-G", "-F", write(text), "box"], text=True)
    found = dict(line.partition(" ")[::2] for line in printed.splitlines())
    keywords = ("hostname", "port", "user", "proxyjump")
    assert " ".join(found.get(keyword, "") for keyword in keywords) == expected


def test_address_beats_the_own_file_which_beats_the_systems(write, tmp_path):
    (tmp_path / "etc-ssh/conf.d").mkdir(parents=True)
    (tmp_path / "etc-ssh/ssh_config").write_text("Include conf.d/*.conf")
    (tmp_path / "etc-ssh/conf.d/site.conf").write_text("HostName site\nProxyJump gate")
    file = write("\ufeffInclude parts/2")
    assert summary("ada@box:7") == "second 7 ada gate"
    assert summary(file=str(file)) == "second 2 me "


def test_match_that_cannot_be_judged_does_not_apply(write):
    write("Match tagged gpu\nPort 2\nMatch localnetwork 10.0.0.0/8\nPort 3")
    assert summary() == "box 22 me "


def test_key_files_add_up_and_are_filled_in(write, bfsubmit_home, monkeypatch):
    monkeypatch.setenv("KEYS", "/keys")
    write('IdentityFile "~/my keys/%h"\nIdentityFile ${{KEYS}}/%r\\ 100%%')
    files = Settings(Address("box")).paths("identityfile")
    assert files == [f"{bfsubmit_home}/my keys/box", "/keys/me 100%"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\nPort ssh", 'config, line 2: "ssh" is no port'),
        ("HostName", "config, line 1: the value is missing"),
        ('User "ada', "config, line 1: No closing quotation"),
        ("Include config", "config, line 1: the files include each other"),
    ],
)
def test_bad_line_is_named(write, text, words):
    write(text)
    with pytest.raises(ConfigError, match=words):
        summary()
