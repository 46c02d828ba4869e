"""The experiments that suit any object, class or enum, since Python defines their meaning."""

from collections.abc import Iterator
from dataclasses import dataclass

from twinllm.parity.experiments import Experiment, Mode, attribute, unused_name
from twinllm.parity.surface import Shared, Surface

UNLISTED_NUMBER = 101  # Fits the narrowest underlying type.


@dataclass(frozen=True)
class Instance:
    """A way to get an object of a class that both sides have."""

    cls: Shared
    setup: tuple[str, ...]
    expression: str

    def bound(self) -> tuple[tuple[str, ...], str]:
        """The setup with the object in a variable, which keeps it alive, and that variable."""
        variable = unused_name("x", (*self.setup, self.expression))
        return (*self.setup, f"{variable} = {self.expression}"), variable


def getter_experiments(surface: Surface, instance: Instance) -> Iterator[Experiment]:
    setup, x = instance.bound()
    name = instance.cls.name
    for getter in surface.members(instance.cls, "property"):
        yield Experiment("getter", f"{name}.{getter}", (*setup, attribute(x, getter)), batch=name)
    yield Experiment("repr", name, (*setup, f"repr({x})"), batch=name)


def instance_experiments(instance: Instance) -> Iterator[Experiment]:
    setup, x = instance.bound()
    cls = instance.cls
    y = unused_name("y", setup)
    twin = f"{y} = {instance.expression}"

    def experiment(kind: str, *statements: str, mode: Mode = "text") -> Experiment:
        return Experiment(kind, cls.name, (*setup, *statements), mode, batch=cls.name)

    yield experiment("equality", twin, f"({x} == {y}, {x} != {y})")
    yield experiment("equality", f"({x} == None, {x} == 0)")
    yield experiment("hash", twin, f"({x} == {y}, hash({x}) == hash({y}))")
    yield experiment("weakref", "import weakref", f"weakref.ref({x})() is {x}")
    yield experiment("copy", "import copy", f"copy.copy({x})", mode="fields")
    yield experiment("copy", "import copy", f"copy.deepcopy({x})", mode="fields")
    yield experiment("pickle", "import pickle", f"pickle.loads(pickle.dumps({x}))", mode="fields")
    yield experiment(
        "buffer", f"{y} = memoryview({x})", f"({y}.format, {y}.shape, {y}.readonly, {y}.tobytes())"
    )
    yield experiment("truth", f"bool({x})")
    yield experiment("attribute", f"setattr({x}, 'new_attribute', 1)")
    if "__len__" in cls.old["members"] and "__len__" in cls.new["members"]:
        yield experiment("truth", f"len({x})")
    if cls.old["has_str"] or cls.new["has_str"]:
        yield experiment("repr", f"str({x})")
    if "__enter__" in cls.old["members"]:
        stack = ("import contextlib", f"{y} = contextlib.ExitStack()")
        yield experiment("with", *stack, f"({y}.enter_context({x}) is {x}, {y}.close())")
    yield experiment("pickle-protocol-0", "import pickle", f"pickle.loads(pickle.dumps({x}, 0))")


def class_experiments(surface: Surface, cls: Shared, *, has_instance: bool) -> Iterator[Experiment]:
    expression = surface.expression(cls.name)
    codes = [("subclass", f"type('Sub', ({expression},), {{}})")]
    if not has_instance:  # The class itself tells most of what an instance would.
        codes.append(("weakref", f"{expression}.__weakrefoffset__ != 0"))
        codes.append(
            (
                "hash",
                f"({expression}.__eq__ is not object.__eq__, "
                f"{expression}.__hash__ is not object.__hash__)",
            )
        )
    for kind, code in codes:
        yield Experiment(kind, cls.name, (surface.import_statement, code), batch="classes")


def enum_instance(surface: Surface, enum: Shared) -> Instance | None:
    members = [member for member in enum.old["enum_members"] if member in enum.new["enum_members"]]
    if not members:
        return None
    return Instance(
        enum, (surface.import_statement,), attribute(surface.expression(enum.name), members[0])
    )


def enum_experiments(surface: Surface, instance: Instance) -> Iterator[Experiment]:
    enum = instance.cls
    cls = surface.expression(enum.name)
    first = instance.expression
    members = [
        member for member in enum.old["enum_members"] if member in set(enum.new["enum_members"])
    ]
    # nanobind's first enums had no `value`, and its later ones refuse `int`.
    number = "{}.value" if enum.old["has_value"] and enum.new["has_value"] else "int({})"
    for member in members:
        for kind, template in (("enum-value", number), ("enum-truth", "bool({})")):
            statements = (*instance.setup, template.format(attribute(cls, member)))
            yield Experiment(kind, f"{enum.name}.{member}", statements, batch=enum.name)
    setup, x = instance.bound()
    value = number.format(x)
    for kind, statements in (
        ("enum-value", (*setup, f"{x}.value is not None")),
        ("enum-equality", (*setup, f"{x} == {value}")),
        ("enum-int", (*setup, f"int({x}) == {value}")),
        ("enum-int", (*setup, "import operator", f"operator.index({x}) == {value}")),
        ("enum-lookup", (*setup, f"{cls}({value}) == {x}")),
        ("enum-unknown", (*instance.setup, f"{cls}({UNLISTED_NUMBER})")),
        ("enum-name", (*instance.setup, f"{cls}({members[0]!r})")),
        ("enum-operator", (*setup, f"{x} < {x}")),
        ("enum-operator", (*setup, f"type({x} | {x})")),
        ("repr", (*instance.setup, f"repr({first})")),
        ("repr", (*instance.setup, f"str({first})")),
        ("copy", (*setup, "import copy", f"copy.deepcopy({x}) == {x}")),
        ("pickle", (*setup, "import pickle", f"pickle.loads(pickle.dumps({x})) == {x}")),
    ):
        yield Experiment(kind, enum.name, statements, batch=enum.name)
    for getter in surface.members(enum, "property"):
        yield Experiment(
            "getter",
            f"{enum.name}.{getter}",
            (*instance.setup, attribute(first, getter)),
            batch=enum.name,
        )


def dump_experiment(instance: Instance) -> Experiment:
    statements = (*instance.setup, "import pickle", f"pickle.dumps({instance.expression}, 4)")
    return Experiment("pickle", instance.cls.name, statements, "bytes", batch=instance.cls.name)


def load_experiment(kind: str, name: str, data: str) -> Experiment:
    return Experiment(
        kind,
        name,
        ("import pickle", f"pickle.loads({bytes.fromhex(data)!r})"),
        "fields",
        batch=name,
    )
