"""The real schedulers and cache over a fake model that checks every key it reads.

A position's "keys and values" are the salt and all tokens up to it, so a wrong block, a missed
copy or a write into a shared block shows at the next read. Steps run as late, and early copies as
soon, as the contract of `BlockCopies` allows.
"""

import collections
import zlib
from dataclasses import dataclass

from twinllm.bindings import KVCacheType
from twinllm.bindings.batch_manager import (
    BlockCopyKind,
    CapacityScheduler,
    KVCacheManager,
    LlmRequest,
    MicroBatchScheduler,
)
from twinllm.bindings.executor import (
    CapacitySchedulerPolicy,
    ContextChunkingPolicy,
    KvCacheConfig,
    KVCacheCreatedData,
    KVCacheRemovedData,
    KVCacheStoredData,
)

BLOCK = 4
VOCAB = 3


def next_token(tokens):
    return zlib.crc32(repr(list(tokens)).encode()) % VOCAB


def expected_output(prompt, count, end_id=None):
    output = []
    while len(output) < count and end_id not in output:
        output.append(next_token([*prompt, *output]))
    return output


@dataclass
class Step:
    sequences: list
    tables: list
    late_copies: list
    sampled: list | None = None


class FakeEngine:
    def __init__(
        self,
        blocks,
        *,
        policy=CapacitySchedulerPolicy.GUARANTEED_NO_EVICT,
        chunking=ContextChunkingPolicy.FIRST_COME_FIRST_SERVED,
        max_num_tokens=64,
        slots=8,
        max_seq_len=64,
        block_size=BLOCK,
        kv_cache_type=KVCacheType.PAGED,
        **config,
    ):
        # A block is one byte, so `host_cache_size` counts blocks.
        self.cache = KVCacheManager(
            blocks, block_size, slots, max_seq_len, KvCacheConfig(**config), kv_cache_type, 1
        )
        self.capacity = CapacityScheduler(self.cache, policy)
        self.micro = MicroBatchScheduler(self.capacity, max_num_tokens, chunking)
        self.block_size = block_size
        self.device = [[None] * block_size for _ in range(blocks)]
        self.host = [None] * self.cache.num_host_blocks
        self.salts, self.last_tokens = [], {}
        self.in_flight = collections.deque()
        self.paused, self.released, self.copies = [], [], []

    def add(self, prompt, max_new_tokens=1, **options):
        request = LlmRequest(len(self.salts), prompt, max_new_tokens, **options)
        self.capacity.add_request(request)
        self.salts.append(options.get("cache_salt"))
        return request

    def plan(self):
        self.paused += self.capacity.schedule()
        batch = self.micro.schedule()
        if batch is None:
            return None
        if self.in_flight:
            for step in list(self.in_flight)[:-1]:
                self._compute(step)
            self._copy(self.in_flight[-1].late_copies)
        self._copy(batch.copies.early)
        tables = [self.cache.get_cache_block_ids(each.request) for each in batch.sequences]
        self.in_flight.append(Step(batch.sequences, tables, batch.copies.late))
        return batch

    def commit(self):
        step = self.in_flight.popleft()
        self._compute(step)
        self.released += self.micro.commit(step.sampled)

    def step(self):
        """Plans and commits one step. Returns the tokens that it gave to each request id."""
        batch = self.plan()
        self.commit()
        return {each.request.request_id: each.num_tokens for each in batch.sequences}

    def drain(self, depth=1):
        for _ in range(5000):
            if not self.capacity.has_requests:
                assert self.cache.num_free_blocks == self.cache.max_num_blocks
                return
            if self.plan() is None or len(self.in_flight) >= depth:
                self.commit()
        raise AssertionError("a request starves")

    def run(self, prompt, max_new_tokens=1, **options):
        """Runs one request to its end, and returns the tokens that it reused."""
        request = self.add(prompt, max_new_tokens, **options)
        self.drain()
        assert request.get_generated_tokens() == expected_output(prompt, request.max_new_tokens)
        return request.prepopulated_prompt_len

    def _copy(self, copies):
        while copies:
            copy = copies.pop(0)
            source = self.host if copy.kind is BlockCopyKind.HOST_TO_DEVICE else self.device
            target = self.host if copy.kind is BlockCopyKind.DEVICE_TO_HOST else self.device
            target[copy.destination] = list(source[copy.source])
            self.copies.append(copy.kind)

    def _compute(self, step):
        if step.sampled is None:
            self._copy(step.late_copies)
            tokens = list(map(self._forward, step.sequences, step.tables))
            step.sampled = [token for token in tokens if token is not None]

    def _forward(self, sequence, table):
        request, size = sequence.request, self.block_size
        salt = self.salts[request.request_id]
        # As on a device, tokens that the host has not seen come from the request's last sample.
        tokens = request.get_tokens()
        if len(tokens) <= sequence.position:
            assert sequence.input_tokens == []
            tokens = self.last_tokens[request.request_id]
        tokens = tokens[: sequence.position + sequence.num_tokens]
        for position in range(len(tokens)):
            block, expected = self.device[table[position // size]], (salt, tokens[: position + 1])
            if position >= sequence.position:
                block[position % size] = expected
            assert block[position % size] == expected
        if not sequence.samples:
            return None
        self.last_tokens[request.request_id] = [*tokens, next_token(tokens)]
        return next_token(tokens)


class Mirror:
    """What a reader of events knows: for each block, its parent, tokens, level and priority."""

    def __init__(self, cache):
        self.cache = cache
        self.blocks = {}
        self.next_id = 0
        self.sizes = None

    def check(self):
        for event in self.cache.get_kv_cache_event_manager().get_latest_events(0):
            assert event.event_id == self.next_id
            self.next_id += 1
            self._apply(event.data)
        actual = {}
        for stored in self.cache.snapshot():
            store(actual, stored)
        assert self.blocks == actual
        levels = collections.Counter(block["cache_level"] for block in actual.values())
        assert all(count <= self.sizes[level] for level, count in levels.items())

    def _apply(self, data):
        if isinstance(data, KVCacheCreatedData):
            self.sizes = data.num_blocks_per_cache_level
        elif isinstance(data, KVCacheStoredData):
            store(self.blocks, data)
        elif isinstance(data, KVCacheRemovedData):
            for block_hash in data.block_hashes:
                del self.blocks[block_hash]
                assert all(block["parent"] != block_hash for block in self.blocks.values())
        else:
            block = self.blocks[data.block_hash]
            for name in ("cache_level", "priority"):
                if change := getattr(data, name):
                    assert block[name] == change.old_value != change.new_value
                    block[name] = change.new_value


def store(blocks, stored):
    parent = stored.parent_hash
    for block in stored.blocks:
        assert parent is None or parent in blocks
        assert block.block_hash not in blocks
        blocks[block.block_hash] = {
            "parent": parent,
            "tokens": block.tokens,
            "cache_level": block.cache_level,
            "priority": block.priority,
        }
        parent = block.block_hash
