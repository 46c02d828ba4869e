import itertools

import numpy as np
import pytest

from twinllm.autotune import GuidedSearch, Space
from twinllm.autotune.sampling import starting_points


def neighbours(space, **config):
    return {tuple(space.config(point).values()) for point in space.neighbours(space.point(config))}


def draw(space, count):
    points = starting_points(space, np.random.default_rng(0))
    return [tuple(space.config(point).values()) for point in itertools.islice(points, count)]


def test_an_ordered_value_steps_and_a_choice_jumps():
    space = Space({"size": [8, 16, 32, 64], "kind": ["a", "b", "c"]}, choices=["kind"])
    assert neighbours(space, size=16, kind="a") == {(8, "a"), (32, "a"), (16, "b"), (16, "c")}


def test_blocks_also_move_in_pairs_within_the_constraint():
    space = Space(
        {"m": [1, 2, 4], "n": [1, 2, 4]}, lambda c: c["m"] * c["n"] == 4, blocks=["m", "n"]
    )
    assert neighbours(space, m=2, n=2) == {(1, 4), (4, 1)}


def test_repeated_values_count_once_and_values_need_no_hash():
    assert Space({"a": [1, 2, 1], "order": [[0, 1], [1, 0], [0, 1]]}).shape == (2, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"parameters": {}}, "at least one parameter"),
        ({"parameters": {"a": []}}, "'a' has no values"),
        ({"parameters": {"a": "abc"}}, "'a' needs a list"),
        ({"parameters": {"a": range(10**12)}}, "'a' has over 100000 values"),
        ({"choices": ["b"]}, "choices names 'b'"),
        ({"blocks": ["b"]}, "blocks names 'b'"),
        ({"constraint": True}, "constraint must be a function"),
        ({"default": {}}, "default has no value for 'a'"),
        ({"default": {"a": 3}}, "default has a=3"),
        ({"default": {"a": 1}, "constraint": lambda c: c["a"] > 1}, "breaks the constraint"),
    ],
)
def test_a_bad_space_is_refused_with_the_cause(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Space(**{"parameters": {"a": [1, 2]}, **arguments})


def test_drawing_gives_the_default_and_then_every_other_allowed_config_once():
    space = Space(
        {"a": range(30), "b": range(40)}, lambda c: c["a"] * c["b"] == 6, default={"a": 2, "b": 3}
    )
    drawn = draw(space, 100)
    assert drawn[0] == (2, 3)
    assert sorted(drawn) == [(1, 6), (2, 3), (3, 2), (6, 1)]


def test_drawing_spreads_from_the_default_where_chance_would_find_nothing():
    names = [f"p{index}" for index in range(20)]
    space = Space(
        dict.fromkeys(names, range(10)), lambda c: sum(c.values()) <= 6, dict.fromkeys(names, 0)
    )
    drawn = draw(space, 100)
    assert len(set(drawn)) == 100
    assert max(map(sum, drawn)) <= 6


def test_a_constraint_that_allows_nothing_is_an_error():
    with pytest.raises(ValueError, match="no config that meets the constraint among 100 "):
        draw(Space({"a": range(100)}, lambda c: False), 1)


def test_values_in_sets_and_with_lists_inside():
    orders = [([0, 1], 1), ([1, 0], 1)]
    space = Space({"size": {16, 32, 64, 128, 8}, "order": [*orders, *orders]})
    assert space.parameters == {"size": (8, 16, 32, 64, 128), "order": tuple(orders)}
    with pytest.raises(TypeError, match="'size' is a set with no order"):
        Space({"size": {None, 1}})


def test_integers_that_floats_cannot_tell_apart():
    space = Space({"mask": range(2**60, 2**60 + 20), "size": range(1, 20)})
    result = GuidedSearch(seed=0, max_evaluations=14).run(space, lambda config: config["size"])
    assert result.evaluations == 14
