"""The defaults of low-VRAM mode. They change how much runs at once, never a result."""

import math
from dataclasses import dataclass

from twinllm.bindings import KVCacheType, ModelConfig
from twinllm.engine.args import EngineArgs
from twinllm.low_vram import LowVramMode

# The largest step sets the activations' size and, with the sequences, the number of graphs.
STEP_TOKENS = 512
NUM_SEQS = 32
_POOL_BYTES = 2**30
_POOL_TOKENS = 2**15


@dataclass(frozen=True)
class LeanCache:
    max_blocks: int | None = None
    """The most that the pool takes unless `num_kv_blocks` says otherwise."""
    host_bytes: int = 0


def lean_cache(
    args: EngineArgs, model: ModelConfig, block_size: int, mode: LowVramMode
) -> LeanCache:
    """A small pool, and as much again on the host for the blocks that it evicts."""
    if not mode.is_on:
        return LeanCache()
    token_bytes = model.kv_bytes_per_token
    small = max(1, min(_POOL_TOKENS, _POOL_BYTES // token_bytes) // block_size)

    max_blocks = None
    if args.num_kv_blocks is None and args.gpu_memory_utilization is None:
        max_blocks = max(small, math.ceil((args.max_model_len or 0) / block_size))
        mode.note("KV pool", "what fits", f"at most {max_blocks * block_size} tokens")
    host_bytes = 0
    can_offload = args.enable_prefix_caching and model.kv_cache_type == KVCacheType.PAGED
    if can_offload and args.host_cache_size is None:
        host_bytes = small * block_size * token_bytes
        mode.note("host_cache_size", 0, host_bytes)
    return LeanCache(max_blocks, host_bytes)
