import gc
import pickle
import threading
from datetime import timedelta

import pytest
from fake_engine import FakeEngine, Mirror, expected_output

from twinllm.bindings.batch_manager import BlockCopyKind, KVCacheManager, LlmRequest
from twinllm.bindings.executor import (
    KvCacheConfig,
    KVCacheCreatedData,
    KVCacheEventDiffInt,
    KvCacheRetentionConfig,
    KvCacheStats,
    TokenRangeRetentionConfig,
)

A, B, C, D = ([token] * 4 for token in (10, 11, 12, 13))


def retained(priority, duration=None):
    span = TokenRangeRetentionConfig(0, None, priority, duration)
    return {"kv_cache_retention_config": KvCacheRetentionConfig([span])}


def with_events(blocks, **config):
    return FakeEngine(blocks, event_buffer_max_size=1000, **config)


def cached(engine, level=0):
    """The tokens of the blocks on one level, sorted."""
    blocks = [stored.blocks[0] for stored in engine.cache.snapshot()]
    return sorted(block.tokens for block in blocks if block.cache_level == level)


@pytest.mark.parametrize(("partial", "reused"), [(True, 35), (False, 32)])
def test_a_prompt_that_extends_35_tokens(partial, reused):
    engine = FakeEngine(4, block_size=32, enable_partial_reuse=partial)
    engine.run(list(range(35)))
    assert engine.run(list(range(40))) == reused
    assert engine.copies == []


@pytest.mark.parametrize("length", [1, 3, 4, 5, 8])
def test_all_but_the_last_token_is_reused_and_so_is_the_output(length):
    engine, prompt = FakeEngine(8), list(range(10, 10 + length))
    assert engine.run(prompt, 6) == 0
    assert engine.run(prompt + expected_output(prompt, 6)) == length + 5
    assert engine.run(prompt) == length - 1


def test_a_partly_matching_leaf_is_taken_over_and_an_inner_block_copied():
    engine = with_events(8)
    engine.run(A + B)
    assert engine.run([*A, 11, 11, 5, 5]) == 6
    assert (cached(engine), engine.copies) == ([A, [11, 11, 5, 5]], [])
    assert engine.run([10, 10, 10, 6]) == 3
    assert A in cached(engine)
    assert engine.copies == [BlockCopyKind.DEVICE_TO_DEVICE]


def test_copies_can_be_turned_off():
    engine = FakeEngine(8, copy_on_partial_reuse=False)
    engine.run(A + B)
    assert engine.run([10, 10, 10, 6]) == 0


def test_the_longest_partial_match_is_found_among_many_siblings():
    engine = FakeEngine(64)
    for second in range(5):
        for third in range(5):
            engine.run([*A, 1, second, third, 7, 9])
    assert engine.run([*A, 1, 3, 2, 8, 9]) == 7
    assert engine.run([*A, 1, 3, 6, 7, 9]) == 6


def test_a_block_is_reused_only_after_the_same_prefix_and_with_the_same_salt():
    engine = FakeEngine(32)
    engine.run(A + C + [1])
    assert engine.run(B + C + [1]) == 0
    assert engine.run(A + C + [1], cache_salt="x") == 0
    assert engine.run(A + C + [1], cache_salt="y") == 0
    assert engine.run(A + C + [1], cache_salt="x") == 8


def test_a_request_that_skips_reuse_still_leaves_its_blocks():
    engine = with_events(8)
    assert engine.run(A + B, skip_block_reuse=True) == 0
    assert engine.run(A + B + C, skip_block_reuse=True) == 0
    assert cached(engine) == [A, B, C]


def test_reuse_can_be_turned_off():
    engine = FakeEngine(8, enable_block_reuse=False)
    assert [engine.run(A + B), engine.run(A + B)] == [0, 0]


def test_eviction_takes_empty_blocks_then_the_least_recently_used_leaf():
    engine = with_events(4)
    for prompt in (A + B, C, D):
        engine.run(prompt)
    assert cached(engine) == [A, B, C, D]
    engine.run([1] * 4)
    assert cached(engine) == [[1] * 4, A, C, D]
    engine.run(A + [2] * 4)
    assert cached(engine) == [[1] * 4, [2] * 4, A, D]


def test_eviction_takes_the_lowest_priority_first():
    engine = with_events(3)
    engine.run(A, **retained(80))
    engine.run(B)
    engine.run(C, **retained(10))
    engine.run(D)
    assert cached(engine) == [A, B, D]
    engine.run([10] + [1] * 7)  # It matches one token of A, which is not taken over.
    assert A in cached(engine)


def test_ranges_and_decode_blocks_get_their_priorities():
    engine = with_events(8)
    ranges = [TokenRangeRetentionConfig(0, 5, 50), TokenRangeRetentionConfig(2, 4, 90)]
    engine.run(A + B + C, 5, kv_cache_retention_config=KvCacheRetentionConfig(ranges, 5))
    assert [stored.blocks[0].priority for stored in engine.cache.snapshot()] == [90, 50, 35, 5]


@pytest.mark.parametrize(("duration", "kept"), [(timedelta(0), B), (timedelta.max, A)])
def test_a_priority_lasts_for_its_duration(duration, kept):
    engine = with_events(2)
    engine.run(A, **retained(80, duration))
    engine.run(B)
    engine.run(C)
    assert cached(engine) == [kept, C]
    Mirror(engine.cache).check()


def test_evicted_blocks_move_to_the_host_and_come_back():
    engine = with_events(3, host_cache_size=8)
    engine.run(A + B)
    engine.run(C, **retained(29))
    engine.run([1] * 12)
    assert cached(engine, level=1) == [A, B]
    engine.add(A + B + [1])
    copies = engine.plan().copies
    assert copies.late == []
    assert [copy.kind for copy in copies.early].count(BlockCopyKind.HOST_TO_DEVICE) == 2
    engine.drain()
    assert engine.released[-1].prepopulated_prompt_len == 8


def test_a_full_host_keeps_the_higher_priority():
    engine = with_events(1, host_cache_size=1)
    for prompt, priority in ((A, 35), (B, 60), (C, 35), (D, 35)):
        engine.run(prompt, **retained(priority))
    assert (cached(engine), cached(engine, level=1)) == ([D], [B])


def test_events_tell_the_life_of_a_block():
    engine = with_events(1, host_cache_size=1)
    for prompt in (A, B, C):
        engine.run(prompt)
    events = engine.cache.get_kv_cache_event_manager().get_latest_events(timedelta(0))
    created, stored, offloaded, _, removed, *_ = (event.data for event in events)
    (block,) = stored.blocks
    assert created == KVCacheCreatedData([1, 1])
    assert (stored.parent_hash, block.tokens, block.priority) == (None, A, 35)
    assert offloaded.block_hash == block.block_hash
    assert (offloaded.cache_level, offloaded.priority) == (KVCacheEventDiffInt(0, 1), None)
    assert removed.block_hashes == [block.block_hash]
    assert pickle.loads(pickle.dumps(events)) == events


def test_overflow_drops_the_oldest_events():
    engine = FakeEngine(8, event_buffer_max_size=2)
    for prompt in (A, B, C):
        engine.run(prompt)
    events = engine.cache.get_kv_cache_event_manager()
    assert [event.event_id for event in events.get_latest_events()] == [2, 3]
    assert events.get_latest_events(timedelta(milliseconds=1)) == []


def test_a_reader_waits_for_an_event_but_not_for_a_cache_that_is_gone():
    engine = with_events(8)
    events = engine.cache.get_kv_cache_event_manager()
    events.get_latest_events()
    writer = threading.Timer(0.02, engine.run, [A])
    writer.start()
    assert [event.event_id for event in events.get_latest_events(timedelta.max)] == [1]
    writer.join()
    del engine, writer
    gc.collect()
    assert events.get_latest_events() == []


def test_events_are_off_by_default():
    cache = KVCacheManager(4)
    assert cache.get_kv_cache_event_manager() is None
    with pytest.raises(RuntimeError, match="event_buffer_max_size"):
        cache.snapshot()


def test_stats():
    engine = FakeEngine(16, max_tokens=30)
    engine.run(A + B, 2)
    engine.add(A + C + D, 2)
    engine.step()
    assert engine.cache.get_kv_cache_stats() == KvCacheStats(
        max_num_blocks=8,
        free_num_blocks=5,
        used_num_blocks=3,
        tokens_per_block=4,
        alloc_total_blocks=6,
        alloc_new_blocks=5,
        reused_blocks=1,
        missed_blocks=4,
        cache_hit_rate=0.2,
    )


def test_the_cache_works_without_a_scheduler():
    cache, request = KVCacheManager(2, 4), LlmRequest(0, A, 9)
    assert cache.add_sequence(request) == 0
    with pytest.raises(RuntimeError, match="store_context_blocks first"):
        cache.add_token(request)
    cache.store_context_blocks(request)
    for token in B:
        request.add_new_token(token)
        cache.add_token(request)
    assert cache.get_cache_block_ids(request) == [0, 1]
    with pytest.raises(RuntimeError, match="last token"):
        cache.add_token(request)
    with pytest.raises(MemoryError, match="needs 1 KV blocks but 0 are free"):
        cache.add_sequence(LlmRequest(1, C, 1))
    cache.remove_sequence(request)
    assert cache.add_sequence(LlmRequest(2, A + B, 1)) == 7


def test_wrong_calls_to_the_cache_raise_and_change_nothing():
    cache, other = KVCacheManager(2, 4, max_num_sequences=2), KVCacheManager(2, 4)
    request = LlmRequest(7, A, 3)
    cache.add_sequence(request)
    cache.add_sequence(LlmRequest(8, B, 1))
    other.add_sequence(LlmRequest(7, A, 1))
    cache.store_context_blocks(request)
    with pytest.raises(MemoryError, match="one more KV block but all 2 are held"):
        cache.add_token(request)
    with pytest.raises(RuntimeError, match="all 2 slots are taken"):
        cache.add_sequence(LlmRequest(9, C, 1))
    with pytest.raises(RuntimeError, match="request 7 already holds blocks"):
        other.add_sequence(request)
    with pytest.raises(ValueError, match="request 7 holds no blocks in this cache"):
        other.remove_sequence(request)
    cache.remove_sequence(request)
    for call in (cache.remove_sequence, cache.add_token, cache.get_cache_block_ids):
        with pytest.raises(ValueError, match="request 7 holds no blocks"):
            call(request)
    assert (cache.num_free_blocks, other.num_free_blocks) == (1, 1)


def test_a_request_outlives_its_cache():
    request = LlmRequest(0, A, 1)
    KVCacheManager(2, 4).add_sequence(request)
    assert request.seq_slot is None
    assert KVCacheManager(2, 4).add_sequence(request) == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: KVCacheManager(0), "num_blocks must be from 1"),
        (lambda: KVCacheManager(2**31 - 1), "num_blocks must be from 1"),
        (lambda: KVCacheManager(4, 0), "tokens_per_block"),
        (lambda: KVCacheManager(4, max_num_sequences=0), "max_num_sequences"),
        (lambda: KVCacheManager(4, max_seq_len=1), "max_seq_len"),
        (lambda: KVCacheManager(4, 4, 1, 8, KvCacheConfig(host_cache_size=9)), "bytes_per_block"),
        (lambda: FakeEngine(4, host_cache_size=2**60), "the limit is"),
        (lambda: FakeEngine(4, host_cache_size=1, enable_block_reuse=False), "reuse enabled"),
        (lambda: FakeEngine(4, max_num_tokens=0), "max_num_tokens"),
        (lambda: KvCacheConfig(max_tokens=0), "max_tokens"),
        (lambda: KvCacheConfig(host_cache_size=-1), "host_cache_size"),
        (lambda: KvCacheConfig(event_buffer_max_size=-1), "event_buffer_max_size"),
        (lambda: KvCacheConfig(secondary_offload_min_priority=101), "from 0 to 100, got 101"),
        (lambda: TokenRangeRetentionConfig(4, 4), "token_end"),
        (lambda: TokenRangeRetentionConfig(-1), "token_start"),
        (lambda: TokenRangeRetentionConfig(priority=-1), "priority"),
        (lambda: TokenRangeRetentionConfig(duration_ms=-1), "duration_ms"),
        (lambda: KvCacheRetentionConfig([TokenRangeRetentionConfig()] * 300), "256 ranges"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
