"""What the tuner of a model decides, on a device whose times are made up."""

import json
from collections import Counter

import pytest

from twinllm.autotune.cache import TuningCache, TuningKey
from twinllm.autotune.effort import Strategy
from twinllm.autotune.worker import FaultError
from twinllm.low_vram import LowVramMode
from twinllm.models.linear_choice import FUSED, TILING_FIELDS, TORCH, bucket_key, tiled
from twinllm.tuning import report
from twinllm.tuning.model_tuner import ModelTuner, Settings
from twinllm.tuning.plan import LAYERS, Plan, Role

KEY = TuningKey("linear", 1, "made up", {"hidden_size": 8}, "bfloat16")
ONE, FEW = range(1, 2), range(2, 9)
OWN, GOOD, BEST, BAD = (tiled(FUSED, [size] * len(TILING_FIELDS)) for size in (1, 2, 3, 4))
TIMES = {OWN: 1.0, GOOD: 0.82, BEST: 0.8, BAD: 2.0, TORCH: 1.5}


class MadeUpBench:
    """`quirk(part, rows, choices)` may raise, or return a time in place of the usual one."""

    def __init__(self, quirk=lambda *_: None):
        self.quirk = quirk
        self.calls = Counter()

    def call(self, method, *arguments, timeout):
        assert timeout > 0
        self.calls[method] += 1
        return getattr(self, method)(*arguments)

    def plan(self):
        roles = {
            name: Role(shape={"n": n}, is_in_layer=name != "head", max_rows=8)
            for n, name in enumerate(["qkv", "down", "head"])
        }
        mode = LowVramMode(explicit=False)
        return Plan(
            key=KEY,
            roles=roles,
            buckets=[ONE, FEW],
            num_layers=10,
            is_gpu=True,
            mode=mode,
        )

    def choices(self, *_):
        return list(TIMES)

    def set_up(self, *_):
        pass

    def measure(self, part, rows, choices):
        roles = ["qkv", "down"] if part == LAYERS else [part]
        usual = sum(TIMES.get(choices.get(role), TIMES[OWN]) for role in roles)
        return self.quirk(part, rows, choices) or usual


@pytest.fixture
def cache(tmp_path):
    return TuningCache(tmp_path)


def tuned(bench, cache, **settings):
    tuner = ModelTuner(bench, Settings(strategy=Strategy.PATTERN, **settings), cache)
    tuner.run()
    return tuner


def stored(cache, bucket):
    return cache.load_best(bucket_key(KEY, bucket))


def test_the_best_is_stored_and_a_rerun_measures_nothing(cache):
    first = tuned(MadeUpBench(), cache)
    entry = stored(cache, FEW)
    assert entry.config == {"qkv": BEST, "down": BEST, "head": BEST}
    assert (entry.default_time, entry.time, entry.complete) == (21, pytest.approx(16.8), True)
    again = tuned(bench := MadeUpBench(), cache)
    assert bench.calls["measure"] == bench.calls["set_up"] == 0
    assert report.as_json("m", again, 1) == report.as_json("m", first, 1)
    tuned(bench, cache, retune=True)
    assert bench.calls["measure"] > 0


def test_what_wins_alone_but_slows_its_neighbours_gives_way(cache):
    def quirk(part, rows, choices):
        is_slow = choices.get("qkv") == BEST or (rows == 1 and set(choices.values()) != {"default"})
        return 3.0 if part == LAYERS and is_slow else None

    tuned(MadeUpBench(quirk), cache)
    assert stored(cache, FEW).config == {"qkv": GOOD, "down": BEST, "head": BEST}
    assert stored(cache, ONE).config == {"head": BEST}


def test_what_loses_at_the_start_of_its_bucket_is_not_stored(cache):
    tuned(MadeUpBench(lambda part, rows, ways: (part, rows) == (LAYERS, 2) and ways and 3.0), cache)
    assert stored(cache, FEW).config == {"head": BEST}
    assert stored(cache, FEW).time == pytest.approx(20.8)


@pytest.mark.parametrize("error", [TimeoutError, FaultError, ArithmeticError])
def test_a_candidate_that_hangs_faults_or_is_wrong_is_reported(error, cache, capsys):
    def quirk(_part, _rows, choices):
        if BEST in choices.values():
            raise error("it went badly")

    tuner = tuned(MadeUpBench(quirk), cache)
    assert set(stored(cache, ONE).config.values()) == {GOOD}
    failures = json.loads(json.dumps(report.as_json("m", tuner, 1)))["buckets"][0]["failures"]
    assert [one["error"] for one in failures] == [f"{error.__name__}: it went badly"] * 3
    report.print_report("m", tuner, 1)
    assert "6 candidates failed" in capsys.readouterr().out


def test_ctrl_c_keeps_the_best_so_far_and_a_rerun_goes_on(cache):
    def quirk(part, rows, choices):
        if (part, rows) == ("down", 8) and choices["down"] == BAD:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tuned(MadeUpBench(quirk), cache)
    assert stored(cache, ONE).complete
    short = stored(cache, FEW)
    assert (short.config["qkv"], short.complete, short.stop_reason) == (BEST, False, "interrupted")

    def only_new_work(part, rows, _choices):
        assert (rows, part) != (8, "qkv")
        assert rows > 1

    assert not tuned(MadeUpBench(only_new_work), cache).results[1].runs["qkv"].failures
    assert stored(cache, FEW).config == {"qkv": BEST, "down": BEST, "head": BEST}


def test_a_spent_budget_ends_the_run_and_spoils_no_finished_bucket(cache, capsys):
    report.print_report("m", tuned(MadeUpBench(), cache, time_budget=0), 1)
    assert "cut short" in capsys.readouterr().out
    assert (stored(cache, ONE).complete, stored(cache, FEW)) == (False, None)
    tuned(MadeUpBench(), cache)
    whole = stored(cache, ONE)
    tuned(MadeUpBench(), cache, time_budget=0)
    assert stored(cache, ONE) == whole
