"""What all searches share: measuring each config once, the time budget, progress and Ctrl-C."""

import heapq
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from twinllm.autotune.result import Measure, Measurement, Progress, SearchResult, StopReason
from twinllm.autotune.space import Point, Space


class NoWorkingConfigError(RuntimeError):
    """Every config that was tried failed."""


class SearchInterrupted(KeyboardInterrupt):
    """Ctrl-C during a search. `result` holds the best so far."""

    def __init__(self, result: SearchResult) -> None:
        super().__init__()
        self.result = result


class _BudgetSpentError(Exception):
    pass


class Trials:
    """The measurements of one run."""

    def __init__(
        self,
        space: Space,
        measure: Measure,
        time_budget: float,
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        self.times: dict[Point, float] = {}
        self.best: Measurement | None = None
        self._history: list[Measurement] = []
        self._space = space
        self._measure = measure
        self._time_budget = time_budget
        self._on_progress = on_progress
        self._start = time.monotonic()

    def evaluate(self, point: Point) -> float:
        """Measures a point that has not been measured yet."""
        if self.times and time.monotonic() - self._start >= self._time_budget:
            raise _BudgetSpentError
        latest = Measurement.take(self._measure, self._space.config(point))
        self.times[point] = latest.time
        self._history.append(latest)
        self.best = min(self.best or latest, latest, key=lambda m: (m.time, m.error is not None))
        if self._on_progress is not None:
            elapsed = time.monotonic() - self._start
            self._on_progress(Progress(len(self.times), elapsed, latest, self.best))
        return latest.time

    def fastest(self, count: int) -> list[Point]:
        """The `count` fastest points, fastest first."""
        return heapq.nsmallest(count, self.times, key=self.times.__getitem__)

    def result(self, reason: str, copy_reasons: tuple[StopReason, ...] = ()) -> SearchResult:
        """The outcome so far."""
        assert self.best is not None
        if self.best.error is not None:
            raise NoWorkingConfigError(
                f"all {len(self._history)} configs tried failed; "
                f"the first, {self.best.config}, with {self.best.error}"
            )
        history = tuple(self._history)
        return SearchResult(
            dict(self.best.config), self.best.time, len(history), reason, copy_reasons, history
        )


class Search(ABC):
    """A way to find the fastest config. The same seed and times give the same run."""

    def __init__(self, seed: int | None) -> None:
        self.seed = None if seed is None else check_count("seed", seed, minimum=0)

    def run(
        self,
        space: Space,
        measure: Measure,
        *,
        time_budget: float | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> SearchResult:
        """Searches `space`.

        Args:
            space: The configs to choose from.
            measure: Returns a config's time in milliseconds, or raises if the config fails.
            time_budget: Seconds after which no measurement but the first is started.
            on_progress: Called after each evaluation.

        Raises:
            NoWorkingConfigError: `measure` failed for every config tried.
            SearchInterrupted: On Ctrl-C, with the best so far.
        """
        if not callable(measure):
            raise TypeError(f"measure must be a function of a config, not {measure!r}")
        budget = math.inf if time_budget is None else check_amount("time_budget", time_budget)
        trials = Trials(space, measure, budget, on_progress)
        try:
            return self._search(space, trials, np.random.default_rng(self.seed))
        except _BudgetSpentError:
            return trials.result(StopReason.TIME_BUDGET)
        except KeyboardInterrupt:
            if trials.best is None or trials.best.error is not None:
                raise
            raise SearchInterrupted(trials.result(StopReason.INTERRUPTED)) from None

    @abstractmethod
    def _search(self, space: Space, trials: Trials, rng: np.random.Generator) -> SearchResult:
        """Evaluates points until this search's own rule says stop."""


def check_count(name: str, value: int, minimum: int = 1) -> int:
    """Returns `value` if it is an integer of at least `minimum`."""
    if not (hasattr(value, "__index__") and value >= minimum):
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    return int(value)


def check_amount(name: str, value: float) -> float:
    """Returns `value` if it is finite and not negative."""
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}")
    return value
