"""Guided search: a surrogate model picks what to measure, until gains sink into the noise."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from twinllm.autotune.candidates import Candidates
from twinllm.autotune.result import SearchResult, StopReason
from twinllm.autotune.sampling import starting_points
from twinllm.autotune.search import Search, Trials, check_amount, check_count
from twinllm.autotune.space import Space
from twinllm.autotune.surrogate import Surrogate

_INITIAL_POPULATION = 10
_EVALUATIONS_PER_FIT = 2
_LAST_CHECK = 0.3  # At most this share of the patience, on top of it.
_PATIENCE_WITH_NOTHING_WORKING = 3  # Times the usual patience.


class GuidedSearch(Search):
    """The default search. It measures the configs that a Gaussian process finds promising.

    Args:
        noise: The standard deviation of one measurement, as a share of its time. A gain counts as
            progress when it exceeds twice this.
        patience: After this many evaluations without progress, check the configs around the best
            and stop. A tie with the best, within the noise, counts double.
            By default `default_patience(space)`.
        max_evaluations: Stop here at the latest.
        enumerate_up_to: A space with at most this many allowed configs is measured in full.
        seed: Fixes the random choices.
    """

    def __init__(
        self,
        *,
        noise: float = 0.01,
        patience: int | None = None,
        max_evaluations: int = 1000,
        enumerate_up_to: int = 100,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.noise = check_amount("noise", noise)
        self.patience = None if patience is None else check_count("patience", patience)
        self.max_evaluations = check_count("max_evaluations", max_evaluations)
        self.enumerate_up_to = check_count("enumerate_up_to", enumerate_up_to, minimum=0)

    @staticmethod
    def default_patience(space: Space) -> int:
        """Grows with the number of parameters, since each is one more way to improve."""
        return min(30 + 10 * sum(count > 1 for count in space.shape), 100)

    def _search(self, space: Space, trials: Trials, rng: np.random.Generator) -> SearchResult:
        draws = starting_points(space, rng)
        drawn = list(itertools.islice(draws, max(self.enumerate_up_to + 1, _INITIAL_POPULATION)))
        small = len(drawn) <= self.enumerate_up_to
        initial = drawn if small else drawn[:_INITIAL_POPULATION]
        for point in initial[: self.max_evaluations]:
            trials.evaluate(point)
        if small and len(trials.times) == len(drawn):
            return trials.result(StopReason.EXHAUSTED)

        candidates, surrogate = Candidates(space, drawn, draws, rng), Surrogate(space, rng)
        patience = self.patience or self.default_patience(space)
        while (best_time := min(trials.times.values())) > 0:
            count = min(_EVALUATIONS_PER_FIT, self.max_evaluations - len(trials.times))
            if count == 0:
                return trials.result(StopReason.MAX_EVALUATIONS)
            stall = self._stall(trials.times.values()) / patience
            if stall >= 1:
                # The model may be wrong about the best config's own surroundings, so check them.
                batch = candidates.around_best(trials)[:count] if stall < 1 + _LAST_CHECK else []
            elif math.isinf(best_time):
                batch = candidates.random(trials, count)
            else:
                offered = candidates.offer(trials)
                batch = offered and surrogate.most_promising(trials.times, offered, count)
            if not batch:
                return trials.result(
                    StopReason.WITHIN_NOISE if stall >= 1 else StopReason.EXHAUSTED
                )
            for point in batch:
                trials.evaluate(point)
        return trials.result(StopReason.ZERO_TIME)

    def _stall(self, times: Iterable[float]) -> float:
        """The patience used up since the last progress. Small gains add up to progress."""
        margin = 1 + 2 * self.noise
        to_beat, stall = math.inf, 0.0
        for time in times:
            if time * margin < to_beat:
                to_beat, stall = time, 0.0
            elif math.isinf(to_beat):
                stall += 1 / _PATIENCE_WITH_NOTHING_WORKING
            else:
                stall += 2 if time <= to_beat * margin else 1
        return stall
