import dataclasses
import itertools
import math
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from twinllm.autotune import Measurement, NoWorkingConfigError, Space, StopReason
from twinllm.autotune.cache import DamagedTuningWarning, TuningCache, TuningKey
from twinllm.autotune.effort import Effort, Strategy
from twinllm.autotune.finalists import choose_winner
from twinllm.autotune.log import MeasurementLog
from twinllm.autotune.tuner import tune

KEY = TuningKey("linear", 1, "Test GPU", {"rows": 4}, "bfloat16", Effort.QUICK)
SPACE = Space(dict.fromkeys("ab", range(20)), default={"a": 0, "b": 0})
BEST = {"a": 6, "b": 6}


class Kernel:
    def __init__(self, interrupt_at=None):
        self.calls = []
        self.interrupt_at = interrupt_at

    def __call__(self, config):
        self.calls.append(config)
        if len(self.calls) == self.interrupt_at:
            raise KeyboardInterrupt
        if config["a"] > 15:
            raise RuntimeError("wrong output")
        return 1 + sum((value - 6) ** 2 for value in config.values()) / 8


@pytest.fixture
def cache(tmp_path):
    return TuningCache(tmp_path)


def test_a_result_is_stored_and_not_measured_again_unless_asked(cache):
    tuned = tune(KEY, SPACE, Kernel(), cache=cache)
    assert (tuned.entry.config, tuned.entry.time, tuned.entry.default_time) == (BEST, 1, 10)
    assert cache.load(KEY) == tuned.entry

    kernel = Kernel()
    assert tune(KEY, SPACE, kernel, cache=cache) == dataclasses.replace(tuned, from_cache=True)
    assert kernel.calls == []
    tune(KEY, SPACE, kernel, cache=cache, retune=True)
    assert len(kernel.calls) > tuned.entry.evaluations


@pytest.mark.parametrize("strategy", Strategy)
def test_ctrl_c_keeps_the_best_so_far_and_a_rerun_resumes(strategy, cache, tmp_path):
    unbroken = tune(KEY, SPACE, Kernel(), cache=TuningCache(tmp_path / "b"), strategy=strategy)
    first, second = Kernel(interrupt_at=20), Kernel()
    with pytest.raises(KeyboardInterrupt):
        tune(KEY, SPACE, first, cache=cache, strategy=strategy)
    kept = cache.load(KEY)
    assert not kept.complete
    assert kept.time == min(taken.time for taken in unbroken.history[: kept.evaluations])

    assert tune(KEY, SPACE, second, cache=cache, strategy=strategy) == unbroken
    remaining = [taken.config for taken in unbroken.history[kept.evaluations :]]
    assert second.calls[: len(remaining)] == remaining


def test_a_spent_budget_leaves_the_default_and_a_rerun_goes_on(cache):
    entry = tune(KEY, SPACE, Kernel(), cache=cache, time_budget=0).entry
    assert (entry.config, entry.stop_reason) == (SPACE.default, StopReason.TIME_BUDGET)
    assert tune(KEY, SPACE, Kernel(), cache=cache).entry.config == BEST


def test_two_tuners_of_one_key_search_once(tmp_path):
    def run(_):
        return tune(KEY, SPACE, Kernel(), cache=TuningCache(tmp_path)).from_cache

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(run, range(2))) == [False, True]


def test_a_lucky_time_does_not_beat_the_default(cache):
    jitter = random.Random(0)
    tuned = tune(KEY, SPACE, lambda config: jitter.gauss(1, 0.05), cache=cache)
    assert min(taken.time for taken in tuned.history) < 0.95
    assert tuned.entry.config == SPACE.default


def test_a_default_that_fails_is_replaced(cache):
    space = Space({"a": [6, 16], "b": [6]}, default={"a": 16, "b": 6})
    tune(KEY, space, Kernel(), cache=cache)
    assert (cache.load(KEY).config, cache.load(KEY).default_time) == (BEST, math.inf)


def test_nothing_is_stored_if_nothing_works(cache):
    with pytest.raises(NoWorkingConfigError, match="with RuntimeError: wrong output"):
        tune(KEY, Space({"a": [16, 17]}, default={"a": 16}), Kernel(), cache=cache)
    assert cache.load(KEY) is None


@pytest.mark.parametrize(
    ("space", "message"),
    [(Space({"a": [1]}), "a default"), (Space({"a": [(1,)]}, default={"a": (1,)}), "cannot hold")],
)
def test_a_space_that_cannot_be_tuned_is_refused(space, message, cache):
    with pytest.raises(ValueError, match=message):
        tune(KEY, space, Kernel(), cache=cache)


@pytest.mark.parametrize(
    ("default", "rival", "winner"),
    [
        ([1.0], [0.97], "rival"),
        ([1.0], [0.995], "default"),
        ([0.9, 1.0, 1.1], [0.97], "default"),
        ([1.0], [0.5, 0.5, 0.5, 9.0], "rival"),
        ([1.0], [0.5, 0.5, 0.5, math.inf], "default"),
        ([0.0], [0.0], "default"),
    ],
)
def test_the_default_stays_unless_it_loses_by_more_than_the_noise(default, rival, winner):
    times = {"default": itertools.cycle(default), "rival": itertools.cycle(rival)}
    chosen, _ = choose_winner(
        {"is": "default"}, [{"is": "rival"}], lambda c: Measurement(c, next(times[c["is"]]))
    )
    assert chosen.config == {"is": winner}


def test_a_device_that_warms_up_favours_no_finalist():
    times = itertools.count(100, -1)
    chosen, default = choose_winner({"a": 0}, [{"a": 1}], lambda c: Measurement(c, next(times)))
    assert chosen == default


def test_a_log_cut_off_in_a_line_keeps_the_others(tmp_path):
    path, kernel = tmp_path / "log.jsonl", Kernel()
    log = MeasurementLog(path, kernel)
    taken = [log.recall({"a": a}) for a in (6, 16, 7)]
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.warns(DamagedTuningWarning, match="log.jsonl"):
        log = MeasurementLog(path, kernel)
    assert log.first_measurements() == taken[:2]
    log.recall({"a": 7})
    assert MeasurementLog(path, kernel).first_measurements() == taken


def test_a_config_that_twice_ended_the_run_counts_as_failed(tmp_path):
    def crash(config):
        raise SystemExit

    for _ in range(2):
        with pytest.raises(SystemExit):
            MeasurementLog(tmp_path / "log", crash).recall(BEST)
    assert "hung or crashed" in MeasurementLog(tmp_path / "log", crash).recall(BEST).error
