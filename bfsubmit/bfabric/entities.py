"""What B-Fabric's replies hold: any entity as it came, and typed views of those we work with."""

import base64
import binascii
import hashlib
from typing import TYPE_CHECKING, Any, Self

import attrs

from bfsubmit.errors import Refusal
from bfsubmit.units import format_size

if TYPE_CHECKING:
    from lxml.etree import _Element

MAX_EXECUTABLE = 64 * 2**20


@attrs.frozen
class Entity:
    """A record of any endpoint. `entity["status"]` is a field's text; `one` follows a reference."""

    _element: "_Element" = attrs.field(repr=lambda element: f"{element.tag} {element.get('id')}")

    @property
    def id(self) -> int:
        return int(self._element.get("id", 0))

    @property
    def is_bare(self) -> bool:
        """It is only a reference: the rest must be read by its id."""
        return not len(self._element)

    def __getitem__(self, field: str) -> str:
        if (text := self.get(field)) is None:
            raise KeyError(field)
        return text

    def get(self, field: str) -> str | None:
        return self._element.findtext(field)

    def texts(self, field: str) -> list[str]:
        return [child.text or "" for child in self._element.iterchildren(field)]

    def one(self, field: str) -> "Entity | None":
        return next(iter(self.many(field)), None)

    def many(self, field: str) -> list["Entity"]:
        return [Entity(child) for child in self._element.iterchildren(field)]

    def embed(self, field: str, records: "list[Entity]") -> None:
        """Fill the bare references in `field` from these records."""
        by_id = {record.id: record._element for record in records}
        for reference in self.many(field):
            if reference.is_bare and reference.id in by_id:
                reference._element.extend(by_id[reference.id])

    def id_of(self, field: str) -> int | None:
        return found.id if (found := self.one(field)) is not None else None


@attrs.frozen(kw_only=True)
class ExternalJob:
    id: int
    action: str
    status: str
    executable_id: int | None
    client_class: str
    client_id: int

    @classmethod
    def of(cls, entity: Entity) -> Self:
        return cls(
            id=entity.id,
            action=entity.get("action") or "",
            status=(entity.get("status") or "").lower(),
            executable_id=entity.id_of("executable"),
            client_class=entity.get("cliententityclassname") or "",
            client_id=int(entity.get("cliententityid") or 0),
        )


@attrs.frozen(kw_only=True)
class Executable:
    """A file that B-Fabric stores, or a program that it knows by its path."""

    id: int
    name: str = ""
    context: str = ""
    program: str | None = None
    checksum: str = ""
    encoded: str | None = attrs.field(default=None, repr=False)

    @classmethod
    def of(cls, entity: Entity) -> Self:
        return cls(
            id=entity.id,
            name=entity.get("name") or "",
            context=(entity.get("context") or "").upper(),
            program=entity.get("program") or None,
            checksum=entity.get("filechecksum") or "",
            encoded=entity.get("base64"),
        )

    @property
    def key(self) -> str:
        """A job with this key reports to this executable's external jobs."""
        return f"executable-{self.id}"

    @property
    def content(self) -> bytes:
        """The file, verified. Raises `Refusal` if it is unreadable, damaged or too large."""
        if self.encoded is None:
            raise Refusal("B-Fabric cannot read its file. Upload it again.")
        if len(self.encoded) // 4 * 3 > MAX_EXECUTABLE + 2:
            raise Refusal(f"its file is over the limit of {format_size(MAX_EXECUTABLE)}.")
        try:
            content = base64.b64decode(self.encoded)
        except binascii.Error:
            raise Refusal("B-Fabric sent a file that is not base64.") from None
        digest = hashlib.md5(content, usedforsecurity=False).hexdigest()
        if self.checksum and self.checksum.lower() != digest:
            raise Refusal("its file does not match its checksum. Upload it again.")
        return content


@attrs.frozen(kw_only=True)
class Application:
    id: int
    name: str = ""
    program: str | None = None
    """The `program` of the application's executable."""


@attrs.frozen(kw_only=True)
class Container:
    """The project or order that a workunit belongs to."""

    id: int


@attrs.frozen(kw_only=True)
class Workunit:
    """One use of an application."""

    id: int
    name: str = ""
    created_by: str = ""
    application: Application
    container: Container
    submitter_executable_id: int | None = None
    executables: tuple[Executable, ...] = ()
    """Empty in the hooks that are called after the jobs were built."""
    parameters: dict[str, Any] = attrs.field(factory=dict)
    """The checked SUBMITTER parameters by their declared keys, defaults included."""
    raw_parameters: tuple[tuple[str, str], ...] = ()
    """The SUBMITTER parameters as some user typed them. Never trust these."""
    status: str = ""
    """When it was read."""
    archiving: str | None = None
    progress: str = ""

    @classmethod
    def of(cls, entity: Entity) -> Self:
        """From a record with or without `fulldetails`. What is a bare reference has only its id."""
        application, tool = entity.one("application"), entity.one("applicationexecutable")
        return cls(
            id=entity.id,
            name=entity.get("name") or "",
            created_by=entity.get("createdby") or "",
            application=Application(
                id=entity.id_of("application") or 0,
                name=(application and application.get("name")) or "",
                program=(tool and tool.get("program")) or None,
            ),
            container=Container(id=entity.id_of("container") or 0),
            submitter_executable_id=entity.id_of("submitterexecutable"),
            executables=tuple(map(Executable.of, entity.many("workunitexecutable"))),
            raw_parameters=tuple(
                (parameter.get("key") or "", parameter.get("value") or "")
                for parameter in entity.many("parameter")
                if (parameter.get("context") or "").upper() == "SUBMITTER"
            ),
            status=(entity.get("status") or "").upper(),
            archiving=entity.get("archiving"),
            progress=entity.get("progress") or "",
        )
