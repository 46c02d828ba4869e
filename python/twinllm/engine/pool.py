"""The KV pool and its size."""

import math
import os

import torch

from twinllm.engine.config import EngineConfig
from twinllm.engine.shortage import ShortageError, free_bytes, in_units
from twinllm.pool_layout import block_stride, empty_pool

_MIB = 2**20
# About what a CUDA context takes on the largest GPUs. More than this in use belongs to others.
_CONTEXT_BYTES = 768 * _MIB
# For kernels that load on first use, and the allocator's rounding.
_SLACK_BYTES = 256 * _MIB
_CPU_POOL_BYTES = 4096 * _MIB
# The cache manager keeps a record for each block, so a tiny model must not get billions.
_MAX_BLOCKS = 2**20
_MIN_CACHED_TOKENS = 2**17


def allocate_pool(config: EngineConfig, num_blocks: int) -> torch.Tensor:
    try:
        return empty_pool((num_blocks, *block_shape(config)), config.dtype, config.device)
    except RuntimeError:
        raise ShortageError(
            config,
            f"for a pool of {num_blocks} KV blocks",
            in_units(num_blocks * spaced_block_bytes(config)),
            free_bytes(config.device),
            "Lower num_kv_blocks",
        ) from None


def blocks_for_cpu(config: EngineConfig) -> int:
    """A few GiB, or one whole context if that is more, within a quarter of the host's memory."""
    host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    world = config.executor.world_config
    ranks = min(world.size, world.gpus_per_node)  # Those that share this host.
    context_bytes = _blocks_per_context(config) * spaced_block_bytes(config)
    pool_bytes = min(max(_CPU_POOL_BYTES, context_bytes), host_bytes // 4 // ranks)
    return max(1, _useful_blocks(config, pool_bytes))


class GpuBudget:
    """The memory that `gpu_memory_utilization` grants, counted from this object's creation."""

    def __init__(self, config: EngineConfig) -> None:
        self._config = config
        self._free_at_start, total = torch.cuda.mem_get_info(config.device)
        context = min(total - self._free_at_start, _CONTEXT_BYTES)
        granted = int(total * config.gpu_memory_utilization) - context
        self._bytes = min(granted, self._free_at_start)

    def blocks_that_fit(self, still_needed: int) -> int:
        """The pool's size, given what is taken by now and the bytes that others will still take."""
        taken = self._free_at_start - torch.cuda.mem_get_info(self._config.device)[0]
        needed = taken + still_needed + _SLACK_BYTES
        blocks = _useful_blocks(self._config, self._bytes - needed)
        if blocks < 1:
            raise ShortageError(
                self._config,
                "to start",
                in_units(needed + spaced_block_bytes(self._config)),
                self._free_at_start,
                f"gpu_memory_utilization={self._config.gpu_memory_utilization} allows "
                f"{in_units(max(self._bytes, 0))} of that; raise it, or lower "
                "max_num_batched_tokens",
            )
        return blocks


def _useful_blocks(config: EngineConfig, pool_bytes: int) -> int:
    """As many as fit, up to what the running requests can fill and as much again of cache."""
    running = config.executor.max_batch_size * _blocks_per_context(config)
    cached = max(running, _MIN_CACHED_TOKENS // config.block_size)
    most = min(config.max_kv_blocks or _MAX_BLOCKS, _MAX_BLOCKS)
    return min(pool_bytes // spaced_block_bytes(config), running + cached, most)


def _blocks_per_context(config: EngineConfig) -> int:
    return math.ceil(config.model.max_seq_len / config.block_size)


def block_shape(config: EngineConfig) -> tuple[int, ...]:
    model = config.model
    return (model.num_layers, 2, model.num_kv_heads, config.block_size, model.head_size)


def block_bytes(config: EngineConfig) -> int:
    return math.prod(block_shape(config)) * config.dtype.itemsize


def spaced_block_bytes(config: EngineConfig) -> int:
    """What a block takes of the device's pool. Offloaded blocks have no gaps between them."""
    return block_stride(block_shape(config), config.dtype)
