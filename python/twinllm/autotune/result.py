"""What a search reports, while it runs and when it ends."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from twinllm.autotune.space import Config

Measure = Callable[[Config], float]
"""Returns a config's time in milliseconds, or raises if the config fails."""


class StopReason(StrEnum):
    """Why a search, or one copy of a pattern search, ended."""

    NO_NEW_NEIGHBOUR = "no new neighbour"
    NO_FASTER_NEIGHBOUR = "no faster neighbour"
    SMALL_IMPROVEMENT = "improvement below min_improvement_delta"
    MAX_GENERATIONS = "reached max_generations"
    EXHAUSTED = "measured every config"
    WITHIN_NOISE = "no recent improvement beyond the noise"
    ZERO_TIME = "no time can beat zero"
    MAX_EVALUATIONS = "reached max_evaluations"
    TIME_BUDGET = "time budget spent"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Measurement:
    """One config and its time in milliseconds, which is infinite if it failed with `error`."""

    config: Config
    time: float
    error: str | None = None

    @classmethod
    def take(cls, measure: Measure, config: Config) -> Self:
        """Calls `measure` and turns any failure of it into a record."""
        try:
            time = float(measure(dict(config)))
        except RecordedFailureError as error:
            return cls(config, math.inf, str(error))
        except Exception as error:
            return cls(config, math.inf, f"{type(error).__name__}: {error}")
        if math.isnan(time) or time < 0:
            return cls(config, math.inf, f"measure returned {time}, which is not a time")
        return cls(config, time)

    def unwrap(self) -> float:
        """Returns or raises as the measure function did."""
        if self.error is not None:
            raise RecordedFailureError(self.error)
        return self.time


class RecordedFailureError(Exception):
    """The failure of an earlier measurement, raised again."""


@dataclass(frozen=True)
class Progress:
    """The state of a search after one evaluation. `elapsed` is in seconds."""

    evaluations: int
    elapsed: float
    latest: Measurement
    best: Measurement


@dataclass(frozen=True)
class SearchResult:
    """The outcome of a search.

    Attributes:
        best_config: The fastest config measured; the earliest one in a tie.
        best_time: Its time in milliseconds.
        evaluations: The number of configs measured, failures included. None is measured twice.
        stop_reason: A `StopReason`, or for a finished pattern search a line with each copy's.
        copy_stop_reasons: Why each copy of a finished pattern search stopped.
        history: Every measurement, in order.
    """

    best_config: Config
    best_time: float
    evaluations: int
    stop_reason: str
    copy_stop_reasons: tuple[StopReason, ...]
    history: tuple[Measurement, ...] = field(repr=False)


def finite_or_none(value: float) -> float | None:
    """JSON has no infinity, which is the time of a config that fails."""
    return value if math.isfinite(value) else None
