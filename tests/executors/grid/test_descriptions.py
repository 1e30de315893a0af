import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bfsubmit import Refusal, Resources
from bfsubmit.executors import Grid, Submission
from bfsubmit.testing import script

classad2 = pytest.importorskip("classad2")

FULL = {"memory": "2G", "time": "1h", "cpus": 4, "queue": "short"}


def description(grid_type, options=(), **resources):
    grid = Grid(grid_type=grid_type, computing_element="ce", **dict(options))
    job = script("a", "true", resources=Resources(**resources))
    return grid.preview(Submission(name="n-1", jobs=[job], folder="/w")).partition("\n")[2]


def matches(jdl, **site):
    """Whether a site with these properties meets the job's requirements."""
    job = classad2.ClassAd(jdl)
    job["other"] = classad2.ClassAd(site)
    return job.eval("Requirements") is True


@pytest.mark.parametrize("grid_type", ["GLITE_WMS", "LCG"])
def test_resources_and_requirements_must_all_be_met(grid_type):
    flags = ["other.A == 1 || other.A == 2", '!RegExp(".*bad;.*", other.Name)']
    jdl = description(grid_type, {"vo": "biomed"}, flags=flags, **FULL)
    site = {"A": 1, "Name": "good"}
    site |= {"GlueCEPolicyMaxWallClockTime": 65, "GlueHostMainMemoryRAMSize": 2048}
    assert matches(jdl, **site)
    for key, value in zip(site, (3, "a bad; one", 60, 2000), strict=True):
        assert not matches(jdl, **site | {key: value})
    ad = classad2.ClassAd(jdl)
    assert (ad["CpuNumber"], ad["VirtualOrganisation"]) == (4, "biomed")


def test_jobs_own_requirements_replace_the_default_ones():
    default = {"requirements": "other.A == 1"}
    assert [matches(description("LCG", default), A=a) for a in (1, 2)] == [True, False]
    own = description("LCG", default, flags=["other.A == 2"])
    assert [matches(own, A=a) for a in (1, 2)] == [False, True]


def test_dirac_takes_settings():
    ad = classad2.ClassAd(description("DIRAC", flags=['site = "A.ch"; Tags={"a", "b"};'], **FULL))
    assert (ad["Site"], ad["Tags"], ad["NumberOfProcessors"]) == ("A.ch", ["a", "b"], 4)
    assert "Requirements" not in ad


def test_arc_counts_memory_for_each_slot_and_a_clause_replaces_ours():
    lines = description("ARC", flags=['&(queue = "long")(disk>=9)'], **FULL).split()
    assert {'(memory="512")', '(walltime="65")', '(count="4")', "(disk>=9)"} <= set(lines)
    assert [line for line in lines if "queue" in line] == ['(queue="long")']


@pytest.mark.parametrize(
    ("grid_type", "flag"),
    [
        ("LCG", 'true); InputSandbox = {"other"}; Rank = (1'),
        ("LCG", "true) || (true"),
        ("LCG", "other.A = 1"),
        ("LCG", 'other.A == "open'),
        ("LCG", "true // a remark"),
        ("LCG", ""),
        ("LCG", "1 +" * 5000),
        ("DIRAC", 'InputSandbox = {"other"}'),
        ("DIRAC", 'Site = "a[b]"'),
        ("DIRAC", "other.A == 1"),
        ("ARC", '(inputfiles="other")'),
        ("ARC", '(queue="a"'),
        ("ARC", "other.A == 1"),
    ],
    ids=lambda value: value[:30],
)
def test_anything_but_a_requirement_is_refused(grid_type, flag):
    with pytest.raises(Refusal, match="requirement"):
        Grid(grid_type=grid_type).read_flags([flag])


def test_queue_stays_one_name():
    with pytest.raises(Refusal, match="not one name"):
        description("ARC", queue='a")(rerun="5')


VALUES = st.sampled_from(["1", "2.5", "true", "other.A", '"a;]"', r'"\""', "f()", "{}", "-1"])
EXPRESSIONS = st.recursive(
    VALUES,
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["({})", "!{}", "{} && {}", "{} =?= {}", "f({}, {})", "{} ? {} : {}"]),
        *[inner] * 3,
    ),
    max_leaves=12,
)
NOISE = st.sampled_from([*"()[]{},;:?=\"\\!-.#' \n", "//", "/*", "is", "true", "1e", "007", ""])


@given(EXPRESSIONS)
def test_well_formed_expression_is_taken(expression):
    assert "Requirements" in classad2.ClassAd(description("LCG", flags=[expression]))


@settings(max_examples=500)
@given(EXPRESSIONS, NOISE, st.integers(0, 40), st.integers(0, 2))
def test_whatever_is_taken_gives_valid_jdl_with_no_further_attribute(text, noise, at, cut):
    at %= len(text) + 1
    try:
        jdl = description("LCG", flags=[text[:at] + noise + text[at + cut :]])
    except Refusal:
        return
    assert set(classad2.ClassAd(jdl)) == set(classad2.ClassAd(description("LCG", flags=["true"])))
