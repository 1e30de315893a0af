from datetime import timedelta
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bfsubmit import units
from bfsubmit.units import MIB


@pytest.mark.parametrize(
    ("text", "mebibytes"),
    [
        *((text, 4096) for text in ("4G", "4 gb", "4GiB", " 4\xa0GB ", "4096m", "4.0g")),
        *((text, 512) for text in ("0.5G", "0,5G", ".5 G", "524288k", "536870912B")),
        ("2.5GB", 2560),
        ("1T", 2**20),
    ],
)
def test_sizes(text, mebibytes):
    assert units.parse_size(text) == mebibytes * MIB


@pytest.mark.parametrize("text", ["", "0", "4096", "lots", "-4G", "4GG", "4 G B", "1e3M", "٤G"])
def test_a_size_needs_a_number_and_a_unit(text):
    with pytest.raises(ValueError, match="such as 500M or 4G"):
        units.parse_size(text)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        *((text, 90) for text in ("90 min", "1h 30m", "1H30MIN", "1,5 hours", "01:30:00", "5400s")),
        *((text, 36 * 60) for text in ("36:00:00", "1-12:00:00", "1.5d", "1 day 12 hrs")),
        ("1w", 7 * 24 * 60),
    ],
)
def test_durations(text, minutes):
    assert units.parse_duration(text) == timedelta(minutes=minutes)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("01:30", "hours or minutes"),
        *((text, "give a unit") for text in ("90", "86400", "1h30", "2 months", "1:99:00", "-1h")),
        ("999999999999w", "less than ten years"),
    ],
)
def test_an_ambiguous_or_absurd_duration_is_refused(text, advice):
    with pytest.raises(ValueError, match=advice):
        units.parse_duration(text)


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (units.parse_size, "1,024M"),
        (units.parse_duration, "1,440min"),
        (units.parse_number, "1,000"),
    ],
)
def test_a_comma_that_may_separate_thousands_is_not_guessed_at(parse, text):
    with pytest.raises(ValueError, match="thousands or decimals"):
        parse(text)


def test_numbers_and_booleans():
    assert units.parse_number("-0,125") == Fraction(-1, 8)
    assert [units.parse_integer(text) for text in (" 4 ", "+4", "4.0", "4,00")] == [4] * 4
    assert [units.parse_boolean(text) for text in ("TRUE", " yes", "Off", "0")] == [1, 1, 0, 0]


@pytest.mark.parametrize("text", ["", "4.5", "1.000", "1_000", "four", "1e3"])
def test_what_is_no_whole_number(text):
    with pytest.raises(ValueError, match="whole number"):
        units.parse_integer(text)


def test_a_scheduler_never_gets_less_than_was_asked_for():
    assert [units.mebibytes(size) for size in (1, MIB, MIB + 1)] == [1, 1, 2]
    assert units.whole_seconds(timedelta(milliseconds=1)) == 1


def test_values_are_shown_as_people_write_them():
    sizes = [units.format_size(size) for size in (0, 1023, 2560 * MIB, 2**50)]
    assert sizes == ["0 B", "1023 B", "2.5 GiB", "1024 TiB"]
    assert units.format_duration(timedelta(hours=25, seconds=5)) == "1d 1h 5s"


@given(st.integers(0, 10**8))
def test_a_duration_that_is_shown_can_be_typed_back(seconds):
    duration = timedelta(seconds=seconds)
    assert units.parse_duration(units.format_duration(duration)) == duration
