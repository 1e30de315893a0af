import os
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from bfsubmit import Refusal
from bfsubmit.executors.grid.proxy import ProxyStore, certificate_dn, read_proxy
from tests.executors.grid.certificates import KEY_PEM, certificate, proxy


@pytest.mark.parametrize("links", [("1",), ("1", "2"), ("proxy", "limited proxy")])
@pytest.mark.parametrize("user", [("Test User",), ("someone", "123456")])
def test_dn_is_the_users_however_often_the_proxy_was_delegated(user, links):
    dn = "/DC=test/CN=" + "/CN=".join(user)
    assert read_proxy(proxy(user, links=links)).dn == certificate_dn(certificate(user)) == dn


def test_no_two_names_are_spelt_alike():
    users = [("a", "b"), ("a/CN=b",), ("a\\", "b"), ("ü",), ("\\xC3\\xBC",), ("a\tb\n",)]
    dns = {certificate_dn(certificate(user)) for user in users}
    assert len(dns) == len(users)
    assert all(dn.isascii() and dn.isprintable() for dn in dns)


def test_windows_line_ends_change_nothing():
    pem = proxy()
    assert read_proxy(pem.replace(b"\n", b"\r\n")) == read_proxy(pem)


@pytest.mark.parametrize(
    ("options", "vo", "words"),
    [
        ({"hours": -1}, "", "expired on"),
        ({"hours": 12, "user_hours": -1}, "", "expired on"),
        ({"hours": 4.5}, "", "has 4h .* left, and needs 5h"),
        ({}, "biomed", 'is for no VO, and must be for the VO "biomed"'),
    ],
)
def test_check_says_whose_proxy_lacks_what(options, vo, words):
    with pytest.raises(Refusal, match=f"proxy of /DC=test/CN=Test User {words}.*Make a new one"):
        read_proxy(proxy(**options)).check(vo=vo)


@pytest.mark.parametrize(
    ("pem", "words"),
    [
        (b"hello", "not in PEM format"),
        (proxy()[:300], "damaged"),
        (proxy() + bytes(2**18), "over 256 KiB"),
        (certificate(("Test User",)) + KEY_PEM, "a certificate, not a proxy"),
        (proxy().replace(KEY_PEM, b""), "no unencrypted private key"),
    ],
    ids=["text", "cut", "huge", "certificate", "keyless"],
)
def test_what_is_no_proxy_is_refused_and_not_stored(pem, words, tmp_path):
    with pytest.raises(Refusal, match=words):
        ProxyStore(tmp_path).store(pem)
    assert list(tmp_path.iterdir()) == []


def test_newer_proxy_replaces_the_old_one_and_an_older_does_not(tmp_path):
    store, newer = ProxyStore(tmp_path), proxy(hours=20)
    path = store.store(proxy(hours=10))
    assert store.store(newer) == store.store(proxy(hours=15)) == path
    with pytest.raises(Refusal, match="expired"):
        store.store(proxy(hours=-1))
    assert path.read_bytes() == newer
    assert read_proxy(newer).time_left > timedelta(hours=19)
    assert (tmp_path / "moteur_users.txt").read_text() == f"/DC=test/CN=Test User\t{path}\n"


def test_proxy_is_private_whatever_the_umask(tmp_path):
    umask = os.umask(0)
    try:
        path = ProxyStore(tmp_path).store(proxy())
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.parent)] == [0o400, 0o700]


def test_users_who_come_at_once_are_all_listed(tmp_path):
    pems = [proxy((f"user {number}",)) for number in range(12)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(ProxyStore(tmp_path).store, pems))
    stored = {dn: path.read_bytes() for dn, path in ProxyStore(tmp_path).users().items()}
    assert stored == {read_proxy(pem).dn: pem for pem in pems}
