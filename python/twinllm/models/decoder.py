"""The decoder of Llama, Mistral, Mixtral and the Qwens: five fused calls a layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from twinllm.bindings import kernels
from twinllm.models.config import DecoderConfig
from twinllm.models.experts import Experts
from twinllm.models.linear import Linear
from twinllm.models.model import Batch
from twinllm.models.world import World

_FEWEST_DROPPED_TOKENS = 64  # Fewer cost less than picking out the others.


@dataclass(frozen=True)
class Mlp:
    gate_up: Linear
    down: Linear

    def __call__(self, hidden: torch.Tensor, _: kernels.AttentionPlan, *, accumulate: bool) -> None:
        activated = hidden.new_empty(hidden.shape[0], self.down.weight.shape[1])
        self.gate_up(activated, hidden)
        self.down(hidden, activated, accumulate=accumulate)


@dataclass(frozen=True, kw_only=True)
class Layer:
    qkv: Linear
    q_norm: torch.Tensor | None
    k_norm: torch.Tensor | None
    window: int
    output: Linear
    mlp: Mlp | Experts


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """Kernels fetch weights ahead of their turn, so no write to one may be queued before a step."""

    config: DecoderConfig  # With the sizes of this rank's shard.
    world: World
    embedding: torch.Tensor
    cos_sin: torch.Tensor
    layers: Sequence[Layer]
    final_norm: torch.Tensor
    head: Linear

    def __call__(self, batch: Batch, kv_caches: Sequence[torch.Tensor]) -> torch.Tensor:
        config, plan, empty = self.config, batch.attention, self.embedding.new_empty
        # Rank 0 adds its part of a layer's result to the residual stream and the others replace
        # the stream by theirs, so that the sum over the ranks is the new stream.
        is_first, is_split = self.world.rank == 0, self.world.size > 1
        tokens, rows = batch.input_ids.shape[0], batch.logit_rows.shape[0] if is_first else 0
        logit_rows = batch.logit_rows
        hidden = self.world.residual(tokens, self.embedding)
        qkv = empty(tokens, (config.num_heads + 2 * config.num_kv_heads) * config.head_size)
        attended = empty(tokens, config.num_heads * config.head_size)

        if is_first:
            kernels.embedding(hidden, self.embedding, batch.input_ids)
        else:
            hidden.zero_()
        self.world.all_reduce(hidden)
        for layer, kv_cache in zip(self.layers, kv_caches, strict=True):
            layer.qkv(qkv, hidden)
            kernels.attention(
                attended,
                qkv,
                kv_cache,
                plan,
                scale=config.head_size**-0.5,
                cos_sin=self.cos_sin,
                q_norm=layer.q_norm,
                k_norm=layer.k_norm,
                norm_eps=config.norm_eps,
                window=layer.window,
                prefetch=True,
            )
            if layer is self.layers[-1] and rows and self._can_drop_tokens(tokens - rows):
                hidden, attended = _take(hidden, logit_rows), _take(attended, logit_rows)
                logit_rows = None
            layer.output(hidden, attended, accumulate=is_first)
            if is_split:
                self.world.all_reduce(hidden)
            layer.mlp(hidden, plan, accumulate=is_first)
            if is_split:
                self.world.all_reduce(hidden)

        last, logits = empty(rows, config.hidden_size), empty(rows, config.vocab_size)
        if rows:
            kernels.rms_norm(last, hidden, self.final_norm, config.norm_eps, logit_rows)
            self.head(logits, last)
        return logits

    def _can_drop_tokens(self, without_logits: int) -> bool:
        """Once the last layer's KV is written, only the tokens that get logits need to go on.

        Ranks and experts go by the step's own tokens.
        """
        is_plain = self.world.size == 1 and isinstance(self.layers[-1].mlp, Mlp)
        return is_plain and without_logits >= _FEWEST_DROPPED_TOKENS


def _take(matrix: torch.Tensor, rows: Any) -> torch.Tensor:
    taken = matrix.new_empty(rows.shape[0], matrix.shape[1])
    kernels.embedding(taken, matrix, rows)
    return taken
