"""Varies one argument of a known-good call at a time."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from twinllm.parity.experiments import Experiment, unused_name

# For each sort of good value: what to call a variant, and Python for it, where {} is the good
# value.
# Order matters: a finding's example is its first variant.
Variants = tuple[tuple[str, str], ...]
ANY: Variants = (("None", "None"), ("a bool", "True"))
SEQUENCE: Variants = (
    ("an array for a sequence", "numpy.array({})"),
    ("a generator", "(item for item in {})"),
    ("a set", "set({}[:1])"),
    ("bytes for a sequence", "bytes({})"),
    ("NumPy scalars in a sequence", "list(numpy.array({}))"),
    ("None in a sequence", "[*{}[:-1], None]"),
    ("an empty input", "{}[:0]"),
)
VARIANTS: dict[str, Variants] = {
    "bool": (
        ("a number for a bool", "int({})"),
        ("a number for a bool", "0.5"),
        ("a NumPy bool", "numpy.bool_({})"),
    ),
    "int": (
        ("a NumPy int", "numpy.int64({})"),
        ("a NumPy int", "numpy.uint8({} % 256)"),
        ("a NumPy float for an int", "numpy.float32({} + 0.5)"),
        ("a float for an int", "float({})"),
        ("a 0-d array", "numpy.array({})"),
        ("a negative int", "-1"),
        ("a huge int", "2**31"),
        ("a huge int", "2**63"),
        ("a huge int", "2**64"),
        ("a str for a number", "str({})"),
        ("a list for a scalar", "[{}]"),
    ),
    "float": (
        ("an int for a float", "int({})"),
        ("a NumPy float", "numpy.float32({})"),
        ("a NumPy float", "numpy.float64({})"),
        ("a NumPy int", "numpy.int64({})"),
        ("a 0-d array", "numpy.array({})"),
        ("a huge int", "10**400"),
        ("NaN", "float('nan')"),
        ("a str for a number", "str({})"),
        ("a list for a scalar", "[{}]"),
    ),
    "str": (
        ("bytes for a str", "{}.encode()"),
        ("bytes for a str", "bytearray({}.encode())"),
        ("a NumPy str", "numpy.str_({})"),
        ("a path for a str", "pathlib.Path({})"),
        ("a str with a NUL", "{} + '\\0x'"),
        ("an empty input", "''"),
    ),
    "bytes": (
        ("a str for bytes", "{}.decode('latin-1')"),
        ("a bytearray", "bytearray({})"),
        ("a memoryview", "memoryview({})"),
        ("a list for bytes", "list({})"),
        ("an empty input", "b''"),
    ),
    "list": (("a tuple for a list", "tuple({})"), *SEQUENCE),
    "tuple": (("a list for a tuple", "list({})"), *SEQUENCE),
    "set": (("a list for a set", "sorted({})"), ("a frozenset", "frozenset({})")),
    "dict": (
        ("a mapping for a dict", "types.MappingProxyType({})"),
        ("a list for a dict", "list({}.items())"),
    ),
    "enum": (("an int for an enum", "{}.value"), ("a str for an enum", "{}.name")),
    "array": (
        ("a wrong shape", "{}[None]"),
        ("a wrong shape", "{}.ravel()"),
        ("a wrong shape", "numpy.concatenate([{0}, {0}[..., :1]], -1)"),
        ("a list for an array", "{}.tolist()"),
        ("a read-only array", "numpy.broadcast_to({0}, {0}.shape)"),
        ("Fortran order", "numpy.asfortranarray({})"),
        ("a strided array", "{}.repeat(2, -1)[..., ::2]"),
        ("another dtype", "{}.astype('float64')"),
        ("another dtype", "{}.astype('float32')"),
        ("another dtype", "{}.astype('int64')"),
        ("an empty input", "{}[:0]"),
    ),
}
HELPER_MODULES = ("numpy", "pathlib", "types")


@dataclass(frozen=True)
class Call:
    """A call that works on both sides. Setting an attribute is a call of `setattr`."""

    name: str
    setup: tuple[str, ...]
    node: ast.Call
    watched: str = ""  # The object that a call without a result is there to change.
    fixed: int = 0  # Leading arguments that are not varied.

    def arguments(self) -> dict[int | str, ast.expr]:
        """By position or by keyword."""
        found: dict[int | str, ast.expr] = dict(list(enumerate(self.node.args))[self.fixed :])
        found.update((keyword.arg, keyword.value) for keyword in self.node.keywords if keyword.arg)
        return {key: value for key, value in found.items() if not isinstance(value, ast.Starred)}

    def with_argument(self, key: int | str, code: str) -> str:
        value = ast.parse(code, mode="eval").body
        args = [value if index == key else old for index, old in enumerate(self.node.args)]
        keywords = [
            ast.keyword(old.arg, value if old.arg == key else old.value)
            for old in self.node.keywords
        ]
        return ast.unparse(ast.Call(self.node.func, args, keywords))


def operand(node: ast.expr) -> str:
    """Python for a value that stays whole when `.name` or an operator follows it."""
    text = ast.unparse(node)
    whole = isinstance(
        node,
        ast.Name | ast.Attribute | ast.Call | ast.Subscript | ast.List | ast.Tuple | ast.Constant,
    )
    return text if whole else f"({text})"


def vary(
    call: Call, key: int | str, sort: str, *, has_numpy: bool, returns_none: bool
) -> Iterator[Experiment]:
    good = operand(call.arguments()[key])
    for variant, written in (*VARIANTS.get(sort, ()), *ANY):
        template = (
            written.replace("numpy.", "np.") if "import numpy as np" in call.setup else written
        )
        modules = [module for module in HELPER_MODULES if re.search(rf"\b{module}\.", template)]
        code = template.format(good)
        if code == good or ("numpy" in modules and not has_numpy):
            continue
        statements = [
            *call.setup,
            *(f"import {name}" for name in modules if f"import {name}" not in call.setup),
        ]
        watched = call.watched if returns_none else ""
        if returns_none and sort == "array":  # A library that converts an array writes to its copy.
            watched = unused_name("array", (*statements, ast.unparse(call.node)))
            statements.append(f"{watched} = {code}")
            code = watched
        statements += [call.with_argument(key, code), *([watched] if watched else [])]
        argument = key if isinstance(key, str) else str(key - call.fixed + 1)
        yield Experiment("argument", call.name, tuple(statements), "fields", variant, argument)
