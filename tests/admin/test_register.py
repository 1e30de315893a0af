import base64
import json
import sys

import pytest
from lxml import etree

from bfsubmit import Parameter, Submitter
from bfsubmit.admin.form import form_of
from bfsubmit.admin.stub import Stub
from bfsubmit.errors import ConfigError
from bfsubmit.parameters import read_parameters


class Lab(Submitter):
    parameters = (
        Parameter("queue", choices=("short", "long"), default="short", label="Queue <ä>"),
        Parameter("genome", choices=("hg38", "mm10"), default="HG38", description="Two\n lines"),
        Parameter("mode", choices=("fast",)),
        Parameter("debug", type=bool, default="no"),
        Parameter("sample", required=True),
    )


@pytest.fixture
def quick(monkeypatch):
    """Saves the start of an interpreter where the test is not about that."""
    monkeypatch.setattr(Stub, "try_out", lambda _: None)


def stub_of(executable):
    return base64.b64decode(executable.base64).decode()


def saves(bfabric):
    return [call for call in bfabric.requests if call.operation == "save"]


@pytest.mark.usefixtures("lab", "quick")
def test_the_declaration_becomes_the_form(bfabric, command):
    status, output = command("register", submitter=Lab)
    form = bfabric.create_submitter("Lab").parameter
    assert [(p.key, p.label, p.type, p.value, p.enumeration, p.required) for p in form] == [
        ("debug", "debug", "BOOLEAN", "false", None, False),
        ("genome", "genome", "STRING", "hg38", ["hg38", "mm10"], False),
        ("mode", "mode", "STRING", "[default]", ["[default]", "fast"], False),
        ("queue", "Queue <ä>", "STRING", "[default]", ["[default]", "short", "long"], False),
        ("sample", "sample", "STRING", None, None, True),
    ]
    assert (form[1].description, status) == ("Two lines", 0)
    assert output.splitlines()[-1].endswith('Submitters / Create Submitter, and pick "Lab".')
    assert "run register --master" in output


def test_an_untouched_form_means_what_no_form_means():
    optional = Lab.parameters[:-1]
    untouched = [(field.key, field.value) for field in form_of(optional)]
    assert read_parameters(optional, untouched) == read_parameters(optional, [])


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ([Parameter("mem"), Parameter("memory")], "declared twice"),
        ([Parameter("key", label="l" * 257)], "too long a label"),
        ([Parameter("key", choices=["c" * 257])], "too long a choice"),
    ],
)
def test_a_form_that_b_fabric_cannot_hold_is_refused(declared, words):
    with pytest.raises(ConfigError, match=words):
        form_of(declared)


@pytest.mark.usefixtures("lab", "quick")
def test_run_twice_it_saves_once_and_after_a_change_it_updates(bfabric, command, monkeypatch):
    command("register", "--name", "Lab on Slurm", submitter=Lab)
    assert "is unchanged" in command("register", "--name", "Lab on Slurm", submitter=Lab)[1]
    assert len(saves(bfabric)) == 1
    monkeypatch.setattr(Lab, "parameters", [Parameter("other")])
    monkeypatch.setenv("SLURM_CONF", "/etc/other.conf")
    assert (
        "create the submitter anew" in command("register", "--name=Lab on Slurm", submitter=Lab)[1]
    )
    (entity,) = bfabric.client.read("executable", name="Lab%")
    executable = bfabric.create_submitter(entity["name"])
    assert [parameter.key for parameter in executable.parameter] == ["other"]
    assert "SLURM_CONF=/etc/other.conf" in stub_of(executable)


@pytest.mark.usefixtures("lab", "quick")
def test_a_change_that_keeps_the_keys_is_saved(bfabric, command, monkeypatch):
    command("register", submitter=Lab)
    monkeypatch.setattr(Lab, "parameters", [Parameter("genome", choices=("hg19", "hg38"))])
    assert command("register", submitter=Lab)[0] == 0
    (genome,) = bfabric.create_submitter("Lab").parameter
    assert genome.enumeration == ["[default]", "hg19", "hg38"]
    genome.enumeration.reverse()
    assert "is unchanged" in command("register", submitter=Lab)[1]


@pytest.mark.usefixtures("quick")
def test_a_lost_reply_makes_no_duplicate(bfabric, command):
    bfabric.lose_replies(matching="<base64>")
    assert [command("register")[0] for _ in range(2)] == [1, 0]
    assert len(bfabric.client.read("executable", name="bfsubmit")) == 1


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("order", [(["--master"], []), ([], ["--master"])])
def test_submitter_and_master_find_each_other_in_either_order(bfabric, command, order):
    foreign = bfabric.submitter_executable
    assert [command("register", *options)[0] for options in order] == [0, 0]
    assert bfabric.create_submitter("bfsubmit").masterexecutable.name == "bfsubmit-master"
    assert foreign.masterexecutable is None


@pytest.mark.usefixtures("quick")
def test_another_configuration_takes_the_name_over_only_when_told_to(bfabric, command, tmp_path):
    command("register")
    (other := tmp_path / "trial.toml").write_text('[executor]\nname = "local"')
    status, output = command("register", "--config", other)
    assert (status, "--replace" in output, len(saves(bfabric))) == (2, True, 1)
    command("register", "--config", other, "--replace")
    assert f"BFSUBMIT_CONFIG={other}" in stub_of(bfabric.create_submitter("bfsubmit"))


@pytest.mark.usefixtures("quick")
def test_somebody_elses_executable_is_never_overwritten(bfabric, command):
    status, output = command("register", "--name", "submitter.py", "--replace")
    assert (status, "not written by register" in output, saves(bfabric)) == (2, True, [])


@pytest.mark.usefixtures("lab", "quick")
def test_the_xml_file_holds_what_the_upload_holds(bfabric, command, tmp_path):
    command("register", "--master")
    status, output = command("register", "--xml", tmp_path / "lab.xml", submitter=Lab)
    assert (status, "Create Executable" in output, len(saves(bfabric))) == (0, True, 1)
    command("register", submitter=Lab)

    def leaves(root):
        return sorted((e.getparent().tag, e.tag, e.text) for e in root.iter() if not len(e))

    uploaded = etree.fromstring(saves(bfabric)[-1].xml).find(".//executable")
    assert leaves(etree.parse(tmp_path / "lab.xml").getroot()) == leaves(uploaded)


@pytest.mark.usefixtures("quick")
def test_a_login_without_the_role_is_shown_the_web_form(bfabric, command):
    report = "<errorreport>You have not the permission to perform this create.</errorreport>"
    bfabric.answer(f"<executable>{report}</executable>", matching="<base64>")
    status, output = command("register", "--master")
    assert (status, "master-executable-manager" in output, "--xml" in output) == (1, True, True)


@pytest.mark.usefixtures("quick")
def test_places_are_pinned_and_secrets_never(bfabric, command, monkeypatch):
    secrets = {
        "SLURM_JWT": "a-jwt",
        "PW": bfabric.password,
        "https_proxy": "http://a:pw@proxy.invalid",
    }
    for name, value in (secrets | {"LAB_ROOT": "/lab", "UNASKED": "x"}).items():
        monkeypatch.setenv(name, value)
    for name in secrets:
        assert "looks like a secret" in command("register", "--env", name)[1]
    assert "is not set" in command("register", "--env", "NO_SUCH_VARIABLE")[1]
    command("register", "--env", "LAB_ROOT")
    stub = stub_of(bfabric.create_submitter("bfsubmit"))
    assert all(
        pin in stub for pin in ("LAB_ROOT=/lab", "BFABRICPY_CONFIG_ENV=MOCK", sys.executable)
    )
    assert not any(text in stub for text in (*secrets.values(), "UNASKED", "AWS_SECRET"))


def test_a_login_from_the_environment_cannot_be_registered(bfabric, command, monkeypatch):
    auth = {"login": bfabric.login, "password": bfabric.password}
    override = json.dumps({"client": {"base_url": bfabric.url}, "auth": auth})
    monkeypatch.setenv("BFABRICPY_CONFIG_OVERRIDE", override)
    status, output = command("register")
    assert (status, "~/.bfabricpy.yml" in output, saves(bfabric)) == (2, True, [])


def test_a_submitter_with_no_executor_is_not_registered(bfabric, command, configure):
    configure("")
    assert "No executor is chosen" in command("register")[1]
    assert saves(bfabric) == []


def test_a_program_that_needs_the_admins_shell_is_not_registered(
    bfabric, command, lab, monkeypatch
):
    monkeypatch.setenv("LAB_ROOT", "/lab")
    lab.write_text("import os\nos.environ['LAB_ROOT']\n")
    status, output = command("register", submitter=Lab)
    assert (status, "KeyError: 'LAB_ROOT'" in output, saves(bfabric)) == (2, True, [])
    assert command("register", "--env", "LAB_ROOT", submitter=Lab)[0] == 0


def test_relative_path_is_pinned_as_absolute(bfabric, command, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_CONF", "slurm.conf")
    command("register")
    assert f"SLURM_CONF={tmp_path}/slurm.conf" in stub_of(bfabric.create_submitter("bfsubmit"))
