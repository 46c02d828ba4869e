"""Gives each rank whole experts, and moves replicas between steps to even out the load."""

import logging
from dataclasses import dataclass, replace

import torch

from twinllm.bindings.moe import MoeLoadBalanceMetaInfo, MoeLoadBalancer
from twinllm.models.config import ExpertsConfig
from twinllm.models.experts import Experts
from twinllm.models.world import World

# Weights travel in pieces of this many elements, so that a move takes little memory.
_PIECE = 2**23
_logger = logging.getLogger("twinllm")


@dataclass(frozen=True)
class ExpertParallel:
    num_redundant_experts: int = 0
    step_interval: int | None = None  # Steps between two rebalancings; None for never.

    def meta_info(self, config: ExpertsConfig, size: int, rank: int = 0) -> MoeLoadBalanceMetaInfo:
        """Ranks have equally many slots, and any that this leaves over hold replicas too."""
        if self.num_redundant_experts > (most := config.count * (size - 1)):
            raise ValueError(
                f"num_redundant_experts is {self.num_redundant_experts}, but {most} already put "
                f"all {config.count} experts on each of {size} ranks"
            )
        slots = -(-(config.count + self.num_redundant_experts) // size)
        return MoeLoadBalanceMetaInfo(config.count, size, slots, rank)


class ExpertPlacement:
    """Where the experts of all layers are. Every rank has one, and they decide alike."""

    def __init__(self, settings: ExpertParallel, config: ExpertsConfig, world: World) -> None:
        self._world = world
        self._meta = settings.meta_info(config, world.size, world.rank)
        self._interval = settings.step_interval
        self._steps = 0
        self._layers: list[tuple[Experts, MoeLoadBalancer]] = []
        self.first_ids = MoeLoadBalancer(self._meta).placement[world.rank]
        """The expert that each of this rank's slots starts with, in every layer."""
        if self._interval is not None:
            world.step_hooks.append(self._before_step)

    def adopt(self, experts: Experts) -> Experts:
        """Takes charge of a layer that holds `first_ids`, and returns it ready to run."""
        balancer, like = MoeLoadBalancer(self._meta), experts.down
        counts = like.new_zeros(self._meta.expert_count, dtype=torch.int64)
        placed = replace(
            experts,
            shares=like.new_tensor(balancer.shares, dtype=torch.int32),
            counts=None if self._interval is None else counts,
        )
        self._layers.append((placed, balancer))
        return placed

    def _before_step(self) -> None:
        if self._steps == self._interval:
            self._rebalance()
            self._steps = 0
        self._steps += 1

    def _rebalance(self) -> None:
        expert_counts, rank_counts = self._gather_counts()
        num_moves = 0
        for (experts, balancer), counts in zip(self._layers, expert_counts.tolist(), strict=True):
            balancer.record(counts, self._steps)
            if moves := balancer.rebalance():
                for move in moves:
                    self._move(experts, *move)
                assert experts.shares is not None
                experts.shares.copy_(torch.tensor(balancer.shares))
                num_moves += len(moves)
        if num_moves and (device := self._layers[0][0].down.device).type == "cuda":
            torch.cuda.current_stream(device).synchronize()
        if self._world.rank == 0:
            _logger.info(
                "in %d steps the busiest rank had %.2f times the mean load of experts; moves: %d",
                self._steps,
                float(rank_counts.amax(1).sum() / rank_counts.mean(1).sum()),
                num_moves,
            )

    def _gather_counts(self) -> tuple[torch.Tensor, torch.Tensor]:
        """For each layer, the tokens of each expert and of each rank since the last call."""
        counters = [experts.counts for experts, _ in self._layers if experts.counts is not None]
        own = torch.stack(counters).cpu().float()
        for counter in counters:
            counter.zero_()
        by_rank = torch.zeros(len(own), self._world.size)
        by_rank[:, self._world.rank] = own.sum(1)
        both = torch.cat([own, by_rank], dim=1)
        self._world.all_reduce(both)
        return both[:, : own.shape[1]], both[:, own.shape[1] :]

    def _move(self, experts: Experts, source: int, target: int, is_swap: bool) -> None:
        """A sum to which all ranks but one bring zeros is an exact copy."""
        trips = [(source, target), (target, source)] if is_swap else [(source, target)]
        slots = self._meta.slot_count_per_rank
        own = range(self._world.rank * slots, (self._world.rank + 1) * slots)
        for weights in (experts.gate_up, experts.down):
            for piece in torch.split(weights.flatten(1), _PIECE, dim=1):
                carried = piece.new_zeros(len(trips), piece.shape[1])
                for row, (start, _) in zip(carried, trips, strict=True):
                    if start in own:
                        row.copy_(piece[own.index(start)])
                self._world.all_reduce(carried)
                for row, (_, end) in zip(carried, trips, strict=True):
                    if end in own:
                        piece[own.index(end)].copy_(row)
