"""Which jobs a workflow makes of its inputs, and what is refused before any runs."""

import pytest

from bfsubmit import Refusal
from bfsubmit.workflow.gasw import read_descriptor
from bfsubmit.workflow.inputs import read_inputs
from bfsubmit.workflow.plan import Planner, check_size
from bfsubmit.workflow.scufl import read_workflow
from bfsubmit.workflow.storage import Storage
from tests.workflow import documents
from tests.workflow.documents import after, constant, default, gasw, iterate, output, word

TOOLS = {
    "one": [word("a"), output("/r/%s")],
    "three": [word("a"), word("b"), word("c"), output("/r/$na1$na2$na3")],
    "careless": [word("a"), output("/r/same")],
    "relative": [word("a"), output("$na1.out")],
    "remote": [word("a"), output("srm://se/$na1")],
}
ABC = ("x -> p:a", "y -> p:b", "z -> p:c")


def plan(*parts, limit=100, **sources):
    workflow = read_workflow(documents.workflow(*parts))
    inputs = read_inputs(documents.inputs(**sources))
    check_size(workflow, inputs, limit)

    def describe(name):
        return read_descriptor(documents.descriptor(*TOOLS[name]), name)

    return Planner(workflow, inputs, describe, Storage(kind="disk"), 1).plan()


def combinations(made):
    return " ".join("".join(step.values) for step in made.steps.values())


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("", "a1X a1Y a2X a2Y b1X b1Y b2X b2Y"),
        (iterate("dot", "a", "b", "c"), "a1X b2Y"),
        (iterate("dot", "a", "b"), "a1X a1Y b2X b2Y"),
        (iterate("cross", "c", iterate("dot", "a", "b")), "a1X b2X a1Y b2Y"),
    ],
)
def test_cross_is_the_default_and_strategies_nest(strategy, expected):
    assert (
        combinations(plan(gasw("p", "three", strategy), *ABC, x="ab", y="12", z="XY")) == expected
    )


def test_a_dot_pairs_with_a_whole_cross():
    strategy = iterate("dot", iterate("cross", "a", "b"), "c")
    made = plan(gasw("p", "three", strategy), *ABC, x="ab", y="12", z="WXYZ")
    assert combinations(made) == "a1W a2X b1Y b2Z"


def test_constants_and_defaults_repeat_in_a_dot():
    processor = gasw("p", "three", iterate("dot", "a", "b", "c"), default("c", "!"))
    made = plan(processor, constant("k", "K"), "x -> p:a", "k:value -> p:b", x="ab")
    assert combinations(made) == "aK! bK!"


def test_ports_may_be_numbered_and_the_descriptor_may_come_on_any_other():
    processor = gasw("p").replace(default("GASW_description", "file:p.xml"), "")
    links = ("x -> p:input2", "y -> p:input0", "y -> p:input1", "k:value -> p:tool")
    made = plan(processor, constant("k", "three"), *links, "p:result0 -> all", x="a", y="1")
    assert [item.value for item in made.sinks["all"]] == ["/r/11a"]


def test_a_link_may_be_spelt_with_children():
    link = "<s:link><s:input>p:a</s:input><s:output>x</s:output></s:link>"
    assert combinations(plan(gasw("p", "one"), link, '<s:source name="x"/>', x="ab")) == "a b"


def test_each_job_needs_only_the_job_that_feeds_it():
    made = plan(gasw("q", "one"), gasw("p", "one"), "x -> p:a", "p:out -> q:a", x="ab")
    assert made.needs["q#2"] - {"p:"} == {"p#2"}
    assert made.steps["q#2"].values == (made.steps["p#2"].call().uploads[0][1],)


def test_a_vast_cross_product_is_refused_by_arithmetic():
    many = range(5000)
    with pytest.raises(Refusal, match=r'"p" .* 125,000,000,000 jobs, and the limit is 100\b'):
        plan(gasw("p", "no such descriptor"), *ABC, x=many, y=many, z=many)


def test_the_limit_counts_all_processors():
    parts = (gasw("p", "one"), gasw("q", "one"), "x -> p:a", "p:out -> q:a")
    assert len(plan(*parts, x="ab", limit=4).steps) == 4
    with pytest.raises(Refusal, match="limit is 3"):
        plan(*parts, x="ab", limit=3)


P, Q = gasw("p", "one"), gasw("q", "one")


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        (['<s:processor name="j"><s:beanshell/></s:processor>'], '"j" is of the kind <beanshell>'),
        (['<s:processor name="j"><s:workflow/></s:processor>'], "kind <workflow>"),
        ([P.replace("GASW_execution", "blast")], '"p" calls "blast"'),
        ([P, Q, "p:out -> q:a", "q:out -> p:a"], "cycle.*(p → q → p|q → p → q)"),
        ([P, Q, "x -> p:a", "p:out -> q:a", after("p", "q")], "cycle"),
        ([P, Q, after("p", "q", "Running")], 'not for "Running"'),
        ([P, "x -> pp:a"], 'unknown processor "pp"'),
        ([P, "x -> p:a", "y -> p:a"], "has a link already"),
        ([P, "x -> p:a", "y -> p:input0"], 'given "a" twice'),
        ([P, "x -> p:aa"], 'unknown port "aa"'),
        ([P, "x -> p:a", "p:ot -> end"], 'did you mean "out"'),
        ([P], 'needs a link to "a"'),
        ([P, "x -> p:a", "y -> p:GASW_description"], "has no descriptor"),
        ([P, "missing -> p:a"], 'no source "missing"'),
        ([P, "empty -> p:a"], "has no items"),
        ([constant("k", "v"), "k:value -> end"], "nothing to run"),
        ([gasw("p", "one", iterate("dot", "a", "b")), "x -> p:a"], 'iterates over "b"'),
        ([gasw("p", "three", iterate("dot", "a", "c")), *ABC], '2 on "a", 1 on "c"'),
        ([gasw("p", "careless"), "x -> p:a"], r'p #2 \(b\): p #1 \(a\) writes "/r/same" too'),
        ([gasw("p", "relative"), "x -> p:a"], "not a full path"),
        ([gasw("p", "remote"), "x -> p:a"], "disk, cannot reach"),
    ],
)
def test_what_cannot_run_is_refused_by_name(parts, words):
    with pytest.raises(Refusal, match=words):
        plan(*parts, x="ab", y="12", z="X", empty="")
