"""Picks the definition of a model: what the engine must know of it, and how to load it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch

from twinllm.models.config import DecoderConfig
from twinllm.models.loader import DecoderLoader
from twinllm.models.model import Model
from twinllm.models.source import ModelSource
from twinllm.models.weights import CheckpointWeights, DummyWeights
from twinllm.models.world import ALONE, World


class ModelShape(Protocol):
    @property
    def vocab_size(self) -> int: ...
    @property
    def hidden_size(self) -> int: ...
    @property
    def num_layers(self) -> int: ...
    @property
    def num_heads(self) -> int: ...
    @property
    def num_kv_heads(self) -> int: ...
    @property
    def head_size(self) -> int: ...
    @property
    def max_positions(self) -> int: ...


class ModelDefinition(Protocol):
    @property
    def shape(self) -> ModelShape: ...

    def load(
        self,
        dtype: torch.dtype,
        device: torch.device,
        positions: int,
        on_layer: Callable[[], None],
        world: World = ALONE,
    ) -> Model:
        """Loads a rank's shard for up to `positions` tokens. `on_layer` may raise to give up."""


@dataclass(frozen=True)
class DecoderDefinition:
    shape: DecoderConfig
    checkpoint: CheckpointWeights | None  # None for random weights.

    def load(
        self,
        dtype: torch.dtype,
        device: torch.device,
        positions: int,
        on_layer: Callable[[], None],
        world: World = ALONE,
    ) -> Model:
        weights = self.checkpoint or DummyWeights(device)
        return DecoderLoader(self.shape, weights, dtype, device, world).load(positions, on_layer)


def define_model(source: ModelSource, *, dummy: bool = False) -> ModelDefinition:
    """Checks the config, then fetches and checks the weight files. Loads nothing yet."""
    if not source.config:
        raise FileNotFoundError(f"{source.name} has no config.json")
    shape = DecoderConfig.from_dict(source.config)
    return DecoderDefinition(shape, None if dummy else CheckpointWeights(source))
