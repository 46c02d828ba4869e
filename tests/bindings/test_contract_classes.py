"""What holds for every enum, value class and handle class."""

import argparse
import copy
import datetime
import enum
import math
import pickle
import sys
import weakref

import numpy as np
import pytest
from examples import change, instance, required_arguments, varied
from surface import (
    CLASSES,
    ENUMS,
    HANDLES,
    ROUTINES,
    TYPES,
    VALUES,
    alternatives,
    constructor,
    fields,
)

from twinllm.bindings import WorldConfig

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
NESTED = [
    pytest.param(cls, field.name, inner, id=f"{cls.__name__}.{field.name}")
    for cls in VALUES
    for field in fields(cls)
    for inner in alternatives(field.type)
    if inner in VALUES
]


def for_each(classes):
    return pytest.mark.parametrize("cls", classes, ids=lambda cls: cls.__name__)


def read_fields(value):
    return {field.name: getattr(value, field.name) for field in fields(type(value))}


@for_each(ENUMS)
def test_enum(cls):
    assert type(cls) is enum.EnumType
    parser = argparse.ArgumentParser()
    parser.add_argument("choice", type=cls)
    for member in cls:
        assert member
        assert member != member.value
        for spelling in (member.name, member.name.lower(), member.name.title(), member.value):
            assert cls(spelling) is member
        assert parser.parse_args([member.name.lower()]).choice is member
        assert all(pickle.loads(pickle.dumps(member, p)) is member for p in PROTOCOLS)
    for wrong in ("no such member", None, -999):
        with pytest.raises(ValueError, match=next(iter(cls)).name):
            cls(wrong)


@for_each(CLASSES)
def test_weak_reference_ends_with_the_object(cls):
    value = instance(cls)
    reference = weakref.ref(value)
    assert reference() is value
    del value
    assert reference() is None


@for_each(CLASSES)
def test_unknown_attribute_is_refused(cls):
    with pytest.raises(AttributeError):
        instance(cls).no_such_attribute = 1


@for_each(CLASSES)
def test_object_without_init_is_never_read(cls):
    class SkipsInit(cls):
        def __init__(self):
            pass

    for routine in ROUTINES:
        if routine.owner is cls and not routine.label.endswith(("__init__", "__setstate__")):
            arguments = required_arguments(routine)
            for receiver in (cls.__new__(cls), SkipsInit(), None, object()):
                with pytest.raises(TypeError):
                    routine.function(receiver, **arguments)


@for_each(CLASSES)
def test_init_runs_at_most_once(cls):
    if (init := constructor(cls)) is None:
        with pytest.raises(TypeError):
            cls()
    else:
        with pytest.raises(TypeError, match="already initialised"):
            instance(cls).__init__(**required_arguments(init))


@for_each(HANDLES)
def test_handle_has_identity_and_is_not_copied(cls):
    handle = instance(cls)
    assert handle in {handle}
    for protocol in PROTOCOLS:
        with pytest.raises(TypeError, match="cannot pickle"):
            pickle.dumps(handle, protocol)
    for duplicate in (copy.copy, copy.deepcopy):
        with pytest.raises(TypeError, match="cannot pickle"):
            duplicate(handle)


@for_each([cls for cls in HANDLES if hasattr(cls, "__exit__")])
def test_with_block_passes_exceptions_on(cls):
    handle = instance(cls)
    with pytest.raises(KeyError), handle as entered:
        raise KeyError
    assert entered is handle


@for_each(VALUES)
def test_value_survives_every_round_trip(cls):
    value = varied(cls)
    names = {"datetime": datetime, **{known.__name__: known for known in TYPES}}
    duplicates = [
        cls(**read_fields(value)),
        cls(*read_fields(value).values()),
        eval(repr(value), names),
        copy.copy(value),
        copy.deepcopy(value),
        *(pickle.loads(pickle.dumps(value, protocol)) for protocol in PROTOCOLS),
    ]
    for duplicate in duplicates:
        assert duplicate is not value
        assert duplicate == value
        assert read_fields(duplicate) == read_fields(value)


@for_each(VALUES)
def test_every_field_counts_for_equality(cls):
    for field in fields(cls):
        for value in (varied(cls), instance(cls)):
            before = copy.copy(value)
            if change(value, field):
                assert value != before, field.name
                break
        else:
            pytest.fail(f"no other valid value was found for {field.name}")
    assert instance(cls) != object()
    with pytest.raises(TypeError, match="unhashable"):
        hash(instance(cls))


@for_each(VALUES)
def test_setter_constructor_and_pickle_check_alike(cls):
    def outcome(make, *arguments):
        try:
            return repr(make(*arguments))
        except (TypeError, ValueError) as error:
            return type(error)

    def by_setter(name, candidate):
        value = instance(cls)
        try:
            setattr(value, name, candidate)
        except (TypeError, ValueError):
            assert value == instance(cls), f"a refused {name} changed the object"
            raise
        return value

    def by_constructor(name, candidate):
        return cls(**{**read_fields(instance(cls)), name: candidate})

    def by_pickle(name, candidate):
        version, state, attributes = instance(cls).__reduce__()[2]
        value = cls.__new__(cls)
        value.__setstate__((version, {**state, name: candidate}, attributes))
        return value

    for field in fields(cls):
        for candidate in (-1, 0, 2**31 - 1, 1.5, math.nan, math.inf, None, [], np.True_):
            ways = (by_setter, by_constructor, by_pickle)
            assert len({outcome(way, field.name, candidate) for way in ways}) == 1, field.name


@for_each(VALUES)
def test_damaged_pickle_is_refused(cls):
    version, state, _ = instance(cls).__reduce__()[2]
    renamed = {f"{name}_": value for name, value in state.items()}
    for damaged, cause in [
        ((version + 1, state, None), f"has version {version + 1}"),
        ((version, {**state, "extra": 1}, None), "fields"),
        ((version, renamed, None), "lacks"),
        ((version,), "tuple of 3"),
    ]:
        with pytest.raises(ValueError, match=cause):
            cls.__new__(cls).__setstate__(damaged)


@for_each(VALUES)
def test_what_was_read_outlives_a_change_of_the_field(cls):
    value = varied(cls)
    expected = read_fields(copy.copy(value))
    held = read_fields(value)
    for field in fields(cls):
        change(value, field)
    del value
    assert held == expected


@for_each(VALUES)
def test_value_operations_leak_nothing(cls):
    def exercise(rounds):
        for _ in range(rounds):
            duplicate = copy.copy(value)
            for name, field in read_fields(value).items():
                setattr(duplicate, name, field)
            assert repr(cls(**read_fields(duplicate))) == repr(value)
        return sys.getallocatedblocks()

    value = varied(cls)
    references = sys.getrefcount(value)
    before = exercise(100)
    assert exercise(200) - before < 100
    assert sys.getrefcount(value) == references


@pytest.mark.parametrize(("cls", "name", "inner"), NESTED)
def test_nested_value_writes_through_until_it_is_replaced(cls, name, inner):
    outer, given = varied(cls), instance(inner)
    setattr(outer, name, given)
    child = getattr(outer, name)
    assert child is getattr(outer, name)
    assert any(change(child, field) for field in fields(inner))
    assert getattr(copy.copy(outer), name) == child != given

    setattr(outer, name, given)
    assert child != given
    assert any(change(child, field) for field in fields(inner))
    assert getattr(outer, name) == given


class NamedWorld(WorldConfig):
    def __init__(self, name):
        super().__init__(tensor_parallelism=2)
        self.name = name


def test_subclass_keeps_its_attributes_in_a_pickle():
    restored = pickle.loads(pickle.dumps(NamedWorld("left")))
    assert (type(restored), restored.name, restored.size) == (NamedWorld, "left", 2)
