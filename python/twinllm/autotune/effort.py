"""Names for which search to run and how hard it tries."""

from enum import StrEnum

from twinllm.autotune.pattern import PatternSearch
from twinllm.autotune.search import Search
from twinllm.autotune.space import Space


class Strategy(StrEnum):
    """Which search to run."""

    GUIDED = "guided"
    PATTERN = "pattern"


class Effort(StrEnum):
    """How long a search keeps trying, from least to most. `NORMAL` is each search's defaults."""

    QUICK = "quick"
    NORMAL = "normal"
    THOROUGH = "thorough"


_SCALE = {Effort.QUICK: 0.3, Effort.NORMAL: 1.0, Effort.THOROUGH: 3.0}


def make_search(
    strategy: Strategy, effort: Effort, space: Space, seed: int, noise: float | None = None
) -> Search:
    """A search whose default sizes are scaled by `effort`. `noise` is the measured one, if any."""

    def scaled(count: int) -> int:
        return round(count * _SCALE[effort])

    if strategy == Strategy.PATTERN:
        pattern = PatternSearch()
        return PatternSearch(scaled(pattern.initial_population), scaled(pattern.copies), seed=seed)

    # Imported late: the tuning cache needs `Effort` and must not load scikit-learn.
    from twinllm.autotune.guided import GuidedSearch

    guided = GuidedSearch()
    return GuidedSearch(
        noise=guided.noise if noise is None else noise,
        patience=scaled(guided.default_patience(space)),
        max_evaluations=scaled(guided.max_evaluations),
        enumerate_up_to=scaled(guided.enumerate_up_to),
        seed=seed,
    )
