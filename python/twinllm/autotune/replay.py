"""Scores a search on recorded spaces, where the best config is known."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinllm.autotune.effort import Effort, Strategy, make_search
from twinllm.autotune.recorded import RecordedSpace
from twinllm.autotune.result import SearchResult

NEAR_BEST = 1.05
FLAT_SHARE = 0.25
"""A space with more of its configs than this near the best says nothing about a search's speed."""


@dataclass(frozen=True)
class Run:
    """One search of a recorded space.

    Attributes:
        seed: The seed of the search.
        result: What it returned.
        found_over_best: Its best time over the space's.
        evaluations_to_5_percent: The count until a config within 5% of the best was met. A search
            that ends short is restarted and the counts add up, at most to the size of the space.
        seconds: Its own computing, since a look-up takes no time.
    """

    seed: int
    result: SearchResult
    found_over_best: float
    evaluations_to_5_percent: int
    seconds: float


@dataclass(frozen=True)
class Score:
    """The figures of many runs: means, but for `evaluations_to_5_percent`.

    That is the median over one space's runs, and the geometric mean of those over spaces.
    """

    evaluations: float
    found_over_best: float
    share_within_5_percent: float
    evaluations_to_5_percent: float
    compute_ms_per_evaluation: float


@dataclass(frozen=True)
class Replay:
    """The runs of one search on one space."""

    recorded: RecordedSpace
    strategy: Strategy
    runs: Sequence[Run]

    @property
    def flat(self) -> bool:
        """Whether random draws meet a config near the best at once."""
        times = self.recorded.times.values()
        goal = self.recorded.best_time * NEAR_BEST
        return sum(time <= goal for time in times) > FLAT_SHARE * len(times)


def replay_once(recorded: RecordedSpace, strategy: Strategy, effort: Effort, seed: int) -> Run:
    """Runs the search with `seed`, and again with further seeds if it ends short."""
    search = make_search(strategy, effort, recorded.space, seed)
    start = time.process_time()
    first = result = search.run(recorded.space, recorded.measure)
    seconds = time.process_time() - start

    goal, spent = recorded.best_time * NEAR_BEST, 0
    restart_seeds = np.random.default_rng(seed)
    while result.best_time > goal and spent + result.evaluations < len(recorded.times):
        spent += result.evaluations
        search.seed = int(restart_seeds.integers(1 << 62))
        result = search.run(recorded.space, recorded.measure)
    hits = (spent + count for count, m in enumerate(result.history, 1) if m.time <= goal)
    to_goal = min(next(hits, len(recorded.times)), len(recorded.times))
    return Run(seed, first, first.best_time / recorded.best_time, to_goal, seconds)


def score(replays: Sequence[Replay]) -> Score:
    """Pools `replays`. Flat spaces count towards the evaluations to 5% only if all are flat."""
    runs = [run for replay in replays for run in replay.runs]
    evaluations = sum(run.result.evaluations for run in runs)
    telling = [replay for replay in replays if not replay.flat] or replays
    return Score(
        evaluations=evaluations / len(runs),
        found_over_best=statistics.fmean(run.found_over_best for run in runs),
        share_within_5_percent=statistics.fmean(run.found_over_best <= NEAR_BEST for run in runs),
        evaluations_to_5_percent=statistics.geometric_mean(
            statistics.median(run.evaluations_to_5_percent for run in replay.runs)
            for replay in telling
        ),
        compute_ms_per_evaluation=1000 * sum(run.seconds for run in runs) / evaluations,
    )
