"""Replays a trace of requests through the KV cache manager."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from twinllm.bench.traces import hash_ids, read_records
from twinllm.bindings.batch_manager import KVCacheManager, LlmRequest

# A trace names whole blocks, so a block is its id twice. With one token a block, a prompt's last
# block could never be a hit, because the last token is always recomputed.
TOKENS_PER_BLOCK = 2


@dataclass(frozen=True)
class Replay:
    requests: int
    listed_blocks: int
    reused_blocks: int

    @property
    def hit_rate(self) -> float:
        return self.reused_blocks / self.listed_blocks


def read_trace(path: Path) -> Iterator[list[int]]:
    """Yields the `hash_ids` of each line of a Mooncake trace."""
    return (hash_ids(number, record.get("hash_ids")) for number, record in read_records(path))


def replay(prompts: Iterable[list[int]], blocks: int) -> Replay:
    """Runs one prompt at a time from a cold cache. What overflows the pool counts as missed."""
    cache = KVCacheManager(
        blocks, TOKENS_PER_BLOCK, max_num_sequences=1, max_seq_len=blocks * TOKENS_PER_BLOCK + 1
    )
    token_of: dict[int, int] = {}
    requests = listed_blocks = 0
    for ids in filter(None, prompts):
        tokens = []
        for block in ids[:blocks]:
            tokens += [token_of.setdefault(block, len(token_of))] * TOKENS_PER_BLOCK
        request = LlmRequest(requests, tokens, max_new_tokens=1)
        cache.add_sequence(request)
        cache.take_copies()
        cache.store_context_blocks(request)
        cache.remove_sequence(request)
        requests += 1
        listed_blocks += len(ids)
    if listed_blocks == 0:
        raise ValueError("the trace lists no blocks")
    return Replay(requests, listed_blocks, cache.get_kv_cache_stats().reused_blocks)
