import contextlib
import math
import re
from datetime import timedelta
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bfsubmit import Parameter, Refusal, Resources, Submitter
from bfsubmit.errors import ConfigError
from bfsubmit.parameters import STANDARD, read_parameters


def asked(declared=(), /, **raw):
    return read_parameters(declared, raw.items())


@pytest.mark.parametrize("key", ["memory", "mem", "--mem", " Memory "])
def test_every_spelling_of_memory_is_one_key(key):
    assert asked(**{key: "2.5GB"}).resources == Resources(memory="2560M")


def test_a_misspelt_key_is_named_and_has_no_effect():
    wishes = asked(memroy="4G")
    assert wishes.resources == Resources()
    assert wishes.remarks == ['Ignored: unknown parameter "memroy" (did you mean "memory"?).']


def test_two_spellings_must_agree():
    assert asked(mem="1G", memory="1024M").resources == Resources(memory="1G")
    assert asked(mem="1G", memory="[default]").resources == Resources(memory="1G")
    with pytest.raises(Refusal, match='"mem" and "memory" disagree'):
        asked(mem="1G", memory="2G")


@pytest.mark.parametrize(
    ("key", "value", "advice"),
    [
        ("memory", "0", "a number and a unit"),
        ("memory", "0G", "at least 1M"),
        ("memory", "lots", "a number and a unit"),
        ("time", "01:30", "hours or minutes"),
        ("time", "86400", "give a unit"),
        ("time", "0h", "above zero"),
        ("queue", "a\nb", "a queue's name"),
        ("queue", "x; touch pwned", "a queue's name"),
        ("queue", "-V", "a queue's name"),
        ("queue", "q" * 257, "at most 256"),
        ("nodelist", "/etc/hosts", "names of nodes"),
        ("cpus", "0", "at least 1"),
        ("gpus", "-1", "at least 0"),
    ],
)
def test_a_bad_value_is_refused_in_one_line_before_any_submit(
    bfabric, fake_executor, key, value, advice
):
    run = bfabric.add_workunit(["#!/bin/sh\n"], parameters={key: value})
    exit_ = Submitter(client=bfabric.client, executor=fake_executor).run(run.submit_job.id)
    assert re.fullmatch(rf'Parameter "{key}" is ".*": .*{advice}.*\.', exit_.message)
    assert exit_.message in run.jobs[0].log
    assert (fake_executor.jobs, run.workunit.status) == ([], "FAILED")


def test_declared_parameters_reach_hooks_typed_and_with_their_defaults():
    declared = [
        Parameter("Threshold", type=float, default=0.5),
        Parameter("debug", type=bool, default="no"),
        Parameter("pause", type=timedelta),
        Parameter("mem", default="4G"),
    ]
    wishes = asked(declared, threshold="0,25", pause="2 min")
    assert {parameter.key: wishes.values[parameter.key] for parameter in declared} == {
        "Threshold": 0.25,
        "debug": False,
        "pause": timedelta(minutes=2),
        "mem": 4 * 2**30,
    }
    assert (wishes.defaults, wishes.resources) == (Resources(memory="4G"), Resources())


def test_a_choice_is_matched_by_meaning_and_given_as_declared():
    declared = [Parameter("memory", choices=["4G"]), Parameter("mode", choices=["--Fast", "safe"])]
    values = asked(declared, memory="4096 mb", mode="--fast").values
    assert (values["memory"], values["mode"]) == (4 * 2**30, "--Fast")
    with pytest.raises(Refusal, match="choose one of --Fast, safe"):
        asked(declared, mode="--other")


def test_free_text_cannot_be_a_flag():
    with pytest.raises(Refusal, match='does not begin with "-"'):
        asked([Parameter("title")], title="--help")


def test_a_required_parameter_needs_a_value():
    with pytest.raises(Refusal, match='"genome" is required'):
        asked([Parameter("genome", required=True)], genome=" ")


@pytest.mark.parametrize(
    "options",
    [
        {"default": "c", "choices": ["a"]},
        {"choices": "ab"},
        {"type": list},
        {"type": int, "default": "x"},
    ],
)
def test_a_wrong_declaration_shows_at_import(options):
    with pytest.raises(ConfigError, match='"key" is declared wrongly'):
        Parameter("key", **options)


blanks = st.text(" \t\xa0", max_size=2)


@st.composite
def typed(draw, *words):
    """The words in any case, with any blanks around and between them."""
    cased = ("".join(draw(st.sampled_from([c.lower(), c.upper()])) for c in word) for word in words)
    return "".join(draw(blanks) + word for word in cased) + draw(blanks)


@st.composite
def decimals(draw):
    """A number, and how someone writes it."""
    hundredths = draw(st.integers(1, 99_999))
    text = f"{hundredths // 100}.{hundredths % 100:02}"
    text = text.rstrip("0").rstrip(".") if draw(st.booleans()) else text
    return Fraction(hundredths, 100), text.replace(".", draw(st.sampled_from(".,")))


@given(st.data(), decimals(), st.sampled_from([("g", 30), ("gb", 30), ("gib", 30), ("tb", 40)]))
def test_memory_as_people_type_it(data, number, unit):
    key = data.draw(st.sampled_from(["memory", "--mem"]).flatmap(typed))
    wishes = read_parameters((), [(key, data.draw(typed(number[1], unit[0])))])
    assert wishes.resources.memory == math.ceil(number[0] * 2 ** unit[1])


@given(st.data(), decimals(), st.integers(0, 59))
def test_time_as_people_type_it(data, hours, minutes):
    words = [hours[1], data.draw(st.sampled_from(["h", "hr", "hours"]))]
    words += [str(minutes), data.draw(st.sampled_from(["m", "min", "minutes"]))] * bool(minutes)
    time = asked(time=data.draw(typed(*words))).resources.time
    assert time == timedelta(seconds=int(hours[0] * 3600), minutes=minutes)


@given(st.data(), st.integers(1, 999), st.sampled_from(["", ".0", ",0"]))
def test_counts_choices_and_switches_as_people_type_them(data, count, zero):
    declared = [Parameter("queue", choices=["Short", "long"]), Parameter("debug", type=bool)]
    raw = {"cpus": f"{count}{zero}", "queue": "short", "debug": "yes"}
    values = asked(declared, **{key: data.draw(typed(text)) for key, text in raw.items()}).values
    assert [values[key] for key in raw] == [count, "Short", True]


@given(st.sampled_from(list(STANDARD)), blanks | typed("[default]"))
def test_an_empty_value_is_no_wish(key, value):
    wishes = asked(**{key: value})
    assert (wishes.resources, wishes.remarks) == (Resources(), [])


@given(st.sampled_from(list(STANDARD)), st.text() | st.text("019,.:- ghmd\n;$", max_size=12))
def test_any_text_is_understood_or_refused_in_one_line(key, value):
    outcome = None
    with contextlib.suppress(Refusal):
        outcome = asked(**{key: value}).resources
    if outcome is None:
        with pytest.raises(Refusal, match=rf'\AParameter "{key}" is ".*": .+\.\Z') as refusal:
            asked(**{key: value})
        assert str(refusal.value).isprintable()
    else:
        assert re.fullmatch(r"(\w[\w.,@\[\]-]*)?", outcome.queue or outcome.nodelist or "")
