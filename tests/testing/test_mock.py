"""The mock against saved envelopes, against the server's rules, and with an independent client."""

import base64
import csv
import hashlib
import re
from pathlib import Path
from unittest.mock import Mock

import pytest
import requests
from lxml import etree

from bfsubmit import Client
from bfsubmit.bfabric.errors import Rejected
from bfsubmit.errors import ConfigError, Unavailable
from bfsubmit.testing import MockBfabric
from bfsubmit.testing.server import api, schema
from bfsubmit.testing.server.database import Record, append_log, upload
from tests.testing.bfabricpy import connect_bfabricpy

ENVELOPES = Path(__file__).with_name("envelopes")
CASES = list(csv.DictReader((ENVELOPES / "index.tsv").read_text().splitlines(), delimiter="\t"))
NAMESPACE = "http://endpoint.server.webservice.bfabric.org/"
SCRIPT = "#!/bin/bash\necho hello\n"


def post(bfabric, endpoint, body, content_type="text/xml"):
    headers = {"Content-Type": content_type}
    return requests.post(f"{bfabric.url}/{endpoint}", body, headers=headers, timeout=60)


def envelope(call):
    return (
        '<S:Envelope xmlns:S="http://schemas.xmlsoap.org/soap/envelope/">'
        f"<S:Body>{call}</S:Body></S:Envelope>"
    ).encode()


@pytest.fixture
def call(bfabric):
    """Sends XML as it is, with none of our client's checks. Gives the `return` element."""

    def send(endpoint, operation, xml):
        login = f"<login>{bfabric.login}</login><password>{bfabric.password}</password>"
        parameters = f"<parameters>{xml}{login}</parameters>"
        text = f'<b:{operation} xmlns:b="{NAMESPACE}">{parameters}</b:{operation}>'
        return etree.fromstring(post(bfabric, endpoint, envelope(text)).content).find("*/*/return")

    return send


@pytest.fixture
def found(call):
    def ids(endpoint, query):
        reply = call(endpoint, "read", f"<query>{query}</query>")
        assert reply.find("errorreport") is None
        return [int(entity.get("id")) for entity in reply.iterfind(endpoint)]

    return ids


@pytest.fixture
def run(bfabric):
    return bfabric.add_workunit([SCRIPT, SCRIPT], resources=["pending"], parameters={"queue": "a"})


@pytest.fixture
def save(bfabric):
    return lambda record, **fields: bfabric.client.save(record.classname, id=record.id, **fields)


# Saved envelopes


def stock(database, case):
    """The records that the envelopes speak of."""
    user = database.user = Record("user", 7)
    storage, database.storage = database.storage, Record("storage", 9)
    storage.id, storage.supervisor = 2, user
    database.tables["storage"] = {2: storage}
    database.tables["executable"].clear()

    def numbered(number, add, *arguments, **fields):
        database.next_id = number
        return add(*arguments, **fields)

    def executable(number, context, workunit=None):
        name = "job.sh" if workunit else "tool.sh"
        return numbered(number, database.add_executable, name, context, SCRIPT.encode(), workunit)

    application = numbered(4, database.add_application, "Lab app")
    database.tables["executable"].clear()
    switches = "annotationrequired foremployeesonly hidden importresourcesrequired"
    switches += " notifyapplicationsupervisor notifycontainermember"
    vars(application).update(
        dict.fromkeys(switches.split(), False),
        executable=executable(10, "APPLICATION"),
        outputfileformat=None,
        storage=storage,
        submitter=Record("submitter", 3),
        supervisor=user,
        wrappercreator=Record("wrappercreator", 4),
    )
    workunit = numbered(300, database.add_workunit, "Lab run", application, 100)
    workunit.wrappercreatorexecutable = executable(30, "WRAPPERCREATOR")
    submitter = workunit.submitterexecutable = executable(20, "SUBMITTER")
    submitter.masterexecutable, submitter.parameter = (
        Record("executable", 1),
        [Record("parameter", 60)],
    )
    choice = {"value": "short", "enumeration": ["short", "long"]}
    for number, key, fields in ((71, "partition", choice), (72, "extra", {})):
        fields |= {"context": "SUBMITTER", "key": key, "label": key}
        numbered(number, database.add_parameter, workunit, **fields)
    fields = {"name": "out.txt", "relativepath": "p100/out.txt", "storage": storage}
    numbered(900, database.add_resource, workunit, **fields)
    if case == "executable.save":
        database.next_id = 41
        return
    numbered(500, database.add_job, "WORKUNIT", executable(41, "WORKUNIT", workunit), workunit)
    job = database.add_job("SUBMIT", submitter, workunit)
    append_log(job, "updated by labuser.\nqueued <a> & ä")
    del database.tables["executable"][10], database.tables["executable"][30]


def comparable(xml):
    """Without the times, and without the XML parser's own words."""
    text = etree.tostring(etree.fromstring(xml), method="c14n").decode()
    text = re.sub(r"\d{4}-\d\d-\d\d([ T])\d\d:\d\d:\d\d(\.\d{3})?", r"DAY\1TIME", text)
    return re.sub(r"(?s)(?<=UnmarshalException).*(?=</faultstring>)", "", text).split("><")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_a_saved_request_gets_the_saved_reply(case, monkeypatch):
    name = case["case"]
    if name.endswith("fault-server"):
        monkeypatch.setattr(api, "answer", Mock(side_effect=RuntimeError("made-up server failure")))
    with MockBfabric(password="0" * 32) as bfabric:
        stock(bfabric.database, name)
        request = (ENVELOPES / f"{name}.request.xml").read_bytes()
        reply = post(bfabric, name.partition(".")[0], request)
    assert (str(reply.status_code), reply.headers["Content-Type"]) == (
        case["http"],
        case["content-type"],
    )
    assert comparable(reply.content) == comparable(
        (ENVELOPES / f"{name}.response.xml").read_bytes()
    )


# Transport and login


def test_the_wsdl_names_the_mock_and_keeps_its_inheritance(bfabric):
    def get(path):
        return requests.get(f"{bfabric.url}/{path}", timeout=60)

    assert get("workunit?wsdl").text.count(f"{bfabric.url}/workunit") == 2
    assert "xs:extension" in get("workunit?xsd=1").text
    assert [get(f"{name}?wsdl").status_code for name in ("submitter", "wrappercreator")] == [
        404
    ] * 2


def test_soap_1_2_is_refused(bfabric):
    assert post(bfabric, "workunit", envelope(""), "application/soap+xml").status_code == 415


def test_a_default_namespace_makes_the_request_empty(bfabric):
    login = f"<login>{bfabric.login}</login><password>{bfabric.password}</password>"
    body = envelope(f'<read xmlns="{NAMESPACE}"><parameters>{login}</parameters></read>')
    assert len(etree.fromstring(post(bfabric, "storage", body).content).find("*/*/return")) == 0


def test_storage_can_only_be_read(bfabric):
    reply = post(bfabric, "storage", envelope(f'<b:save xmlns:b="{NAMESPACE}"/>'))
    assert (reply.status_code, "S:Client" in reply.text) == (500, True)


def test_the_password_is_compared_literally(bfabric):
    bfabric.server.password = bfabric.password.upper() + "x"
    with pytest.raises(ConfigError, match="Invalid login or password"):
        bfabric.client.read("storage")


# Queries


def test_values_of_a_field_are_ored_and_fields_are_anded(run, found):
    first, second = (job.id for job in run.jobs)
    either = f"<id>{first}</id><id>{second}</id>"
    assert found("externaljob", either) == [second, first]
    assert found(
        "externaljob", f"{either}<executableid>{run.executables[0].id}</executableid>"
    ) == [first]


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("", 3),
        ("<workunitid>999</workunitid>", 3),
        ("<cliententityclassname>User</cliententityclassname>", 3),
        ("<cliententityclass>Workunit</cliententityclass>", 3),
        ("<cliententityclass>workunit</cliententityclass>", 0),
        ("<action> WORK% </action>", 2),
        ("<action>SUBMI_</action>", 1),
        ("<action>submit</action>", 0),
        ("<action/>", 0),
        ("<status>NEW</status>", 3),
        ("<status>pending</status>", 0),
        ("<id>x</id>", 0),
        (
            "<createdafter>01.01.2000</createdafter><createdbefore>2999-01-01</createdbefore>",
            3,
        ),
        ("<createdafter>2000-01-01</createdafter><createdafter>2999-01-01</createdafter>", 0),
    ],
)
@pytest.mark.usefixtures("run")
def test_filters_of_external_jobs(found, query, count):
    assert len(found("externaljob", query)) == count


@pytest.mark.usefixtures("run")
def test_only_a_parameters_context_is_case_blind(found):
    query = "<context>submitter</context>"
    assert (len(found("parameter", query)), found("executable", query)) == (1, [])


def test_the_limit_counts_the_values_of_all_fields(call):
    query = "<id>1</id>" * 60 + "<status>new</status>" * 41
    report = call("externaljob", "read", f"<query>{query}</query>").findtext("errorreport")
    assert report.startswith("Query has 101 elements")


@pytest.mark.parametrize(
    ("page", "counts"), [(-1, "100 2 1"), (0, "100 2 1"), (2, "2 2 2"), (3, "0 2 3")]
)
def test_paging(bfabric, call, page, counts):
    bfabric.add_workunit([SCRIPT] * 101)
    reply = call("externaljob", "read", f"<page>{page}</page>")
    assert [child.text for child in reply[:3]] == counts.split()


@pytest.mark.usefixtures("run")
def test_switches(call):
    capital = call("workunit", "read", "<query><fulldetails>True</fulldetails></query>")
    assert capital.findtext("errorreport").startswith("Unexpected failure")
    assert len(call("workunit", "read", "<idonly>TRUE</idonly>").find("workunit")) == 0
    assert len(call("workunit", "read", "<idonly>False</idonly>").find("workunit")) > 0
    assert len(call("externaljob", "read", "<idonly>true</idonly>").find("externaljob")) > 0


# Saves


@pytest.mark.parametrize("start", ["><id/>", "><id>x</id>", ' id="{id}">'])
def test_an_item_without_a_proper_id_is_a_create(bfabric, call, start):
    existing = bfabric.submitter_executable
    item = f"<executable{start.format(id=existing.id)}<name>n</name><context>master</context>"
    saved = call("executable", "save", f"{item}<colour>red</colour></executable>").find(
        "executable"
    )
    assert (int(saved.get("id")) > existing.id, saved.findtext("context")) == (True, "MASTER")


def test_an_omitted_field_stays_an_empty_one_is_cleared_and_names_are_tidied(run, save):
    save(run.workunit, name=" a \t\n  b ", description="text")
    assert (run.workunit.name, run.workunit.description) == ("a b", "text")
    save(run.workunit, description="")
    assert (run.workunit.name, run.workunit.description) == ("a b", None)


JOB = {"action": "A", "executableid": "EXECUTABLE"}
FILE = {"name": "n", "context": "SUBMITTER"}
FIELD = {"key": "k", "label": "l", "context": "SUBMITTER"}


@pytest.mark.parametrize(
    ("endpoint", "item", "report"),
    [
        ("externaljob", {"id": 999}, "There is no externaljob with id 999!"),
        ("externaljob", {"id": "JOB", "status": "canceled"}, "status must not be null"),
        (
            "externaljob",
            {"id": "JOB", "executableid": 2},
            "already connected to another executable",
        ),
        ("externaljob", JOB, "No container, user or workunit id specified!"),
        ("externaljob", JOB | {"workunitid": ""}, "No value specified for workunitid!"),
        ("externaljob", JOB | {"workunitid": "x"}, "workunitid x is not a long (numeric) value!"),
        ("externaljob", JOB | {"workunitid": "0"}, "workunitid 0 is non-positive!"),
        ("externaljob", JOB | {"action": "A" * 65}, "action size must be between 0 and 64"),
        ("externaljob", JOB | {"workunitid": "FINISHED"}, "no external job can be attached"),
        ("externaljob", JOB | {"workunitid": "CLOSED"}, "container is not extensible!"),
        ("executable", FILE | {"name": " "}, "name must not be blank"),
        ("executable", FILE | {"context": "x"}, "Invalid context: x. Valid values: APPLICATION, "),
        ("executable", FILE | {"valid": "1"}, "valid 1 is not boolean value (true or false)!"),
        ("executable", FILE | {"context": "WORKUNIT"}, "requires specification of workunitid."),
        ("executable", FILE | {"workunitid": "WORKUNIT"}, "SUBMITTER executable cannot be linked"),
        ("executable", FILE | {"context": "workunit", "workunitid": "FINISHED"}, "is AVAILABLE."),
        ("executable", FILE | {"masterexecutableid": "EXECUTABLE"}, "has not the context MASTER"),
        ("executable", FILE | {"parameter": {"key": "k", "label": "l"}}, "specified for context!"),
        ("parameter", FIELD | {"type": "BOOLEAN", "value": "yes"}, "yes for type BOOLEAN!"),
        ("parameter", FIELD | {"type": "INTEGER"}, "Invalid type: INTEGER."),
        ("parameter", FIELD | {"value": "v" * 257}, "value size must be between 0 and 256"),
        ("parameter", FIELD | {"key": "QUEUE", "workunitid": "WORKUNIT"}, "is not unique"),
        ("parameter", {"id": "PARAMETER", "value": "b"}, "since it is attached to workunit"),
        ("workunit", {"id": "WORKUNIT", "status": "invalid"}, "Invalid status: invalid."),
        ("workunit", {"id": "WORKUNIT", "progress": "p" * 65}, "size must be between 0 and 64"),
        ("workunit", {"id": "CLOSED"}, "container is not extensible!"),
    ],
)
def test_refused_items(bfabric, run, endpoint, item, report):
    finished, closed = (bfabric.add_workunit().workunit for _ in range(2))
    finished.status, closed.container.closed = "AVAILABLE", True
    records = {
        "JOB": run.jobs[0],
        "EXECUTABLE": run.executables[0],
        "PARAMETER": run.workunit.parameter[0],
        "FINISHED": finished,
        "CLOSED": closed,
        "WORKUNIT": run.workunit,
    }
    ids = {k: records[v].id for k, v in item.items() if k.endswith("id") and v in records}
    with pytest.raises(Rejected, match=re.escape(report)):
        bfabric.client.save(endpoint, **item | ids)


def test_items_are_saved_in_order_and_independently(bfabric, run):
    job = run.jobs[0]
    states = [("running", "one"), ("queued", "lost"), ("DONE", "two")]
    items = [{"id": job.id, "status": status, "logthis": text} for status, text in states]
    bfabric.client.try_save(
        "externaljob", [*items, {"id": job.id, "status": "done", "logthis": " "}]
    )
    entries = re.findall(r"\[[\d:.T-]+\] updated by labuser\.\n(.*)\n---\n", job.log)
    assert entries == [
        "Status set to running.",
        "one",
        "Status set to DONE.",
        "two",
        "Status set to done.",
    ]
    assert job.status == "done"


def test_a_read_that_finds_one_job_is_a_write(bfabric, run):
    bfabric.client.jobs(id=[job.id for job in run.jobs])
    assert run.jobs[0].log == ""
    (job,) = bfabric.client.read("externaljob", id=run.jobs[0].id)
    assert run.jobs[0].log.endswith("] fetched by labuser.\n---\n")
    assert job.get("log") is None


def test_the_first_of_container_user_and_workunit_wins(bfabric, run):
    fields = {"action": "A", "executableid": run.executables[0].id, "status": "failed"}
    job = bfabric.client.save("externaljob", **fields, userid=5, workunitid=run.workunit.id)
    assert (job["cliententityclassname"], job["cliententityid"]) == ("User", "5")
    bfabric.client.save("externaljob", **fields, workunitid=run.workunit.id)
    assert run.workunit.status == "PENDING"


def test_an_upload_renames_and_a_blank_one_deletes_the_file(bfabric, save):
    file = bfabric.submitter_executable
    saved = save(file, name="my job_ä.sh", base64=b"# @name: x", context="MASTER")
    assert [saved[name] for name in ("name", "size", "context")] == [
        "my_job__.sh",
        "10",
        "SUBMITTER",
    ]
    assert saved["filechecksum"] == hashlib.md5(b"# @name: x").hexdigest()
    assert save(file, base64="").get("base64") is None


def test_nested_parameters_replace_the_whole_set(bfabric, save, found):
    file = bfabric.submitter_executable
    save(file, parameter=[FIELD, FIELD | {"key": "other"}])
    save(file, parameter=[FIELD | {"key": "only", "value": ""}])
    save(file, version="2")
    (only,) = bfabric.client.read("parameter", executableid=file.id)
    assert [only.get(name) for name in ("key", "value", "type", "modifiable", "required")] == [
        *("only", None, "STRING", "true", "false")
    ]


def test_deleting_a_workunit_removes_its_jobs(run, call, found):
    reply = call("workunit", "delete", f"<id>{run.workunit.id}</id><id>999</id>")
    assert [item[0].text for item in reply] == [
        f"Workunit {run.workunit.id} removed successfully.",
        "There is no workunit with id 999!",
    ]
    assert found("externaljob", "") == []


# The workunit's status


@pytest.mark.parametrize(
    ("before", "resources", "jobs", "after"),
    [
        ("PENDING", ["available"], ["done", "running"], "PENDING"),
        ("PENDING", ["available"], ["done", "done"], "AVAILABLE"),
        ("PENDING", [], ["done"], "PENDING"),
        ("EXPIRED", [], ["done"], "PENDING"),
        ("PROCESSING", ["available"], ["done"], "PROCESSING"),
        ("PROCESSING", ["available"], ["failed", "done"], "FAILED"),
        ("AVAILABLE", ["available"], ["failed"], "AVAILABLE"),
        ("FAILED", ["available"], ["resubmitted"], "FAILED"),
        ("FAILED", ["available"], ["done"], "AVAILABLE"),
        ("FAILED", ["available", "pending"], ["done"], "PENDING"),
        ("PENDING", ["pending", "archived"], ["done"], "ARCHIVED"),
        ("PENDING", ["archived", "expired"], ["done"], "EXPIRED"),
        ("PENDING", ["expired", "deleted"], ["done"], "DELETED"),
        ("PENDING", ["deleted", "failed"], ["done"], "FAILED"),
    ],
)
def test_after_the_update_of_a_job(bfabric, save, before, resources, jobs, after):
    run = bfabric.add_workunit([SCRIPT] * len(jobs), resources=resources)
    run.workunit.status = before
    for job, status in zip(run.jobs, jobs, strict=True):
        save(job, status=status)
    assert run.workunit.status == after


@pytest.mark.parametrize(
    ("resource", "sent", "after"),
    [
        ("pending", "available", "PENDING"),
        ("available", "pending", "AVAILABLE"),
        ("available", "failed", "FAILED"),
        ("available", "processing", "PROCESSING"),
    ],
)
def test_after_a_save_of_the_workunit(bfabric, save, resource, sent, after):
    workunit = bfabric.add_workunit(resources=[resource]).workunit
    saved = save(workunit, status=sent, progress="half")
    assert (saved["status"], saved.get("progress")) == (
        after,
        "half" if after == "PROCESSING" else None,
    )


def test_a_save_without_archiving_resets_it(run, save):
    run.workunit.application.archiving = False
    assert save(run.workunit, archiving=True)["archiving"] == "true"
    assert save(run.workunit, name="other")["archiving"] == "false"


def test_a_resource_can_turn_failed_into_available(run, save):
    save(run.jobs[0], status="failed")
    save(run.workunit.resource[0], name="no change of status")
    assert run.workunit.status == "FAILED"
    save(run.workunit.resource[0], status="available")
    assert run.workunit.status == "AVAILABLE"


def test_changestatus_sets_the_resources(run, call):
    item = f"<workunit><id>{run.workunit.id}</id><status>archived</status></workunit>"
    call("workunit", "changestatus", item)
    assert (run.workunit.resource[0].status, run.workunit.status) == ("archived", "ARCHIVED")


def test_resubmit_leaves_old_jobs_failed_and_any_update_shows_it(run, save):
    with pytest.raises(AssertionError, match="only when a workunit job has failed"):
        run.resubmit()
    save(run.jobs[0], status="failed")
    again = run.resubmit()
    assert (run.workunit.status, again.action, again.status) == ("PENDING", "SUBMIT", "new")
    save(again, logthis="only a line")
    assert run.workunit.status == "FAILED"


# Launch


def test_a_wrapper_creator_that_is_done_brings_one_submit_job(bfabric, save, found):
    run = bfabric.add_workunit(wrapper_creator=SCRIPT)
    assert found("externaljob", "") == [run.create_job.id]
    save(run.create_job, status="done")
    save(run.create_job, logthis="once more")
    assert found("externaljob", "") == [run.submit_job.id, run.create_job.id]
    assert (run.submit_job.status, bfabric.masters) == ("new", [])


@pytest.mark.parametrize("how", ["own", "default", "program"])
def test_only_the_master_is_started_with_nothing_but_the_id(bfabric, monkeypatch, how):
    monkeypatch.setenv("OURS", "inherited")
    master = bfabric.database.add_executable("m", "MASTER", b'#!/bin/sh\necho "$@" $OURS\n')
    master.program = "/bin/echo" if how == "program" else None
    upload(bfabric.submitter_executable, b"#!/bin/sh\necho submitter\n")
    if how == "default":
        bfabric.launcher.default_master = master
    else:
        bfabric.submitter_executable.masterexecutable = master
    run = bfabric.add_workunit([SCRIPT])
    fields = {"action": "SUBMIT", "workunitid": run.workunit.id}
    bfabric.client.save("externaljob", executableid=bfabric.submitter_executable.id, **fields)
    (process,) = bfabric.masters
    assert process.stdout.read() == f"-j {run.submit_job.id}\n".encode()


def test_parameters_are_copied_and_later_edits_do_not_follow(bfabric, save):
    file = bfabric.submitter_executable
    save(file, parameter=[FIELD | {"value": "old"}, FIELD | {"key": "typed", "value": "old"}])
    run = bfabric.add_workunit(parameters={"typed": "mine"})
    with pytest.raises(Rejected, match="Unexpected failure"):
        save(file, parameter=[FIELD | {"value": "new"}])
    assert not save(file, parameter=[{"context": "SUBMITTER"}]).many("parameter")
    save(file, parameter=[FIELD | {"value": "new"}])
    copies = bfabric.client.read("parameter", workunitid=run.workunit.id, context="SUBMITTER")
    assert [(p["key"], p["value"], p.one("executable")) for p in copies] == [
        ("k", "old", None),
        ("typed", "mine", None),
    ]


# Mishaps


def test_a_lost_reply_is_carried_out_and_an_outage_is_not(bfabric, fake_clock):
    client = Client(bfabric.credentials, clock=fake_clock)
    bfabric.lose_replies(matching="<name>lost")
    with pytest.raises(Unavailable):
        client.save("executable", name="lost", context="MASTER")
    with bfabric.outage(), pytest.raises(Unavailable, match="503"):
        client.save("executable", name="down", context="MASTER")
    assert [file["name"] for file in client.read("executable", context="MASTER")] == ["lost"]
    assert [request.operation for request in bfabric.requests] == ["save", "read"]


# bfabricPy


def test_bfabricpy_reads_every_endpoint_and_every_page(bfabric, bfabricpy):
    run = bfabric.add_workunit([SCRIPT] * 120, resources=["pending"], parameters={"queue": "a"})
    for endpoint in schema.ENDPOINTS:
        ids = [row["id"] for row in bfabricpy.read(endpoint, {}, max_results=None)]
        assert ids == sorted(bfabric.database.tables[endpoint], reverse=True)
    (workunit,) = bfabricpy.read("workunit", {"id": run.workunit.id, "fulldetails": "true"})
    assert workunit["parameter"][0]["value"] == "a"
    assert base64.b64decode(workunit["workunitexecutable"][119]["base64"]) == SCRIPT.encode()


def test_bfabricpy_saves_deletes_and_hears_of_errors(bfabric, bfabricpy, run):
    bfabricpy.save("externaljob", {"id": run.jobs[0].id, "status": "failed", "logthis": "ä <b>"})
    assert ("ä <b>" in run.jobs[0].log, run.workunit.status) == (True, "FAILED")
    with pytest.raises(Exception, match="Invalid status: queued"):
        bfabricpy.save("externaljob", {"id": run.jobs[0].id, "status": "queued"})
    bfabricpy.delete("resource", run.workunit.resource[0].id)
    assert run.workunit.resource == []
    bfabric.server.password = "changed"
    with pytest.raises(Exception, match="Invalid login or password"):
        bfabricpy.read("storage", {})


@pytest.fixture
def bfabricpy(bfabric):
    return connect_bfabricpy(bfabric)


def test_closed_container_takes_no_executable(bfabric):
    workunit = bfabric.add_workunit().workunit
    workunit.container.closed = True
    with pytest.raises(Rejected, match="non-extensible container"):
        bfabric.client.save("executable", name="a", context="WORKUNIT", workunitid=workunit.id)


def test_available_workunit_keeps_its_inputs(bfabric, save):
    workunit = bfabric.add_workunit(resources=["available"]).workunit
    save(workunit, status="available")
    assert not save(workunit, inputresourceid=[workunit.resource[0].id]).many("inputresource")
