"""Pattern search: descent through neighbours from the fastest of many random configs."""

import itertools
import math

import numpy as np

from twinllm.autotune.result import SearchResult, StopReason
from twinllm.autotune.sampling import starting_points
from twinllm.autotune.search import Search, Trials, check_amount, check_count
from twinllm.autotune.space import Point, Space


class PatternSearch(Search):
    """The search that Helion uses, with its argument names.

    Args:
        initial_population: How many configs to measure first: the default and random others.
        copies: How many of the fastest of those descend. They share one visited set.
        max_generations: The most steps that a copy takes.
        min_improvement_delta: A copy stops when its best step gains less than this share of its
            current time. 0 turns the rule off.
        seed: Fixes the random configs.
    """

    def __init__(
        self,
        initial_population: int = 100,
        copies: int = 5,
        max_generations: int = 20,
        min_improvement_delta: float = 0.001,
        *,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.initial_population = check_count("initial_population", initial_population)
        self.copies = check_count("copies", copies)
        self.max_generations = check_count("max_generations", max_generations, minimum=0)
        self.min_improvement_delta = check_amount("min_improvement_delta", min_improvement_delta)

    def _search(self, space: Space, trials: Trials, rng: np.random.Generator) -> SearchResult:
        for point in itertools.islice(starting_points(space, rng), self.initial_population):
            trials.evaluate(point)
        fastest = trials.fastest(self.copies)
        working = [point for point in fastest if math.isfinite(trials.times[point])]
        # A copy is the point it has reached, until it becomes the reason it stopped.
        copies: list[Point | StopReason] = [*(working or fastest)]
        for _ in range(self.max_generations):
            if all(isinstance(copy, StopReason) for copy in copies):
                break
            copies = [
                copy if isinstance(copy, StopReason) else self._descend(space, trials, copy)
                for copy in copies
            ]
        reasons = tuple(
            copy if isinstance(copy, StopReason) else StopReason.MAX_GENERATIONS for copy in copies
        )
        summary = "; ".join(f"copy {number}: {why}" for number, why in enumerate(reasons, 1))
        return trials.result(summary, reasons)

    def _descend(self, space: Space, trials: Trials, point: Point) -> Point | StopReason:
        neighbours = [other for other in space.neighbours(point) if other not in trials.times]
        if not neighbours:
            return StopReason.NO_NEW_NEIGHBOUR
        best = min(neighbours, key=trials.evaluate)
        before, after = trials.times[point], trials.times[best]
        if after >= before:
            return StopReason.NO_FASTER_NEIGHBOUR
        if math.isfinite(before) and (before - after) / before < self.min_improvement_delta:
            return StopReason.SMALL_IMPROVEMENT
        return best
