"""The job's script, run by the real `sh`."""

import os
import shutil
import socket
import subprocess

import pytest

from bfsubmit.workflow.gasw import read_descriptor
from bfsubmit.workflow.storage import Storage
from tests.workflow.documents import descriptor, file, output, word

PARTS = (file("in"), word("text"), output("/out/$na1.copy$rep-2"))
COPY = '{ cat "./$1"; printf %s "$2"; } >"./$3"'
AWKWARD = "-a b'c\"$(touch x)`touch x`;*é#"


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store/bin").mkdir(parents=True)
    (tmp_path / "store/in.txt").write_text("data:")
    return tmp_path / "store"


@pytest.fixture
def job(tmp_path, store):
    def run(application=COPY, values=("/in.txt", "x"), parts=PARTS, **settings):
        (store / "bin/tool.sh").write_text(f"#!/bin/sh\n{application}\n")
        storage = Storage(**(settings or {"kind": "disk", "lfn_base": str(store)}))
        call = read_descriptor(descriptor(*parts), "d.xml").call(values)
        (tmp_path / "job.sh").write_bytes(storage.job_script(call))
        (work := tmp_path / "work").mkdir()
        done = subprocess.run(["sh", "../job.sh"], cwd=work, capture_output=True, text=True)
        assert not os.listdir(work)
        assert f"Exiting with return value {done.returncode} " in done.stdout
        return done

    return run


@pytest.mark.parametrize(
    "kind", ["disk", pytest.param("gfal2", marks=pytest.mark.backend("gfal-copy"))]
)
def test_users_text_stays_text_and_an_old_result_is_replaced(job, store, kind, monkeypatch):
    monkeypatch.setenv("GFAL_PYTHONBIN", "/usr/bin/python3")
    (store / AWKWARD).write_text("data:")
    (store / "out").mkdir()
    (store / f"out/{AWKWARD}.copy").write_text("old")
    base = f"file://{store}" if kind == "gfal2" else str(store)
    done = job(values=(f"/{AWKWARD}", AWKWARD), kind=kind, lfn_base=base)
    assert done.returncode == 0, done.stderr
    assert {f.name: f.read_text() for f in (store / "out").iterdir()} == {
        f"{AWKWARD}.copy": f"data:{AWKWARD}"
    }


@pytest.mark.parametrize(
    ("application", "source", "status", "words"),
    [
        (COPY, "/absent", 1, "absent cannot be downloaded"),
        ("true", "/in.txt", 3, "wrote no file in.txt.copy"),
        (f"{COPY}; exit 42", "/in.txt", 6, "exited with status 42"),
    ],
)
def test_exit_codes(job, store, application, source, status, words):
    done = job(application, (source, "x"))
    assert (done.returncode, words in done.stderr) == (status, True)
    assert not os.listdir(store / "out")


def test_an_unusable_destination_shows_before_the_application_runs(job, store):
    (store / "out").touch()
    done = job("echo the application ran")
    assert (done.returncode, "application ran" in done.stdout) == (2, False)


def test_a_folder_in_the_results_place_is_an_upload_failure(job, store):
    (store / "out/in.txt.copy").mkdir(parents=True)
    assert job().returncode == 2


def test_both_streams_can_be_results(job, store):
    parts = (output("/o", ">", "o"), output("/e", "2>", "e"))
    assert job('echo "out $#"; echo err >&2', (), parts).returncode == 0
    assert ((store / "o").read_text(), (store / "e").read_text()) == ("out 0\n", "err\n")


def test_an_input_comes_over_http(job, store, web):
    (web.folder / "page[1].txt").write_text("web:")
    assert job(values=(f"{web.url}/page[1].txt", "x")).returncode == 0
    assert (store / "out/page[1].txt.copy").read_text() == "web:x"


def test_the_background_script_runs_beside_the_application_and_is_ended(job, store, eventually):
    note = store / "note"
    (store / "side").write_text(
        f"#!/bin/sh\ntrap 'echo ended >{note}; exit' TERM\necho up >{note}\n"
        "for i in $(seq 600); do sleep 0.1; done >/dev/null 2>&1\n"
    )
    waits = f"until [ -s {note} ]; do sleep 0.05; done; {COPY}"
    assert job(waits, kind="disk", lfn_base=str(store), background_script="/side").returncode == 0
    eventually(lambda: note.read_text() == "ended\n")


def recording(stand_in, commands):
    for name, lines in commands.items():
        notes = stand_in(name, f'echo "{name} $*" >>"$NOTES/calls"\n{lines}')
    return lambda: (notes / "calls").read_text()


def test_lcg_utils_try_the_close_element_first_and_replicate(job, store, stand_in, monkeypatch):
    monkeypatch.setenv("VO_LAB_ORG_DEFAULT_SE", "near")
    upload = f'[ "$4" != near ] && cp "${{7#file:}}" "{store}${{6#lfn:}}"'
    calls = recording(
        stand_in,
        {
            "lcg-cp": f'cp "{store}${{3#lfn:}}" "${{4#file:}}"',
            "lfc-mkdir": f'mkdir -p "{store}$2"',
            "lcg-cr": upload,
            "lcg-del": f'rm "{store}${{4#lfn:}}"',
            "lcg-rep": "",
        },
    )
    done = job(kind="lcg-utils", vo="lab.org", elements=("one", "two"), use_close_element=True)
    assert done.returncode == 0, done.stderr
    assert os.listdir(store / "out") == ["in.txt.copy"]
    assert calls().count("lcg-cr --vo lab.org -d near -l lfn:/out/in.txt.copy file:/") == 2
    assert calls().endswith("lcg-rep --vo lab.org -d two lfn:/out/in.txt.copy\n")


@pytest.mark.parametrize(("source", "status"), [("/in.txt", 0), ("/absent", 1)])
def test_dirac_is_not_believed_without_the_file(job, store, stand_in, source, status):
    calls = recording(
        stand_in,
        {
            "dirac-dms-get-file": f'cp "{store}$1" .; exit 0',
            "dirac-dms-add-file": f'mkdir -p "{store}${{1%/*}}" && cp "$2" "{store}$1"',
            "dirac-dms-remove-files": f'rm "{store}$(cat "$1")"',
        },
    )
    assert job(values=(source, "x"), kind="dirac", elements=("DISK",)).returncode == status
    assert os.listdir(store / "out") == ["in.txt.copy"] * (status == 0)
    assert calls().count(f"dirac-dms-get-file {source}\n") == 1 + status


def test_gfal_copy_is_not_left_its_limit_of_half_an_hour(job, stand_in):
    calls = recording(stand_in, {"gfal-copy": "exit 1"})
    assert job(kind="gfal2", lfn_base="file:///nowhere").returncode == 2
    assert " -t 0 -T 86400 " in calls()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_download_that_stalls_is_given_up(job, stand_in):
    stand_in("curl", f'exec {shutil.which("curl")} $(echo "$@" | sed "s/time 900/time 1/")')
    with socket.create_server(("127.0.0.1", 0)) as silent:
        done = job(values=(f"http://127.0.0.1:{silent.getsockname()[1]}/in.txt", "x"))
    assert (done.returncode, "too slow" in done.stderr) == (1, True)
