"""Seeded random histories over tiny pools, with the invariants checked after every action."""

import collections
import random

import pytest
from fake_engine import BLOCK, VOCAB, FakeEngine, Mirror, expected_output

from twinllm.bindings.batch_manager import BlockCopyKind, LlmRequestState
from twinllm.bindings.executor import (
    CapacitySchedulerPolicy,
    ContextChunkingPolicy,
    FinishReason,
    KvCacheRetentionConfig,
    TokenRangeRetentionConfig,
)

SEEDS = 40
ACTIONS = 120


class History:
    def __init__(self, seed, policy, chunking):
        self.rng = rng = random.Random(seed)
        reuse = rng.random() < 0.85
        self.max_num_tokens = rng.choice([1, 3, 7, 64])
        self.engine = FakeEngine(
            rng.randint(2, 12),
            policy=policy,
            chunking=chunking,
            max_num_tokens=self.max_num_tokens,
            slots=rng.randint(1, 6),
            enable_block_reuse=reuse,
            host_cache_size=rng.choice([0, 1, 3, 12]) if reuse else 0,
            enable_partial_reuse=rng.random() < 0.85,
            copy_on_partial_reuse=rng.random() < 0.85,
            event_buffer_max_size=10_000,
        )
        self.mirror = Mirror(self.engine.cache)
        self.depth = rng.choice([1, 2, 2, 3])
        self.requests = {}
        self.cancelled_at_once = []

    def act(self):
        self.rng.choices([self.add, self.step, self.cancel], [3, 12, 1])[0]()

    def prompt(self):
        """Mostly the start of an earlier request, output included, and a few new tokens."""
        rng, start = self.rng, []
        if self.requests and rng.random() < 0.8:
            earlier = rng.choice(list(self.requests)).get_tokens()
            start = earlier[: rng.randint(1, len(earlier) + 4)]
        rest = rng.choices(range(VOCAB), k=rng.randint(0 if start else 1, 9))
        return (start + rest)[: self.engine.cache.max_num_blocks * BLOCK]

    def retention(self):
        rng = self.rng
        first = rng.randrange(12)
        span = TokenRangeRetentionConfig(
            first, first + rng.randint(1, 12), rng.choice([0, 30, 80]), rng.choice([None, 0])
        )
        return KvCacheRetentionConfig([span], rng.choice([10, 35, 60]), rng.choice([None, 0]))

    def add(self):
        rng, prompt = self.rng, self.prompt()
        samples = rng.choice([1, 1, 1, 3])
        options = {
            "end_id": rng.choice([None, None, 0]),
            "priority": rng.choice([0.5, 0.5, 0.1, 0.9]),
            "cache_salt": rng.choice([None, None, None, "a"]),
            "kv_cache_retention_config": self.retention() if rng.random() < 0.3 else None,
            "skip_block_reuse": rng.random() < 0.1,
            "parent_request_id": len(self.requests) if samples > 1 else None,
        }
        for _ in range(samples):
            request = self.engine.add(prompt, rng.randint(1, 12), **options)
            self.requests[request] = (prompt, options)

    def step(self):
        engine = self.engine
        batch = engine.plan()
        assert batch is None or batch.num_tokens <= self.max_num_tokens
        if engine.in_flight and (batch is None or len(engine.in_flight) >= self.depth):
            engine.commit()

    def cancel(self):
        if self.requests:
            request = self.rng.choice(list(self.requests)[-8:])
            if self.engine.capacity.finish_request(request):
                self.cancelled_at_once.append(request)

    def check_state(self):
        cache, running = self.engine.cache, self.engine.capacity.running
        held = {block for request in running for block in cache.get_cache_block_ids(request)}
        assert len(held) == cache.get_kv_cache_stats().used_num_blocks
        assert len({request.seq_slot for request in running}) == len(running)
        self.mirror.check()

    def check_end(self):
        engine = self.engine
        engine.drain(self.depth)
        ended = collections.Counter(engine.released + self.cancelled_at_once)
        assert ended == dict.fromkeys(self.requests, 1)
        for request, (prompt, options) in self.requests.items():
            assert request.state is LlmRequestState.GENERATION_COMPLETE
            output = request.get_generated_tokens()
            expected = expected_output(prompt, request.max_new_tokens, options["end_id"])
            cancelled = request.finish_reason is FinishReason.CANCELLED
            assert output == (expected[: len(output)] if cancelled else expected)
            limit = 0 if options["skip_block_reuse"] else len(prompt) - 1
            assert request.prepopulated_prompt_len <= limit
        # No block is lost if one request can still have them all.
        engine.run([VOCAB] * (engine.cache.max_num_blocks * BLOCK))
        self.check_state()


@pytest.mark.parametrize("chunking", ContextChunkingPolicy)
@pytest.mark.parametrize("policy", CapacitySchedulerPolicy)
def test_random_histories_keep_every_invariant(policy, chunking):
    copies, pauses, reused = set(), 0, 0
    for number in range(SEEDS):
        seed = f"{policy.name} {chunking.name} {number}"
        print("seed:", seed)
        history = History(seed, policy, chunking)
        for _ in range(ACTIONS):
            history.act()
            history.check_state()
        history.check_end()
        copies.update(history.engine.copies)
        pauses += len(history.engine.paused)
        reused += history.engine.cache.get_kv_cache_stats().reused_blocks

    assert copies == set(BlockCopyKind)
    assert reused > 0
    assert (pauses > 0) == (policy is CapacitySchedulerPolicy.MAX_UTILIZATION)
