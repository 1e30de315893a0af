"""The monitoring pages. Each is one HTML file that needs no other, and may load none."""

import base64
import functools
import hashlib
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from bfsubmit.execution.run import Run
from bfsubmit.files import replace_file
from bfsubmit.monitor import timeline
from bfsubmit.monitor.jobs import by_urgency, duration, failures, job_views, moment
from bfsubmit.monitor.summary import Background, Summary
from bfsubmit.monitor.tails import tails_of
from bfsubmit.text import plain

_TEMPLATES = Path(__file__).with_name("templates")
_FEW = 12
"""Up to this many jobs, the list is its own overview."""


def write_run_page(
    run: Run,
    path: Path,
    *,
    title: str,
    public: bool = False,
    log_tails: bool = True,
    background: Background | None = None,
    now: float | None = None,
) -> None:
    """Replace the file at `path`. Anyone may read a `public` one, which reloads until the end."""
    background, now = background or Background(), now or time.time()
    summary = Summary.of(run, title, background)
    jobs = job_views(run, background.external_jobs)
    few = len(jobs) <= _FEW
    spans = {job.key: list(timeline.spans_of(job, now)) for job in jobs}
    everything = [span for own in spans.values() for span in own]
    axis = timeline.Axis(everything)
    started = [job.current for job in jobs if job.current and job.current.started is not None]
    causes = failures(run)
    _write(
        "run.html",
        path,
        public=public,
        live=summary.ended is None,
        now=now,
        title=title,
        summary=summary,
        facts=background.facts,
        notices=[background.failure, *(() if run.finished else (run.trouble, run.held))],
        few=few,
        jobs=jobs if few else by_urgency(jobs),
        causes=causes,
        cause_of={key: what for what, keys in causes.items() for key in keys},
        waits=_spread([attempt.waited(now) for attempt in started]),
        times=_spread([attempt.ran(now) or 0 for attempt in started if attempt.ended]),
        spans=spans,
        axis=axis,
        load=None if few else timeline.load(everything, axis),
        tails=tails_of(run) if log_tails else None,
    )


def write_index_page(
    summaries: Sequence[Summary],
    links: Mapping[str, str],
    path: Path,
    *,
    public: bool = False,
    omitted: int = 0,
) -> None:
    """`links` has the address of each run that has a page. `omitted` counts older runs."""
    values = {"runs": summaries, "links": links, "omitted": omitted, "now": time.time()}
    _write("index.html", path, public=public, live=True, title="Runs", **values)


def _spread(seconds: Sequence[float]) -> tuple[float, float] | None:
    return (statistics.median(seconds), max(seconds)) if len(seconds) > 1 else None


def _write(template: str, path: Path, *, public: bool, live: bool, **values: Any) -> None:
    html = _environment().get_template(template).render(reloads=public and live, **values)
    replace_file(path, html.encode(), mode=0o644 if public else 0o600, sync=False)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: plain(value) if type(value) is str and value else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script, style = ((_TEMPLATES / name).read_text("utf-8") for name in ("page.js", "page.css"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(script=Markup(script), style=Markup(style), script_digest=digest)
    environment.filters.update(duration=duration, moment=moment)
    return environment
