"""An experiment is a line of Python that both sides run; an outcome is what one side made of it."""

import ast
import keyword
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

Mode = Literal["text", "fields", "bytes", "exit"]
Status = Literal["value", "raises", "crash", "hang", "noise"]


@dataclass(frozen=True)
class Experiment:
    kind: str  # A key of `kinds.KINDS`.
    name: str  # What it is about, as a path inside the module.
    statements: tuple[str, ...]  # The value of the last is what is compared.
    mode: Mode = "text"
    variant: str = ""  # What was passed in place of a good argument.
    argument: str = ""
    # Experiments with the same batch share a process until they differ; "" shares with none.
    batch: str = ""

    @property
    def line(self) -> str:
        return "; ".join(self.statements)


@dataclass(frozen=True)
class Outcome:
    status: Status
    text: str  # The value, the exception's type, or how the process ended.
    message: str = ""
    fields: dict[str, str] = field(default_factory=dict)
    sort: str = ""  # The value's built-in type, or "array", "enum" or "object".
    node: str | None = None  # Where the value is in the side's surface.
    class_node: str | None = None  # Where its class is.
    data: str = ""  # Its bytes in hexadecimal, for the mode "bytes".

    @property
    def ok(self) -> bool:
        return self.status == "value"

    @property
    def fatal(self) -> bool:
        return self.status in ("crash", "hang")

    def at(self, accessor: str) -> str | None:
        return self.fields.get(accessor) if accessor else self.text


def differing_accessors(old: Outcome, new: Outcome) -> list[str]:
    """Where two outcomes differ: "" for the whole, or else fields that both have."""
    if old.status != new.status:
        return [""]
    if old.status not in ("value", "raises"):
        return []
    if old.text != new.text:
        return [""]
    return [
        accessor for accessor, text in old.fields.items() if new.fields.get(accessor, text) != text
    ]


@dataclass(frozen=True, eq=False)
class Trial:
    experiment: Experiment
    old: Outcome
    new: Outcome

    @property
    def ok(self) -> bool:
        return self.old.ok and self.new.ok

    @property
    def differs(self) -> bool:
        return bool(differing_accessors(self.old, self.new))


def attribute(expression: str, name: str) -> str:
    """Python that reads an attribute, even one called `None` or `3D`."""
    plain = name.isidentifier() and not keyword.iskeyword(name)
    return f"{expression}.{name}" if plain else f"getattr({expression}, {name!r})"


def unused_name(wanted: str, statements: Iterable[str]) -> str:
    tree = ast.parse("\n".join(statements))
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    while wanted in used:
        wanted += "_"
    return wanted
