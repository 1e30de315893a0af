import logging
import ssl

import attrs
import pytest
import trustme

from bfsubmit import BfsubmitError, Client, Refusal
from bfsubmit.bfabric import soap
from bfsubmit.bfabric.errors import Rejected, Silence
from bfsubmit.bfabric.reporting import Update, send
from bfsubmit.errors import ConfigError, Unavailable
from bfsubmit.testing import MockBfabric
from bfsubmit.testing.server import api, schema


@pytest.fixture
def client(bfabric, fake_clock):
    return Client(bfabric.credentials, clock=fake_clock)


@pytest.fixture
def run(bfabric):
    return bfabric.add_workunit(["#!/bin/sh\n"] * 2, parameters={"queue": "short"})


def page(rows, count=1):
    return f"<entitiesonpage>{count}</entitiesonpage><numberofpages>1</numberofpages>{rows}"


def test_every_page_is_read_and_long_lists_are_split(bfabric, client):
    big = bfabric.add_workunit(["#!/bin/sh\n"] * 250)
    ids = [job.id for job in big.jobs]
    assert list(client.jobs_of([big.workunit.id])) == [*ids, big.submit_job.id]
    assert list(client.jobs(id=ids, status=("new", "running"))) == ids
    assert len(bfabric.requests) == 6


@pytest.mark.usefixtures("run")
def test_query_that_would_match_everything_never_reaches_the_server(bfabric, client):
    assert client.read("externaljob", id=[]) == []
    with pytest.raises(BfsubmitError, match='did you mean "cliententityclass"'):
        client.read("externaljob", cliententityclassname="Workunit")
    with pytest.raises(BfsubmitError, match="cannot be None"):
        client.read("externaljob", id=None)
    assert bfabric.requests == []


def test_one_read_brings_the_whole_workunit(bfabric, client, run):
    workunit = client.workunit(run.workunit.id)
    assert [executable.content for executable in workunit.executables] == [b"#!/bin/sh\n"] * 2
    assert (workunit.application.name, workunit.raw_parameters) == (
        "Lab app",
        (("queue", "short"),),
    )
    assert len(bfabric.requests) == 1


def test_bare_references_are_fetched_and_unknown_elements_passed_over(bfabric, client, run):
    references = "".join(f'<workunitexecutable id="{e.id}"/>' for e in run.executables)
    bfabric.answer(page(f'<workunit id="{run.workunit.id}"><novel/>{references}</workunit>'))
    assert [e.content for e in client.workunit(run.workunit.id).executables] == [b"#!/bin/sh\n"] * 2


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ("<errorreport>Bad query</errorreport>", Rejected),
        (page("<externaljob><errorreport>No</errorreport></externaljob>"), Rejected),
        (page(""), Unavailable),
        ("", ConfigError),
    ],
)
def test_error_inside_a_normal_reply_is_never_no_rows(bfabric, client, reply, error):
    bfabric.answer(reply)
    with pytest.raises(error):
        client.jobs(id=1)


def test_partial_save_sends_only_its_fields(bfabric, client, run):
    client.save("externaljob", id=run.jobs[0].id, status="running")
    expected = f"<externaljob><id>{run.jobs[0].id}</id><status>running</status></externaljob>"
    assert expected in bfabric.requests[-1].xml


@pytest.mark.parametrize("declared", [b"xs:string", b"xs:base64Binary"])
def test_bytes_are_encoded_once_however_the_field_is_typed(client, run, monkeypatch, declared):
    served, field = schema.document, b'name="base64" type="%s"'
    retyped = lambda *a: served(*a).replace(field % b"xs:string", field % declared)  # noqa: E731
    monkeypatch.setattr(schema, "document", retyped)
    client.save("executable", id=run.executables[0].id, base64=b"\0\xffabcd")
    assert client.workunit(run.workunit.id).executables[0].content == b"\0\xffabcd"


def test_lost_reply_repeats_an_update_but_never_a_create(bfabric, client, run):
    bfabric.lose_replies()
    assert client.save("externaljob", id=run.jobs[0].id, status="done")["status"] == "done"
    bfabric.lose_replies()
    with pytest.raises(Unavailable):
        client.save("resource", name="a", workunitid=run.workunit.id)
    assert len(run.workunit.resource) == 1


def test_silent_server_times_out(bfabric):
    with bfabric.outage("hang"), pytest.raises(Unavailable, match=r"no answer in 0\.2 s"):
        Client(bfabric.credentials, timeout=0.2).jobs(id=1)


def test_reply_over_the_limit_is_refused(client, run, monkeypatch):
    client.outlines([run.workunit.id])
    monkeypatch.setattr(soap, "MAX_REPLY", 2048)
    with pytest.raises(Refusal, match="over the limit of 2 KiB"):
        client.workunit(run.workunit.id)


def test_wsdl_comes_from_the_cache_and_its_addresses_are_not_followed(bfabric, run, monkeypatch):
    fetched, served = [], schema.document

    def behind_a_proxy(endpoint, suffix, _):
        fetched.append(suffix)
        return served(endpoint, suffix, "http://127.0.0.1:9/inner")

    monkeypatch.setattr(schema, "document", behind_a_proxy)
    for _ in range(2):
        assert Client(bfabric.credentials).jobs(id=run.submit_job.id)
    assert fetched == ["wsdl", "xsd"]


def test_https_is_verified(tmp_path, monkeypatch, fake_clock):
    authority, certificate = trustme.CA(), tmp_path / "authority.pem"
    authority.cert_pem.write_to_path(certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    mock = MockBfabric()
    mock.server.socket = context.wrap_socket(mock.server.socket, server_side=True)
    with mock:
        credentials = attrs.evolve(mock.credentials, base_url=mock.url.replace("http", "https"))
        with pytest.raises(Unavailable, match="cannot be trusted"):
            Client(credentials, clock=fake_clock).jobs(id=1)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        assert Client(credentials).jobs(id=1) == {}


def test_password_is_in_no_log_at_any_verbosity(bfabric, client, run, caplog):
    with caplog.at_level(logging.DEBUG):
        client.workunit(run.workunit.id)
    assert caplog.text
    assert bfabric.password not in caplog.text + repr(client.credentials)


def test_log_text_is_cleaned_for_xml(client, run):
    assert not send(client, [Update(run.jobs[0].id, "failed", "\x1b[31mred\x1b[0m\0 &lt; \ud800ü")])
    assert "\nred &lt; ü\n" in run.jobs[0].log


def test_status_is_saved_even_if_its_text_is_refused(bfabric, client, run):
    refusal = "<externaljob><errorreport>logthis is too long</errorreport></externaljob>"
    bfabric.answer(refusal, count=9, matching="<logthis>")
    assert not send(client, [Update(run.jobs[0].id, "failed", "why")])
    assert run.jobs[0].status == "failed"


def test_read_that_clashes_with_a_save_is_repeated(bfabric, client, run):
    bfabric.answer(page("<errorreport>Row was updated by another transaction</errorreport>"))
    assert list(client.jobs(id=run.submit_job.id)) == [run.submit_job.id]


def test_batch_that_outlasts_the_timeout_is_halved_and_grows_again(bfabric, client, monkeypatch):
    items = [{"id": job.id, "status": "done"} for job in bfabric.add_workunit(["#!"] * 12).jobs]
    post, sizes = soap.Soap._post, []

    def slow_at_first(self, endpoint, body):
        sizes.append(body.count(b"<id>"))
        if len(sizes) < 3:
            raise Silence("no answer")
        return post(self, endpoint, body)

    monkeypatch.setattr(soap.Soap, "_post", slow_at_first)
    for _ in range(2):
        with pytest.raises(Unavailable):
            client.save_all("externaljob", items)
    assert [job.id for job in client.save_all("externaljob", items)] == [i["id"] for i in items]
    assert sizes == [12, 6, 3, 6, 3]


def test_missing_ca_file_is_named(bfabric, monkeypatch, fake_clock, tmp_path):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "moved.pem"))
    credentials = attrs.evolve(bfabric.credentials, base_url=bfabric.url.replace("http", "https"))
    with pytest.raises(Unavailable, match=r"moved\.pem"):
        Client(credentials, clock=fake_clock).jobs(id=1)


def test_long_fault_is_not_cut_inside_the_password(bfabric, client, monkeypatch):
    def fail(*_):
        raise ValueError(f"{'x' * 280} {bfabric.password}")

    monkeypatch.setattr(api, "answer", fail)
    with pytest.raises(Unavailable, match=r"x \*\*\*$"):
        client.jobs(id=1)
