"""Each reader of a file gives a sound result or its own kind of error, whatever the file holds."""

import json
import math

import pytest
import torch

from fuzzing import damaged_bytes, damaged_values
from twinllm.autotune import Space
from twinllm.autotune import cache as tuning_cache
from twinllm.autotune.log import MeasurementLog
from twinllm.autotune.recorded import read_recorded_space
from twinllm.bench.traces import read_calls as read_trace
from twinllm.cli.prompt_file import PromptFormat, read_prompts
from twinllm.models.config import DecoderConfig
from twinllm.parity.errors import ParityError
from twinllm.parity.inputs import read_allowances, read_calls

pytestmark = pytest.mark.filterwarnings(
    "ignore::twinllm.autotune.cache.DamagedTuningWarning",
    "ignore::SyntaxWarning",
    "ignore:invalid (escape|decimal|octal|imaginary):DeprecationWarning",
)

KEY = tuning_cache.TuningKey("linear", 1, "Test GPU", {"rows": 4}, "bfloat16")
ENTRY = tuning_cache.TuningEntry({"warps": 4}, 1.0, 2.0, 30, "done", complete=True)
CONFIG = {
    "model_type": "qwen3",
    "architectures": ["Qwen3ForCausalLM"],
    "num_hidden_layers": 2,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_attention_heads": 2,
    "vocab_size": 16,
    "max_position_embeddings": 32,
    "use_sliding_window": True,
    "sliding_window": 4,
    "max_window_layers": 1,
    "rms_norm_eps": 1e-6,
}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 2, "original_max_position_embeddings": 16}
YARN |= {"beta_fast": 32, "beta_slow": 1, "mscale": 1, "mscale_all_dim": 1}
LLAMA3 = {"type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}


def write(path, content):
    """As a new file, since some file systems wait for the disk when one is overwritten."""
    path.unlink(missing_ok=True)
    path.write_bytes(content)


def as_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def damaged_lines(record, count):
    """Files of a sound line and another, damaged as text or as a value."""
    yield from damaged_bytes(as_lines([record] * 2), count)
    yield from (as_lines([record, changed]) for changed in damaged_values(record, count))


def assert_read_or_refused(path, contents, is_sound, error=ValueError):
    outcomes = set()
    for content in contents:
        write(path, content)
        try:
            outcomes.add(bool(is_sound(path)))
        except error as refusal:
            outcomes.add(str(path) in str(refusal) and "refused")
    assert outcomes == {True, "refused"}


def test_tuning_entries(tmp_path):
    cache, space = tuning_cache.TuningCache(tmp_path), Space({"warps": [2, 4]})
    cache.store(KEY, ENTRY)
    data = cache.path(KEY).read_bytes()
    for damaged in damaged_bytes(data, 200):
        write(cache.path(KEY), damaged)
        assert cache.load(KEY, space) in (ENTRY, None)
    # The checksum finds accidents, and is right in an entry that another program wrote.
    content = json.loads(data)
    del content["checksum"]
    for damaged in filter(lambda one: isinstance(one, dict), damaged_values(content, 300)):
        signed = damaged | {"checksum": tuning_cache._digest(damaged)}
        write(cache.path(KEY), json.dumps(signed).encode())
        if entry := cache.load_best(KEY, space):
            assert entry.config["warps"] in (2, 4)
            assert entry.time >= 0 <= entry.default_time


def test_tuning_logs(tmp_path):
    path = tmp_path / "log"
    MeasurementLog(path, lambda config: 1.5).take({"warps": 4})
    for content in damaged_lines(json.loads(path.read_bytes().splitlines()[1]), 60):
        write(path, content)
        log = MeasurementLog(path, lambda config: 2.5)
        assert all(taken.time >= 0 for taken in log.first_measurements())
        assert all(isinstance(taken.error, str) for taken in log.failures())
        assert log.recall({"warps": 8}).time == 2.5
        assert MeasurementLog(path, None).recall({"warps": 8}).time == 2.5


def test_recorded_spaces(tmp_path):
    data = b'Title\nblock_m,method,Time (ms)\n16,a,1.5\n32,"b",2e1\n64,a,failed\n'
    assert_read_or_refused(
        tmp_path / "space.csv",
        damaged_bytes(data, 400),
        lambda path: 0 < read_recorded_space(path).best_time < math.inf,
    )


def test_traces(tmp_path):
    def is_sound(path):
        return all(0 <= call.at < math.inf and call.input_len > 0 for call in read_trace(path))

    table = (
        b"TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.68,41,2\n2023-11-17,5,1\n"
    )
    assert_read_or_refused(tmp_path / "trace.csv", damaged_bytes(table, 300), is_sound)
    record = {"timestamp": 10, "input_length": 41, "output_length": 2, "hash_ids": [7]}
    assert_read_or_refused(tmp_path / "trace.jsonl", damaged_lines(record, 200), is_sound)


def test_prompt_files(tmp_path):
    def is_sound(path):
        lines = read_prompts(path, PromptFormat.AUTO)
        return all([line.prompt, line.messages, line.error].count(None) == 2 for line in lines)

    record = {"messages": [{"role": "user", "content": "a"}], "stop": ["b"], "top_p": 0.5, "id": 1}
    assert_read_or_refused(tmp_path / "prompts.jsonl", damaged_lines(record, 300), is_sound)


@pytest.mark.parametrize(
    ("read", "data"),
    [(read_calls, b"x = m.f(1, [2])\nm.g(x, 'a')\n"), (read_allowances, b"Cell hash # Why.\nf*\n")],
)
def test_files_of_the_parity_checker(tmp_path, read, data):
    contents = damaged_bytes(data, 300)
    assert_read_or_refused(tmp_path / "file", contents, lambda p: read(p) is not None, ParityError)


@pytest.mark.parametrize(
    "more",
    [
        {"rope_parameters": YARN},
        {"rope_scaling": LLAMA3, "original_max_position_embeddings": 16},
        {"layer_types": ["full_attention", "sliding_attention"]},
        {
            "model_type": "qwen3_moe",
            "architectures": None,
            "num_experts": 8,
            "mlp_only_layers": [0],
        },
    ],
)
def test_model_configs(more):
    outcomes = set()
    for config in filter(lambda one: isinstance(one, dict), damaged_values(CONFIG | more, 400)):
        try:
            table = DecoderConfig.from_dict(config).rope.table(4, 8, torch.device("cpu"))
            assert table.isfinite().all(), config
            outcomes.add("read")
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
