"""Retiming of a search's fastest configs, since the fastest of many noisy times is partly luck."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from twinllm.autotune.result import Measurement
from twinllm.autotune.search import NoWorkingConfigError
from twinllm.autotune.space import Config

ROUNDS = 9
MIN_NOISE = 0.005  # Repeats in one sitting agree better than runs on different days do.
_DEVIATION_PER_MAD = 1.4826


@dataclass(frozen=True)
class Timing:
    """The median of repeated times, and their standard deviation as a share of it."""

    config: Config
    time: float
    noise: float

    @classmethod
    def of(cls, samples: Sequence[Measurement]) -> Self:
        """Outliers are ignored, but one failure makes the time infinite."""
        times = [sample.time for sample in samples]
        median = statistics.median(times) if math.isfinite(max(times)) else math.inf
        if median in (0, math.inf):
            return cls(samples[0].config, median, MIN_NOISE)
        deviation = _DEVIATION_PER_MAD * statistics.median(abs(time - median) for time in times)
        return cls(samples[0].config, median, max(deviation / median, MIN_NOISE))


def choose_winner(
    default: Config, finalists: Sequence[Config], take: Callable[[Config], Measurement]
) -> tuple[Timing, Timing]:
    """The winner and the default, which wins unless it loses by more than twice the noise."""
    baseline, *rivals = _time_in_turn([default, *finalists], take)
    clear_winners = [
        rival
        for rival in rivals
        if rival.time * (1 + 2 * max(rival.noise, baseline.noise)) < baseline.time
    ]
    winner = min(clear_winners, key=lambda timing: timing.time, default=baseline)
    if math.isinf(winner.time):
        raise NoWorkingConfigError(f"neither the default {default} nor a finalist works each time")
    return winner, baseline


def _time_in_turn(configs: list[Config], take: Callable[[Config], Measurement]) -> list[Timing]:
    """Each round starts with another config, so drift in clocks and heat hits all alike."""
    samples: list[list[Measurement]] = [[] for _ in configs]
    for first in range(ROUNDS):
        for turn in range(first, first + len(configs)):
            index = turn % len(configs)
            if not samples[index] or math.isfinite(samples[index][-1].time):
                samples[index].append(take(configs[index]))
    return [Timing.of(taken) for taken in samples]
