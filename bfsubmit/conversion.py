"""Our frozen classes to and from plain data, for the configuration and the journal alike."""

import difflib
import functools
import re
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, get_origin

import attrs

from bfsubmit import units
from bfsubmit.errors import ConfigError

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")


def unstructure(value: object) -> Any:
    """Plain data that JSON can hold. Fields at their defaults are left out."""
    return _converter().unstructure(value)


def structure(data: object, cls: type[T], where: str = "") -> T:
    """Build `cls` from plain data, or raise a ConfigError that names the key below `where`."""
    import cattrs

    try:
        return _converter().structure(data, cls)
    except cattrs.BaseValidationError as error:
        problems = cattrs.transform_error(error, path=where, format_exception=_explain)
        parts = (problem.rpartition(" @ ") for problem in problems)
        located = [f"{path.strip('.')}: {text}".removeprefix(": ") for text, _, path in parts]
        raise ConfigError("; ".join(located).rstrip(".") + ".") from None
    except ValueError as error:
        raise ConfigError(f"{where}: {error}.".removeprefix(": ")) from None


def _explain(error: BaseException, _: type | None) -> str:
    import cattrs

    if isinstance(error, cattrs.ForbiddenExtraKeysError):
        known = [field.name for field in attrs.fields(error.cl) if field.init]
        return "; ".join(unknown("key", key, known) for key in sorted(error.extra_fields))
    return "this key is required" if isinstance(error, KeyError) else str(error)


def unknown(kind: str, name: str, known: list[str]) -> str:
    """Names a misspelt word, with the likely intention."""
    lowered = {word.lower(): word for word in known}
    close = difflib.get_close_matches(name.lower(), lowered, n=1)
    hint = f'did you mean "{lowered[close[0]]}"?' if close else f"known: {', '.join(known)}"
    return f'unknown {kind} "{name}" ({hint})'


def pasting_fault(text: str) -> str | None:
    """What copying from a web page has left in a settings file, where it cannot be meant."""
    faults = {
        r"\s*```": "is a code fence: delete it",
        r"""[\w \t."'-]*(?:[:=][ \t]*)?[\xa0\u200b\u202f]""": "has a no-break or zero-width "
        "space: type the line again",
        r"[\w \t.-]*[:=][ \t\[]*[‘’“”„]": 'has curly quotes: type plain "quotes"',  # noqa: RUF001
    }
    for number, line in enumerate(text.splitlines(), 1):
        for pattern, fault in faults.items():
            if re.match(pattern, line):
                return f"line {number} {fault}"
    return None


def _scalar(parse: Callable[[str], object]) -> Callable[[object, object], object]:
    def hook(value: object, _: object) -> object:
        if isinstance(value, list | dict):
            raise ValueError("give a single value")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        try:
            return parse(text)
        except ValueError as error:
            raise ValueError(f'it is "{text}": {error}') from None

    return hook


def _texts(value: object, _: object) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(_converter().structure(item, str) for item in items)


def _is_table(cls: Any) -> bool:
    return attrs.has(cls) or get_origin(cls) is dict


def _table_of(cls: type, converter: "cattrs.Converter") -> Callable[[object, type], object]:
    from cattrs.gen import make_mapping_structure_fn

    # The converter's own method for mappings would register its result in this hook's place.
    mapping = functools.partial(make_mapping_structure_fn, converter=converter)
    generate: Any = converter.gen_structure_attrs_fromdict if attrs.has(cls) else mapping
    # Generated when first needed: most tables are absent from most files.
    build = functools.cache(functools.partial(generate, cls))

    def hook(value: object, _: type) -> object:
        if not isinstance(value, dict):
            raise ValueError("give a table of keys and values")
        return build()(value, cls)

    return hook


@functools.cache
def _converter() -> "cattrs.Converter":
    import cattrs

    converter = cattrs.Converter(omit_if_default=True, forbid_extra_keys=True)
    parsers: dict[Any, Callable[[str], object]] = {
        str: str,
        bool: units.parse_boolean,
        int: units.parse_integer,
        units.Bytes: units.parse_size,
        timedelta: units.parse_duration,
    }
    for cls, parse in parsers.items():
        converter.register_structure_hook(cls, _scalar(parse))
    converter.register_structure_hook_func(lambda cls: cls == tuple[str, ...], _texts)
    converter.register_structure_hook_factory(_is_table, _table_of)
    converter.register_unstructure_hook(units.Bytes, lambda size: f"{size}B")
    converter.register_unstructure_hook(
        timedelta, lambda time: f"{time.total_seconds():f}".rstrip("0").rstrip(".") + "s"
    )
    return converter
