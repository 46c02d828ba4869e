"""A transformers network as a model of the engine."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from twinllm.bindings import kernels
from twinllm.models.fallback import hooks
from twinllm.models.fallback.fast_layers import leaves_products_to_torch
from twinllm.models.fallback.survey import AttentionCall, Survey
from twinllm.models.fallback.threads import on_all_threads, torch_on_one_thread
from twinllm.models.model import Batch

# Of the residual stream. torch itself splits no plain elementwise operation below this.
_SMALL_STEP_ELEMENTS = 2**15


class FallbackModel:
    def __init__(self, network: torch.nn.Module, shape: Survey) -> None:
        hooks.use_implementation(network, hooks.WITHOUT_MASKS)
        self.is_capturable = True
        self._network = network
        self._shape = shape
        self._picks_rows = "logits_to_keep" in inspect.signature(network.forward).parameters
        self._needs_torch_threads = leaves_products_to_torch(network)

    def __call__(self, batch: Batch, kv_caches: Sequence[torch.Tensor]) -> torch.Tensor:
        ids, positions = from_dlpack(batch.input_ids), from_dlpack(batch.positions)
        rows = from_dlpack(batch.logit_rows).long()
        layers = zip(self._shape.calls, kv_caches, strict=True)
        is_small = ids.is_cpu and len(ids) * self._shape.hidden_size <= _SMALL_STEP_ELEMENTS
        with (
            torch_on_one_thread() if is_small and not self._needs_torch_threads else nullcontext(),
            hooks.hooked(_PagedAttention(self._shape, batch.attention, layers)),
        ):
            if self._picks_rows:
                logits = hooks.run_row(self._network, ids, positions, logits_to_keep=rows)
            else:
                logits = hooks.run_row(self._network, ids, positions)[rows]
        return logits[:, : self._shape.vocab_size].contiguous()


class _PagedAttention:
    """The attention of one step. Each call takes the next layer of the pool."""

    def __init__(
        self,
        shape: Survey,
        plan: kernels.AttentionPlan,
        layers: Iterator[tuple[AttentionCall, torch.Tensor]],
    ) -> None:
        self._heads, self._kv_heads = shape.num_heads, shape.num_kv_heads
        self._head_size = shape.head_size
        self._plan = plan
        self._layers = layers

    def __call__(
        self,
        _module: torch.nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        *_: Any,
        **__: Any,
    ) -> torch.Tensor:
        """Takes `[1, heads, tokens, size]` and gives `[1, tokens, heads, size]`."""
        call, kv_cache = next(self._layers)
        parts = [
            self._fitted(part, heads, kv_cache.dtype)
            for part, heads in (
                (query, self._heads),
                (key, self._kv_heads),
                (value, self._kv_heads),
            )
        ]
        tokens = query.shape[2]
        out = kv_cache.new_empty(1, tokens, self._heads, self._head_size)
        on_all_threads(
            kernels.attention,
            out.view(tokens, -1),
            torch.cat(parts, dim=2).view(tokens, -1),
            kv_cache,
            self._plan,
            scale=call.scale,
            window=call.window,
        )
        if call.value_size != self._head_size:
            out = out[..., : call.value_size].contiguous()
        return out.to(value.dtype)

    def _fitted(self, part: torch.Tensor, heads: int, dtype: torch.dtype) -> torch.Tensor:
        """Zeros add nothing to a score, and a repeated KV head serves a share of its queries."""
        _, own_heads, _, size = part.shape
        part = part.transpose(1, 2).to(dtype)
        if own_heads != heads:
            part = part.unsqueeze(3).expand(-1, -1, -1, heads // own_heads, -1).flatten(2, 3)
        if size != self._head_size:
            part = torch.nn.functional.pad(part, (0, self._head_size - size))
        return part
