import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bfsubmit.execution.registry import BUILT_IN

SCRIPT = Path(__file__).parents[1] / "docs" / "build_api.py"


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    path = tmp_path_factory.mktemp("api") / "api.md"
    subprocess.run([sys.executable, SCRIPT, path], check=True)
    return path.read_text("utf-8")


def section(reference, name):
    (found,) = re.findall(rf"^### `{name}`\n(.*?)(?=^##|\Z)", reference, re.DOTALL | re.MULTILINE)
    return found


@pytest.mark.parametrize(
    "module", ["bfsubmit", "bfsubmit.executors", "bfsubmit.executors.drmaa", "bfsubmit.testing"]
)
def test_every_public_name_is_there_with_all_its_members(reference, module):
    executors = {place.partition(":")[2] for place in BUILT_IN.values()}
    module = importlib.import_module(module)
    for name in module.__all__:
        if name in executors:
            assert f"`{name}`" in reference
            continue
        text, value = section(reference, name), getattr(module, name)
        assert text.strip()
        for member in vars(value) if isinstance(value, type) else ():
            if not member.startswith("_") and not any(hasattr(b, member) for b in value.__bases__):
                assert re.search(rf"`{member}[`(: ]", text), f"{name}.{member}"


def test_it_has_inherited_hooks_and_the_docstrings_of_attributes(reference):
    assert "`adjust(workunit: Workunit, job: Job) -> Job`" in section(reference, "Submitter")
    item = "- `queue: str | None = None`\\\n  The queue or partition.\n"
    assert item in section(reference, "Resources")
