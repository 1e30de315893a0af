"""The fields of one item of a save, read as the server reads them."""

import base64
import binascii
import re
from collections.abc import Collection

from lxml import etree

from bfsubmit.testing.server import schema
from bfsubmit.testing.server.database import Database, Record


class Report(Exception):
    """Becomes an `errorreport`."""


class Item:
    """Each reader gives `None` for a field that was not sent, or that the schema lacks."""

    def __init__(self, database: Database, endpoint: str, element: etree._Element) -> None:
        self.database = database
        self.endpoint = endpoint
        self._element = element

    def __contains__(self, name: str) -> bool:
        return self.raw(name) is not None

    def raw(self, name: str) -> str | None:
        return (
            self._element.findtext(name) if name in schema.fields(self.endpoint, "Save") else None
        )

    def all(self, name: str) -> list[etree._Element]:
        return self._element.findall(name)

    def existing(self) -> Record | None:
        """An id that is empty, not a number or an attribute makes the item a create."""
        text = (self.raw("id") or "").strip()
        return self._look_up(self.endpoint, int(text)) if re.fullmatch(r"-?\d+", text) else None

    def text(self, name: str, longest: int = 256, *, required: bool = False) -> str | None:
        text = re.sub(r" +", " ", re.sub(r"[\x00-\x1f\x7f]", "", self.raw(name) or "")).strip()
        if len(text.encode("utf-16-le")) > 2 * longest:
            raise Report(f"{name} size must be between 0 and {longest}")
        if required and not text:
            raise Report(f"{name} must not be blank")
        return text or None

    def boolean(self, name: str) -> bool | None:
        if (text := self.raw(name)) is None:
            return None
        if text.strip().lower() not in ("true", "t", "yes", "false", "f", "no"):
            raise Report(f"{name} {text} is not boolean value (true or false)!")
        return text.strip().lower() in ("true", "t", "yes")

    def choice(self, name: str, choices: Collection[str], *, required: bool = False) -> str | None:
        if not (text := (self.raw(name) or "").strip()):
            if required or name in self:
                raise Report(f"No value specified for {name}!")
            return None
        if text.upper() not in choices:
            raise Report(f"Invalid {name}: {text}. Valid values: {', '.join(choices)}!")
        return text.upper()

    def number(self, name: str) -> int:
        if not (text := (self.raw(name) or "").strip()):
            raise Report(f"No value specified for {name}!")
        if not re.fullmatch(r"-?\d+", text):
            raise Report(f"{name} {text} is not a long (numeric) value!")
        if int(text) <= 0:
            raise Report(f"{name} {text} is non-positive!")
        return int(text)

    def linked(self, name: str, table: str) -> Record:
        return self._look_up(table, self.number(name))

    def content(self) -> bytes | None:
        try:
            return base64.b64decode(text) if (text := (self.raw("base64") or "").strip()) else None
        except binascii.Error:
            raise Report("base64 is not valid!") from None

    def _look_up(self, table: str, number: int) -> Record:
        if (record := self.database.tables[table].get(number)) is None:
            raise Report(f"There is no {table} with id {number}!")
        return record
