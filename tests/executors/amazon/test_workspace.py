import pytest

from bfsubmit.errors import BfsubmitError
from bfsubmit.execution import housekeeping
from bfsubmit.execution.workspace import Chunk
from bfsubmit.executors.amazon import workspace as module


@pytest.fixture
def workspace(batch):
    return batch().workspace


@pytest.fixture
def _short_pages(workspace):
    def shorten(params, **_):
        params["MaxKeys"] = 7

    workspace._s3.client.meta.events.register("provide-client-params.s3.ListObjectsV2", shorten)


def test_read_gives_the_end_and_the_size_and_leaves_out_what_is_missing(workspace):
    workspace.write({"long": b"0123456789", "short": b"ab", "empty": b""})
    assert workspace.read(["long", "short", "empty", "missing"], 4) == {
        "long": Chunk(b"6789", 10),
        "short": Chunk(b"ab", 2),
        "empty": Chunk(b"", 0),
    }


@pytest.mark.parametrize(
    ("status", "code"), [(403, "AccessDenied"), (404, "NoSuchBucket"), (503, "SlowDown")]
)
def test_could_not_read_is_never_not_there(cloud, workspace, status, code):
    cloud.fail("GET", status, code)
    with pytest.raises(BfsubmitError, match=code):
        workspace.records(["a/1"])


def test_claim_goes_to_whoever_comes_first(cloud, workspace):
    cloud.write("a/1/claim", "node=n1 started=1\n")
    records = workspace.withdraw(["a/1", "a/2"])
    assert (records["a/1"].claimed, records["a/1"].node) == (True, "n1")
    assert records["a/2"].withdrawn


@pytest.mark.usefixtures("_short_pages")
@pytest.mark.parametrize("present", [0, 3, 14, 45])
def test_many_reads_find_all_files_whatever_the_listing_covers(workspace, present):
    files = {f"a/{number}/claim": b"x" for number in range(present)}
    workspace.write(files | {"z": b""})
    paths = [f"a/{number}/{name}" for number in range(45) for name in ("claim", "exit")]
    assert workspace.read(paths, 10).keys() == files.keys()


@pytest.mark.usefixtures("_short_pages")
def test_remove_takes_all_of_a_submission_and_nothing_else(cloud, workspace, monkeypatch):
    monkeypatch.setattr(module, "_KEYS_A_REQUEST", 10)
    kept = ["ab/1/stdout", "markers/ab.1.end"]
    gone = [f"a/{n}/{name}" for n in range(9) for name in ("claim", "task.tar")]
    workspace.write(dict.fromkeys([*kept, *gone, "markers/a.1.end"], b""))
    assert sorted(workspace.names("")) == ["a", "ab", "markers"]
    workspace.remove(["a"])
    assert cloud.objects() == kept
    first, *later = (call.request.get_data(as_text=True) for call in cloud.calls("POST"))
    assert (first.count("task.tar"), first.count("claim")) == (9, 0)
    assert [body.count("<Key>") for body in later] == [10, 1]


def test_housekeeping_removes_a_runs_objects(cloud, either, launch):
    rig, attempt = launch(either())
    cloud.claim(attempt)
    cloud.record(attempt, 0)
    rig.finish()
    assert cloud.objects()
    housekeeping.clear_workspaces(rig.run)
    assert cloud.objects() == []
