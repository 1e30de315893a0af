"""The manual's code runs, its configuration loads, and its links lead somewhere."""

import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from bfsubmit import Config
from bfsubmit.execution.registry import BUILT_IN
from bfsubmit.flow.choice import configured_executor

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])


def blocks(page, language="python"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def everywhere(language):
    found = ((page, block) for page in PAGES for block in blocks(page, language))
    return [pytest.param(block, id=page.stem) for page, block in found if page.stem != "api"]


def defined(page, name):
    (block,) = (block for block in blocks(page) if f"class {name}" in block)
    exec(block, names := {"__name__": "docs"})
    return names[name]


def test_tests_in_the_manual_pass(tmp_path):
    submitter, tests = blocks("docs/tutorial.md")
    files = {"lab.py": submitter, "test_lab.py": tests, "test_b.py": blocks("docs/testing.md")[0]}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "4 passed" in done.stdout, done.stdout


def test_readmes_submitter_is_the_example_and_works(bfabric, fake_executor):
    example = ROOT / "examples/lab_submitter.py"
    assert example.read_text() in blocks("README.md")
    run = bfabric.add_workunit(["#!/bin/sh\n"], parameters={"queue": "long"})
    runpy.run_path(example)["LabSubmitter"](executor=fake_executor).run(run.submit_job.id)
    assert (run.workunit.status, fake_executor.jobs[0].resources.queue) == ("AVAILABLE", "long")


def test_aligner_builds_its_stages(bfabric, fake_executor):
    run = bfabric.add_workunit()
    run.workunit.inputresource = bfabric.add_workunit(resources=["available"]).workunit.resource
    run.workunit.inputresource[0].relativepath = "a.fastq"
    aligner = defined("docs/writing-a-submitter.md", "Aligner")
    assert aligner(executor=fake_executor).run(run.submit_job.id).status == 0
    assert [job.argv[-1] for job in fake_executor.jobs] == ["a.fastq", str(run.workunit.id)]


def test_publisher_makes_resources_available(bfabric, fake_executor):
    run = bfabric.add_workunit(["#!/bin/sh\n"], resources=["pending"])
    publisher = defined("docs/writing-a-submitter.md", "Publisher")
    publisher(executor=fake_executor).run(run.submit_job.id)
    assert run.workunit.status == "AVAILABLE"


@pytest.mark.parametrize("text", everywhere("toml"))
def test_configuration_in_the_manual_loads(text):
    data = tomllib.loads(text)
    if "project" not in data:
        config = Config.from_dict(data)
        if config.executor.get("name") in BUILT_IN:
            assert configured_executor(None, config, {}, None).name == config.executor["name"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], anchor
