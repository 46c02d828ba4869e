"""The lean defaults of low-VRAM mode, and the errors for memory that runs out."""

import pickle

import pytest
import torch

from tiny_models import SPEC, greedy, prompt_of, tokens_of
from twinllm import LLM
from twinllm.bench.shapes import shape_spec
from twinllm.engine.args import EngineArgs
from twinllm.engine.config import EngineConfig
from twinllm.engine.pool import blocks_for_cpu
from twinllm.engine.shortage import explaining_shortage
from twinllm.low_vram import VARIABLE, is_low_vram
from twinllm.models.config import DecoderConfig
from twinllm.models.decoder import Decoder
from twinllm.models.random_checkpoint import write_config
from twinllm.models.weights import CheckpointWeights

TOKEN_BYTES = 28 * 2 * 8 * 128 * 2


@pytest.fixture(autouse=True)
def _mode_unset(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)


@pytest.fixture
def settle(tmp_path):
    shape = DecoderConfig.from_dict(write_config(shape_spec("qwen3-0.6b"), tmp_path))
    return lambda **options: EngineConfig.settle(
        EngineArgs(**options), shape, torch.device("cpu"), torch.bfloat16
    )


def too_much(device):
    return torch.empty(2**50, dtype=torch.uint8, device=device)


@pytest.mark.parametrize(
    ("value", "is_on"), [("1", True), ("TRUE", True), ("0", False), ("False", False), ("", False)]
)
def test_the_variable_decides_unless_the_argument_does(value, is_on, settle, monkeypatch):
    monkeypatch.setenv(VARIABLE, value)
    assert settle().low_vram.is_on is is_on
    assert settle(low_vram=not is_on).low_vram.is_on is not is_on


def test_another_value_is_an_error(model_folder, monkeypatch):
    with pytest.raises(TypeError, match="low_vram must be"):
        LLM(model_folder, low_vram="false")
    monkeypatch.setenv(VARIABLE, "yes")
    for call in (is_low_vram, lambda: LLM(model_folder)):
        with pytest.raises(ValueError, match=f"{VARIABLE}.*'yes'"):
            call()


def test_the_defaults_are_lean_and_say_so(settle):
    usual, lean = settle(), settle(low_vram=True)
    assert (usual.low_vram.shrunk, usual.executor.kv_cache_config.host_cache_size) == ([], 0)
    assert (lean.executor.max_batch_size, lean.executor.max_num_tokens) == (32, 512)
    assert 2**29 < blocks_for_cpu(lean) * lean.block_size * TOKEN_BYTES <= 2**30
    assert 2**29 < lean.executor.kv_cache_config.host_cache_size <= 2**30
    assert lean.model == usual.model
    assert "max_num_seqs: 256 -> 32" in lean.low_vram.shrunk


def test_explicit_arguments_win(settle):
    given = {"max_num_seqs": 100, "max_num_batched_tokens": 4000, "host_cache_size": 0}
    config = settle(low_vram=True, gpu_memory_utilization=0.5, **given)
    assert config.executor == settle(**given).executor
    assert (config.max_kv_blocks, config.low_vram.shrunk) == (None, [])
    assert settle(low_vram=True, max_num_seqs=600).executor.max_num_tokens == 600
    long = settle(low_vram=True, max_model_len=20_000)
    assert long.max_kv_blocks * long.block_size >= 20_000


@pytest.mark.parametrize(
    "options",
    [{}, {"enable_prefix_caching": False}, {"kv_cache_type": "continuous"}],
    ids=["paged", "no-reuse", "continuous"],
)
def test_results_are_the_same(options, model_folder, device, reference):
    prompts = [prompt_of(20 + 5 * seed, seed) for seed in range(40)]
    with LLM(model_folder, device=device, low_vram=True, **options) as llm:
        outputs = llm.generate(prompts, greedy(4))
    assert tokens_of(outputs[::8]) == tokens_of([reference(one, greedy(4)) for one in prompts[::8]])


def test_steps_stay_long_without_a_cache(settle):
    lean = settle(low_vram=True, kv_cache_type="disabled")
    assert lean.executor.max_num_tokens == settle().executor.max_num_tokens


def test_evicted_blocks_come_back_from_the_host(make_llm):
    llm = make_llm(low_vram=True, num_kv_blocks=6)
    first, _, again = (llm.generate(prompt_of(20, seed), greedy(2))[0] for seed in (0, 1, 0))
    assert again.num_cached_tokens >= 16
    assert tokens_of([again]) == tokens_of([first])


def test_a_pool_that_is_too_large(model_folder, device):
    message = rf"KV blocks: it needs [\d.]+ GiB, and [\d.]+ .iB were free.*{VARIABLE}=1"
    with pytest.raises(MemoryError, match=message) as caught:
        LLM(model_folder, device=device, num_kv_blocks=2**36, max_num_batched_tokens=8)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_weights_that_are_too_large(model_folder, device, monkeypatch):
    fill = CheckpointWeights.fill

    def fill_until_the_last_layer(self, name, *rest):
        too_much(device) if f"layers.{SPEC.num_layers - 1}" in name else fill(self, name, *rest)

    monkeypatch.setattr(CheckpointWeights, "fill", fill_until_the_last_layer)
    message = rf"weights: it needs at least 10485\d\d.\d\d GiB, and .* were free.*{VARIABLE}=1"
    with pytest.raises(MemoryError, match=message):
        LLM(model_folder, device=device)


def test_a_step_that_runs_out(model_folder, device, monkeypatch):
    with LLM(model_folder, device=device, enforce_eager=True, low_vram=True) as llm:
        monkeypatch.setattr(Decoder, "__call__", lambda *_: too_much(device))
        message = rf"for a step: it needs at least .* were free.*{VARIABLE}\) is on"
        with pytest.raises(RuntimeError, match=message):
            llm.generate([5], greedy())


@pytest.mark.gpu
def test_a_capture_that_runs_out(model_folder, monkeypatch):
    call = Decoder.__call__

    def run_out_in_a_capture(*arguments):
        return too_much("cuda") if torch.cuda.is_current_stream_capturing() else call(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Decoder, "__call__", run_out_in_a_capture)
        with pytest.raises(MemoryError, match=f"CUDA graphs: it needs .*enforce_eager.*{VARIABLE}"):
            LLM(model_folder, device="cuda", max_num_batched_tokens=8, num_kv_blocks=8)
    with LLM(model_folder, device="cuda", max_num_batched_tokens=8, num_kv_blocks=8) as llm:
        assert llm.generate([5], greedy())[0].finished


def test_a_shortage_is_found_under_a_later_error_and_other_errors_pass(settle):
    def end_a_failed_capture():
        try:
            raise RuntimeError("CUDA error: out of memory\nmore lines")
        finally:
            raise RuntimeError("the capture was invalidated")

    with (
        pytest.raises(MemoryError, match=r"more than .*\(CUDA error: out of memory\), and"),
        explaining_shortage(settle(), "to test", "Advice"),
    ):
        end_a_failed_capture()
    with pytest.raises(RuntimeError, match="other"), explaining_shortage(settle(), "to test", ""):
        raise RuntimeError("other")
