import gc
import weakref

import pytest
from fake_engine import FakeEngine, expected_output

from twinllm.bindings import KVCacheType
from twinllm.bindings.batch_manager import (
    BlockCopyKind,
    CapacityScheduler,
    KVCacheManager,
    LlmRequest,
    LlmRequestState,
    MicroBatchScheduler,
)
from twinllm.bindings.executor import CapacitySchedulerPolicy, ContextChunkingPolicy, FinishReason

MAX_UTILIZATION = CapacitySchedulerPolicy.MAX_UTILIZATION


def test_no_evict_sets_aside_the_worst_case_and_admits_in_order():
    engine = FakeEngine(5)
    engine.add([10] * 4, 9)  # 3 blocks at worst
    engine.add([11] * 4, 9)
    engine.add([12], 1)  # It would fit, but is behind one that does not.
    assert [engine.step() for _ in range(9)] == [{0: 4}] + [{0: 1}] * 8
    assert engine.step() == {1: 4, 2: 1}


@pytest.mark.parametrize("depth", [1, 2])
def test_max_utilization_pauses_the_request_started_last(depth):
    engine = FakeEngine(6, policy=MAX_UTILIZATION)
    first, second = engine.add([10] * 4, 16), engine.add([11] * 4, 16)
    engine.drain(depth)
    assert engine.paused == [second]
    assert (first.num_pauses, second.num_pauses, second.prepopulated_prompt_len) == (0, 1, 0)
    assert second.get_generated_tokens() == expected_output([11] * 4, 16)


def test_a_pause_waits_for_the_step_in_flight():
    engine = FakeEngine(2, policy=MAX_UTILIZATION)
    engine.add([10] * 4, 3)
    second = engine.add([11] * 4, 3)
    engine.plan()
    assert engine.plan() is None
    assert engine.paused == []
    engine.commit()
    assert engine.step() == {0: 1}
    assert engine.paused == [second]
    assert second.state is LlmRequestState.CONTEXT_INIT
    assert (second.seq_slot, second.context_remaining_length) == (None, 5)


def test_static_batch_admits_only_when_nothing_generates():
    engine = FakeEngine(16, policy=CapacitySchedulerPolicy.STATIC_BATCH)
    engine.add([10] * 5, 2)
    engine.add([10] * 5, 3)
    assert engine.step() == {0: 5, 1: 5}
    engine.add([12] * 2)
    assert [engine.step() for _ in range(3)] == [{0: 1, 1: 1}, {1: 1}, {2: 2}]


def test_higher_priority_goes_first_and_equals_keep_their_order():
    engine = FakeEngine(4, slots=1)
    for priority in (0.5, 0.1, 1, 0.5, 1):
        engine.add([10], priority=priority)
    engine.drain()
    assert [request.request_id for request in engine.released] == [2, 4, 0, 3, 1]


@pytest.mark.parametrize(
    ("chunking", "steps"),
    [
        ("FIRST_COME_FIRST_SERVED", [{1: 12}, {1: 8, 2: 2, 3: 2}, {3: 12}]),
        ("EQUAL_PROGRESS", [{1: 5, 2: 2, 3: 5}, {1: 6, 3: 6}, {1: 6, 3: 6}]),
    ],
)
def test_prompts_share_what_generating_requests_leave(chunking, steps):
    engine = FakeEngine(32, max_num_tokens=13, chunking=ContextChunkingPolicy[chunking])
    engine.add([10], 10)
    engine.step()
    for token, length in ((11, 20), (12, 2), (13, 20)):
        engine.add([token] * length)
    assert [engine.step() for _ in steps] == [{0: 1, **step} for step in steps]


def test_requests_that_arrive_together_compute_their_prefix_once():
    cache = KVCacheManager(256 + 256, 16, max_num_sequences=256, max_seq_len=8192)
    capacity = CapacityScheduler(cache)
    micro = MicroBatchScheduler(capacity, max_num_tokens=2048)
    requests = [LlmRequest(i, [*range(4096), 5000 + i, 1], 8) for i in range(256)]
    for request in requests:
        capacity.add_request(request)
    batches = []
    for _ in range(3):  # Nothing is committed: planning a block is enough to share it.
        capacity.schedule()
        batches.append(micro.schedule())
    assert [batch.num_tokens for batch in batches] == [2048, 2048, 2 * 256]
    assert len({tuple(cache.get_cache_block_ids(request)[:256]) for request in requests}) == 1


def test_others_pass_a_request_that_waits_for_its_prefix():
    engine = FakeEngine(16)
    for prompt in ([10] * 8 + [1], [10] * 8 + [2], [11] * 3):
        engine.add(prompt)
    assert [engine.step(), engine.step()] == [{0: 9, 2: 3}, {1: 1}]


def test_only_the_written_part_of_an_aborted_prompt_is_reused():
    engine = FakeEngine(8, max_num_tokens=6)
    prompt = list(range(10, 26))
    first, second = engine.add(prompt), engine.add(prompt)
    assert engine.step() == {0: 6}
    assert engine.capacity.finish_request(first)
    engine.drain()
    assert second.prepopulated_prompt_len == 6


@pytest.mark.parametrize("reuse", [True, False])
def test_samples_share_the_prompt_and_copy_its_last_block(reuse):
    engine = FakeEngine(6, enable_block_reuse=reuse)
    prompt = list(range(10, 21))
    samples = [engine.add(prompt, 2, parent_request_id=0) for _ in range(4)]
    engine.plan()
    engine.plan()
    tables = [engine.cache.get_cache_block_ids(sample) for sample in samples]
    assert len({tuple(table[:2]) for table in tables}) == 1
    assert len({table[2] for table in tables}) == 4
    engine.drain()
    assert engine.copies == [BlockCopyKind.DEVICE_TO_DEVICE] * 3
    assert [sample.prepopulated_prompt_len for sample in samples] == [0, 10, 10, 10]
    assert engine.run(prompt, parent_request_id=0) == (10 if reuse else 0)


@pytest.mark.parametrize("policy", CapacitySchedulerPolicy)
def test_samples_run_in_turn_in_a_small_pool(policy):
    engine = FakeEngine(3, policy=policy)
    samples = [engine.add([10] * 6, 6, parent_request_id=0) for _ in range(4)]
    engine.drain(depth=2)
    assert [s.get_generated_tokens() for s in samples] == [expected_output([10] * 6, 6)] * 4


def test_a_surplus_step_is_dropped_and_holds_the_blocks_until_its_commit():
    engine = FakeEngine(4)
    request = engine.add([10] * 3, 8, end_id=expected_output([10] * 3, 1)[0])
    engine.plan()
    surplus = engine.plan()
    engine.commit()
    assert request.state is LlmRequestState.GENERATION_TO_COMPLETE
    assert (engine.released, engine.cache.num_free_blocks) == ([], 3)
    assert engine.plan() is None
    engine.commit()
    assert not surplus.sequences[0].kept
    assert (engine.released, engine.cache.num_free_blocks) == ([request], 4)
    assert (request.finish_reason, request.num_tokens) == (FinishReason.END_ID, 4)


@pytest.mark.parametrize(
    ("options", "length", "reason"),
    [
        ({"end_id": 2}, 2, FinishReason.END_ID),
        ({"end_id": 2, "min_tokens": 2}, 4, FinishReason.END_ID),
        ({"stop_words": [[7], [2, 1]]}, 3, FinishReason.STOP_WORDS),
        ({"stop_words": [[9, 1]]}, 5, FinishReason.LENGTH),  # 9 is in the prompt.
        ({"end_id": 3}, 5, FinishReason.END_ID),
    ],
)
def test_what_ends_a_request(options, length, reason):
    request = LlmRequest(0, [9], 5, **options)
    output = [1, 2, 1, 2, 3][:length]
    for token in output:
        request.add_new_token(token)
    assert (request.get_generated_tokens(), request.finish_reason) == (output, reason)
    with pytest.raises(RuntimeError, match="is finished"):
        request.add_new_token(1)


@pytest.mark.parametrize("finishes", [True, False])
def test_a_subclass_of_a_request_lives_just_as_long_as_its_scheduler_holds_it(finishes):
    class Tagged(LlmRequest):
        tag = None

    capacity = CapacityScheduler(KVCacheManager(4))
    request = Tagged(0, [1], 1)
    request.tag = "mine"
    alive = weakref.ref(request)
    capacity.add_request(request)
    del request
    capacity.schedule()
    assert capacity.running[0].tag == "mine"
    if finishes:
        capacity.finish_request(alive())
    else:
        del capacity
    assert alive() is None


def test_a_request_shows_how_far_it_has_come():
    request = LlmRequest(7, [9, 9], 1)
    request.add_new_token(1)
    assert repr(request) == "<LlmRequest 7: LlmRequestState.GENERATION_COMPLETE, 2 + 1 tokens>"


def test_a_prompt_that_could_never_fit_is_refused_with_both_sizes():
    engine = FakeEngine(4, policy=MAX_UTILIZATION)
    with pytest.raises(ValueError, match="needs 5 KV blocks but the pool holds 4"):
        engine.add([10] * 17)
    request = engine.add([10] * 12, 50)
    engine.drain()
    assert (request.finish_reason, request.num_tokens) == (FinishReason.LENGTH, 17)
    assert engine.paused == []


def test_the_context_limit():
    engine = FakeEngine(8, max_seq_len=16)
    assert engine.add([10] * 15, 3).max_new_tokens == 1
    for length in (16, 17):
        with pytest.raises(ValueError, match=f"{length} tokens but the context limit is 16"):
            engine.add([10] * length)


def test_a_continuous_cache_gives_each_sequence_one_block():
    with pytest.raises(ValueError, match=r"at least max_seq_len \(64\), got 4"):
        FakeEngine(2, kv_cache_type=KVCacheType("continuous"))
    engine = FakeEngine(2, block_size=64, kv_cache_type=KVCacheType("continuous"))
    requests = [engine.add([10] * 9, 20) for _ in range(3)]
    assert engine.step() == {0: 9, 1: 9}
    engine.drain()
    assert requests[2].get_generated_tokens() == expected_output([10] * 9, 20)


@pytest.mark.parametrize("chunking", ContextChunkingPolicy)
def test_a_disabled_cache_runs_whole_prompts_for_one_token(chunking):
    options = {"kv_cache_type": KVCacheType.DISABLED, "max_num_tokens": 10, "chunking": chunking}
    with pytest.raises(ValueError, match="max_num_tokens must be at least 63, got 10"):
        FakeEngine(16, **options)
    engine = FakeEngine(16, max_seq_len=11, **options)
    with pytest.raises(ValueError, match="may ask for 1 token, got 2"):
        engine.add([10], 2)
    for length in (6, 6, 3):
        engine.add([10] * length)
    assert [engine.step(), engine.step()] == [{0: 6}, {1: 6, 2: 3}]


def test_wrong_calls_raise_and_change_nothing():
    engine, other = FakeEngine(8), FakeEngine(8)
    with pytest.raises(RuntimeError, match="no step is in flight"):
        engine.micro.commit([])
    with pytest.raises(RuntimeError, match="already has a MicroBatchScheduler"):
        MicroBatchScheduler(engine.capacity, 8)
    request = engine.add([10] * 5, 3)
    engine.plan()
    with pytest.raises(ValueError, match="samples 1 tokens, got 2"):
        engine.micro.commit([1, 2])
    with pytest.raises(ValueError, match="request 0 was not added to this scheduler"):
        other.capacity.finish_request(request)
    with pytest.raises(ValueError, match="NOT_FINISHED"):
        engine.capacity.finish_request(request, FinishReason.NOT_FINISHED)
    for call in (
        engine.capacity.add_request,
        other.capacity.add_request,
        engine.cache.add_sequence,
        engine.cache.store_context_blocks,
        engine.cache.add_token,
        engine.cache.remove_sequence,
        lambda request: request.add_new_token(1),
    ):
        with pytest.raises(RuntimeError, match="request 0 is in a scheduler"):
            call(request)
    engine.drain()
    assert request.get_generated_tokens() == expected_output([10] * 5, 3)
    assert not engine.capacity.finish_request(request)
    with pytest.raises(RuntimeError, match="is finished"):
        engine.capacity.add_request(request)


def test_dropping_the_schedulers_cancels_their_requests():
    engine = FakeEngine(8, slots=2, max_num_tokens=4)
    requests = [engine.add([10 + i] * 4, 3) for i in range(3)]
    batch, cache = engine.plan(), engine.cache
    del engine
    gc.collect()
    assert {request.finish_reason for request in requests} == {FinishReason.CANCELLED}
    assert cache.num_free_blocks == 8
    assert batch.sequences[0].input_tokens == [10] * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_tokens": []}, "prompt is empty"),
        ({"max_new_tokens": 0}, "max_new_tokens"),
        ({"priority": float("nan")}, "priority"),
        ({"priority": 1.5}, "priority"),
        ({"min_tokens": -1}, "min_tokens"),
        ({"stop_words": [[]]}, "empty word"),
        ({"stop_words": [[1]] * 5000}, "4096 tokens in all, got 5000"),
        ({"cache_salt": "x" * 2000}, "1024 bytes, got 2000"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        LlmRequest(**{"request_id": 0, "input_tokens": [1], "max_new_tokens": 1, **options})
