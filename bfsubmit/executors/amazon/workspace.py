"""A workspace under a prefix of an S3 bucket.

The layout is the usual one, except that a task's files and the wrapper lie in one object,
`NAME/INDEX/task.tar`. So a node needs one request, and no right to list the bucket.
"""

import io
import itertools
import tarfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from bfsubmit.errors import Unavailable
from bfsubmit.execution.workspace import MARKERS, Chunk, Workspace
from bfsubmit.executors.amazon.api import CONNECTIONS, Api, Rejected
from bfsubmit.slicing import sliced

T = TypeVar("T")

BUNDLE = "task.tar"
_KEYS_A_REQUEST = 1000
_READS_A_LISTING = 20
"""A page of a listing costs about as much as this many reads."""


class S3Workspace(Workspace):
    def __init__(self, s3: Api, bucket: str, prefix: str, marker_interval: float) -> None:
        self.root = f"s3://{bucket}/{prefix}"
        self.marker_interval = marker_interval
        self._s3 = s3
        self._bucket = bucket
        self._prefix = f"{prefix}/"

    def put(self, name: str, files: Mapping[str, bytes]) -> None:
        folders: dict[str, dict[str, bytes]] = defaultdict(dict)
        for path, content in files.items():
            folders[path.partition("/")[0] if "/" in path else ""][path] = content
        shared = folders.pop("", {})

        def send(task: str) -> None:
            self._call("put_object", f"{name}/{task}/{BUNDLE}", Body=_tar(shared | folders[task]))

        self._each(send, folders)

    def write(self, files: Mapping[str, bytes]) -> None:
        self._each(lambda path: self._call("put_object", path, Body=files[path]), files)

    def read(self, paths: Collection[str], limit: int) -> dict[str, Chunk]:
        wanted = self._without_missing(paths)
        chunks = self._each(lambda path: self._read(path, limit), wanted)
        return {path: chunk for path, chunk in zip(wanted, chunks, strict=True) if chunk}

    def names(self, folder: str) -> list[str]:
        inside = f"{folder}/" if folder else ""
        paths = itertools.chain.from_iterable(self._listing(inside, Delimiter="/"))
        return [path.removeprefix(inside).rstrip("/") for path in paths]

    def create(self, paths: Collection[str], content: bytes) -> None:
        def create(path: str) -> None:
            try:
                self._call("put_object", path, Body=content, IfNoneMatch="*")
            except Rejected as error:
                if error.code != "PreconditionFailed":
                    raise

        self._each(create, paths)

    def delete(self, paths: Collection[str]) -> None:
        folders = [f"{path}/" for path in paths if not path.startswith(f"{MARKERS}/")]
        listings = self._each(lambda folder: list(self._listing(folder)), folders)
        doomed = {*paths, *(path for pages in listings for page in pages for path in page)}
        # A node that finds the claim free must not find its task any more.
        bundles = {path for path in doomed if path.endswith(f"/{BUNDLE}")}
        for group in (sorted(bundles), sorted(doomed - bundles)):
            for some in sliced(group, _KEYS_A_REQUEST):
                self._delete(some)

    def _delete(self, paths: Iterable[str]) -> None:
        request = {"Objects": [{"Key": self._prefix + path} for path in paths], "Quiet": True}
        reply = self._s3.call("delete_objects", Bucket=self._bucket, Delete=request)
        if failures := reply.get("Errors"):
            key, code = failures[0]["Key"], failures[0]["Code"]
            raise Unavailable(f"s3://{self._bucket}/{key} cannot be deleted: {code}.")

    def _read(self, path: str, limit: int) -> Chunk | None:
        try:
            reply = self._call("get_object", path, Range=f"bytes=-{limit}")
        except Rejected as error:
            if error.code == "NoSuchKey":
                return None
            if error.code == "InvalidRange":
                return Chunk(b"", 0)
            raise
        size = reply.get("ContentRange", "").rpartition("/")[2]
        # Of a long log, a node may have sent only the end.
        skipped = int(reply["Metadata"].get("skipped", 0))
        return Chunk(reply["Body"], skipped + int(size or len(reply["Body"])))

    def _without_missing(self, paths: Collection[str]) -> list[str]:
        """Leave out the paths that a few pages of a listing prove to be missing."""
        wanted = sorted(paths)
        if not (budget := len(wanted) // _READS_A_LISTING):
            return wanted
        found: set[str] = set()
        pages = self._listing("", StartAfter=self._prefix + wanted[0][:-1])
        for count, page in enumerate(pages, 1):
            found.update(page)
            if page and (page[-1] >= wanted[-1] or count >= budget):
                return [path for path in wanted if path in found or path > page[-1]]
        return [path for path in wanted if path in found]

    def _listing(self, start: str, **options: str) -> Iterator[list[str]]:
        prefix = self._prefix + start
        for page in self._s3.pages(
            "list_objects_v2", Bucket=self._bucket, Prefix=prefix, **options
        ):
            keys = [item["Key"] for item in page.get("Contents", ())]
            keys += [item["Prefix"] for item in page.get("CommonPrefixes", ())]
            yield [key.removeprefix(self._prefix) for key in keys]

    def _call(self, operation: str, path: str, **parameters: Any) -> Any:
        return self._s3.call(operation, Bucket=self._bucket, Key=self._prefix + path, **parameters)

    def _each(self, action: Callable[[str], T], paths: Collection[str]) -> list[T]:
        if not paths:
            return []
        # The first goes alone: it makes the client, and in an outage the rest is not tried.
        first, *rest = paths
        results = [action(first)]
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            return results + list(pool.map(action, rest))


def _tar(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    # This format holds names as plain bytes, whatever the node's locale is.
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as tar:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(content), 0o700
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
