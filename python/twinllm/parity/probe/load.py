"""Imports the module under test from the right place, and under both of its names."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Sequence


class FolderFirst:
    """Gets ahead of an editable install of the same package, whose finder ignores `sys.path`."""

    def __init__(self, package: str, folder: str) -> None:
        self.package = package
        self.folder = folder

    def find_spec(
        self, name: str, path: Sequence[str] | None, _target: object = None, /
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != self.package:
            return None
        spec = PathFinder.find_spec(name, path or [self.folder])
        if spec is None and name == self.package:
            raise ModuleNotFoundError(
                f"{self.folder} holds no module or package named {name!r} for this Python"
            )
        return spec


def load_module(name: str, other_name: str, folders: list[str]) -> ModuleType:
    """`folders` is the build and then its requirements; none for an installed module."""
    if folders:
        sys.path[:0] = folders
        finder = FolderFirst(name.partition(".")[0], folders[0])
        finder.find_spec(finder.package, None)  # Raises even for a name that is already imported.
        sys.meta_path.insert(0, finder)
    module = importlib.import_module(name)
    if other_name != name and not name.startswith(other_name + "."):
        add_alias(name, other_name)
    return module


def add_alias(name: str, alias: str) -> None:
    """Lets lines and pickles that use the other side's name for the module run here unchanged."""
    for loaded, module in list(sys.modules.items()):
        if loaded == name or loaded.startswith(name + "."):
            sys.modules[alias + loaded[len(name) :]] = module
    while "." in alias:
        parent, _, child = alias.rpartition(".")
        vars(sys.modules.setdefault(parent, ModuleType(parent))).setdefault(
            child, sys.modules[alias]
        )
        alias = parent


def unimported_submodules(module: ModuleType) -> list[str]:
    names = (entry.name for entry in pkgutil.iter_modules(vars(module).get("__path__", [])))
    return sorted(
        name
        for name in names
        if not name.startswith("_") and f"{module.__name__}.{name}" not in sys.modules
    )
