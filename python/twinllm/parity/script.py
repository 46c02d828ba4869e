"""Cuts a calls file into lines that stand alone: each statement with those that it needs."""

import ast
import builtins
from collections.abc import Iterator
from dataclasses import dataclass

from twinllm.parity.errors import ParityError
from twinllm.parity.experiments import Experiment, Trial, differing_accessors
from twinllm.parity.inputs import Script
from twinllm.parity.sides import Sides
from twinllm.parity.surface import Surface

SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Step:
    """A statement of the calls file."""

    node: ast.stmt
    setup: tuple[str, ...]
    trial: Trial  # Its outcome when the whole file runs.


def is_compound(statement: ast.stmt) -> bool:
    return hasattr(statement, "body") or isinstance(statement, ast.Match)


def one_line(statement: ast.stmt) -> str:
    text = ast.unparse(statement)
    return f"exec({text!r})" if is_compound(statement) else text


def observed(statement: ast.stmt) -> tuple[str, ...]:
    """The statement, followed by the variable that it sets."""
    target = statement.targets[0] if isinstance(statement, ast.Assign) else None
    return (one_line(statement), *([target.id] if isinstance(target, ast.Name) else []))


def calls_in(node: ast.AST) -> Iterator[ast.Call]:
    """Inner calls first. Those in a lambda or a comprehension cannot stand alone."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, SCOPES):
            yield from calls_in(child)
    if isinstance(node, ast.Call):
        yield node


def root_name(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def names_read(statement: ast.stmt) -> set[str]:
    return {
        node.id
        for node in ast.walk(statement)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }


def names_bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    nodes = list(ast.walk(statement))
    names = {
        node.id
        for node in nodes
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
    }
    return names | {
        (node.asname or node.name).partition(".")[0]
        for node in nodes
        if isinstance(node, ast.alias)
    }


def names_changed(statement: ast.stmt) -> set[str]:
    """Variables whose methods the statement calls, or whose parts it sets."""
    parts: list[ast.expr] = [
        call.func for call in ast.walk(statement) if isinstance(call, ast.Call)
    ]
    stores = (
        node for node in ast.walk(statement) if isinstance(node, ast.Attribute | ast.Subscript)
    )
    parts += [node for node in stores if not isinstance(node.ctx, ast.Load)]
    if isinstance(statement, ast.AugAssign):
        parts.append(statement.target)
    return {name for name in map(root_name, parts) if name}


def implied_statements(script: Script, surface: Surface, new_module: str) -> list[ast.stmt]:
    """The imports that a file may leave out."""
    module = surface.module
    implied = {
        name: f"from {module} import {name}"
        for name in surface.top_level_names
        if not hasattr(builtins, name)
    }
    for name in (module, new_module):
        implied.setdefault(name.rpartition(".")[2], f"import {name} as {name.rpartition('.')[2]}")
        implied[name.partition(".")[0]] = f"import {name}"
    implied = {
        "m": f"import {module} as m",
        "np": "import numpy as np",
        "numpy": "import numpy",
        **implied,
    }
    if script.path:
        implied["__file__"] = f"__file__ = {str(script.path)!r}"
    bound: set[str] = set()
    missing: set[str] = set()
    for statement in script.statements:
        missing |= names_read(statement) - bound
        bound |= names_bound(statement)
    return [ast.parse(implied[name]).body[0] for name in sorted(missing) if name in implied]


def check_known_good(script: Script, statement: ast.stmt, trial: Trial) -> None:
    """A line that fails alike on both sides is likely a slip, and must not pass for a match."""
    if trial.old.status == trial.new.status == "raises" and not trial.differs:
        where = (
            f"line {statement.lineno}"
            if statement in script.statements
            else f"implied `{one_line(statement)}`"
        )
        reason = f"{trial.old.text}: {' '.join(trial.old.message.split())}"
        if trial.old.text in ("FileNotFoundError", "OSError"):
            reason += " (calls run in a scratch folder; build paths from __file__)"
        raise ParityError(
            f"{script.origin}, {where}: not a known-good call, since both sides raise {reason}"
        )


def cut_into_steps(script: Script, surface: Surface, sides: Sides) -> list[Step]:
    """Leaves out statements that need what failed on a side: that failure is the finding."""
    statements = [*implied_statements(script, surface, sides.new.module), *script.statements]
    whole = [
        Experiment("call", str(index), observed(one), "fields")
        for index, one in enumerate(statements)
    ]
    lines = [one_line(statement) for statement in statements]
    needs: dict[str, set[int]] = {
        "*": set()
    }  # For each variable, the statements that gave it its state.
    imported: set[str] = set()
    lost: set[str] = set()
    working: list[int] = []
    candidates = []
    for index, (statement, trial) in enumerate(
        zip(statements, sides.run_script(whole), strict=True)
    ):
        bound, changed = names_bound(statement), names_changed(statement) - imported
        if names_read(statement) & lost:
            lost |= bound
            continue
        check_known_good(script, statement, trial)
        needed = set().union(
            *(needs.get(name, ()) for name in ("*", *names_read(statement), *changed))
        )
        candidates.append(
            (Step(statement, tuple(lines[i] for i in sorted(needed)), trial), len(working))
        )
        if not trial.ok:
            lost |= bound | changed if is_compound(statement) or bound else set()
            continue
        working.append(index)
        lost -= bound
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        imported = imported | bound if is_import else imported - bound
        for name in bound | changed:
            needs[name] = {index, *needed, *(needs.get(name, ()) if is_import else ())}
    return with_enough_setup(candidates, [lines[index] for index in working], sides)


def with_enough_setup(
    candidates: list[tuple[Step, int]], working: list[str], sides: Sides
) -> list[Step]:
    """A statement for which the setup that it names is not enough gets all that came before."""
    alone = [
        Experiment("call", "", (*step.setup, *observed(step.node)), "fields")
        for step, _ in candidates
    ]
    steps = []
    for (step, count), trial in zip(candidates, sides.run(alone), strict=True):
        hidden_need = differing_accessors(step.trial.old, trial.old) or differing_accessors(
            step.trial.new, trial.new
        )
        steps.append(Step(step.node, tuple(working[:count]), step.trial) if hidden_need else step)
    return steps
