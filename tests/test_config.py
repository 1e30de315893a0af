import unicodedata
from datetime import timedelta

import pytest

from bfsubmit import Config, Resources, config
from bfsubmit.config import Limits, Page
from bfsubmit.errors import ConfigError

SITE = """\
keep = "2w"

[resources]
partition = "short"
mem = "2,5G"
time = 01:30:00
flags = "--qos=low"

[limits]
memory = "64G"
cpus = 8

[job]
environment = { A = "1", B = 2 }

[application."Protéine Quant".limits]
memory = "1T"

[application."Protéine Quant".job.environment]
B = "3"

[application.7.resources]
mem = "1G"
"""


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "site.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Config.load(tmp_path / "site.toml")

    return read


def test_values_are_typed(load):
    site = load(SITE)
    assert site.keep == timedelta(days=14)
    assert site.resources == Resources(
        queue="short", memory="2560M", time="90min", flags=["--qos=low"]
    )
    assert site.job.environment == {"A": "1", "B": "2"}


@pytest.mark.parametrize(
    "saved",
    [
        SITE.replace("\n", "\r\n"),
        SITE.replace("\n", "\r"),
        f"\ufeff{SITE}",
        SITE.replace("\n", "  # a remark\n"),
        SITE.replace("cpus = 8", 'cpus = "8"'),
    ],
)
def test_a_file_as_people_save_it_is_the_same(load, saved):
    assert load(saved) == load(SITE)


@pytest.mark.parametrize(
    "name", ["protéine  QUANT", unicodedata.normalize("NFD", "Protéine Quant")]
)
def test_an_application_inherits_what_its_table_leaves_out(load, name):
    tables = load(SITE).for_application(1, name)
    assert tables.limits == Limits(memory=2**40, cpus=8)
    assert tables.job.environment == {"A": "1", "B": "3"}


def test_an_application_is_also_found_by_id_and_may_have_no_table(load):
    site = load(SITE)
    assert site.for_application(7, "Other").resources == Resources(memory="1G")
    assert site.for_application(8, "Other").limits == site.limits
    with pytest.raises(ConfigError, match="Application 7 has two tables"):
        site.for_application(7, "Protéine Quant")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[resources]\nmemroy = "4G"', 'resources: unknown key "memroy" (did you mean "memory"?)'),
        ("[Resources]", 'unknown key "Resources" (did you mean "resources"?)'),
        ("[resources]\ntime = 86400", 'resources.time: it is "86400": give a unit'),
        ("[resources]\nmemory = 4096", 'resources.memory: it is "4096": give a number and a unit'),
        ("[resources]\ncpus = true", 'resources.cpus: it is "true": give a whole number'),
        ('[resources]\nqueue = ["a"]', "resources.queue: give a single value"),
        ('[resources]\nmem = "1G"\nmemory = "2G"', "but not both"),
        ('executor = "slurm"', "executor: give a table"),
        ('[job]\nenvironment = "A=1"', "job.environment: give a table"),
        ('[job.environment]\n"A B" = "1"', '"A B" is not a name'),
        ("[retry]\ncount = -1", "'count' must be >= 0"),
        ("[application.X.page]", 'application."X": unknown key "page"'),
        ('[application]\nname = "X"', 'application."name": give a table'),
        ('[[application]]\nname = "X"', 'write [application."NAME".resources]'),
        ("[resources]\nmemory = 4G", 'line 2, column 11). Texts need plain "quotes"'),
        ('[resources]\nmemory =\xa0"4G"', "line 2 has a no-break"),
        ("[resources]\nqueue = \u201cshort\u201d", "line 2 has curly quotes"),
        ("```toml\n[resources]\n```", "line 1 is a code fence"),
        ("[resources]".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_place(load, tmp_path, text, words):
    with pytest.raises(ConfigError) as error:
        load(text)
    assert str(error.value).startswith(str(tmp_path / "site.toml"))
    assert words in str(error.value)


def test_the_first_of_option_variable_user_and_system_wins(bfsubmit_home, tmp_path, monkeypatch):
    user, _ = config.default_files()
    assert user == bfsubmit_home / ".config/bfsubmit/config.toml"
    files = [tmp_path / "option", bfsubmit_home / "config.toml", user, tmp_path / "system"]
    monkeypatch.setattr(config, "default_files", lambda: files[2:])
    user.parent.mkdir(parents=True)
    for days, file in enumerate(files):
        file.write_text(f'keep = "{days}d"')
    found = [Config.load(files[0]), Config.load()]
    monkeypatch.delenv("BFSUBMIT_CONFIG")
    for file in files[2:]:
        found.append(Config.load())
        file.unlink()
    assert [site.keep.days for site in found] == [0, 1, 2, 3]
    assert Config.load() == Config()


def test_a_file_that_is_named_must_exist(tmp_path):
    with pytest.raises(ConfigError, match="cannot be read: No such file"):
        Config.load(tmp_path / "missing.toml")


def test_folders_are_relative_to_the_file(load, tmp_path, bfsubmit_home, monkeypatch):
    site = load('state_dir = "state"\n[page]\nfolder = "~/www"\nurl = "https://example.org/runs"')
    assert site.page == Page(folder=str(bfsubmit_home / "www"), url="https://example.org/runs")
    assert site.state_path == bfsubmit_home / "state"
    monkeypatch.delenv("BFSUBMIT_STATE_DIR")
    assert site.state_path == tmp_path / "state"


def test_an_empty_folder_is_unset(load, bfsubmit_home, monkeypatch):
    monkeypatch.delenv("BFSUBMIT_STATE_DIR")
    site = load('state_dir = ""\n[page]\nfolder = ""')
    assert site.state_path == bfsubmit_home / ".local/state/bfsubmit"
    assert not site.page.folder
