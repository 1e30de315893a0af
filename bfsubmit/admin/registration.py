"""A stub and its form as an executable in B-Fabric."""

import base64
import contextlib
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Self

import attrs
from lxml import etree

from bfsubmit.admin import stub
from bfsubmit.admin.form import Field, form_of
from bfsubmit.admin.places import executors_of
from bfsubmit.admin.stub import Stub
from bfsubmit.bfabric.client import Client
from bfsubmit.bfabric.entities import Entity, Executable
from bfsubmit.errors import ConfigError, Refusal
from bfsubmit.parameters import as_text
from bfsubmit.submitter import Submitter

MASTER_NAME = "bfsubmit-master"


def _as_uploaded(name: str) -> str:
    if not 0 < len(name.strip()) <= 256:
        raise ConfigError("Give the executable a name of 1 to 256 characters.")
    return re.sub(r"[^A-Za-z0-9.-]", "_", " ".join(name.split()))


@attrs.frozen(kw_only=True)
class Stored:
    """An executable that B-Fabric has."""

    id: int
    name: str
    content: bytes
    master_id: int | None
    usable: bool

    @classmethod
    def of(cls, entity: Entity) -> Self:
        executable, content = Executable.of(entity), b""
        # An upload would overwrite the file that `program` names, so such a one is never ours.
        with contextlib.suppress(Refusal):
            content = b"" if executable.program else executable.content
        return cls(
            id=entity.id,
            name=executable.name,
            content=content,
            master_id=entity.id_of("masterexecutable"),
            usable="false" not in (entity.get("enabled"), entity.get("valid")),
        )

    @property
    def subject(self) -> str | None:
        return stub.subject_of(self.content)


def stored(client: Client, context: str) -> list[Stored]:
    return [Stored.of(entity) for entity in client.read("executable", context=context)]


def our_master(client: Client) -> Stored | None:
    return next((m for m in reversed(stored(client, "MASTER")) if m.subject and m.usable), None)


@attrs.frozen(kw_only=True)
class Uploaded:
    id: int
    new: bool
    changed: frozenset[str]
    """The fields that were sent."""
    has_master: bool


@attrs.frozen(kw_only=True)
class Registration:
    name: str = attrs.field(converter=_as_uploaded)
    context: str
    stub: Stub
    form: tuple[Field, ...] = ()

    @classmethod
    def of(
        cls,
        submitter: Submitter,
        file: Path | None,
        *,
        name: str | None = None,
        master: bool = False,
        variables: Collection[str] = (),
    ) -> Self:
        """For the submitter whose program is `file`, or for the master."""
        executors = [] if master else executors_of(submitter).values()
        needed = [n for e in executors for n in getattr(e, "variables", ()) if stub.is_lasting(n)]
        pinned = Stub.here(
            file,
            submitter.config_file,
            submitter.client.credentials,
            master=master,
            variables=[*needed, *variables],
        )
        if master:
            return cls(name=name or MASTER_NAME, context="MASTER", stub=pinned)
        name = name or (submitter.site().name if file else "bfsubmit")
        return cls(name=name, context="SUBMITTER", stub=pinned, form=form_of(submitter.parameters))

    def changes(self, client: Client, old: Stored | None) -> dict[str, Any]:
        """The fields in which B-Fabric's executable differs from this."""
        fields = self._item()
        if old is None:
            return fields
        changes = {} if old.content == self.stub.content else {"base64": fields["base64"]}
        parameters = client.read("parameter", executableid=old.id) if self.form else []
        if set(map(Field.stored, parameters)) != set(self.form):
            changes["parameter"] = fields["parameter"]
        return changes

    def upload(self, client: Client, *, replace: bool = False) -> Uploaded:
        """Create the executable, or bring the one of this name up to date."""
        old = self._predecessor(stored(client, self.context), replace=replace)
        fields = self.changes(client, old)
        master_id = old and old.master_id
        if self.context == "SUBMITTER" and not master_id and (master := our_master(client)):
            master_id = fields["masterexecutableid"] = master.id
        if old and "parameter" in fields:
            # The server adds the new parameters before it drops the old, and keys must be unique.
            # A list of one parameter with no content drops them all.
            client.save("executable", id=old.id, parameter=[{"context": self.context}])
        if old and not fields:
            executable_id = old.id
        else:
            executable_id = client.save("executable", **fields, **{"id": old.id} if old else {}).id
        return Uploaded(
            id=executable_id, new=not old, changed=frozenset(fields), has_master=bool(master_id)
        )

    def xml(self, master_id: int | None = None) -> bytes:
        """The file that the web form for a new executable takes."""
        fields = self._item() | ({"masterexecutableid": master_id} if master_id else {})
        fields["base64"] = base64.b64encode(self.stub.content).decode()
        root = _element("executable", fields)
        return etree.tostring(root, encoding="UTF-8", xml_declaration=True, pretty_print=True)

    def _item(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": "Written by bfsubmit register. Run that again to change it.",
            "base64": self.stub.content,
            "context": self.context,
            "parameter": [field.item for field in self.form],
        }

    def _predecessor(self, candidates: list[Stored], *, replace: bool) -> Stored | None:
        named = [old for old in candidates if old.name == self.name]
        for old in named:
            if old.subject == self.stub.subject:
                return old
        for old in named:
            if old.subject and replace:
                return old
            if old.subject:
                raise ConfigError(
                    f'Executable {old.id}, "{old.name}", runs {old.subject}. Give --replace to '
                    f"have it run {self.stub.subject}, or --name NAME to register a second one."
                )
        if named:
            raise ConfigError(
                f'Executable {named[0].id} is called "{self.name}" too, and was not written by '
                "register or cannot be read. Give another name with --name NAME."
            )
        return None


def adopt_submitters(client: Client, master_id: int) -> list[Stored]:
    """Give this master to the registered submitters that name none."""
    orphans = [old for old in stored(client, "SUBMITTER") if old.subject and not old.master_id]
    client.save_all("executable", [{"id": o.id, "masterexecutableid": master_id} for o in orphans])
    return orphans


def _element(tag: str, value: Any) -> etree._Element:
    element = etree.Element(tag)
    if isinstance(value, Mapping):
        for name, field in value.items():
            members = field if isinstance(field, list | tuple) else [field]
            element.extend([_element(name, member) for member in members])
    else:
        element.text = as_text(value)
    return element
