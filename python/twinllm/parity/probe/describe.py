"""Turns a value into text that does not depend on the library, the process or the folder."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, Callable

from .walk import VIEWS, Surface, class_attributes, enum_members, is_getter

MAX_TEXT = 4000  # Characters; a digest stands for the rest.
MAX_ITEMS = 1000  # Taken from an iterator, which may never end.
MAX_NESTING = 12
FIELD_DEPTH = 3
FIELD_ITEMS = 4
PLAIN = (type(None), bool, int, float, complex, str, bytes, bytearray, range)
DEFAULT_REPR = re.compile(r"<(?:[\w.]+\.)?(\w+) object at 0x[0-9a-f]+>")
ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]+\b|0x0*[0-9a-fA-F]{12}\b")


def is_numpy(value: object, class_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy"), class_name, ()))


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


class Describer:
    def __init__(self, surface: Surface, job: dict[str, Any]) -> None:
        self._surface = surface
        self._unread = frozenset(job["unread_getters"])
        self._folders = [*job["folders"], *([] if job["folders"] else [sys.prefix]), job["scratch"]]
        names = sorted({job["module"], job["other_module"]}, key=len, reverse=True)
        self._module_prefix = re.compile(rf"\b(?:{'|'.join(map(re.escape, names))})\.(?=[A-Za-z_])")
        self._shown_prefix = job["shown_module"] + "."

    def outcome(self, value: Any, mode: str) -> dict[str, Any]:
        """The mode "fields" adds what getters and items hold; "bytes" adds the exact bytes."""
        fields: dict[str, str] = {}
        if mode == "fields":
            self._add_fields(fields, "", value, FIELD_DEPTH)
        return {
            "status": "value",
            "text": self.text(value),
            "fields": fields,
            "sort": self._sort(value),
            "node": self._surface.path_of(value),
            "class_node": self._surface.path_of(type(value)),
            "data": value.hex() if mode == "bytes" else "",
        }

    def text(self, value: Any) -> str:
        text = self.scrub(self._render(value, MAX_NESTING))
        return (
            text
            if len(text) <= MAX_TEXT
            else f"{text[:MAX_TEXT]}... #{digest(text.encode(errors='replace'))}"
        )

    def scrub(self, text: str) -> str:
        text = text.replace(os.getcwd(), ".")  # noqa: PTH109
        for folder in self._folders:
            text = text.replace(folder, "<folder>")
        text = ADDRESS.sub("0x...", DEFAULT_REPR.sub(r"<\1 object>", text))
        return self._module_prefix.sub(self._shown_prefix, text)

    @staticmethod
    def _sort(value: Any) -> str:
        if enum_members(type(value)) is not None and hasattr(value, "value"):
            return "enum"
        if is_numpy(value, "ndarray"):
            return "array"
        return type(value).__name__ if type(value) in (*PLAIN, list, tuple, dict, set) else "object"

    def _render(self, value: Any, nesting: int) -> str:
        cls = type(value)
        if cls in PLAIN or cls.__module__ in (
            "datetime",
            "pathlib",
            "decimal",
            "fractions",
            "uuid",
        ):
            return repr(value)
        if nesting == 0:
            return "..."
        members = enum_members(cls)
        if members is not None:
            return self._render_enum(value, members)
        if is_numpy(value, "ndarray") or is_numpy(value, "generic"):
            return self._render_array(value, nesting)
        if isinstance(value, (type, type(sys))) or (
            callable(value) and self._surface.path_of(cls) is None
        ):
            return f"<{getattr(value, '__name__', 'callable').rpartition('.')[2]}>"
        return self._render_container(value, lambda item: self._render(item, nesting - 1))

    def _render_container(self, value: Any, render: Callable[[Any], str]) -> str:
        name = type(value).__name__
        if isinstance(value, list):
            return f"[{', '.join(map(render, value))}]"
        if isinstance(value, tuple):
            return f"({', '.join(map(render, value))}{',' * (len(value) == 1)})"
        if isinstance(value, (set, frozenset)):
            return f"{name}({{{', '.join(sorted(map(render, value)))}}})"
        if isinstance(value, dict):  # The order of a C++ hash map is no part of its value.
            pairs = sorted(f"{render(key)}: {render(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, Iterator) or name.startswith(
            (*VIEWS, "dict_")
        ):  # Each library has its own types for these.
            items = ", ".join(map(render, itertools.islice(value, MAX_ITEMS)))
            return f"<iterable of {items or 'nothing'}>"
        if isinstance(value, memoryview):
            return f"memoryview({value.tobytes()!r})"
        return repr(value) if isinstance(value, (*PLAIN, BaseException)) else f"<{name} object>"

    @staticmethod
    def _render_enum(value: Any, members: dict[str, Any]) -> str:
        def number(member: Any) -> Any:
            return member.value if hasattr(member, "value") else int(member)

        names = [name for name, member in members.items() if number(member) == number(value)]
        return type(value).__name__ + (f".{names[0]}" if names else f"({number(value)!r})")

    def _render_array(self, array: Any, nesting: int) -> str:
        if is_numpy(array, "generic"):
            return f"np.{array.dtype}({array.item()!r})"
        items = self._render(array.flat[:MAX_ITEMS].tolist(), nesting - 1)
        if array.size > MAX_ITEMS and not array.dtype.hasobject:
            items += f" #{digest(array.tobytes())}"
        access = "" if array.flags.writeable else ", read-only"
        return f"array({items}, {array.dtype}, shape={array.shape}{access})"

    def _add_fields(self, fields: dict[str, str], accessor: str, value: Any, depth: int) -> None:
        """Keys are Python that follows the value's expression, such as `.cell.a` or `[0]`."""
        if depth == 0:
            return
        for suffix, read in self._readers(value):
            try:
                part = read()
                if type(value) not in (list, tuple, dict):  # Their items are in their own text.
                    fields[accessor + suffix] = self.text(part)
            except Exception as error:
                fields[accessor + suffix] = type(error).__name__
            else:
                self._add_fields(fields, accessor + suffix, part, depth - 1)

    def _readers(self, value: Any) -> list[tuple[str, Callable[[], Any]]]:
        def item(key: Any) -> tuple[str, Callable[[], Any]]:
            return f"[{key!r}]", lambda: value[key]

        def attribute(name: str) -> tuple[str, Callable[[], Any]]:
            return f".{name}", lambda: getattr(value, name)

        cls = type(value)
        if cls in (list, tuple):
            return [item(index) for index in range(min(len(value), FIELD_ITEMS))]
        if cls is dict:
            return [
                item(key)
                for key in sorted((key for key in value if type(key) in PLAIN), key=repr)[
                    :FIELD_ITEMS
                ]
            ]
        path = self._surface.path_of(cls)
        if path is None or enum_members(cls) is not None:
            return []
        attributes = class_attributes(cls)
        names = {name for name, found in attributes.items() if is_getter(found)} | set(
            getattr(value, "__dict__", ())
        )
        readers = [attribute(name) for name in sorted(names) if not name.startswith("_")]
        if "__len__" in attributes and "__iter__" in attributes and not isinstance(value, Iterator):
            readers.append((".__iter__()", value.__iter__))
        if "__repr__" in attributes and not names:
            readers.append((".__repr__()", value.__repr__))
        return [
            (suffix, read)
            for suffix, read in readers
            if cls.__name__ + suffix.rstrip("()") not in self._unread
        ]
