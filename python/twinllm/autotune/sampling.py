"""Random configurations from a space of any size, however few its constraint allows."""

from collections.abc import Callable, Iterator

import numpy as np

from twinllm.autotune.space import Point, Space, moved

SHUFFLE_LIMIT = 1 << 20
"""Up to this many combinations are tried one by one, so that no allowed one is missed."""

_FIRST_POINT_TRIES = 500_000
_UNIFORM_TRIES = 1_000
_MUTATION_TRIES = 5_000
_MAX_MUTATIONS = 3
_CHUNK = 256


def starting_points(space: Space, rng: np.random.Generator) -> Iterator[Point]:
    """The default, then distinct allowed points at random until no more can be found."""
    found: dict[Point, None] = {}
    if space.default is not None:
        default = space.point(space.default)
        found[default] = None
        yield default

    def new_points(draws: Iterator[Point], tries: Callable[[], int]) -> Iterator[Point]:
        misses = 0
        for point in draws:
            if point not in found and space.allows(point):
                found[point] = None
                misses = 0
                yield point
            elif (misses := misses + 1) >= tries():
                return

    if space.combinations <= SHUFFLE_LIMIT:
        yield from new_points(_shuffled(space, rng), lambda: SHUFFLE_LIMIT)
    else:
        yield from new_points(
            _uniform(space, rng), lambda: _UNIFORM_TRIES if found else _FIRST_POINT_TRIES
        )
        # Allowed points are too rare to hit by chance, but they tend to lie near each other.
        yield from new_points(_mutations(space, rng, found), lambda: _MUTATION_TRIES)
    if not found:
        raise ValueError(
            f"found no config that meets the constraint among {space.combinations:,} "
            "combinations; loosen it, or give a default that meets it"
        )


def _shuffled(space: Space, rng: np.random.Generator) -> Iterator[Point]:
    order = rng.permutation(space.combinations)
    strides = np.cumprod((1, *space.shape[:-1]))
    for start in range(0, len(order), _CHUNK):
        positions = order[start : start + _CHUNK, None] // strides % space.shape
        yield from map(tuple, positions.tolist())


def _uniform(space: Space, rng: np.random.Generator) -> Iterator[Point]:
    while True:
        yield from map(tuple, rng.integers(space.shape, size=(_CHUNK, len(space.shape))).tolist())


def _mutations(space: Space, rng: np.random.Generator, found: dict[Point, None]) -> Iterator[Point]:
    donors = _uniform(space, rng)
    while parents := list(found):
        picks = rng.integers(len(parents), size=_CHUNK).tolist()
        changes = rng.integers(len(space.shape), size=(_CHUNK, _MAX_MUTATIONS)).tolist()
        for draw, (pick, axes, donor) in enumerate(zip(picks, changes, donors, strict=False)):
            point = parents[pick]
            for axis in axes[: 1 + draw % _MAX_MUTATIONS]:
                point = moved(point, axis, donor[axis])
            yield point
