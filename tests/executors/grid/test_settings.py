from datetime import timedelta

import pytest

from bfsubmit.errors import ConfigError
from bfsubmit.executors import Grid, Local
from bfsubmit.executors.grid.choice import grid_executor
from bfsubmit.executors.grid.settings import GridSettings, GridType, given_settings

CLEAN = """# The lab's grid
GRID=GLITE_WMS
VO=biomed
SE="se1.example.org se2.example.org"
USE_CLOSE_SE=false
REQUIREMENTS=other.GlueCEStateStatus == "Production"
RETRYCOUNT=0
TIMEOUT=7200
ENV="A=1 B=x=y"
BACKGROUND_SCRIPT=
"""
EXPECTED = GridSettings(
    grid_type=GridType.GLITE_WMS,
    vo="biomed",
    storage_element="se1.example.org se2.example.org",
    use_close_se=False,
    requirements='other.GlueCEStateStatus == "Production"',
    retry_count=0,
    timeout=timedelta(hours=2),
    environment={"A": "1", "B": "x=y"},
)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "grid.conf").write_bytes(text.encode(encoding))
        return GridSettings(**given_settings(tmp_path / "grid.conf"))

    return read


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("# The", "\ufeff# The"),
        ("\n", "  # a remark\n\n  "),
        ("GRID=GLITE_WMS", "export grid = 'glite-wms'"),
        ("RETRYCOUNT", "RETRY_COUNT"),
        ("7200", "2 h"),
        ("org se2", "org, se2"),
        ("org se2", "org\xa0se2"),
        ('"A=1 B=x=y"', 'A="1" B=x=y'),
        ('=other.GlueCEStateStatus == "Production"', '="other.GlueCEStateStatus == "Production""'),
        (
            '=other.GlueCEStateStatus == "Production"',
            r'="other.GlueCEStateStatus == \"Production\""',
        ),
    ],
)
def test_file_as_people_type_it(read, old, new):
    assert read(CLEAN.replace(old, new)) == EXPECTED


def test_empty_values_leave_the_defaults(read):
    assert read('VO=a\nGRID=\nRETRYCOUNT=""\nTIMEOUT= # none\n') == GridSettings(vo="a")


def test_expression_keeps_its_own_quotes_and_hashes(read):
    expression = '"a #1" == other.A && other.B == "b"'
    assert read(f"REQUIREMENTS={expression}").requirements == expression


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("RETRYCONT=1", 'did you mean "retrycount"'),
        ("GRID=gLite2", "unknown grid type"),
        ("RETRYCOUNT=-1", "0 or more"),
        ("TIMEOUT=100,000", "whole number"),
        ("TIMEOUT=01:30", "hours or minutes"),
        ("TIMEOUT=0", "above zero"),
        ("ENV=A=two words", "with quotes"),
        ("ENV=1A=1", "not a name"),
        ("SE=\u201cse.example.org\u201d", "plain"),
        ("VO=other", "another value"),
        ("VO biomed", "write KEY=value"),
    ],
)
def test_wrong_line_is_named(read, line, words):
    with pytest.raises(ConfigError, match=f"grid.conf, line 2: .*{words}"):
        read(f"VO=biomed\n{line}\n")


def test_other_encoding_is_named(read):
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        read(CLEAN, "utf-16")


def test_options_beat_the_file(read, tmp_path):
    read(CLEAN)
    grid = Grid(grid_conf=tmp_path / "grid.conf", vo="own").settled(tmp_path)
    assert (grid.vo, grid.grid_type) == ("own", GridType.GLITE_WMS)


def test_settings_choose_the_executor(tmp_path):
    grid = grid_executor(EXPECTED, tmp_path / "proxy", tmp_path)
    assert (grid.vo, grid.requirements) == (EXPECTED.vo, EXPECTED.requirements)
    assert (grid.proxy, grid.folder) == (f"{tmp_path}/proxy", str(tmp_path))
    assert grid_executor(GridSettings(grid_type="LOCAL"), None, tmp_path) == Local()
