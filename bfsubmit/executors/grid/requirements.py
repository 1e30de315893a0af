"""Checks a job's requirements, which may come from a user, before they enter a description.

Each must be one whole expression or setting. Anything more could name other files for the
input sandbox, and so send them to the grid.
"""

import re

from bfsubmit.errors import Refusal

MAX_LENGTH = 10_000

_TOKEN = re.compile(
    r"""(?P<call>[A-Za-z_]\w*\ *\()
    |(?P<operator>=\?=|=!=|[=!<>]=|&&|\|\||[<>*/%]|(?i:is|isnt)\b)
    |(?P<operand>"(?:\\["\\]|[ !\#-\[\]-~])*"
        |(?:[1-9]\d{0,17}|0)(?:\.\d+)?(?![\w.])
        |(?i:true|false|undefined|error)\b
        |(?!(?:\w+\.)*(?i:true|false|undefined|error|is|isnt)\b)[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*)
    |(?P<sign>[-+])
    |(?P<mark>[^ ])""",
    re.VERBOSE | re.ASCII,
)
_RESERVED = ("true", "false", "undefined", "error", "is", "isnt")
_CLASSAD_EXAMPLE = "write a ClassAd expression, such as other.GlueCEPolicyMaxCPUTime > 60"

_DIRAC_NAMES = ("Site", "BannedSites", "Tags", "Platform", "CPUTime", "Priority", "JobGroup")
_DIRAC_TEXT = r'"[\w./:-]+"'
_DIRAC_VALUE = rf"\d{{1,18}}|{_DIRAC_TEXT}|\{{ *{_DIRAC_TEXT}(?: *, *{_DIRAC_TEXT})* *\}}"

_XRSL_NAMES = (
    *("queue", "runtimeenvironment", "memory", "disk", "walltime", "cputime", "count"),
    *("countpernode", "exclusiveexecution", "architecture", "opsys", "nodeaccess", "priority"),
)
_XRSL_CLAUSE = r'\( *(\w+) *(!=|[<>]?=|[<>]) *("[\w ./:+-]+"|[\w./:-]+) *\) *'


def classad_expression(requirement: str) -> str:
    """The expression on one line. Raises `Refusal` unless it is well formed."""
    text = _line(requirement).removesuffix(";")
    closers: list[str] = []
    wants_value, previous = True, ""
    for token in _TOKEN.finditer(text):
        kind, word = token.lastgroup, token[0]
        if wants_value and kind == "call" and word.rstrip(" (").lower() not in _RESERVED:
            closers.append(",)")
        elif wants_value and word in ("(", "{"):
            closers.append(",}" if word == "{" else ")")
        elif wants_value and kind == "operand":
            wants_value = False
        elif wants_value and (kind == "sign" or word == "!"):
            pass
        elif not wants_value and (kind in ("operator", "sign") or word == "?"):
            closers += [":"] if word == "?" else []
            wants_value = True
        elif closers and kind == "mark" and word in closers[-1]:
            empty = word != "," and closers[-1][0] == "," and previous[-1] in "({"
            if wants_value and not empty:
                raise _wrong(text, f'has no value before "{word}"', _CLASSAD_EXAMPLE)
            wants_value = word in ",:"
            if word != ",":
                closers.pop()
        else:
            fault = f"cannot be read from character {token.start() + 1} on"
            raise _wrong(text, fault, _CLASSAD_EXAMPLE)
        previous = word
    if wants_value or closers:
        raise _wrong(text, "is not complete", _CLASSAD_EXAMPLE)
    return text


def dirac_settings(requirement: str) -> dict[str, str]:
    """From `Site = "LCG.CERN.ch"; Tags = {"GPU"}`. DIRAC's reader knows no escapes."""
    text, settings = _line(requirement), {}
    names = {name.lower(): name for name in _DIRAC_NAMES}
    for part in filter(None, map(str.strip, text.split(";"))):
        found = re.fullmatch(rf"(\w+) *= *({_DIRAC_VALUE})", part, re.ASCII)
        if not found or found[1].lower() not in names:
            remedy = f'set any of {", ".join(_DIRAC_NAMES)}, as in Site = "LCG.CERN.ch"'
            raise _wrong(text, "means nothing to DIRAC, which has no expressions", remedy)
        settings[names[found[1].lower()]] = found[2]
    return settings


def xrsl_clauses(requirement: str) -> list[tuple[str, str, str]]:
    """The attribute, operator and value of each clause in `(queue="a")(disk>=100)`."""
    text = _line(requirement).removeprefix("&").lstrip()
    found = re.findall(_XRSL_CLAUSE, text, re.ASCII)
    clauses = [(name.lower().replace("_", ""), operator, value) for name, operator, value in found]
    whole = re.fullmatch(f"(?:{_XRSL_CLAUSE})+", text, re.ASCII)
    if not whole or any(name not in _XRSL_NAMES for name, _, _ in clauses):
        remedy = f'write xRSL clauses on {", ".join(_XRSL_NAMES)}, such as (queue="short")'
        raise _wrong(text, "means nothing to ARC", remedy)
    return clauses


def _line(requirement: str) -> str:
    if len(requirement) > MAX_LENGTH:
        raise Refusal(f"A requirement is longer than {MAX_LENGTH} characters, which is the limit.")
    return re.sub(r"[\t\r\n]", " ", requirement).strip()


def _wrong(text: str, fault: str, remedy: str) -> Refusal:
    return Refusal(f"The requirement {text[:200]!r} {fault}: {remedy}.")
