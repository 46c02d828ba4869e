import subprocess
import sys
from dataclasses import replace

import pytest

from twinllm.autotune import Space
from twinllm.autotune.cache import DamagedTuningWarning, TuningCache, TuningEntry, TuningKey
from twinllm.autotune.effort import Effort

KEY = TuningKey("linear", 1, "Test GPU", {"rows": 4, "columns": 64}, "bfloat16")
ENTRY = TuningEntry({"warps": 4}, 1.0, 2.0, 30, "measured every config", complete=True)


@pytest.fixture
def cache(tmp_path):
    cache = TuningCache(tmp_path)
    cache.store(KEY, ENTRY)
    return cache


@pytest.mark.parametrize(
    "change",
    [
        {"kernel": "../attention"},
        {"kernel_version": 2},
        {"device": "Other GPU"},
        {"shape": {"rows": 8, "columns": 64}},
        {"dtype": "float16"},
        {"effort": Effort.QUICK},
        {"low_vram": True},
    ],
)
def test_every_part_of_the_key_keeps_results_apart(cache, change):
    other = replace(KEY, **change)
    assert cache.load(other) is None
    cache.store(other, replace(ENTRY, time=0.5))
    assert (cache.load(KEY), cache.load(other).time) == (ENTRY, 0.5)
    assert sorted(cache.directory.iterdir()) == sorted([cache.path(KEY), cache.path(other)])


def test_the_order_of_a_shape_does_not_matter(cache):
    assert cache.load(replace(KEY, shape={"columns": 64, "rows": 4})) == ENTRY


def test_the_best_entry_is_the_complete_one_of_the_highest_effort(cache):
    quick, thorough = replace(KEY, effort=Effort.QUICK), replace(KEY, effort=Effort.THOROUGH)
    cache.store(quick, replace(ENTRY, time=1.5))
    cache.store(thorough, replace(ENTRY, complete=False))
    assert cache.load_best(quick) == ENTRY
    assert cache.load_best(replace(KEY, low_vram=True)) is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:50],
        lambda data: b"\xff" + data,
        lambda data: b"[1]",
        lambda data: b"[" * 100_000,
        lambda data: data.replace(b'"warps": 4', b'"warps": 5'),
    ],
)
def test_a_damaged_entry_is_passed_over_with_one_warning(cache, damage):
    path = cache.path(KEY)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(DamagedTuningWarning, match=path.name) as caught:
        assert [cache.load(KEY), cache.load_best(KEY)] == [None, None]
    assert len(caught) == 1
    cache.store(KEY, ENTRY)
    assert cache.load(KEY) == ENTRY


def test_an_entry_outside_the_space_is_passed_over(cache):
    with pytest.warns(DamagedTuningWarning, match="warps=4"):
        assert cache.load(KEY, Space({"warps": [1, 2]})) is None


WRITER = """
import sys, warnings
from twinllm.autotune.cache import TuningCache, TuningEntry, TuningKey
warnings.simplefilter("error")
cache, key = TuningCache(sys.argv[1]), TuningKey("shared", 1, "Test GPU", {}, "float32")
print(flush=True)
input()
for count in range(200):
    cache.store(key, TuningEntry({"writer": sys.argv[2] * count}, 1.0, 2.0, count, "", True))
    assert cache.load(key) is not None
assert not {"sklearn", "scipy", "matplotlib", "torch"} & set(sys.modules)
"""


def test_two_processes_share_an_entry_and_load_no_heavy_library(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, n], **pipes) for n in "ab"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate(timeout=120)
    assert [writer.returncode for writer in writers] == [0, 0]
