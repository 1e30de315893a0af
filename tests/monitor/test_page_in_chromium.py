from collections import Counter

import pytest

from bfsubmit import Cause
from bfsubmit.monitor.page import write_index_page, write_run_page
from bfsubmit.monitor.summary import Background, Summary
from bfsubmit.testing import FakeClock, Rig, script
from tests.monitor.browser import chromium
from tests.monitor.scenes import HOSTILE, searches

pytestmark = pytest.mark.backend("Chromium")

ROWS = "[...document.querySelectorAll('.row')]"
SHOWN = f"{ROWS}.filter(row => getComputedStyle(row).display != 'none').map(row => row.dataset.key)"
FITS = "document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.mark.parametrize("count", [3, 30])
@pytest.mark.parametrize("width", [400, 1280])
def test_hostile_text_stays_text(browser, tmp_path, fake_executor, count, width):
    rig = Rig(fake_executor, tmp_path, clock=FakeClock())
    fake_executor.play(1, 0, Cause.NOT_STARTED, output=f"{'w' * 2000} \u202e{HOSTILE}")
    rig.finish(*(script(f"{HOSTILE}{n}", "", title=HOSTILE + "\ud800") for n in range(count)))
    background = Background(facts={HOSTILE: HOSTILE}, failure=HOSTILE)
    write_run_page(rig.run, tmp_path / "run.html", title=HOSTILE, background=background)
    summary = Summary.of(rig.run, HOSTILE, background)
    write_index_page([summary], {summary.id: "javascript:window.hacked=1"}, tmp_path / "index.html")
    for name, rows in (("index.html", 1), ("run.html", count)):
        browser.open(tmp_path / name, width)
        browser.evaluate("document.querySelectorAll('details').forEach(row => row.open = true)")
        assert browser.evaluate("window.hacked") is None
        assert browser.evaluate("document.scripts.length + document.images.length") == 1
        assert not browser.evaluate(
            "document.querySelector('[onmouseover], [href^=\"javascript:\"]')"
        )
        assert len(browser.evaluate(SHOWN)) == rows
        assert browser.evaluate(FITS)
        assert browser.complaints() == []
    assert HOSTILE.partition("\x1b")[0] in browser.evaluate(
        "document.querySelector('pre').textContent"
    )


def test_the_page_would_run_no_script_but_its_own(browser, tmp_path):
    write_run_page(searches(tmp_path, 1, slots=1).run, path := tmp_path / "run.html", title="Run")
    path.write_text(path.read_text().replace("<main>", "<main><script>window.hacked=1</script>"))
    browser.open(path)
    assert browser.evaluate("window.hacked") is None
    assert "Content Security Policy" in browser.complaints()[0]


def test_a_thousand_jobs_can_be_filtered_searched_and_sorted(browser, tmp_path):
    rig = searches(tmp_path, 1000, slots=300)
    write_run_page(rig.run, tmp_path / "run.html", title="Run", now=rig.clock.now())
    entries = rig.run.entries
    failed = {key: e.outcome.cause for key, e in entries.items() if not e.outcome.ok}
    browser.open(tmp_path / "run.html")
    assert browser.evaluate("performance.getEntriesByType('resource').length") == 0
    shown = browser.evaluate(SHOWN)
    assert (len(shown), shown[: len(failed)]) == (1000, list(failed))

    browser.click("[data-filter=failed]")
    assert browser.evaluate(SHOWN) == list(failed)
    browser.click(".causes [data-filter^='ran out of time']")
    assert len(browser.evaluate(SHOWN)) == Counter(failed.values())[Cause.TIME] > 0

    browser.click("[data-filter='']")
    browser.type("input", "TRUNCATED scan")
    truncated = [key for key, cause in failed.items() if cause is Cause.EXIT]
    assert browser.evaluate(SHOWN) == truncated

    browser.click("[data-sort='5']")
    browser.click("[data-sort='5']")
    shown = browser.evaluate(SHOWN)
    times = [round(entries[key].outcome.ended - entries[key].attempt.started) for key in shown]
    assert times == sorted(times, reverse=True)
    assert shown != truncated

    browser.click(f"[data-key='{shown[0]}'] summary")
    browser.call("/execute/async", script="setTimeout(arguments[0])", args=[])
    browser.call("/refresh")
    assert browser.evaluate(SHOWN) == shown
    assert browser.evaluate("document.querySelector('[open]').dataset.key") == shown[0]
    assert browser.complaints() == []


def test_a_published_page_reloads_until_its_run_ends(browser, tmp_path, eventually):
    rig, path = searches(tmp_path, 1, slots=1, minutes=5), tmp_path / "run.html"
    write_run_page(rig.run, path, title="Run", public=True)
    browser.open(path)
    assert browser.evaluate("document.title") == "running · Run"
    rig.executor.tasks[0].finish()
    rig.finish()
    write_run_page(rig.run, path, title="Run", public=True)
    eventually(lambda: browser.evaluate("document.title") == "done · Run")
    assert browser.evaluate("'reloads' in document.body.dataset") is False
