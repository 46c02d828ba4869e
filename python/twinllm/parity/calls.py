"""Finds the known-good calls, written ones and constructors, and plans their variants."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from twinllm.parity.experiments import Experiment, Trial
from twinllm.parity.script import Step, calls_in, is_compound, one_line
from twinllm.parity.sides import Sides
from twinllm.parity.signatures import Signature, literal
from twinllm.parity.surface import Shared, Surface
from twinllm.parity.variants import Call, operand, vary

MAX_NAME = (
    60  # Characters of a statement that stand as its name, when it calls nothing of the module.
)


def takes_no_arguments(signature: Signature) -> bool:
    return not any(parameter.required for parameter in signature)


def constructor_experiments(surface: Surface) -> Iterator[Experiment]:
    for cls in surface.of_kind("class"):
        if any(
            not found or any(map(takes_no_arguments, found)) for found in surface.constructors(cls)
        ):
            statements = (surface.import_statement, f"{surface.expression(cls.name)}()")
            yield Experiment("constructor", cls.name, statements, batch="constructors")


def optional_argument_calls(surface: Surface, cls: Shared) -> Iterator[Call]:
    """For each optional parameter of the constructor, the call that passes its default."""
    old, new = (
        {
            one.name: one.default
            for found in overloads
            if takes_no_arguments(found)
            for one in found
            if one.keyword
        }
        for overloads in surface.constructors(cls)
    )
    for name, default in old.items():
        if name in new and default is not None:
            value = default if literal(default) else f"{surface.expression(cls.name)}().{name}"
            try:
                node = ast.parse(
                    f"{surface.expression(cls.name)}({name}={value})", mode="eval"
                ).body
            except SyntaxError:  # The parameter is called `lambda` or `from`.
                continue
            if isinstance(node, ast.Call):
                yield Call(cls.name, (surface.import_statement,), node)


def candidate_calls(step: Step) -> Iterator[tuple[Call, ast.expr | None, str]]:
    """Each call in a statement, with the object whose member it calls or sets, and that member."""
    if is_compound(step.node):
        return
    for node in calls_in(step.node):
        owner, member = (
            (node.func.value, node.func.attr)
            if isinstance(node.func, ast.Attribute)
            else (None, "")
        )
        yield Call("", step.setup, node), owner, member
    if isinstance(step.node, ast.Assign) and isinstance(
        target := step.node.targets[0], ast.Attribute
    ):
        node = ast.Call(
            ast.Name("setattr"), [target.value, ast.Constant(target.attr), step.node.value], []
        )
        yield Call("", step.setup, node, fixed=2), target.value, target.attr


def look_at(sides: Sides, wanted: list[tuple[tuple[str, ...], ast.expr]]) -> list[Trial]:
    """What each expression is on each side."""
    experiments = [Experiment("call", "", (*setup, ast.unparse(node))) for setup, node in wanted]
    return sides.run(experiments)


def module_calls(steps: list[Step], surface: Surface, sides: Sides) -> list[tuple[Step, Call]]:
    """The calls that go into the module, by whatever name the file reaches them."""
    candidates = [(step, *candidate) for step in steps for candidate in candidate_calls(step)]
    wanted = [
        (call.setup, node)
        for _, call, owner, _ in candidates
        for node in (call.node.func, owner or call.node.func)
    ]
    seen = [trial.old for trial in look_at(sides, wanted)]
    found = []
    for (step, call, owner, member), function, receiver in zip(
        candidates, seen[::2], seen[1::2], strict=True
    ):
        if function.node in surface.names:
            found.append((step, replace(call, name=surface.names[function.node])))
        elif owner is None and function.class_node in surface.names:
            found.append(
                (step, replace(call, name=f"{surface.names[function.class_node]}.__call__"))
            )
        elif owner is not None and receiver.class_node in surface.names:
            watched = "" if any(calls_in(owner)) else operand(owner)
            found.append(
                (
                    step,
                    replace(
                        call, name=f"{surface.names[receiver.class_node]}.{member}", watched=watched
                    ),
                )
            )
        elif owner is not None and receiver.node in surface.names:
            found.append(
                (step, replace(call, name=f"{surface.names[receiver.node]}.{member}".lstrip(".")))
            )
    return found


def call_experiment(call: Call) -> Experiment:
    return Experiment("call", call.name, (*call.setup, ast.unparse(call.node)), "fields")


def statement_experiments(
    steps: list[Step], calls: list[tuple[Step, Call]]
) -> Iterator[Experiment]:
    """The statements that are not just one call into the module, such as `a + b`."""
    outermost = {id(step): call for step, call in calls}
    for step in steps:
        call = outermost.get(id(step))
        if call is None or not (call.fixed or call.node is getattr(step.node, "value", None)):
            node = step.node
            line = operand(node.value) if isinstance(node, ast.Expr) else one_line(node)
            yield Experiment(
                "call", call.name if call else line[:MAX_NAME], (*step.setup, line), "fields"
            )


def variant_experiments(
    good: list[tuple[Call, Trial]], sides: Sides, *, has_numpy: bool
) -> list[Experiment]:
    arguments = [
        (call, trial, key, node) for call, trial in good for key, node in call.arguments().items()
    ]
    seen = look_at(sides, [(call.setup, node) for call, _, _, node in arguments])
    experiments: list[Experiment] = []
    for (call, trial, key, _), value in zip(arguments, seen, strict=True):
        sort = value.old.sort if value.old.sort == value.new.sort else ""
        returns_none = trial.old.sort == trial.new.sort == "NoneType"
        for experiment in vary(call, key, sort, has_numpy=has_numpy, returns_none=returns_none):
            # When the good call's own result changed, so has every variant's: only refusals are
            # news.
            statements = (
                (*experiment.statements, "'accepted'") if trial.differs else experiment.statements
            )
            experiments.append(replace(experiment, statements=statements))
    return experiments
