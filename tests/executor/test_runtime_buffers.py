from types import SimpleNamespace

import pytest
import torch
from toy_engine import VOCAB, model_config, new_pool, prompt, reference, toy

from twinllm.bindings import batch_manager as bm
from twinllm.bindings import executor as ex


def new_loop(device, max_num_tokens=8, buffer_tokens=8):
    cache = bm.KVCacheManager(16, 4, 4, 64)
    capacity = bm.CapacityScheduler(cache)
    pool = new_pool(device, 16)
    return SimpleNamespace(
        capacity=capacity,
        micro=bm.MicroBatchScheduler(capacity, max_num_tokens),
        pool=pool,
        buffers=bm.RuntimeBuffers(model_config(), pool, cache, buffer_tokens),
    )


def first_batch(loop, tokens):
    loop.capacity.add_request(bm.LlmRequest(0, tokens, 4))
    loop.capacity.schedule()
    return loop.micro.schedule()


def test_a_hand_written_loop_equals_the_reference(device):
    loop = new_loop(device)
    prompts = [prompt(13), [*prompt(6), 1, 2], prompt(2, 1)]
    requests = [bm.LlmRequest(index, tokens, 5) for index, tokens in enumerate(prompts)]
    for request in requests:
        loop.capacity.add_request(request)
    while loop.capacity.has_requests:
        loop.capacity.schedule()
        loop.buffers.prepare(loop.micro.schedule())
        loop.micro.commit(toy(device).logits(loop.buffers, loop.pool).argmax(1).tolist())
    assert [r.get_generated_tokens() for r in requests] == [reference(p, 5) for p in prompts]


def test_batches_that_cannot_run_are_refused(device):
    loop = new_loop(device)
    with pytest.raises(RuntimeError, match="no batch"):
        _ = loop.buffers.input_ids
    batch = first_batch(loop, [1, 2])
    with pytest.raises((ValueError, RuntimeError), match="request 0"):
        new_loop(device).buffers.prepare(batch)
    loop.capacity.schedule()
    with pytest.raises(RuntimeError, match="not known yet"):
        loop.buffers.prepare(loop.micro.schedule())
    loop.micro.commit([0])
    with pytest.raises(RuntimeError, match="committed already"):
        loop.buffers.prepare(batch)

    loop = new_loop(device)
    with pytest.raises(ValueError, match=f"token id {VOCAB}"):
        loop.buffers.prepare(first_batch(loop, [VOCAB]))
    loop = new_loop(device, buffer_tokens=4)
    with pytest.raises(ValueError, match="6 tokens but the buffers hold 4"):
        loop.buffers.prepare(first_batch(loop, prompt(6)))


def test_each_batch_is_prepared_once_and_in_order(device):
    """Its block copies would otherwise overwrite what a later copy or step has written."""
    loop = new_loop(device)
    first, second = first_batch(loop, prompt(12)), loop.micro.schedule()
    with pytest.raises(RuntimeError, match="in order"):
        loop.buffers.prepare(second)
    for batch in (first, second):
        loop.buffers.prepare(batch)
        with pytest.raises(RuntimeError, match="prepared already"):
            loop.buffers.prepare(batch)
        logits = toy(device).logits(loop.buffers, loop.pool)
    assert logits.argmax(1).tolist() == reference(prompt(12), 1)


def test_writing_to_an_earlier_steps_tensor_spares_the_plan(device):
    loop = new_loop(device, max_num_tokens=32, buffer_tokens=32)
    loop.buffers.prepare(first_batch(loop, prompt(30)))
    kept = torch.from_dlpack(loop.buffers.positions)
    loop.micro.commit(toy(device).logits(loop.buffers, loop.pool).argmax(1).tolist())
    loop.capacity.schedule()
    loop.buffers.prepare(loop.micro.schedule())
    kept += 10**9
    assert toy(device).logits(loop.buffers, loop.pool).argmax() == reference(prompt(30), 2)[1]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [((17, 4, 4, 64), "17 blocks"), ((16, 8, 4, 64), "of 8 tokens"), ((16, 4, 4, 65), "65")],
)
def test_a_cache_that_does_not_suit_the_pool_is_refused(sizes, message):
    with pytest.raises(ValueError, match=message):
        bm.RuntimeBuffers(model_config(), new_pool("cpu", 16), bm.KVCacheManager(*sizes), 8)


def test_blocks_keep_their_bytes_through_offload_and_restore(device):
    pool = new_pool(device, 12)
    config = ex.KvCacheConfig(host_cache_size=64 * pool[0].nbytes)
    cache = bm.KVCacheManager(12, 4, 1, 64, config, bytes_per_block=pool[0].nbytes)
    buffers = bm.RuntimeBuffers(model_config(), pool, cache, 8)
    contents = {}
    for number, seed in enumerate([0, 1, 2, 3, 0, 2, 1, 3, 0]):
        size = 11 - 2 * seed
        request = bm.LlmRequest(number, prompt(4 * size + 1, seed), 1)
        reused = cache.add_sequence(request)
        buffers.copy_blocks()
        blocks = cache.get_cache_block_ids(request)[:size]
        if seed in contents:
            assert reused == 4 * size
            assert pool[blocks].equal(contents[seed])
        else:
            pool[blocks] = contents[seed] = torch.randn_like(pool[:size])
        cache.store_context_blocks(request)
        cache.remove_sequence(request)
