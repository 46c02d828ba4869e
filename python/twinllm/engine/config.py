"""The options of `LLM`, settled for one model and one device."""

from dataclasses import dataclass
from enum import Enum
from typing import Self, TypeVar

import torch

from twinllm.bindings import KVCacheType, ModelConfig, WorldConfig
from twinllm.bindings.executor import (
    CapacitySchedulerPolicy,
    ContextChunkingPolicy,
    ExecutorConfig,
    KvCacheConfig,
    SchedulerConfig,
)
from twinllm.engine import lean
from twinllm.engine.args import EngineArgs
from twinllm.low_vram import LowVramMode
from twinllm.models.data_types import DATA_TYPES
from twinllm.models.definition import ModelShape
from twinllm.models.world import ALONE, World

_Member = TypeVar("_Member", bound=Enum)
DEFAULT_NUM_SEQS = 256
_LARGE_GPU_BYTES = 32 * 2**30
_DEFAULT_BLOCK_SIZES = {"cuda": 16, "cpu": 32}
_DEFAULT_GPU_SHARE = 0.9


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    args: EngineArgs
    device: torch.device
    dtype: torch.dtype
    shape: ModelShape
    model: ModelConfig  # With the heads of this rank.
    executor: ExecutorConfig
    block_size: int
    gpu_memory_utilization: float
    max_kv_blocks: int | None  # Bounds a pool whose size is left to the engine.
    low_vram: LowVramMode

    @classmethod
    def settle(
        cls,
        args: EngineArgs,
        shape: ModelShape,
        device: torch.device,
        dtype: torch.dtype,
        world: WorldConfig = ALONE.config,
    ) -> Self:
        model, mode = _model_config(args, shape, dtype, world), LowVramMode(args.low_vram)
        block_size = args.block_size or _DEFAULT_BLOCK_SIZES[device.type]
        if model.kv_cache_type == KVCacheType.CONTINUOUS:
            block_size = model.max_seq_len
        step_limits = _step_limits(args, model, device, mode)
        cache = lean.lean_cache(args, model, block_size, mode)
        return cls(
            args=args,
            device=device,
            dtype=dtype,
            shape=shape,
            model=model,
            executor=_executor_config(args, *step_limits, cache.host_bytes, world),
            block_size=block_size,
            gpu_memory_utilization=args.gpu_memory_utilization or _DEFAULT_GPU_SHARE,
            max_kv_blocks=cache.max_blocks,
            low_vram=mode,
        )


def _model_config(
    args: EngineArgs, shape: ModelShape, dtype: torch.dtype, world: WorldConfig
) -> ModelConfig:
    length = shape.max_positions if args.max_model_len is None else args.max_model_len
    if length > shape.max_positions:
        raise ValueError(
            f"max_model_len is {length} but the model has {shape.max_positions} positions; "
            "lower it, or add RoPE scaling to the model's config"
        )
    heads = World(world).heads(shape.num_heads, shape.num_kv_heads)
    return ModelConfig(
        vocab_size=shape.vocab_size,
        num_layers=shape.num_layers,
        num_heads=len(heads.query),
        num_kv_heads=len(heads.kv),
        hidden_size=shape.hidden_size,
        head_size=shape.head_size,
        data_type=DATA_TYPES[dtype],
        max_seq_len=length,
        kv_cache_type=_member(KVCacheType, args, "kv_cache_type"),
    )


def _step_limits(
    args: EngineArgs, model: ModelConfig, device: torch.device, mode: LowVramMode
) -> tuple[int, int]:
    """The most sequences and the most tokens in a step."""
    tokens, sequences = args.max_num_batched_tokens, args.max_num_seqs
    if tokens is None:
        tokens = max(_default_step_tokens(device), sequences or 0)
        # Without a cache a sequence cannot be chunked, so shorter steps would refuse prompts.
        if model.kv_cache_type != KVCacheType.DISABLED:
            most = max(lean.STEP_TOKENS, sequences or 0)
            tokens = mode.at_most("max_num_batched_tokens", tokens, most)
    if sequences is None:
        sequences = mode.at_most("max_num_seqs", min(DEFAULT_NUM_SEQS, tokens), lean.NUM_SEQS)
    return sequences, tokens


def _executor_config(
    args: EngineArgs, sequences: int, tokens: int, default_host_bytes: int, world: WorldConfig
) -> ExecutorConfig:
    return ExecutorConfig(
        max_batch_size=sequences,
        max_num_tokens=tokens,
        world_config=world,
        iter_stats_max_iterations=args.iter_stats_max_iterations,
        scheduler_config=SchedulerConfig(
            capacity_scheduler_policy=_member(
                CapacitySchedulerPolicy, args, "capacity_scheduler_policy"
            ),
            context_chunking_policy=_member(ContextChunkingPolicy, args, "context_chunking_policy"),
        ),
        kv_cache_config=KvCacheConfig(
            enable_block_reuse=args.enable_prefix_caching,
            enable_partial_reuse=args.enable_partial_reuse,
            copy_on_partial_reuse=args.copy_on_partial_reuse,
            host_cache_size=args.host_cache_size or default_host_bytes,
            secondary_offload_min_priority=args.secondary_offload_min_priority,
            event_buffer_max_size=args.event_buffer_max_size,
        ),
    )


def _default_step_tokens(device: torch.device) -> int:
    """Enough to keep the device's products efficient, and few enough for short steps."""
    if device.type == "cpu":
        return 1024
    is_large = torch.cuda.get_device_properties(device).total_memory >= _LARGE_GPU_BYTES
    return 8192 if is_large else 2048


def _member(kind: type[_Member], args: EngineArgs, option: str) -> _Member:
    value = getattr(args, option)
    member = kind.__members__.get(value.upper()) if isinstance(value, str) else value
    if not isinstance(member, kind):
        choices = ", ".join(name.lower() for name in kind.__members__)
        raise ValueError(f"{option} {value!r} is not supported; these are: {choices}")
    return member
