"""Every parameter of every bound function refuses what its type does not cover.

Arguments are converted before a function runs, so none of these calls has an effect.
"""

import collections.abc
import datetime
import enum
import math
import pydoc
import sys
import typing
from types import NoneType

import numpy as np
import pytest
from examples import instance, required_arguments
from surface import CLASSES, ENUMS, MODULES, ROUTINES, Integers, alternatives

from twinllm.protocols import SupportsDLPack

WRONG_TYPES = {
    int: [3.7, np.float32(3.7), np.array(3.7), "1"],
    float: ["1.0", b"1", 1j],
    bool: [0, 1, 0.5, "yes"],
    str: [b"text", 1],
    bytes: ["text", 1],
    datetime.timedelta: ["1", datetime.date.min],
    Integers: [iter([1]), {1}, b"\1", "1", [1.5], [None], np.ones(2, np.float32)],
    SupportsDLPack: [[1.0], 1.0, b"\1"],
    collections.abc.Sequence: [iter([]), set(), ""],
    dict: [[], set()],
    tuple: [1, ""],
}
WRONG_VALUES = {
    int: [2**64, -(2**63) - 1],
    float: [10**400],
    datetime.timedelta: [-1, math.nan, datetime.timedelta(microseconds=-1)],
    Integers: [[1, 2**64]],
    SupportsDLPack: [np.zeros(2, np.float64)],
}


def wrong_arguments(annotation):
    """Pairs of an argument and the exception that it must cause."""
    options = set(alternatives(annotation))
    if object in options:
        return []
    types = [object()] + ([] if NoneType in options else [None])
    values = []
    if len(options := options - {NoneType}) == 1:
        (only,) = options
        types += WRONG_TYPES.get(typing.get_origin(only) or only, [])
        values += WRONG_VALUES.get(only, [])
        if isinstance(only, enum.EnumType):
            member = next(iter(only))
            types += [member.value, member.name]
        elif only in CLASSES:
            types += [only.__new__(only), only]
    return [(wrong, TypeError) for wrong in types] + [(wrong, ValueError) for wrong in values]


def self_for(routine):
    if routine.owner is None:
        return []
    is_blank = routine.label.endswith((".__init__", ".__setstate__"))
    return [routine.owner.__new__(routine.owner) if is_blank else instance(routine.owner)]


@pytest.mark.parametrize("routine", [r for r in ROUTINES if r.parameters], ids=str)
def test_wrong_arguments_are_refused_by_name(routine):
    receiver, good = self_for(routine), required_arguments(routine)
    for parameter in routine.parameters:
        for wrong, error in wrong_arguments(parameter.type):
            with pytest.raises(error, match=f"^{routine.label.rstrip('=')}: {parameter.name}"):
                routine.function(*receiver, **{**good, parameter.name: wrong})
    for unknown in ("no_such_parameter", "\ud800"):
        with pytest.raises(TypeError):
            routine.function(*receiver, **good, **{unknown: 1})
    with pytest.raises(TypeError):
        routine.function(*receiver, *[None] * (len(routine.parameters) + 1))


@pytest.mark.parametrize("routine", [r for r in ROUTINES if r.parameters], ids=str)
def test_refused_calls_keep_no_reference(routine):
    receiver, good = self_for(routine), required_arguments(routine)
    last = routine.parameters[-1]
    arguments = {**good, last.name: object()}
    if last.type is object:
        arguments["no_such_parameter"] = object()
    # The counts of numbers, strings and None move by themselves.
    watched = [v for v in [*receiver, *arguments.values()] if not isinstance(v, int | str | None)]
    before = [sys.getrefcount(value) for value in watched]
    with pytest.raises(TypeError):
        routine.function(*receiver, **arguments)
    assert [sys.getrefcount(value) for value in watched] == before


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_help_shows_signatures(module):
    text = pydoc.plain(pydoc.render_doc(module))
    assert module.__doc__ in text
    for cls in CLASSES:
        if cls.__module__ == module.__name__:
            assert "__reduce__(self) -> " in pydoc.plain(pydoc.render_doc(cls))


def test_everything_is_named_and_documented():
    for routine in ROUTINES:
        assert routine.function.__name__ == routine.label.rpartition(".")[2].rstrip("=")
    assert [str(routine) for routine in ROUTINES if not routine.doc] == []
    assert [cls for cls in CLASSES + ENUMS if not cls.__doc__] == []


def test_public_signatures_have_real_types():
    for routine in ROUTINES:
        if not routine.label.rpartition(".")[2].startswith(("_", "count_tokens_stock")):
            assert object not in [routine.result, *(p.type for p in routine.parameters)], routine
