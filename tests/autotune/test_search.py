import math
import random
import statistics
import time

import pytest

from twinllm.autotune import (
    GuidedSearch,
    NoWorkingConfigError,
    PatternSearch,
    SearchInterrupted,
    Space,
    StopReason,
)

GRID = Space(dict.fromkeys("abcd", range(10)), default=dict.fromkeys("abcd", 0))
either_search = pytest.mark.parametrize("search", [PatternSearch, GuidedSearch])


def bowl(config):
    return 1 + sum((value - 6) ** 2 for value in config.values()) / 10


def descend(times, **options):
    """One copy, from the first of `times`."""
    space = Space({"x": range(len(times))}, default={"x": 0})
    return PatternSearch(1, 1, **options).run(space, lambda config: times[config["x"]])


@either_search
def test_the_best_is_found_and_each_config_is_measured_once(search):
    calls, progress = [], []

    def measure(config):
        calls.append(tuple(config.values()))
        return bowl(config)

    result = search(seed=0).run(GRID, measure, on_progress=progress.append)
    assert (result.best_config, result.best_time) == (dict.fromkeys("abcd", 6), 1)
    assert calls[0] == (0, 0, 0, 0)
    assert len(set(calls)) == len(calls) == result.evaluations
    assert [step.latest for step in progress] == list(result.history)
    assert (progress[-1].evaluations, progress[-1].best.time) == (len(calls), 1)


@either_search
def test_the_seed_fixes_the_run(search):
    first, again, other = (search(seed=seed).run(GRID, bowl) for seed in (1, 1, 2))
    assert first.history == again.history != other.history


@either_search
def test_failures_and_times_that_are_no_times_are_passed_over(search):
    def measure(config):
        if config["a"] == 0:
            raise MemoryError("too big")
        return {1: math.nan, 2: -1.0, 3: None, 4: math.inf}.get(config["a"], bowl(config))

    result = search(seed=0).run(GRID, measure)
    assert result.best_time == 1
    assert result.history[0].error == "MemoryError: too big"


@either_search
def test_if_everything_fails_the_first_error_is_shown(search):
    with pytest.raises(NoWorkingConfigError, match="KeyError: 'typo'"):
        search(seed=0).run(GRID, lambda config: config["typo"])


@either_search
@pytest.mark.parametrize("constant", [0, math.inf])
def test_zero_and_infinite_times_end_the_search(search, constant):
    result = search(seed=0).run(GRID, lambda config: constant)
    assert (result.best_config, result.best_time) == (GRID.default, constant)
    assert result.evaluations < 300


@either_search
def test_a_huge_space_with_a_tight_constraint(search):
    def ascending(config):
        return list(config.values()) == sorted(config.values())

    names = "abcdefghijkl"
    space = Space(dict.fromkeys(names, range(10)), ascending, dict.fromkeys(names, 5))
    result = search(seed=0).run(space, bowl)
    assert all(ascending(taken.config) for taken in result.history)
    assert result.best_time == 1


@either_search
def test_the_time_budget_ends_the_search(search, monkeypatch):
    calls = []
    monkeypatch.setattr(time, "monotonic", lambda: len(calls))
    result = search(seed=0).run(GRID, lambda c: calls.append(c) or bowl(c), time_budget=15)
    assert (result.evaluations, result.stop_reason) == (15, StopReason.TIME_BUDGET)


@either_search
def test_ctrl_c_carries_the_best_so_far(search):
    times = [5, 3, 4]

    def measure(config):
        if not times:
            raise KeyboardInterrupt
        return times.pop()

    with pytest.raises(SearchInterrupted) as caught:
        search(seed=0).run(GRID, measure)
    assert (caught.value.result.best_time, caught.value.result.evaluations) == (3, 3)


@pytest.mark.parametrize(
    ("search", "name", "value"),
    [
        (PatternSearch, "copies", 0),
        (PatternSearch, "initial_population", 2.5),
        (PatternSearch, "min_improvement_delta", -0.1),
        (GuidedSearch, "noise", math.nan),
        (GuidedSearch, "seed", -1),
    ],
)
def test_a_bad_option_is_named(search, name, value):
    with pytest.raises(ValueError, match=name):
        search(**{name: value})


@pytest.mark.parametrize(
    ("times", "options", "evaluations", "reason"),
    [
        ([3, 2, 1], {}, 3, StopReason.NO_NEW_NEIGHBOUR),
        ([3, 2, 2, 1], {}, 3, StopReason.NO_FASTER_NEIGHBOUR),
        ([3, 2, 1.999, 1], {}, 3, StopReason.SMALL_IMPROVEMENT),
        ([3, 2, 1.999, 1], {"min_improvement_delta": 0}, 4, StopReason.NO_NEW_NEIGHBOUR),
        ([4, 3, 2, 1], {"max_generations": 2}, 3, StopReason.MAX_GENERATIONS),
        ([math.inf, 1, 0, 0], {}, 4, StopReason.NO_FASTER_NEIGHBOUR),
    ],
)
def test_a_copy_says_why_it_stopped(times, options, evaluations, reason):
    result = descend(times, **options)
    assert (result.evaluations, result.best_time) == (evaluations, min(times[:evaluations]))
    assert result.copy_stop_reasons == (reason,)
    assert result.stop_reason == f"copy 1: {reason}"


def test_guided_search_enumerates_a_small_space():
    space = Space(dict.fromkeys("ab", range(60)), lambda c: c["a"] == c["b"])
    result = GuidedSearch(seed=0).run(space, bowl)
    assert (result.evaluations, result.stop_reason) == (60, StopReason.EXHAUSTED)


def test_guided_search_can_run_out_of_configs():
    result = GuidedSearch(seed=0, enumerate_up_to=0).run(Space({"a": range(25)}), bowl)
    assert (result.evaluations, result.stop_reason) == (25, StopReason.EXHAUSTED)


@pytest.mark.parametrize("limit", [3, 15])
def test_guided_search_keeps_to_max_evaluations(limit):
    result = GuidedSearch(seed=0, max_evaluations=limit).run(GRID, bowl)
    assert (result.evaluations, result.stop_reason) == (limit, StopReason.MAX_EVALUATIONS)


def test_guided_search_stops_sooner_when_gains_are_within_the_noise():
    def run(noise):
        jitter = random.Random(0)
        return GuidedSearch(seed=0, noise=noise).run(GRID, lambda config: jitter.gauss(1, 0.03))

    aware, unaware = run(0.03), run(0)
    assert aware.stop_reason == StopReason.WITHIN_NOISE
    assert aware.evaluations < 0.75 * unaware.evaluations


def test_guided_search_refines_a_long_range():
    space = Space({"a": range(1, 20_000), "b": range(1, 20_000)})
    result = GuidedSearch(seed=0).run(space, lambda c: c["a"] / 777 + 777 / c["a"] + 99 / c["b"])
    assert result.best_time < 2.05


def test_guided_search_does_as_well_as_pattern_search_with_fewer_evaluations():
    sizes = [1, 2, 4, 8, 16, 32, 64]
    space = Space(
        {"m": sizes, "n": sizes, "unroll": range(1, 13), "kind": range(12), "pad": [False, True]},
        choices=["kind"],
        blocks=["m", "n"],
    )

    def measure(c):
        if c["m"] * c["n"] > 512:
            raise RuntimeError("too many threads")
        traffic = 8 / c["m"] + 4 / c["n"] + c["m"] * c["unroll"] / 400 + 1 / c["unroll"]
        return (1 + traffic) * (1 + (c["kind"] * 5 + 3) % 12 / 30) * (0.9 if c["pad"] else 1)

    def means(search):
        results = [search(seed=seed).run(space, measure) for seed in range(3)]
        return map(
            statistics.mean, zip(*((r.evaluations, r.best_time) for r in results), strict=True)
        )

    guided_count, guided_time = means(GuidedSearch)
    pattern_count, pattern_time = means(PatternSearch)
    assert guided_count <= 0.7 * pattern_count
    assert guided_time <= 1.01 * pattern_time
