"""Picks the definition of a model: what the engine must know of it, and how to load it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import torch

from twinllm.models.config import DecoderConfig, fits_decoder, refuse_quantized
from twinllm.models.expert_parallel import ExpertParallel
from twinllm.models.loader import DecoderLoader
from twinllm.models.model import Model
from twinllm.models.source import TRANSFORMERS_LOCK, ModelSource
from twinllm.models.weights import CheckpointWeights, DummyWeights
from twinllm.models.world import ALONE, World

_MAX_LAYERS = 2**14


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
    expert_parallel: ExpertParallel | None = None

    def load(
        self,
        dtype: torch.dtype,
        device: torch.device,
        positions: int,
        on_layer: Callable[[], None],
        world: World = ALONE,
    ) -> Model:
        weights = self.checkpoint or DummyWeights(device)
        loader = DecoderLoader(self.shape, weights, dtype, device, world, self.expert_parallel)
        return loader.load(positions, on_layer)


def with_expert_parallel(
    definition: ModelDefinition, settings: ExpertParallel, ranks: int
) -> DecoderDefinition:
    if not isinstance(definition, DecoderDefinition) or definition.shape.experts is None:
        raise ValueError(
            "enable_expert_parallel needs a Mixtral or Qwen3-MoE model with experts, "
            "and model_impl native"
        )
    settings.meta_info(definition.shape.experts, ranks)  # Checked before any rank starts.
    return replace(definition, expert_parallel=settings)


def define_model(
    source: ModelSource,
    *,
    dummy: bool = False,
    safetensors_only: bool = False,
    model_impl: str = "auto",
    trust_remote_code: bool = False,
    on_tensor_cores: bool = False,
    ranks: int = 1,
) -> ModelDefinition:
    """Checks the config, then fetches and checks the weight files. Loads nothing yet.

    `on_tensor_cores` says that the model will run in 16 bits on a GPU.
    """
    config = source.config
    if not config:
        raise FileNotFoundError(f"{source.name} has no config.json")
    for key in ("num_hidden_layers", "num_layers", "n_layer"):
        if isinstance(layers := config.get(key), int) and layers > _MAX_LAYERS:
            raise ValueError(f"{key} is {layers} in {source.name}; the limit is {_MAX_LAYERS}")

    def checkpoint() -> CheckpointWeights | None:
        return None if dummy else CheckpointWeights(source, safetensors_only=safetensors_only)

    if model_impl == "auto":
        has_own_code = trust_remote_code and "AutoModelForCausalLM" in (
            config.get("auto_map") or ()
        )
        model_impl = "native" if fits_decoder(config) and not has_own_code else "transformers"
    if model_impl == "native":
        return DecoderDefinition(DecoderConfig.from_dict(config), checkpoint())
    refuse_quantized(config)
    if ranks > 1:
        raise ValueError(
            f"tensor_parallel_size is {ranks}, but model_type {config.get('model_type')!r} would "
            "run through transformers' code, which takes one rank"
        )
    with TRANSFORMERS_LOCK:
        from twinllm.models.fallback.definition import FallbackDefinition

        definition = FallbackDefinition(
            source,
            dummy=dummy,
            trust_remote_code=trust_remote_code,
            on_tensor_cores=on_tensor_cores,
        )
    if weights := checkpoint():
        weights.check_types()  # transformers would cast quantized weights without a word.
    return definition
