"""Records what a module offers, as a graph, without calling any of it."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import sys
import sysconfig
from collections import deque
from pathlib import Path
from types import GetSetDescriptorType, MemberDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any

ARITHMETIC = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
PROTOCOLS = (
    "init call len iter next reversed contains getitem setitem delitem enter exit bool int float "
    "complex index bytes fspath array dlpack neg pos abs invert lt le gt ge"
)
# The other special methods differ by library, or are compared by what they do.
SPECIAL_METHODS = {f"__{name}__" for name in PROTOCOLS.split()} | {
    f"__{form}{name}__" for name in ARITHMETIC.split() for form in ("", "r", "i")
}
# Classes that each library makes for a bound map, under its own names and in its own place.
VIEWS = ("KeysView", "ValuesView", "ItemsView", "KeyView", "ValueView", "ItemView")
LIBRARY_MODULES = ("builtins", "enum", "pybind11_builtins", "nanobind")
STANDARD_LIBRARY = Path(sysconfig.get_paths()["stdlib"])


def enum_members(cls: type) -> dict[str, Any] | None:
    if issubclass(cls, enum.Enum):
        return dict(cls.__members__)
    if "__entries" in vars(cls) or "@entries" in vars(
        cls
    ):  # pybind11's own enums, and nanobind's before 2.0.
        return {name: value for name, value in vars(cls).items() if isinstance(value, cls)}
    return None


def class_attributes(cls: type) -> dict[str, Any]:
    """Own and inherited attributes, less those from Python or the binding library."""
    attributes: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base is cls or base.__module__ not in LIBRARY_MODULES:
            attributes.update(vars(base))
    return attributes


def is_getter(attribute: object) -> bool:
    if "static_property" in type(attribute).__name__:  # Read from the class, like a constant.
        return False
    kinds = (property, functools.cached_property, GetSetDescriptorType, MemberDescriptorType)
    return isinstance(attribute, kinds)


def is_native_function(value: object) -> bool:
    return type(value).__name__ in ("nb_func", "nb_method", "nb_bound_method", "instancemethod")


def python_signature(function: Any) -> str | None:
    with contextlib.suppress(TypeError, ValueError):
        return str(inspect.signature(function))
    return None


def bases_of(cls: type) -> list[type]:
    return [base for base in cls.__mro__[1:] if base is not object]


class Surface:
    """`nodes` describes each object under the first path that led to it; the module's is empty."""

    def __init__(self, module: ModuleType, *, with_signatures: bool) -> None:
        self._with_signatures = with_signatures
        self.nodes: dict[str, dict[str, Any]] = {}
        self._package = module.__name__.partition(".")[0]
        self._folder = self._import_folder(self._package)
        # Each entry keeps its object alive, so that no id is used twice.
        self._paths: dict[int, tuple[str, object]] = {id(module): ("", module)}
        self._queue: deque[tuple[str, Any]] = deque([("", module)])
        while self._queue:
            path, value = self._queue.popleft()
            self.nodes[path] = self._describe(path, value)
        for path, value in self._paths.values():
            if isinstance(value, type):
                self.nodes[path]["bases"] = [
                    found for found in map(self.path_of, bases_of(value)) if found
                ]

    def path_of(self, value: object) -> str | None:
        return self._paths.get(id(value), (None,))[0]

    def _visit(self, path: str, value: Any) -> str:
        # Equal constants may be one object, yet each name is a constant of its own.
        if (
            isinstance(value, (ModuleType, type))
            or inspect.isroutine(value)
            or is_native_function(value)
        ):
            known = self.path_of(value)
            if known is not None:
                return known
            self._paths[id(value)] = (path, value)
        self._queue.append((path, value))
        return path

    def _describe(self, path: str, value: Any) -> dict[str, Any]:
        if isinstance(value, ModuleType):
            return {"kind": "module", "members": self._module_members(path, value)}
        if isinstance(value, type):
            return self._describe_class(path, value)
        if is_getter(value):
            return {
                "kind": "property",
                "writable": value.fset is not None if isinstance(value, property) else None,
            }
        if isinstance(value, property) or not (
            inspect.isroutine(value) or is_native_function(value)
        ):
            return {"kind": "constant"}
        if not self._with_signatures:
            return {"kind": "function"}
        static = isinstance(value, (staticmethod, classmethod)) or type(value).__name__ == "nb_func"
        function = getattr(value, "__func__", value)
        return {
            "kind": "function",
            "static": static or inspect.isbuiltin(value),
            "takes_class": isinstance(value, classmethod),
            "doc": function.__doc__,
            "signature": None if is_native_function(function) else python_signature(function),
        }

    def _describe_class(self, path: str, cls: type) -> dict[str, Any]:
        members = enum_members(cls)
        attributes = class_attributes(cls)
        names = [
            name
            for name in attributes
            if name.isidentifier() and not name.startswith(("_", *VIEWS))
        ]
        if members is None:
            names += [name for name in attributes if name in SPECIAL_METHODS]
        else:
            names = [
                name for name in names if name not in members and name not in ("name", "value")
            ]
        if isinstance(attributes.get("__init__"), WrapperDescriptorType) and "__init__" in names:
            names.remove("__init__")  # The library's stand-in for a class that has no constructor.
        return {
            "kind": "enum"
            if members is not None
            else "exception"
            if issubclass(cls, BaseException)
            else "class",
            "members": {
                name: self._visit(f"{path}.{name}", attributes[name]) for name in sorted(names)
            },
            "enum_members": list(members or ()),
            "builtin_bases": [
                base.__name__ for base in bases_of(cls) if base.__module__ == "builtins"
            ],
            "has_value": all(hasattr(member, "value") for member in (members or {}).values()),
            "has_str": "__str__" in attributes,
        }

    def _module_members(self, path: str, module: ModuleType) -> dict[str, str]:
        exported = set(vars(module).get("__all__", ()))
        values = {}
        for name in exported.union(dir(module)):
            public = not name.startswith("_") or (name in exported and not name.endswith("__"))
            if public and name.isidentifier() and name not in VIEWS:
                with contextlib.suppress(
                    AttributeError, ImportError
                ):  # A lazy name that this side cannot load.
                    values[name] = getattr(module, name)
        # A class is met under its own name before any alias.
        names = sorted(
            values,
            key=lambda name: (
                isinstance(values[name], type) and values[name].__name__ != name,
                name,
            ),
        )
        members = {}
        for name in names:
            child = f"{path}.{name}".lstrip(".")
            if not self._is_foreign(values[name]):
                members[name] = self._visit(child, values[name])
            else:
                members[name] = child
                self.nodes[child] = {"kind": "foreign", "exported": name in exported}
        return members

    def _is_foreign(self, value: Any) -> bool:
        """Whether a name is only there because the module imported it from some other library."""
        if isinstance(value, ModuleType):
            home = value.__name__
        elif callable(value) or type(value).__module__ in ("__future__", "logging", "typing"):
            home = getattr(value, "__module__", None) or self._package
        else:
            return False
        package = str(home).partition(".")[0]
        if package == self._package or package not in sys.modules:
            return False
        folder = self._import_folder(package)
        if (
            folder is None
            or folder in (STANDARD_LIBRARY, STANDARD_LIBRARY / "lib-dynload")
            or package == "numpy"
        ):
            return True
        compiled = not str(getattr(sys.modules.get(home), "__file__", "")).endswith(".py")
        return not compiled and (
            folder != self._folder or folder.name in ("site-packages", "dist-packages")
        )

    @staticmethod
    def _import_folder(package: str) -> Path | None:
        file = getattr(sys.modules.get(package), "__file__", None)
        if file is None:
            return None
        return Path(file).parents[1 if Path(file).name.startswith("__init__.") else 0]
