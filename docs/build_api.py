"""Writes the API reference from the docstrings of the public names.

python docs/build_api.py [FILE]
"""

import ast
import functools
import importlib
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import attrs

from bfsubmit.execution.registry import BUILT_IN

MODULES = ("bfsubmit", "bfsubmit.executors", "bfsubmit.executors.drmaa", "bfsubmit.testing")
HEAD = """\
# API reference

`python docs/build_api.py` writes this page from the docstrings.
"""
Definition = ast.ClassDef | ast.FunctionDef | ast.Assign | ast.AnnAssign


def reference() -> str:
    modules = [importlib.import_module(name) for name in MODULES]
    executors = {place.partition(":")[2] for place in BUILT_IN.values()}
    names = {module: [n for n in module.__all__ if n not in executors] for module in modules}
    public: dict[str, object] = {name: m for m in reversed(modules) for name in names[m]}
    parts = [HEAD, "| Module | Names |\n|---|---|"]
    for module in modules:
        parts[-1] += f"\n| `{module.__name__}` | {', '.join(map(link, names[module]))} |"
    for module in modules:
        parts += [f"## `{module.__name__}`", inspect.getdoc(module) or ""]
        if others := [f"`{name}`" for name in module.__all__ if name not in public]:
            parts += [f"See [the executors' pages](executors/README.md) for {', '.join(others)}."]
        for name in (name for name in names[module] if public[name] is module):
            parts += [f"### `{name}`", *describe(module.__name__, name, public)]
    return "\n\n".join(part.strip("\n") for part in parts if part) + "\n"


def link(name: str) -> str:
    return f"[`{name}`](#{name.lower()})"


def describe(module: str, name: str, public: dict[str, object]) -> Iterator[str]:
    value = getattr(sys.modules[module], name)
    if inspect.isclass(value):
        yield from describe_class(value, public)
        return
    node, text = definition(module, name)
    yield f"```python\n{declaration(node)}\n```"
    yield text


def describe_class(cls: type, public: dict[str, object]) -> Iterator[str]:
    """A class has its own members, and those of the bases that have no entry."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("bfsubmit.")]
    parent = next((base for base in ours[1:] if base.__name__ in public), None)
    members: dict[str, tuple[Definition, str]] = {}
    for base in reversed([base for base in ours if not (parent and issubclass(parent, base))]):
        for name, (node, text) in definitions(class_node(base).body).items():
            members[name] = node, text or members.get(name, (None, ""))[1]
    yield ast.get_docstring(class_node(cls)) or ""
    if parent:
        yield f"A subclass of {link(parent.__name__)}."
    if constructor := members.get("__init__"):
        yield f"```python\n{declaration(constructor[0]).replace('__init__', cls.__name__)}\n```"
    fields = attrs.fields_dict(cls) if attrs.has(cls) else {}
    attributes, methods = [], []
    for name, (node, text) in members.items():
        # An override that says nothing new is no part of the interface.
        if name.startswith("_") or (not text and hasattr(parent, name) and name not in fields):
            continue
        if isinstance(node, ast.FunctionDef) and not decorated(node, "property"):
            methods.append(method(node, text))
        else:
            attributes.append(attribute(name, node, text, is_field=name in fields))
    yield "\n".join([*attributes, *methods])


def attribute(name: str, node: Definition, text: str, *, is_field: bool) -> str:
    if isinstance(node, ast.FunctionDef):
        return item(f"`{name}: {source(node.returns)}` (read-only)", text)
    annotation = source(getattr(node, "annotation", None))
    default = default_of(node.value) if is_field else source(node.value)
    typed = ": ".join(filter(None, [name, annotation]))
    return item(f"`{' = '.join(filter(None, [typed, default]))}`", text)


def method(node: ast.FunctionDef, text: str) -> str:
    marks = {"abstractmethod": "abstract", "classmethod": "class method"}
    remarks = "".join(f" ({words})" for name, words in marks.items() if decorated(node, name))
    return item(f"`{declaration(node)}`{remarks}", text)


def item(head: str, text: str) -> str:
    return f"- {head}\\\n{textwrap.indent(text, '  ')}" if text else f"- {head}"


def default_of(value: ast.expr | None) -> str:
    if not (isinstance(value, ast.Call) and source(value.func) == "attrs.field"):
        return source(value)
    options = {keyword.arg: source(keyword.value) for keyword in value.keywords}
    if "factory" in options:
        return {"dict": "{}", "list": "[]"}.get(options["factory"], "…")
    return options.get("default", "")


def declaration(node: Definition) -> str:
    if not isinstance(node, ast.FunctionDef):
        return source(node)
    arguments = re.sub(r"(: [^=,]+)=", r"\1 = ", source(node.args))
    for first in ("self", "cls"):
        arguments = "" if arguments == first else arguments.removeprefix(f"{first}, ")
    result = "" if node.name == "__init__" else f" -> {source(node.returns)}"
    return f"{node.name}({arguments}){result}"


def decorated(node: ast.FunctionDef, name: str) -> bool:
    return any(source(decorator).endswith(name) for decorator in node.decorator_list)


def source(node: ast.AST | None) -> str:
    return "" if node is None else ast.unparse(node).replace("'", '"')


def definition(module: str, name: str) -> tuple[Definition, str]:
    """Follows imports to where the name is defined."""
    body = module_body(module)
    for node in body:
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return definition(str(node.module), name)
    return definitions(body)[name]


def definitions(body: list[ast.stmt]) -> dict[str, tuple[Definition, str]]:
    """With their docstrings. That of an attribute is the string after it, which Python drops."""
    found: dict[str, tuple[Definition, str]] = {}
    for node, after in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            found.setdefault(node.name, (node, ast.get_docstring(node) or ""))
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            text = ast.get_docstring(ast.Module([after], [])) if after else None
            found[source(target)] = node, text or ""
    return found


def class_node(cls: type) -> ast.ClassDef:
    node, _ = definitions(module_body(cls.__module__))[cls.__name__]
    assert isinstance(node, ast.ClassDef)
    return node


@functools.cache
def module_body(module: str) -> list[ast.stmt]:
    return ast.parse(inspect.getsource(importlib.import_module(module))).body


if __name__ == "__main__":
    path = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("api.md")
    path.write_text(reference(), "utf-8")
