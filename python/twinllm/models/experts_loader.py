"""Loads a layer's experts, which a checkpoint may hold one by one or stacked."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import torch

from twinllm.models.config import ExpertsConfig
from twinllm.models.experts import Experts
from twinllm.models.linear import Linear
from twinllm.models.weights import CheckpointWeights, Shard, Weights


@dataclass(frozen=True)
class ExpertsLoader:
    config: ExpertsConfig
    weights: Weights
    dtype: torch.dtype
    ids: Sequence[int]  # The expert in each of this rank's slots.
    columns: range  # This rank's part of their width.

    def load(self, layer: str, gain: torch.Tensor, norm_eps: float) -> Experts:
        """`gain` is the float32 gain of the norm before the experts, on their device."""
        hidden, slots, width = len(gain), len(self.ids), len(self.columns)
        router = Linear(gain.new_empty(self.config.count, hidden, dtype=self.dtype))
        gate_up = gain.new_empty(slots, 2 * width, hidden, dtype=self.dtype)
        down = gain.new_empty(slots, hidden, width, dtype=self.dtype)
        self._fill(layer, router.weight, gate_up, down)
        # float16 has too little range to be sure that every expert survives the product.
        is_folded = self.dtype != torch.float16
        if is_folded:
            router.take_norm(gain, norm_eps)
            for expert in gate_up:  # One at a time, since a CPU makes a float32 copy.
                expert.mul_(gain)
        return Experts(
            config=self.config,
            router=router,
            gate_up=gate_up,
            down=down,
            norm_eps=norm_eps,
            gain=None if is_folded else gain.to(self.dtype),
        )

    def _fill(
        self, layer: str, router: torch.Tensor, gate_up: torch.Tensor, down: torch.Tensor
    ) -> None:
        checkpoint = self.weights if isinstance(self.weights, CheckpointWeights) else None
        is_renamed = checkpoint is not None and f"{layer}.mlp.gate.weight" in checkpoint
        block = f"{layer}.{'mlp' if is_renamed else self.config.block_name}"
        self.weights.fill(f"{block}.gate.weight", router)
        if checkpoint is not None and f"{block}.experts.gate_up_proj" in checkpoint:
            self._fill_from_stacks(checkpoint, block, gate_up, down)
        else:
            with nullcontext() if checkpoint is None else checkpoint.files_kept_open():
                self._fill_one_by_one(block, gate_up, down)

    def _fill_one_by_one(self, block: str, gate_up: torch.Tensor, down: torch.Tensor) -> None:
        rows = Shard(self.columns, self.config.width)
        shards = (rows, rows, replace(rows, dim=1))
        for slot, expert in enumerate(self.ids):
            parts = (*gate_up[slot].chunk(2), down[slot])
            for name, part, shard in zip(self.config.weight_names, parts, shards, strict=True):
                self.weights.fill(f"{block}.experts.{expert}.{name}.weight", part, shard)

    def _fill_from_stacks(
        self, checkpoint: CheckpointWeights, block: str, gate_up: torch.Tensor, down: torch.Tensor
    ) -> None:
        count, width, hidden = self.config.count, self.config.width, down.shape[1]
        all_gate_up = checkpoint.stored(f"{block}.experts.gate_up_proj", (count, 2 * width, hidden))
        all_down = checkpoint.stored(f"{block}.experts.down_proj", (count, hidden, width))
        own = slice(self.columns.start, self.columns.stop)
        for slot, expert in enumerate(self.ids):
            gate_up[slot].view(2, -1, hidden).copy_(all_gate_up[expert].view(2, -1, hidden)[:, own])
            down[slot].copy_(all_down[expert, :, own])
