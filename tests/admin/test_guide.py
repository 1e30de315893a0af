"""Follows docs/admin.md from an empty home folder, with the files and commands that it shows."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from bfsubmit import Config
from bfsubmit.cli import COMMANDS, main
from bfsubmit.submitter import Submitter
from bfsubmit.testing import MockBfabric

DOCS = Path(__file__).parents[2] / "docs"


def block(page, language, holding=""):
    blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    return next(text for text in blocks if holding in text)


@pytest.mark.parametrize(
    "name",
    [
        "local",
        pytest.param("slurm", marks=pytest.mark.backend("Slurm")),
        pytest.param("gridengine", marks=pytest.mark.backend("Grid Engine")),
    ],
)
def test_from_an_empty_home_folder_to_an_available_workunit(name, backend, tmp_path):
    (home := tmp_path / "home").mkdir()
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    shell = {"HOME": str(home), "PATH": path, "PYTHONPATH": os.environ["PYTHONPATH"]}
    shell |= backend(name).environment if name != "local" else {}
    with MockBfabric(login="submitter", password="the-web-service-password") as bfabric:
        login = re.sub(r"https://\S+", bfabric.url, block("admin.md", "yaml"))
        (home / ".bfabricpy.yml").write_text(login)
        site = block("admin.md", "toml").replace("/cluster", str(tmp_path)).replace("slurm", name)
        (home / ".config/bfsubmit").mkdir(parents=True)
        (home / ".config/bfsubmit/config.toml").write_text(site)
        commands = ["sh", "-ec", block("admin.md", "sh", "register")]
        done = subprocess.run(commands, env=shell, cwd=home, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        bfabric.create_submitter("bfsubmit")
        scripts = ['#!/bin/sh\n[ "$BFABRICPY_CONFIG_ENV" = PRODUCTION ]\n'] * 2
        run = bfabric.add_workunit(
            scripts, resources=["available"], parameters={"memory": "0,5 GB"}
        )
        assert bfabric.masters[0].wait(120) == 0, run.submit_job.log
    assert run.workunit.status == "AVAILABLE"
    assert all(f"{name}job" in job.log.lower().replace(" ", "") for job in run.jobs)


def test_the_configuration_for_switching_is_valid():
    config = Config.from_dict(tomllib.loads(block("from-bfabricpy.md", "toml")))
    assert config.for_application(1, "MaxQuant").resources.flags == ("--licenses=maxquant",)


@pytest.mark.parametrize("words", [[], *([name] for name in COMMANDS)], ids=" ".join)
def test_every_command_and_option_is_documented(words, capsys):
    with pytest.raises(SystemExit):
        main(Submitter, [*words, "--help"])
    usage = capsys.readouterr().out.partition("\n\n")[0].partition("[-h]")[2]
    options = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", usage)) - {"--config"}
    start = "".join(words) or "-j"
    rows = re.findall(rf"^\| `{start}\b.*", (DOCS / "command-line.md").read_text(), re.MULTILINE)
    assert rows
    assert options <= set(re.findall(r"--?[a-z][\w-]*", " ".join(rows)))
