"""Walks both sides' surfaces in step: reports how they differ, and lists what they share."""

import functools
import re
from collections import Counter, deque
from dataclasses import dataclass
from typing import Any

from twinllm.parity.experiments import attribute
from twinllm.parity.findings import Difference
from twinllm.parity.kinds import Effect
from twinllm.parity.signatures import Signature, compare_signatures, read_signatures

Node = dict[str, Any]
CLASS_KINDS = ("class", "enum", "exception")


@dataclass(frozen=True)
class Shared:
    """Something that both sides offer under the same name, and as the same kind of thing."""

    name: str
    old: Node
    new: Node
    in_class: bool = False

    @property
    def kind(self) -> str:
        return str(self.old["kind"])


def join(parent: str, name: str) -> str:
    return f"{parent}.{name}" if parent else name


def what_it_is(node: Node, *, in_class: bool) -> str:
    if node["kind"] == "function" and in_class:
        return "static method" if node["static"] else "method"
    return str(node["kind"])


class Surface:
    def __init__(self, module: str, old: dict[str, Node], new: dict[str, Node]) -> None:
        self.module = module
        self.import_statement = f"import {module}"
        self.differences: list[Difference] = []
        self.shared: dict[str, Shared] = {}
        self.names: dict[str, str] = {
            "": ""
        }  # From a node's path in OLD to the name under which both have it.
        self._new_names: dict[str, str] = {}
        self._old = old
        self._new = new
        self._seen = {("", "")}
        self._queue = deque([Shared("", old[""], new[""])])
        while self._queue:
            self._compare(self._queue.popleft())
        for shared in self.of_kind("class", "exception"):
            self._compare_bases(shared)

    @property
    def top_level_names(self) -> set[str]:
        return {*self._old[""]["members"], *self._new[""]["members"]}

    def class_mentions(self) -> Counter[str]:
        """How often the signatures name each class: how much of the API rests on it."""
        classes = {shared.name.rpartition(".")[2] for shared in self.of_kind(*CLASS_KINDS)}
        docs = " ".join(function.new["doc"] or "" for function in self.of_kind("function"))
        return Counter(word for word in (*classes, *re.findall(r"\w+", docs)) if word in classes)

    def of_kind(self, *kinds: str) -> list[Shared]:
        return [shared for shared in self.shared.values() if shared.kind in kinds]

    def expression(self, name: str) -> str:
        return functools.reduce(attribute, name.split(".") if name else (), self.module)

    def members(self, owner: Shared, kind: str) -> list[str]:
        """The members of that kind that both sides have, inherited ones included."""
        old, new = owner.old["members"], owner.new["members"]
        return [
            name
            for name in old
            if name in new and self._old[old[name]]["kind"] == self._new[new[name]]["kind"] == kind
        ]

    def constructors(self, cls: Shared) -> tuple[list[Signature], list[Signature]]:
        old, new = (
            read_signatures(nodes[path], in_class=True)
            if path and nodes[path]["kind"] == "function"
            else []
            for nodes, path in (
                (self._old, cls.old["members"].get("__init__")),
                (self._new, cls.new["members"].get("__init__")),
            )
        )
        return old, new

    def _add(
        self, kind: str, effect: Effect, name: str, code: str, texts: tuple[object, object]
    ) -> None:
        line = f"{self.import_statement}; {code}"
        self.differences.append(Difference(kind, effect, name, line, str(texts[0]), str(texts[1])))

    def _compare(self, shared: Shared) -> None:
        self.shared[shared.name] = shared
        expression = self.expression(shared.name)
        if shared.kind == "function":
            self._compare_function(shared)
        elif shared.kind == "property":
            old, new = shared.old["writable"], shared.new["writable"]
            if {old, new} == {True, False}:
                effect = Effect.ACCEPTED if new else Effect.REFUSED
                self._add(
                    "setter", effect, shared.name, f"{expression}.fset is not None", (old, new)
                )
        elif shared.kind in ("module", *CLASS_KINDS):
            self._compare_members(shared)

    def _compare_function(self, function: Shared) -> None:
        own_name = function.name.rpartition(".")[2]
        if own_name.startswith("__") and own_name not in ("__init__", "__call__"):
            return  # Python calls these by position.
        old, new = (
            read_signatures(node, in_class=function.in_class)
            for node in (function.old, function.new)
        )
        expression = self.expression(function.name)
        native = function.old["signature"] is None and function.new["signature"] is None
        for kind, effect, before, after in compare_signatures(old, new):
            code = f"print({expression}.__doc__)" if native else f"help({expression})"
            self._add(kind, effect, function.name, code, (before, after))

    def _compare_members(self, owner: Shared) -> None:
        old, new = owner.old["members"], owner.new["members"]
        in_class = owner.kind != "module"
        self._compare_presence(owner, "removed", self._offered(owner.old, self._old), owner.new)
        self._compare_presence(owner, "added", self._offered(owner.new, self._new), owner.old)
        for member in (
            member
            for member in old
            if member in new and (old[member], new[member]) not in self._seen
        ):
            name = join(owner.name, member)
            before, after = self._old[old[member]], self._new[new[member]]
            sorts = what_it_is(before, in_class=in_class), what_it_is(after, in_class=in_class)
            self._seen.add((old[member], new[member]))
            if sorts[0] == sorts[1]:
                self.names.setdefault(old[member], name)
                self._new_names.setdefault(new[member], name)
                self._queue.append(Shared(name, before, after, in_class))
            elif "foreign" not in sorts:
                parent = self.expression(owner.name)
                code = f"import inspect; inspect.getattr_static({parent}, {member!r})"
                self._add("replaced", Effect.REFUSED, name, code, sorts)

    @staticmethod
    def _offered(owner: Node, nodes: dict[str, Node]) -> list[str]:
        members = [
            name for name, path in owner["members"].items() if nodes[path].get("exported", True)
        ]
        return [*members, *owner.get("enum_members", ())]

    def _compare_presence(self, owner: Shared, kind: str, offered: list[str], other: Node) -> None:
        present = {*other["members"], *other.get("enum_members", ())}
        expression = self.expression(owner.name)
        effect, texts = (
            (Effect.REFUSED, (True, False))
            if kind == "removed"
            else (Effect.ACCEPTED, (False, True))
        )
        for member in (member for member in offered if member not in present):
            code = f"hasattr({expression}, {member!r})"
            if member == "__init__":
                code = f"type({expression}.__init__) is not type(object.__init__)"
            elif member.startswith(
                "__"
            ):  # `hasattr` would find those of `object` and of the metaclass.
                code = f"any({member!r} in vars(c) for c in {expression}.__mro__[:-1])"
            self._add(kind, effect, join(owner.name, member), code, texts)

    def _compare_bases(self, cls: Shared) -> None:
        old, new = (
            {
                *node["builtin_bases"],
                *(self.expression(name) for name in map(names.get, node["bases"]) if name),
            }
            for node, names in ((cls.old, self.names), (cls.new, self._new_names))
        )
        for base in sorted(old ^ new):
            code = f"issubclass({self.expression(cls.name)}, {base})"
            self._add("base", Effect.SILENT, cls.name, code, (base in old, base in new))
