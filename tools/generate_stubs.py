"""Writes the type stubs of the installed `twinllm.bindings` into a folder.

Under either binding a function's docstring starts with its signature, which is all this reads.
"""

import argparse
import enum
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from twinllm import bindings

HEADER = "# Generated from the compiled module by `make stubs`. Do not edit.\n"
LINE_LENGTH = 100
INDENT = "    "
QUALIFIED_NAME = re.compile(
    r"\b((?:twinllm|collections|datetime|enum|typing)(?:\.[a-z_]+)*)\.(?=\w)"
)


def signature_and_doc(name: str, member: object) -> tuple[str, str] | None:
    """None for what a binding library or Python adds by itself."""
    pattern = rf"{re.escape(name)}(\(.*\) -> .*)\n\n(.*)"
    found = re.fullmatch(pattern, getattr(member, "__doc__", None) or "")
    return (found[1], found[2]) if found else None


def docstring(text: str | None) -> str:
    escaped = (text or "").replace("\\", "\\\\").replace('"', '\\"')
    return textwrap.fill(f'"""{escaped}"""', LINE_LENGTH - 2 * len(INDENT)) + "\n"


def function_stub(name: str, signature: str, doc: str = "") -> str:
    head = f"def {name}{signature}:"
    parameters, _, result = signature[1:].rpartition(") -> ")
    if parameters and len(head) > LINE_LENGTH - len(INDENT):
        lines = "".join(f"{INDENT}{part},\n" for part in re.split(r", (?=\w+: )", parameters))
        head = f"def {name}(\n{lines}) -> {result}:"
    return f"{head}\n{textwrap.indent(docstring(doc), INDENT)}" if doc else f"{head} ...\n"


def member_stubs(name: str, member: Any) -> Iterator[str]:
    if isinstance(member, property):
        if getter := signature_and_doc(name, member.fget):
            yield "@property\n" + function_stub(name, *getter)
        if setter := signature_and_doc(name, member.fset):
            yield f"@{name}.setter\n" + function_stub(name, setter[0])
    elif name == "__hash__" and member is None:
        yield "__hash__: typing.ClassVar[None]  # type: ignore[assignment]\n"
    elif found := signature_and_doc(name, getattr(member, "__func__", member)):
        signature, doc = found
        decorator = "@staticmethod\n" if isinstance(member, staticmethod) else ""
        # A constructor's docstring is that of its class.
        yield decorator + function_stub(name, signature, "" if name == "__init__" else doc)


def class_stub(cls: type) -> str:
    if issubclass(cls, enum.Enum):
        head = f"class {cls.__name__}(enum.Enum):\n"
        members = ["".join(f"{name} = {m.value}\n" for name, m in cls.__members__.items())]
    else:
        head = f"class {cls.__name__}:\n"
        items = sorted(vars(cls).items(), key=lambda item: (item[0] != "__init__", item[0]))
        members = [stub for name, member in items for stub in member_stubs(name, member)]
    return head + textwrap.indent("\n".join([docstring(cls.__doc__), *members]), INDENT)


def definition_stubs(module: ModuleType) -> Iterator[str]:
    for name, member in sorted(vars(module).items()):
        if name.startswith("__") or isinstance(member, ModuleType):
            continue
        if isinstance(member, type):
            yield class_stub(member)
        elif found := signature_and_doc(name, member):
            yield function_stub(name, *found)
        else:
            yield f"{name}: {type(member).__name__}\n"


def submodules(module: ModuleType) -> dict[str, ModuleType]:
    return {name: m for name, m in sorted(vars(module).items()) if isinstance(m, ModuleType)}


def module_stub(module: ModuleType) -> str:
    body = "\n".join(definition_stubs(module))
    body = re.sub(rf"{re.escape(module.__name__)}\.(?=[A-Z])", "", body)
    code = re.sub(r'""".*?"""', "", body, flags=re.DOTALL)
    imports = [f"import {name}\n" for name in sorted(set(QUALIFIED_NAME.findall(code)))]
    imports += [f"from {module.__name__} import {n} as {n}\n" for n in submodules(module)]
    return "\n".join(filter(None, [HEADER + docstring(module.__doc__), "".join(imports), body]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name, module in {"__init__": bindings, **submodules(bindings)}.items():
        (folder / f"{name}.pyi").write_text(module_stub(module), encoding="utf-8")


if __name__ == "__main__":
    main()
