import re

import pytest
from lxml import html

from bfsubmit import Cause, Job
from bfsubmit.errors import Unavailable
from bfsubmit.monitor.page import write_run_page
from bfsubmit.testing import FakeClock, MemoryWorkspace, Rig, script
from tests.monitor.scenes import searches


@pytest.fixture
def page_of(tmp_path):
    def write(rig, **options):
        path = tmp_path / "page.html"
        write_run_page(rig.run, path, title="A run", now=rig.clock.now(), **options)
        return html.parse(path).getroot()

    return write


def bars(row):
    """Those that can be seen, each with its start and end."""
    found = []
    for bar in row.xpath(".//*[@class='track']/i"):
        left, width = map(float, re.findall(r"[-\d.]+", bar.get("style")))
        found += [(bar.get("class"), left, left + width)] if width else []
    return found


def test_each_attempt_has_its_place_cause_and_output(tmp_path, page_of):
    rig = searches(tmp_path, 3, slots=2, fates={2: [Cause.MEMORY, 0], 3: [1, 1]})
    rows = page_of(rig).xpath("//details")
    assert [(row.get("data-state"), row.get("open")) for row in rows[:2]] == [("done", None)] * 2
    assert "open" in rows[2].attrib
    assert "status 1 Error: sample-3.raw is truncated" in rows[2].find("summary").text_content()
    text, first = rows[1].text_content(), rig["2"].attempts[0]
    for words in ("out of memory (16 GiB)", "32 GiB", "fragment index", "Wrote", first.node):
        assert words in text
    assert [kind for kind, *_ in bars(rows[1])] == ["queued", "failed", "queued", "done"]
    length = max(entry.outcome.ended for entry in rig.run.entries.values()) - rig.run.created
    expected = [100 * (t - rig.run.created) / length for t in (first.started, first.outcome.ended)]
    assert bars(rows[1])[1][1:] == pytest.approx(expected, abs=0.05)


def test_log_tails_can_be_left_out(tmp_path, page_of):
    rig = searches(tmp_path, 2, slots=2, fates={2: [1, 1]})
    assert ".raw" in page_of(rig).text_content()
    assert ".raw" not in page_of(rig, log_tails=False).text_content()


def test_an_unreachable_workspace_leaves_the_failures_tails(tmp_path, page_of, monkeypatch):
    def fail(*_):
        raise Unavailable("down")

    rig = searches(tmp_path, 2, slots=2, fates={2: [1, 1]})
    monkeypatch.setattr(MemoryWorkspace, "read", fail)
    done, failed = (row.text_content() for row in page_of(rig).xpath("//details"))
    assert "could not be read" in done
    assert "truncated" in failed


def test_the_days_before_a_resubmit_are_cut_out(tmp_path, page_of):
    rig = searches(tmp_path, 1, slots=1, fates={1: [1, 1]})
    rig.clock.sleep(3 * 86400)
    rig.supervisor.add(rig.run, [script("1", "")], rig.executor, again=True)
    rig.idle(600)
    shown = bars(page_of(rig).xpath("//details")[0])
    assert sum(end - start for _, start, end in shown) > 90
    assert shown[-1][::2] == ("queued", pytest.approx(100))


def test_runs_in_which_nothing_ran_have_a_page(tmp_path, page_of, fake_executor):
    rig = Rig(fake_executor, tmp_path, clock=FakeClock())
    assert "no jobs" in page_of(rig).text_content()
    rig.finish(*(Job(key=str(number), refusal="no such queue") for number in range(20)))
    assert "20 was not submitted" in page_of(rig).text_content()


def test_a_thousand_talkative_jobs_make_a_page_of_bounded_size(tmp_path, page_of, fake_executor):
    rig = Rig(fake_executor, tmp_path, clock=FakeClock())
    fake_executor.play(*[1] * 1000, output="<&>\n" * 2000 + "last words")
    rig.finish(*(script(str(number), "") for number in range(1000)))
    assert [pre.text[-10:] for pre in page_of(rig).iter("pre")] == ["last words"] * 1000
    assert (tmp_path / "page.html").stat().st_size < 8 * 2**20
