"""Reads and saves on any endpoint, within the server's limits."""

import functools
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from bfsubmit.bfabric.credentials import Credentials, load_credentials
from bfsubmit.bfabric.entities import Entity, ExternalJob, Workunit
from bfsubmit.bfabric.errors import Rejected, Silence
from bfsubmit.clock import Clock
from bfsubmit.errors import BfsubmitError, ConfigError, Unavailable
from bfsubmit.masking import mask
from bfsubmit.slicing import sliced

if TYPE_CHECKING:
    from lxml.etree import _Element

    from bfsubmit.bfabric.soap import Soap

QUERY_LIMIT = 100
"""The server's limit on the values in a query."""
BATCH = 250
"""The most items of a save. The server sets no limit, but takes them one by one."""

Item = Mapping[str, Any]

_EMBEDDED = {
    "application": "application",
    "applicationexecutable": "executable",
    "workunitexecutable": "executable",
    "parameter": "parameter",
}


class Client:
    """A connection to one B-Fabric. `timeout` is in seconds, for each request.

    Every method raises `Unavailable` if the server cannot be asked, and another `BfsubmitError`
    if it says no. In a hook, let `Unavailable` pass: the hook is then called again later.
    """

    def __init__(
        self, credentials: Credentials, *, timeout: float = 120, clock: Clock | None = None
    ) -> None:
        self.credentials = credentials
        self._timeout = timeout
        self._clock = clock or Clock()
        self._batch = BATCH
        self._reload: Callable[[], Credentials] | None = None

    @classmethod
    def connect(cls, environment: str | None = None) -> Self:
        """With the credentials of one of bfabricPy's environments. Sends nothing yet."""
        client = cls(load_credentials(environment))
        client._reload = functools.partial(load_credentials, client.credentials.environment)
        return client

    def read(self, endpoint: str, /, **query: Any) -> list[Entity]:
        """Every match, by ascending id. A list means "any of these": an empty one finds none."""
        found: dict[int, Entity] = {}
        for part in _split(query):
            found |= {entity.id: entity for entity in self._pages(endpoint, part)}
        return [found[entity_id] for entity_id in sorted(found)]

    def save(self, endpoint: str, /, **fields: Any) -> Entity:
        """Update the entity with this `id`, or create one. `bytes` are sent as base64."""
        (saved,) = self.save_all(endpoint, [fields])
        return saved

    def save_all(self, endpoint: str, items: Sequence[Item]) -> list[Entity]:
        """Save in batches. The first refused item raises, but the others are saved all the same."""
        saved = []
        for result in self.try_save(endpoint, items):
            if isinstance(result, Rejected):
                raise result
            saved.append(result)
        return saved

    def try_save(self, endpoint: str, items: Sequence[Item]) -> list[Entity | Rejected]:
        """Save in batches, and give each item's own result."""
        results: list[Entity | Rejected] = []
        while batch := items[len(results) : len(results) + self._batch]:
            if not all(str(item.get("id", 1)).isdecimal() for item in batch):
                raise BfsubmitError(
                    f"{endpoint}: an id must be a number, or B-Fabric makes a new one."
                )
            entities = self._save_batch(endpoint, batch)
            if len(entities) != len(batch):
                raise Unavailable(f"B-Fabric answered {len(entities)} of {len(batch)} saves.")
            results += [_rejection(endpoint, entity) or entity for entity in entities]
        return results

    def jobs(self, **query: Any) -> dict[int, ExternalJob]:
        """External jobs by id. B-Fabric notes a read that finds exactly one in that job's log."""
        return {entity.id: ExternalJob.of(entity) for entity in self.read("externaljob", **query)}

    def jobs_of(self, workunit_ids: Collection[int]) -> dict[int, ExternalJob]:
        return self.jobs(cliententityclass="Workunit", cliententityid=list(workunit_ids))

    def workunit(self, workunit_id: int) -> Workunit | None:
        """The workunit with its application, executables and parameters."""
        for entity in self.read("workunit", id=workunit_id, fulldetails=True):
            for field, endpoint in _EMBEDDED.items():
                bare = [reference.id for reference in entity.many(field) if reference.is_bare]
                entity.embed(field, self.read(endpoint, id=bare))
            return Workunit.of(entity)
        return None

    def outlines(self, workunit_ids: Collection[int]) -> dict[int, Workunit]:
        """Workunits by id, with no more than the ids of what they refer to."""
        return {e.id: Workunit.of(e) for e in self.read("workunit", id=list(workunit_ids))}

    def close(self) -> None:
        """Drop the connection. The next call opens a new one."""
        if "soap" in self.__dict__:
            self.soap.close()

    @functools.cached_property
    def soap(self) -> "Soap":
        import platformdirs

        from bfsubmit.bfabric.soap import Soap

        cache = platformdirs.user_cache_path("bfsubmit")
        return Soap(self.credentials, cache, self._timeout, self._clock)

    def _call(self, endpoint: str, operation: str, fields: Item, *, repeatable: bool) -> "_Element":
        try:
            return self.soap.call(endpoint, operation, fields, repeatable=repeatable)
        except ConfigError:
            # The password may have been changed since this process began.
            fresh = self._reload() if self._reload else self.credentials
            if fresh == self.credentials or fresh.instance != self.credentials.instance:
                raise
        self.close()
        self.credentials = fresh
        del self.soap
        return self.soap.call(endpoint, operation, fields, repeatable=repeatable)

    def _save_batch(self, endpoint: str, batch: Sequence[Item]) -> list[Entity]:
        """A batch that is too large for the timeout would be too large on every try."""
        # A create whose reply was lost must be looked up, not sent again.
        repeatable, began = all("id" in item for item in batch), time.monotonic()
        try:
            reply = self._call(endpoint, "save", {endpoint: batch}, repeatable=repeatable)
        except Silence:
            self._batch = max(len(batch) // 2, 1)
            raise
        if len(batch) == self._batch and time.monotonic() - began < self._timeout / 4:
            self._batch = min(2 * self._batch, BATCH)
        return Entity(reply).many(endpoint)

    def _pages(self, endpoint: str, query: Item) -> Iterator[Entity]:
        page = pages = 1
        while page <= pages:
            fields = {"query": query, "page": page}
            reply = Entity(self._call(endpoint, "read", fields, repeatable=True))
            entities = reply.many(endpoint)
            for entity in entities:
                if rejection := _rejection(endpoint, entity):
                    raise rejection
            # A read that fails on the server can count a row and not send it.
            if reply.get("entitiesonpage") != str(len(entities)):
                raise Unavailable(f"B-Fabric's reply lacks some of its {endpoint} records.")
            yield from entities
            page, pages = page + 1, int(reply.get("numberofpages") or 0)


def _rejection(endpoint: str, entity: Entity) -> Rejected | None:
    report = entity.get("errorreport")
    return None if report is None else Rejected(mask(f"B-Fabric refuses the {endpoint}: {report}"))


def _split(query: Item) -> Iterator[Item]:
    """Queries within the server's limit that together find the same."""
    lists = {k: list(v) for k, v in query.items() if isinstance(v, list | tuple | set | frozenset)}
    if not all(lists.values()):
        return
    excess = len(query) - len(lists) + sum(map(len, lists.values())) - QUERY_LIMIT
    if excess <= 0 or not lists:
        yield query
        return
    name = max(lists, key=lambda key: len(lists[key]))
    size = max(len(lists[name]) - excess, min(len(lists[name]), QUERY_LIMIT) // 2, 1)
    for some in sliced(lists[name], size):
        yield from _split({**query, name: some})
