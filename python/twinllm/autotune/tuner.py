"""Tunes one named problem from start to end: log, resume, search, finalists and cache."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from filelock import FileLock

from twinllm.autotune.cache import TuningCache, TuningEntry, TuningKey
from twinllm.autotune.effort import Strategy, make_search
from twinllm.autotune.finalists import Timing, choose_winner
from twinllm.autotune.log import MeasurementLog
from twinllm.autotune.result import Measure, Measurement, Progress, SearchResult, StopReason
from twinllm.autotune.search import SearchInterrupted, check_amount
from twinllm.autotune.space import Config, Space

_FINALISTS = 3
_NOISE_SAMPLES = 5


@dataclass(frozen=True)
class Tuned:
    """What `tune` leaves in the cache, and each config's first measurement, for a plot."""

    entry: TuningEntry
    history: Sequence[Measurement]
    from_cache: bool
    failures: Sequence[Measurement]


class TuningInterrupted(SearchInterrupted):
    """Ctrl-C during `tune`, which has stored `tuned`."""

    def __init__(self, result: SearchResult, tuned: Tuned) -> None:
        super().__init__(result)
        self.tuned = tuned


def tune(
    key: TuningKey,
    space: Space,
    measure: Measure,
    *,
    cache: TuningCache | None = None,
    strategy: Strategy = Strategy.GUIDED,
    seed: int = 0,
    time_budget: float | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    retune: bool = False,
    first: Iterable[Config] = (),
) -> Tuned:
    """Finds a config that is faster than `space.default`, or keeps that, and stores it.

    A complete entry is returned without measuring, and a search that was cut short resumes. On
    Ctrl-C the best so far is retimed and stored before the interrupt goes on to the caller.
    A second process that tunes the same key waits for the first.

    Args:
        key: Names the problem and sets the effort.
        space: Needs a default, and values that are numbers, strings, booleans or None.
        measure: Returns milliseconds. It raises for a config that fails, hangs or is wrong.
        cache: By default the user's.
        strategy: Which search to run.
        seed: The seed of the search.
        time_budget: Seconds for the search. Timing the default and the finalists comes on top.
        on_progress: Called after each evaluation, also those recalled from the log.
        retune: Forget earlier measurements and start again.
        first: Configs that are measured whatever the search picks.
    """
    default = _checked_default(space)
    if time_budget is not None:
        check_amount("time_budget", time_budget)
    cache = cache or TuningCache()
    cache.directory.mkdir(parents=True, exist_ok=True)
    log_path = cache.path(key).with_suffix(".jsonl")
    with FileLock(cache.path(key).with_suffix(".lock")):
        if retune:
            log_path.unlink(missing_ok=True)
            cache.path(key).unlink(missing_ok=True)
        log = MeasurementLog(log_path, measure)
        if (entry := cache.load(key, space)) is not None and entry.complete:
            return Tuned(entry, log.first_measurements(), from_cache=True, failures=log.failures())

        def conclude(reason: str) -> Tuned:
            entry = _retime(space, default, log, reason)
            cache.store(key, entry)
            return Tuned(entry, log.first_measurements(), from_cache=False, failures=log.failures())

        search = make_search(strategy, key.effort, space, seed, _noise(log, default))
        for config in first:
            log.recall(config)
        try:
            result = search.run(
                space,
                lambda config: log.recall(config).unwrap(),
                time_budget=time_budget,
                on_progress=on_progress,
            )
        except SearchInterrupted as interrupt:
            raise TuningInterrupted(interrupt.result, conclude(StopReason.INTERRUPTED)) from None
        return conclude(result.stop_reason)


def _checked_default(space: Space) -> Config:
    if space.default is None:
        raise ValueError("tuning needs a space with a default, to compare the finalists with")
    for name, values in space.parameters.items():
        for value in values:
            if not isinstance(value, int | float | str | None):
                raise ValueError(
                    f"parameter {name!r} has the value {value!r}, which the cache cannot hold; "
                    "use numbers, strings, booleans or None"
                )
    return space.default


def _noise(log: MeasurementLog, default: Config) -> float | None:
    """The default's noise, if it works. It comes from the log, so a rerun takes the same path."""
    if math.isinf(log.recall(default).time):
        return None
    return Timing.of([log.recall(default, repeat) for repeat in range(_NOISE_SAMPLES)]).noise


def _retime(space: Space, default: Config, log: MeasurementLog, reason: str) -> TuningEntry:
    measured = [taken for taken in log.first_measurements() if taken.config in space]
    rivals = [taken for taken in measured if taken.config != default and math.isfinite(taken.time)]
    finalists = sorted(rivals, key=lambda taken: taken.time)[:_FINALISTS]
    winner, baseline = choose_winner(default, [taken.config for taken in finalists], log.take)
    complete = reason not in (StopReason.TIME_BUDGET, StopReason.INTERRUPTED)
    return TuningEntry(winner.config, winner.time, baseline.time, len(measured), reason, complete)
