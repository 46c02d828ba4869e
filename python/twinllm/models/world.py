"""What a model knows of the ranks that it is split over."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from twinllm.bindings import WorldConfig


@dataclass(frozen=True)
class Heads:
    """The attention heads of one rank, by their numbers in the whole model."""

    query: range
    kv: range


class World:
    """One rank's place among the others. As it is here it serves a rank that runs alone.

    Every rank holds the whole residual stream. Rank 0 alone is given token ids and returns logits.
    All ranks must reduce tensors of the same sizes in the same order.
    """

    def __init__(self, config: WorldConfig | None = None) -> None:
        self.config = config or WorldConfig()
        self.rank, self.size = self.config.rank, self.config.size
        self.step_hooks: list[Callable[[], None]] = []
        """With several ranks, each calls these before every step, once the last step is queued.

        They run outside graphs and may reduce. One that writes weights must then wait for the
        device, since kernels read weights ahead of their turn.
        """

    def share(self, count: int, unit: int = 1) -> range:
        """This rank's part of `count` items, starting on a multiple of `unit`."""
        units = _part(-(-count // unit), self.rank, self.size)
        return range(units.start * unit, min(units.stop * unit, count))

    def columns(self, count: int) -> range:
        """This rank's part of a layer's width, aligned for the kernels where that costs little."""
        if count < self.size:
            raise ValueError(
                f"tensor_parallel_size is {self.size} but a layer has only {count} columns"
            )
        unit = 64 if count >= 1024 * self.size else 8 if count >= 8 * self.size else 1
        return self.share(count, unit)

    def heads(self, num_heads: int, num_kv_heads: int) -> Heads:
        """Ranks take whole KV heads. Where those are too few, they divide a KV head's queries."""
        if self.size > num_heads:
            raise ValueError(
                f"tensor_parallel_size is {self.size} but the model has only {num_heads} heads"
            )
        if num_heads % num_kv_heads:
            raise ValueError(f"num_kv_heads {num_kv_heads} must divide num_heads {num_heads}")
        group = num_heads // num_kv_heads
        if self.size <= num_kv_heads:
            kv = self.share(num_kv_heads)
            return Heads(range(kv.start * group, kv.stop * group), kv)
        teams = [_part(self.size, head, num_kv_heads) for head in range(num_kv_heads)]
        head = next(head for head, team in enumerate(teams) if self.rank in team)
        own = _part(group, teams[head].index(self.rank), len(teams[head]))
        return Heads(
            range(head * group, (head + 1) * group)[own.start : own.stop], range(head, head + 1)
        )

    def residual(self, tokens: int, like: torch.Tensor) -> torch.Tensor:
        """Room for a step's residual stream, which `all_reduce` sums without a copy.

        It has the type, device and last size of `like`, and lasts until the next call.
        """
        return like.new_empty(tokens, like.shape[-1])

    def all_reduce(self, tensor: torch.Tensor) -> None:
        """Sums a contiguous float tensor over the ranks, in place. Every rank gets the same bits.

        It may be on the CPU or on the model's device, where a graph can capture the call.
        """


ALONE = World()


def _part(count: int, index: int, parts: int) -> range:
    """The first part is never the largest, since rank 0 has the output layer as well."""
    return range(count * index // parts, count * (index + 1) // parts)
