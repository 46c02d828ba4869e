import json

import pytest
from typer.testing import CliRunner

from twinllm.cli import app

TRACE = [[1, 2, 3], [1, 2, 4], [2**70, 5], [1, 2, 3], [1, 2]]
LINES = [json.dumps({"timestamp": 0, "hash_ids": ids}) for ids in TRACE]


def bench_cache(tmp_path, content, blocks):
    trace = tmp_path / "trace.jsonl"
    trace.write_bytes(content)
    arguments = ["bench", "cache", "--trace", str(trace), "--blocks", str(blocks), "--json"]
    return CliRunner().invoke(app, arguments, env={"COLUMNS": "200"})


def test_bench_host_times_every_case_that_it_is_given():
    arguments = "bench host --running 1 3 --prompts=5 40 --waiting 2 --json --blocks 256"
    times = json.loads(CliRunner().invoke(app, arguments.split()).stdout)
    del times["low_vram"], times["shrunk"]
    assert {key: list(cases) for key, cases in times.items()} == {
        "decode_step_us": ["1", "3"],
        "admit_cold_us": ["5", "40"],
        "admit_cached_us": ["5", "40"],
        "admit_by_waiting_us": ["2"],
        "admit_by_blocks_us": ["256"],
    }
    assert all(time > 0 for cases in times.values() for time in cases.values())


@pytest.mark.parametrize(("blocks", "hits"), [(100, 7), (4, 6), (3, 5), (2, 4)])
def test_bench_cache_counts_the_hits_of_leaf_first_lru(tmp_path, blocks, hits):
    result = bench_cache(tmp_path, "\n".join(LINES).encode(), blocks)
    assert json.loads(result.stdout)["hit_rate"] == hits / 13


def test_a_trace_may_have_a_bom_windows_line_ends_and_empty_lines(tmp_path):
    result = bench_cache(tmp_path, "\r\n\r\n".join(LINES).encode("utf-8-sig"), 100)
    assert json.loads(result.stdout)["hit_rate"] == 7 / 13


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "lists no blocks"),
        (b'{"hash_ids": [1]}\n{"hash_ids": [1', "line 2 is not one JSON object"),
        (b'{"hash_ids": [1.5]}', "a list of integers"),
        (b"[1, 2]", 'line 1 needs "hash_ids"'),
        (LINES[0].encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(tmp_path, content, message):
    result = bench_cache(tmp_path, content, 4)
    assert result.exit_code == 2
    assert message in result.stderr
