"""The configs that the surrogate is asked about: a few hundred, whatever the space's size."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from twinllm.autotune.search import Trials
from twinllm.autotune.space import Point, Space, moved

_LEADERS = 5  # The fastest points, whose surroundings are offered.
_DETOURS = 3  # Points around the leaders whose own surroundings are offered too.
_MAX_AROUND = 400
_MAX_VALUES_TRIED = 32
_RANDOM_OFFERED = 100
_RANDOM_ADDED = 6  # Each round. Under a tight constraint a random point is dear, so all are kept.


class Candidates:
    """Unmeasured points near the fastest ones, and random points from everywhere."""

    def __init__(
        self, space: Space, drawn: list[Point], draws: Iterator[Point], rng: np.random.Generator
    ) -> None:
        self._space = space
        self._pool = drawn
        self._draws = draws
        self._rng = rng
        self._around_leaders: dict[Point, list[Point]] = {}

    def offer(self, trials: Trials) -> list[Point]:
        """This round's candidates. There are none only when every point has been measured."""
        self._around_leaders = {
            leader: self._around_leaders.get(leader) or self._around(leader)
            for leader in trials.fastest(_LEADERS)
        }
        near = self._sample([*itertools.chain(*self._around_leaders.values())], _MAX_AROUND)
        further = [other for point in self._sample(near, _DETOURS) for other in self._around(point)]
        points = near + self._sample(further, _MAX_AROUND) + self.random(trials, _RANDOM_OFFERED)
        return [point for point in dict.fromkeys(points) if point not in trials.times]

    def around_best(self, trials: Trials) -> list[Point]:
        """The unmeasured points around the fastest one, its neighbours first."""
        (best,) = trials.fastest(1)
        neighbours = set(self._space.neighbours(best))
        around = self._sample(self._around(best), _MAX_AROUND)
        unmeasured = (point for point in around if point not in trials.times)
        return sorted(unmeasured, key=lambda point: point not in neighbours)

    def random(self, trials: Trials, count: int) -> list[Point]:
        """Up to `count` unmeasured points from anywhere in the space."""
        unmeasured = (point for point in self._draws if point not in trials.times)
        self._pool = [point for point in self._pool if point not in trials.times]
        self._pool += itertools.islice(unmeasured, _RANDOM_ADDED)
        return self._sample(self._pool, count)

    def _around(self, point: Point) -> list[Point]:
        """The neighbours of `point`, and the points that differ from it in one parameter."""
        jumps = [
            moved(point, axis, position)
            for axis, count in enumerate(self._space.shape)
            for position in self._positions(point[axis], count)
        ]
        allowed = filter(self._space.allows, self._sample(jumps, _MAX_AROUND))
        neighbours = itertools.islice(self._space.neighbours(point), _MAX_AROUND)
        return list(dict.fromkeys(itertools.chain(neighbours, allowed)))

    def _positions(self, here: int, count: int) -> Sequence[int]:
        if count <= _MAX_VALUES_TRIED:
            return range(count)
        # Steps of every magnitude, so that a long range is both crossed and refined.
        lengths = count ** self._rng.random(_MAX_VALUES_TRIED)
        steps = lengths.astype(int) * self._rng.choice((-1, 1), _MAX_VALUES_TRIED)
        return [int(position) for position in np.clip(here + steps, 0, count - 1)]

    def _sample(self, points: list[Point], count: int) -> list[Point]:
        return [points[index] for index in self._rng.permutation(len(points))[:count].tolist()]
