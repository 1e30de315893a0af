"""GASW descriptors, and the call that one makes of a set of values."""

import re
from collections.abc import Sequence

import attrs

from bfsubmit.errors import Refusal
from bfsubmit.workflow.document import MAX_VALUE, Element, by_name, parse
from bfsubmit.workflow.location import Location

MAX_RETRIES = 100
_MAX_NAME = 255
_TOKEN = re.compile(r"\$(dir|na|prefix|options)(\d+)(/?)|%s", re.ASCII)
_REDIRECTIONS = (">", "2>")


@attrs.frozen(kw_only=True)
class Input:
    name: str
    option: str
    base: str | None
    """`None` for a plain string. For a file, the URL that its name is under, or nothing."""
    fixed: str | None


@attrs.frozen(kw_only=True)
class Output:
    name: str
    option: str
    base: str
    template: str
    strip: tuple[str, ...]
    copies: int

    def destination(self, values: Sequence[str], unique: int) -> str:
        def fill(token: re.Match[str]) -> str:
            if not token[1]:
                return str(unique)
            value = Location.of(values[int(token[2]) - 1])
            name = value.name
            for extension in self.strip:
                name = name.removesuffix(extension)
            parts = {"dir": value.folder, "na": name, "prefix": value.prefix}
            part = parts.get(token[1], value.options)
            # With a slash, no folder would become the root, and the root the start of a host.
            return part if token[1] == "dir" and part in ("", "/") else part + token[3]

        filled = Location.of(_under(self.base, _TOKEN.sub(fill, self.template)))
        return str(attrs.evolve(filled, path=re.sub("/+", "/", filled.path).rstrip("/")))


@attrs.frozen(kw_only=True)
class Call:
    """One run of the executable. Files go by their base names in the job's folder."""

    argv: tuple[str, ...]
    redirections: dict[str, str]
    downloads: dict[str, str]
    """The location for each base name."""
    uploads: tuple[tuple[str, str, int], ...]
    """Base name, location and number of copies, for each output in order."""


@attrs.frozen(kw_only=True)
class Descriptor:
    name: str
    location: str
    arguments: tuple[Input | Output, ...]
    """In document order, which is that of the command line."""
    sandbox: tuple[str, ...]
    requirements: tuple[str, ...]
    retry_count: int | None

    @property
    def inputs(self) -> list[Input]:
        return [argument for argument in self.arguments if isinstance(argument, Input)]

    @property
    def outputs(self) -> list[Output]:
        return [argument for argument in self.arguments if isinstance(argument, Output)]

    def call(self, values: Sequence[str], unique: int = 0) -> Call:
        """`values` has one text for each input, and `unique` is what `%s` stands for."""
        argv, redirections, uploads = [f"./{self.name}"], {}, []
        files = {self.name: self.location}

        def place(location: str, *, output: bool = False) -> str:
            name = _base_name(location)
            if name in files and (output or files[name] != location or name in written):
                raise Refusal(
                    f'"{files[name]}" and "{location}" would both be "{name}" in the job\'s '
                    "folder: rename one."
                )
            files[name] = location
            return name

        written: set[str] = set()
        for location in self.sandbox:
            place(location)
        remaining = iter(values)
        for argument in self.arguments:
            if isinstance(argument, Output):
                location = argument.destination(values, unique)
                written.add(word := place(location, output=True))
                uploads.append((word, location, argument.copies))
            elif argument.base is None:
                word = next(remaining)
            else:
                word = place(_under(argument.base, next(remaining)))
            if argument.option in _REDIRECTIONS and isinstance(argument, Output):
                redirections[argument.option] = word
            elif re.fullmatch(r"(no\d*)?", argument.option):
                argv.append(word)
            elif not argument.option.startswith("invisible"):
                argv += [argument.option, word]
        return Call(
            argv=tuple(argv),
            redirections=redirections,
            downloads={name: where for name, where in files.items() if name not in written},
            uploads=tuple(uploads),
        )


def read_descriptor(content: bytes, file: str) -> Descriptor:
    root = parse(content, file, "description")
    root.only(["executable"])
    executable = root.one("executable")
    executable.only(["access", "value", "retrycount", "requirement", "input", "output", "sandbox"])
    if not _is_name(name := executable["name"]):
        executable.refuse(f'the executable is called "{name}": give a file name with no folder')
    count = len(by_name(executable.all("input")))
    by_name(executable.all("output"))
    retries = executable.optional("retrycount")
    return Descriptor(
        name=name,
        location=_file(executable),
        arguments=tuple(
            _input(element) if element.tag == "input" else _output(element, count)
            for element in executable.all("input", "output")
        ),
        sandbox=tuple(map(_file, executable.all("sandbox"))),
        requirements=tuple(filter(None, (r.get("value") for r in executable.all("requirement")))),
        retry_count=retries.count("value", MAX_RETRIES) if retries else None,
    )


def _input(element: Element) -> Input:
    element.only(["access", "value"])
    fixed = element.optional("value")
    return Input(
        name=element["name"],
        option=element.get("option"),
        base=_base(element) if element.all("access") else None,
        fixed=fixed["value"] if fixed else None,
    )


def _output(element: Element, inputs: int) -> Output:
    element.only(["access", "template"])
    source = element.one("template")
    template, _, copies = source["value"].partition("$rep-")
    if not re.fullmatch(r"([1-9]\d?)?", copies):
        source.refuse("$rep- needs a number of copies, at the end of the template")
    for token in _TOKEN.finditer(template):
        if token[1] and not 1 <= int(token[2]) <= inputs:
            source.refuse(f"${token[1]}{token[2]} names no input: they count from 1 to {inputs}")
    if stray := re.search(r"\$\w*", _TOKEN.sub("", template)):
        source.refuse(f"{stray[0]} is none of $dirN, $naN, $prefixN, $optionsN and $rep-K")
    extensions = (word.strip().lstrip(".") for word in source.get("strip-extensions").split(","))
    return Output(
        name=element["name"],
        option=element.get("option"),
        base=_base(element),
        template=template,
        strip=tuple(sorted((f".{word}" for word in extensions if word), key=len, reverse=True)),
        copies=int(copies or 1),
    )


def _file(element: Element) -> str:
    return _under(_base(element), element.one("value")["value"])


def _base(element: Element) -> str:
    if not (access := element.optional("access")):
        return ""
    if access["type"].upper() not in ("LFN", "URI", "URL"):
        access.refuse(f'the access type is "{access["type"]}": give LFN, URI or URL')
    access.only(["path"])
    path = access.optional("path")
    return path["value"] if path else ""


def _under(base: str, value: str) -> str:
    if not base or Location.of(value).prefix:
        return value
    return f"{base.rstrip('/')}/{value.lstrip('/')}"


def _base_name(location: str) -> str:
    if len(location) > MAX_VALUE or not location.isprintable():
        raise Refusal(f"{location[:80]!r} is too long for a file, or holds a control character.")
    if not _is_name(name := Location.of(location).name):
        raise Refusal(f'"{location}" must end in a file name of 1 to {_MAX_NAME} bytes.')
    return name


def _is_name(name: str) -> bool:
    return name not in ("", ".", "..") and "/" not in name and len(name.encode()) <= _MAX_NAME
