"""Descriptors and inputs, as they are read."""

import pytest

from bfsubmit import Refusal
from bfsubmit.workflow.document import MAX_BYTES
from bfsubmit.workflow.gasw import read_descriptor
from bfsubmit.workflow.inputs import read_inputs, write_inputs
from tests.workflow.documents import LFN, descriptor, file, inputs, output, word


def call(parts, values):
    return read_descriptor(descriptor(*parts), "d.xml").call(values, 77)


def test_the_command_line_follows_the_document_and_not_the_options_numbers():
    made = call(
        [
            file("scan", "no3"),
            output("$dir3/$na3/mask-$na2.nii", "no1", "mask"),
            word("level", "-t"),
            word("folder", "no2"),
            output("$dir3/$na3/log.txt", "2>", "log"),
            file("licence", "invisible1"),
            word("speed", "normal"),
            f'<sandbox name="atlas">{LFN}<value value="/lib/atlas.tgz"/></sandbox>',
        ],
        ["/lab/head.nii", "0.5", "/lab/out/", "/lab/key", "fast"],
    )
    assert " ".join(made.argv) == "./tool.sh head.nii mask-0.5.nii -t 0.5 /lab/out/ normal fast"
    assert made.redirections == {"2>": "log.txt"}
    assert set(made.downloads) == {"tool.sh", "atlas.tgz", "head.nii", "key"}
    assert [to for _, to, _ in made.uploads] == ["/lab/out/mask-0.5.nii", "/lab/out/log.txt"]


@pytest.mark.parametrize(
    ("template", "value", "destination"),
    [
        ("$dir1/$na1/r", "/top", "/top/r"),
        ("$dir1/$na1/r", "/", "/r"),
        ("$dir1/$na1/r", "plain", "plain/r"),
        ("/r/$na1", "12:30", "/r/12:30"),
        ("/r/$na1", "why?", "/r/why?"),
        ("/r/$na1-%s", "$na1%s", "/r/$na1%s-77"),
        ("$dir1/$na1.x", "lfn://host:5010/a/b.nii.gz", "/a/b.x"),
        ("$prefix1$dir1/r$options1", "srm://se:8446/a/b?t=1/2", "srm://se:8446/a/r?t=1/2"),
        ("$prefix1$dir1/$na1/r", "lfn:/top", "lfn:/top/r"),
        ("$prefix1$dir1/r", "file:///a/b", "file:///a/r"),
    ],
)
def test_templates(template, value, destination):
    made = call([word("x"), output(template, strip="gz, .nii.gz")], [value])
    assert made.uploads[0][1] == destination


def test_a_template_counts_past_nine_and_asks_for_copies():
    words = [word(f"w{n}") for n in range(12)]
    made = call([*words, output("/r/$na12-$na1$rep-3")], list("abcdefghijkl"))
    assert made.uploads == (("l-a", "/r/l-a", 3),)


def test_a_url_input_is_under_its_base():
    access = '<access type="URL"><path value="http://127.0.0.1/tools/"/></access>'
    made = call([f'<input name="x" option="no1">{access}</input>'], ["a.dat"])
    assert made.downloads["a.dat"] == "http://127.0.0.1/tools/a.dat"


def test_one_file_may_be_given_twice():
    assert call([file("a"), file("b")], ["/x/f", "/x/f"]).argv == ("./tool.sh", "f", "f")


@pytest.mark.parametrize(
    ("parts", "values", "words"),
    [
        ([file("a"), file("b")], ["/x/f", "/y/f"], 'both be "f"'),
        ([file("a")], ["/x/tool.sh"], 'both be "tool.sh"'),
        ([file("a"), output("/r/$na1")], ["/x/f"], 'both be "f"'),
        ([output("/x/f"), file("a")], ["/x/f"], 'both be "f"'),
        ([file("a")], [""], "must end in a file name"),
        ([file("a")], ["/x/a\n/x/b"], "control character"),
        ([word("a"), output("/r/$na2")], [], r"line 4: \$na2 names no input"),
        ([word("a"), output("/r/$name1")], [], r"\$name1 is none of"),
        ([word("a"), output("/r/x$rep-two")], [], "number of copies"),
        ([word("a"), word("a")], [], '"a" is used twice'),
        (['<imput name="a"/>'], [], 'did you mean "input"'),
        (['<nodeNumber value="4"/>'], [], 'unknown element "nodeNumber"'),
        (['<retrycount value="-1"/>'], [], "from 0 to 100"),
        (['<output name="o"/>'], [], "needs <template>"),
        (['<input name="a"><access type="FTP"/></input>'], [], "give LFN, URI or URL"),
    ],
)
def test_bad_descriptors_and_calls_are_refused(parts, values, words):
    with pytest.raises(Refusal, match=words):
        call(parts, values)


OLD_DIALECT = """<?xml version="1.0"?>
<d:inputdata>
  <d:source name="scans" tag="x"><d:item>/a/é &amp; b</d:item><d:item>
      /a/c
  </d:item></d:source>
</d:inputdata>"""


@pytest.mark.parametrize(
    "content",
    [
        OLD_DIALECT.encode(),
        OLD_DIALECT.encode("utf-8-sig"),
        OLD_DIALECT.encode("utf-16"),
        f"\n  {OLD_DIALECT}".replace("\n", "\r\n").encode(),
        OLD_DIALECT.replace('"1.0"', '"1.0" encoding="ISO-8859-1"').encode("latin-1"),
        inputs(scans=["/a/é & b", "/a/c"]),
        write_inputs({"scans": ["/a/é & b", "/a/c"]}),
    ],
)
def test_both_dialects_of_inputs_however_they_are_saved(content):
    assert read_inputs(content) == {"scans": ["/a/é & b", "/a/c"]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n", "is empty"),
        (b"\n\n<inputdata>a & b</inputdata>", "line 3, .*&amp;"),
        (b'<?xml version="1.0" encoding="klingon"?><inputdata/>', "save it as UTF-8"),
        (b"<workflow/>", "the root is <workflow>"),
        (b'<inputdata><PARAMETER_LIST name="a"/></inputdata>', "PARAMETER_LIST"),
        (b'<inputdata><source name="a">x</source></inputdata>', "in an <item>"),
        (b'<inputdata><source name="a"><itme/></source></inputdata>', 'did you mean "item"'),
        (b'<inputdata><source name="a"/><source name="a"/></inputdata>', "used twice"),
        (b"<inputdata>" + b"<a>" * 5000, "nested more than"),
        (inputs(a=["x" * 5000]), "limit of 4096 characters"),
        (b" " * (MAX_BYTES + 1), "limit of 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_inputs_are_refused(content, words):
    with pytest.raises(Refusal, match=words):
        read_inputs(content)


@pytest.mark.parametrize(
    "doctype", ['[<!ENTITY e SYSTEM "URI">]', 'SYSTEM "URI"', '[<!ENTITY e "inside">]']
)
def test_entities_are_never_expanded(tmp_path, doctype):
    (tmp_path / "private").write_text("private words")
    doctype = doctype.replace("URI", (tmp_path / "private").as_uri())
    content = f"<!DOCTYPE inputdata {doctype}>".encode() + inputs(a=["x"]).replace(b"x", b"&e;")
    with pytest.raises(Refusal, match="remove the DOCTYPE"):
        read_inputs(content)
