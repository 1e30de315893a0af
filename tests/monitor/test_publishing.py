import os
import re
import stat
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from lxml import html

from bfsubmit import Submitter
from bfsubmit.flow import publishing, shifts
from bfsubmit.flow.opening import Request
from bfsubmit.monitor import page
from bfsubmit.testing import HANG

SCRIPT = "#!/bin/sh\n"
PUBLISHED = '[page]\nfolder = "public"\nurl = "https://example.org/runs/"\n'


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def states(path):
    return html.parse(path).xpath("//@data-state")


@pytest.fixture
def public(configure, bfsubmit_home, monkeypatch):
    # Else a slow machine would put pages off, in fake time too.
    monkeypatch.setattr(publishing, "_DUTY", 10**6)
    configure(PUBLISHED)
    return bfsubmit_home / "public"


def announced(public, job):
    (name,) = re.findall(r"https://example.org/runs/(\S+)", job.log)
    return public / name


def test_by_default_a_run_ends_with_a_private_page(bfabric, submit, folder_of, bfsubmit_home):
    submit(run := bfabric.add_workunit([SCRIPT] * 2))
    assert list(bfsubmit_home.rglob("*.html")) == [path := folder_of(run) / "page.html"]
    assert (mode(path), states(path)) == (0o600, ["done", "done"])
    assert "page" not in run.submit_job.log


@pytest.mark.parametrize(("content", "after"), [([], 0o711), (["other"], 0o755)])
def test_an_empty_folder_is_made_unlistable(bfabric, submit, public, state, content, after):
    public.joinpath(*content).mkdir(parents=True)
    public.chmod(0o755)
    submit(bfabric.add_workunit([SCRIPT]))
    assert (mode(public), mode(state.root / "index-name")) == (after, 0o600)


@pytest.mark.usefixtures("strict_umask")
def test_a_published_page_follows_its_run(bfabric, submit, public, fake_executor, fake_clock):
    run, seen = bfabric.add_workunit([SCRIPT] * 2), []
    fake_executor.play(HANG, HANG)
    for second, action in {
        60: lambda: seen.append(states(announced(public, run.submit_job))),
        61: lambda: fake_executor.tasks[0].finish(1),
        160: lambda: seen.append(states(announced(public, run.submit_job))),
        161: lambda: fake_executor.tasks[1].finish(0),
    }.items():
        fake_clock.after(second, action)
    submit(run)
    path = announced(public, run.submit_job)
    assert seen == [["running", "running"], ["failed", "running"]]
    assert states(path) == ["failed", "done"]
    assert (mode(public), mode(path)) == (0o711, 0o644)
    (index,) = public.glob("index-*.html")
    assert (states(index), html.parse(index).xpath("//a/@href")) == (["failed"], [path.name])
    # One page gives away no other.
    assert index.name not in path.read_text() + run.submit_job.log
    assert path.name not in (public / "index.html").read_text()


def test_publishing_costs_no_request(bfabric, submit, configure):
    counts = []
    for text in ("", PUBLISHED):
        configure(text)
        bfabric.requests.clear()
        submit(run := bfabric.add_workunit([SCRIPT]))
        counts.append(len(bfabric.requests))
    assert "https://example.org/runs/" in run.submit_job.log
    assert counts[0] == counts[1]


def test_resubmit_keeps_the_address_until_the_site_stops_publishing(
    bfabric, submit, public, fake_executor, fake_clock, configure
):
    fake_executor.play(1, 1)
    submit(run := bfabric.add_workunit([SCRIPT]))
    submitter = Submitter(executor=fake_executor, clock=fake_clock)
    submitter.run((second := run.resubmit()).id)
    assert (path := announced(public, second)) == announced(public, run.submit_job)
    assert "Attempt 2" in path.read_text()
    configure("")
    submitter.run(run.resubmit().id)
    assert not path.exists()


def test_housekeeping_takes_the_page_away(bfabric, submit, public, state, folder_of):
    submit(old := bfabric.add_workunit([SCRIPT]))
    assert announced(public, old.submit_job).exists()
    os.utime(state.root / "finished" / folder_of(old).name, (0, 0))
    (state.root / "swept").unlink()
    submit(bfabric.add_workunit([SCRIPT]))
    assert not announced(public, old.submit_job).exists()
    (index,) = public.glob("index-*.html")
    assert f"Workunit {old.workunit.id}:" not in index.read_text()


@pytest.mark.parametrize("fault", ["folder", "bug"])
def test_a_page_that_cannot_be_written_harms_no_run(
    bfabric, submit, public, folder_of, monkeypatch, fake_executor, fake_clock, fault
):
    if fault == "folder":
        public.write_text("a file")
    else:
        monkeypatch.setattr(page, "write_run_page", None)
    fake_executor.play(HANG)
    fake_clock.after(700, lambda: fake_executor.tasks[0].finish())
    run = bfabric.add_workunit([SCRIPT], resources=["available"])
    assert (submit(run).status, run.workunit.status) == (0, "AVAILABLE")
    assert (folder_of(run) / "log").read_text().count("page cannot be written") == 1


def test_a_run_that_keeps_changing_is_not_written_each_time(
    bfabric, submit, public, fake_executor, fake_clock, monkeypatch
):
    times, write = [], publishing.write_page
    monkeypatch.setattr(
        publishing, "write_page", lambda *a, **k: (times.append(fake_clock.now()), write(*a, **k))
    )
    fake_executor.play(*[HANG] * 60)
    for number in range(60):
        fake_clock.after(1 + number / 2, lambda number=number: fake_executor.tasks[number].finish())
    submit(run := bfabric.add_workunit([SCRIPT] * 60))
    assert 2 <= len(times) <= 2 + fake_clock.elapsed / 5
    assert Counter(states(announced(public, run.submit_job))) == {"done": 60}


def test_slow_pages_take_turns_within_a_small_share_of_the_time(
    bfabric, configure, fake_executor, fake_clock, monkeypatch
):
    written, write = [], publishing.write_page

    def slowly(run, path, **options):
        written.append((run.id, options.get("public")))
        write(run, path, **options)

    configure(PUBLISHED)
    monkeypatch.setattr(publishing, "write_page", slowly)
    monkeypatch.setattr(publishing, "time", SimpleNamespace(monotonic=lambda: len(written)))
    runs = [bfabric.add_workunit([SCRIPT]) for _ in range(8)]
    fake_executor.play(*[HANG] * 8)
    fake_clock.after(150, lambda: [task.finish() for task in fake_executor.tasks])
    site = Submitter(executor=fake_executor, clock=fake_clock).site()
    shifts.serve(site, [Request(submit=run.submit_job.id) for run in runs])
    # Each page takes a second, so 3% of 150 s allows five. No run's last page is left out.
    live = [run_id for run_id, public in written if public]
    assert len(live) == len(set(live)) == 5
    assert len({run_id for run_id, public in written if not public}) == 8


@pytest.mark.parametrize("published", [False, True])
def test_no_page_comes_before_bfabric_is_told(bfabric, configure, cli, tmp_path, published):
    """The program notes what B-Fabric knows at the moment when Jinja2 is first imported."""
    configure(f'[executor]\nname = "local"\n{PUBLISHED * published}')
    run = bfabric.add_workunit([f"{SCRIPT}sleep 1\n"])
    (program := tmp_path / "program.py").write_text(f"""
import sys
from bfsubmit import Client, Submitter

def note(event, arguments):
    if event == "import" and arguments[0] == "jinja2":
        ids = {[run.jobs[0].id, run.submit_job.id]}
        job, submit = Client.connect().read("externaljob", id=ids, fulldetails=True)
        with open({str(tmp_path / "seen")!r}, "w") as file:
            file.write(job["log"] + submit["status"])

sys.addaudithook(note)
Submitter.main()
""")
    assert cli("-j", run.submit_job.id, program=[program]).returncode == 0
    seen = (tmp_path / "seen").read_text()
    assert re.search("is submitted|finished", seen)
    assert published or seen.endswith("done")


def test_the_page_command_writes_a_run_or_the_index(
    bfabric, submit, command, fake_executor, tmp_path
):
    fake_executor.play(0, HANG)
    submit(bfabric.add_workunit([SCRIPT]))
    submit(run := bfabric.add_workunit([SCRIPT]), 20)
    index = Path(command("page").out.strip())
    links = html.parse(index).xpath("//a/@href")
    assert [states(index.parent / link) for link in links] == [["running"], ["done"]]
    assert command("page", run.jobs[0].id, "-o", tmp_path / "run.html").status == 0
    assert (mode(index), mode(tmp_path / "run.html")) == (0o600, 0o600)
    for wrong in (tmp_path, tmp_path / "missing" / "run.html"):
        answer = command("page", "-o", wrong)
        assert (answer.status, str(tmp_path) in answer.err) == (1, True)


def test_the_page_command_gives_the_published_addresses(bfabric, submit, command, public):
    submit(run := bfabric.add_workunit([SCRIPT]))
    assert command("page", run.submit_job.id).out.split()[1] in run.submit_job.log
    (index,) = public.glob("index-*.html")
    assert command("page").out.split()[1] == f"https://example.org/runs/{index.name}"
