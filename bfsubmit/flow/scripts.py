"""Scripts as people save them."""

import codecs

from bfsubmit.errors import Refusal

_ELF = b"\x7fELF"


def mend(content: bytes) -> bytes:
    """Undo what editors do to a script. A binary, or a script with a binary payload, is kept."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", "replace").encode()
    if b"\0" in content:
        return content
    content = content.removeprefix(codecs.BOM_UTF8)
    content = content.replace(b"\r\n" if b"\n" in content else b"\r", b"\n")
    return content.lstrip() if content.lstrip().startswith(b"#!") else content


def interpreter_for(name: str, content: bytes, site_default: tuple[str, ...]) -> tuple[str, ...]:
    """What must be put in front of the file for it to run."""
    if content.startswith((b"#!", _ELF)):
        return ()
    if not content.strip():
        raise Refusal(f"{name} is empty.")
    if not site_default:
        # A shell would run it, though it may be a YAML document full of users' values.
        raise Refusal(f'{name} has no "#!" line. Add one, or have [job] interpreter set.')
    return site_default
