"""Everything that moves blocks, on a pool with gaps between them."""

import copy

import pytest
import torch

from tiny_models import SPEC, greedy, prompt_of, tokens_of, write_model
from twinllm import KVTransferConfig, SamplingParams
from twinllm.pool_layout import empty_pool

BLOCK_SIZE = 64


@pytest.fixture
def make_spaced(make_llm, tmp_path):
    spec = copy.copy(SPEC)
    spec.num_layers = 5
    folder = write_model(tmp_path, spec=spec)
    limits = {"block_size": BLOCK_SIZE, "num_kv_blocks": 8, "enforce_eager": True}
    return lambda **options: make_llm(folder, **limits | options)


@pytest.fixture
def unspaced(make_spaced):
    return make_spaced(block_size=4, num_kv_blocks=256, enable_prefix_caching=False)


@pytest.mark.parametrize(("layers", "has_gaps"), [(4, False), (5, True)])
def test_only_blocks_at_a_slow_distance_get_gaps(layers, has_gaps):
    shape = (3, layers, 2, SPEC.num_kv_heads, BLOCK_SIZE, SPEC.head_size)
    pool = empty_pool(shape, torch.float32, "cpu")
    assert pool.shape == shape
    assert pool[1].is_contiguous()
    assert pool.is_contiguous() != has_gaps


def test_samples_copy_the_block_that_they_share(make_spaced, unspaced):
    prompt, params = prompt_of(100), SamplingParams(n=3, seed=1, max_tokens=8)
    assert tokens_of(make_spaced().generate(prompt, params)) == tokens_of(
        unspaced.generate(prompt, params)
    )


def test_blocks_go_to_the_host_and_back(make_spaced, unspaced):
    llm, prompt = make_spaced(num_kv_blocks=4, host_cache_size=2**21), prompt_of(193, 1)
    llm.generate([prompt, prompt_of(193, 2)], greedy(2))
    outputs = llm.generate(prompt, greedy())
    assert outputs[0].num_cached_tokens == 192
    assert tokens_of(outputs) == tokens_of(unspaced.generate(prompt, greedy()))


@pytest.mark.parametrize("direct", [True, False])
def test_blocks_are_handed_over(make_spaced, unspaced, direct):
    sender = make_spaced(kv_transfer=KVTransferConfig("prefill"))
    receiver = make_spaced(kv_transfer=KVTransferConfig("decode", direct=direct))
    [first] = sender.prefill(prompt_of(200), greedy())
    outputs = receiver.generate({"ticket": first.ticket}, greedy())
    assert tokens_of(outputs) == tokens_of(unspaced.generate(prompt_of(200), greedy()))
