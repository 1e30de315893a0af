"""A host as people name it to `ssh`."""

import re
from typing import Self

import attrs

_FORM = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@\\-]*)@)?"
    r"(?:(?:(?P<name>\w[\w.+-]*)|\[(?P<enclosed>[\w:][\w.:%-]*)\])(?::(?P<port>[0-9]{1,5}))?"
    r"|(?P<ipv6>[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]+))/?"
)


@attrs.frozen
class Address:
    """What is not given here comes from the SSH configuration."""

    name: str
    user: str | None = None
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _FORM.fullmatch(text.strip())
        if not found or not 0 < int(found["port"] or 22) < 65536:
            raise ValueError(f'"{text}" is no SSH host: give NAME, USER@NAME or USER@NAME:PORT')
        port = int(found["port"]) if found["port"] else None
        return cls(found["name"] or found["enclosed"] or found["ipv6"], found["user"], port)

    @property
    def machine(self) -> str:
        """The same for every account on the host."""
        return self.name.lower() + ("" if self.port in (None, 22) else f":{self.port}")

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return (
            (f"{self.user}@" if self.user else "") + name + (f":{self.port}" if self.port else "")
        )
