"""Finds everything in `twinllm.bindings`, so that the contract tests cover whatever is added."""

import ast
import collections.abc
import datetime
import enum
import typing
from dataclasses import dataclass
from types import ModuleType, UnionType

import twinllm.protocols
from twinllm import bindings


class Integers:
    """Stands for the alias of that name, which would dissolve in a union."""


@dataclass(frozen=True)
class Parameter:
    name: str
    type: object
    required: bool


@dataclass(frozen=True)
class Routine:
    """A function, a method, a constructor, or one accessor of a property."""

    label: str
    function: collections.abc.Callable
    owner: type | None
    """The class of `self`, if it takes one."""
    parameters: tuple[Parameter, ...]
    result: object
    doc: str

    def __str__(self):
        return self.label


def evaluate(annotation):
    text = ast.unparse(annotation).replace("twinllm.protocols.Integers", "Integers")
    text = text.replace("datetime.timedelta | float", "datetime.timedelta")
    modules = {module.__name__: module for module in (collections, datetime, twinllm, typing)}
    return eval(text, {"Integers": Integers, **modules})


def alternatives(annotation):
    is_union = typing.get_origin(annotation) in (UnionType, typing.Union)
    return typing.get_args(annotation) if is_union else (annotation,)


def describe(label, function, owner=None):
    signature, _, doc = function.__doc__.partition("\n\n")
    (node,) = ast.parse(f"def {signature}: ...").body
    named = [arg for arg in node.args.args if arg.arg != "self"]
    num_required = len(named) - len(node.args.defaults)
    parameters = tuple(
        Parameter(arg.arg, evaluate(arg.annotation), index < num_required)
        for index, arg in enumerate(named)
    )
    return Routine(label, function, owner, parameters, evaluate(node.returns), doc)


def is_declared(name, member):
    """Leaves out the members that Python or the binding library adds to every class."""
    doc = member.__doc__ if callable(member) else None
    return bool(doc) and doc.startswith(f"{name}(") and ") -> " in doc


def class_routines(cls):
    for name, member in sorted(vars(cls).items()):
        label = f"{cls.__name__}.{name}"
        if isinstance(member, property):
            yield describe(label, member.fget, cls)
            if member.fset:
                yield describe(f"{label}=", member.fset, cls)
        elif isinstance(member, staticmethod):
            yield describe(label, member.__func__)
        elif is_declared(name, getattr(cls, name, None)):
            yield describe(label, getattr(cls, name), cls)


def constructor(cls):
    return next((r for r in ROUTINES if r.label == f"{cls.__name__}.__init__"), None)


def fields(cls):
    return constructor(cls).parameters


MODULES = [bindings, *(m for _, m in sorted(vars(bindings).items()) if isinstance(m, ModuleType))]
MEMBERS = [item for module in MODULES for item in sorted(vars(module).items())]
TYPES = [member for _, member in MEMBERS if isinstance(member, type)]
ENUMS = [cls for cls in TYPES if issubclass(cls, enum.Enum)]
CLASSES = [cls for cls in TYPES if cls not in ENUMS]
VALUES = [cls for cls in CLASSES if "__setstate__" in vars(cls)]
HANDLES = [cls for cls in CLASSES if cls not in VALUES]
ROUTINES = [
    *(describe(name, m) for name, m in MEMBERS if callable(m) and not isinstance(m, type)),
    *(routine for cls in CLASSES for routine in class_routines(cls)),
]
