"""Defines and loads a model that has no definition of ours."""

import copy
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
)
from transformers.utils.logging import set_tqdm_hook

from twinllm.models.config import UnsupportedModelError
from twinllm.models.fallback.fast_layers import speed_up
from twinllm.models.fallback.model import FallbackModel
from twinllm.models.fallback.positions import count_positions, fix_rope
from twinllm.models.fallback.self_check import SelfCheck
from twinllm.models.fallback.survey import survey
from twinllm.models.model import Model
from twinllm.models.source import TRANSFORMERS_LOCK, ModelSource
from twinllm.models.world import ALONE, World

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "attention", "global", "local"}
_GENERATING_SUFFIXES = ("ForCausalLM", "LMHeadModel")
# Other head sizes take a far slower kernel on a GPU, which costs more than the padding does.
_FAST_GPU_HEAD_SIZES = (64, 128)
_logger = logging.getLogger("twinllm")


class FallbackDefinition:
    """Refuses what it can before any weight is downloaded, and the rest when it loads."""

    def __init__(
        self, source: ModelSource, *, dummy: bool, trust_remote_code: bool, on_tensor_cores: bool
    ) -> None:
        self._source = source
        self._dummy = dummy
        self._trust_remote_code = trust_remote_code
        if trust_remote_code:
            source.fetch(["*.py"])
        with self._refusing():
            self._config = self._read_config()
            with torch.device("meta"):
                # Of the ways to run experts, this one needs no values.
                network = self._build(torch.bfloat16, experts_implementation="batched_mm")
            _refuse_by_class(network, source.config.get("architectures") or [])
            fix_rope(network)
            positions = count_positions(self._config.get_text_config())
            self.shape = survey(network, positions, _FAST_GPU_HEAD_SIZES if on_tensor_cores else ())

    def load(
        self,
        dtype: torch.dtype,
        device: torch.device,
        positions: int,
        on_layer: Callable[[], None],
        world: World = ALONE,
    ) -> Model:
        assert world.size == 1  # `define_model` has refused more.
        with TRANSFORMERS_LOCK:
            network = self._make_up(dtype, device) if self._dummy else self._read_weights(dtype)
        _move(network.requires_grad_(False), device, self.shape.num_layers, on_layer)
        with self._refusing():
            check = SelfCheck(network, self.shape, dtype, device)
            fix_rope(network)
            speed_up(network)
            if device.type == "cuda":  # Kernels fetch weights ahead of their turn.
                torch.cuda.current_stream(device).synchronize()
            model = FallbackModel(network, self.shape)
            check.compare(model)
        if device.type == "cuda" and not check.is_capturable(model):
            model.is_capturable = False
            _logger.info("%s waits for the GPU in a step, so it gets no graphs", self._source.name)
        return model

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        config = self._source.config
        try:
            yield
        except torch.AcceleratorError:  # The device has failed, whatever the model.
            raise
        except Exception as error:  # A model's own code may raise anything.
            is_ours = type(error) is ValueError
            raise UnsupportedModelError(
                f"model_type {config.get('model_type')!r} (architectures "
                f"{config.get('architectures') or []}) is not supported: "
                + (str(error) if is_ours else f"its transformers code raised {error!r}")
            ) from (None if is_ours else error)

    def _read_config(self) -> Any:
        given = self._source.config
        has_code = "AutoModelForCausalLM" in (given.get("auto_map") or ())
        runs_code = has_code and self._trust_remote_code
        if not runs_code and given.get("model_type") not in CONFIG_MAPPING:
            raise ValueError(
                "it needs code from its repository; read that code, then set trust_remote_code"
                if has_code
                else "transformers does not know it; a newer transformers may"
            )
        config = AutoConfig.from_pretrained(
            self._source.folder, trust_remote_code=self._trust_remote_code
        )
        if self._source.is_overridden:  # Built anew, since a config derives values from others.
            config = type(config).from_dict(copy.deepcopy(given), name_or_path=config.name_or_path)
        if config.is_encoder_decoder:
            raise ValueError("it has an encoder, and only decoder-only models run")
        if not runs_code and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            raise ValueError("it is not a causal language model")
        text = config.get_text_config()
        if getattr(text, "alibi", False):
            raise ValueError("its attention uses ALiBi")
        if others := set(getattr(text, "layer_types", None) or ()) - _ATTENTION_LAYERS:
            raise ValueError(f"it has layers of the types {sorted(others)}")
        # These are for training, and would make each step keep more than its logits.
        for name in ("output_attentions", "output_hidden_states", "output_router_logits"):
            if getattr(text, name, False):
                setattr(text, name, False)
        return config

    def _options(self, dtype: torch.dtype) -> dict[str, Any]:
        # Left to the config, an implementation could name a kernel on the hub, which would run.
        return {
            "config": copy.deepcopy(self._config),
            "dtype": dtype,
            "attn_implementation": "eager",
            "experts_implementation": None,
            "trust_remote_code": self._trust_remote_code,
        }

    def _build(self, dtype: torch.dtype, **options: Any) -> Any:
        build: Any = AutoModelForCausalLM.from_config
        return build(**self._options(dtype) | options).eval()

    def _make_up(self, dtype: torch.dtype, device: torch.device) -> Any:
        """Repeatable random weights, which leave the caller's generators as they were."""
        gpus = [device] if device.type == "cuda" else []
        with torch.random.fork_rng(gpus), device:
            torch.default_generator.manual_seed(0)
            if gpus:
                torch.cuda.manual_seed(0)
            return self._build(dtype)

    def _read_weights(self, dtype: torch.dtype) -> Any:
        folder = self._source.folder
        read: Any = AutoModelForCausalLM.from_pretrained
        try:
            with _without_progress_bars():
                network, report = read(
                    folder,
                    weights_only=True,
                    output_loading_info=True,
                    ignore_mismatched_sizes=True,
                    **self._options(dtype),
                )
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"transformers cannot load {folder}: {error!r}") from error
        # transformers fills these with random numbers and goes on.
        for name in sorted(report["missing_keys"]):
            raise ValueError(f"the weight {name} is missing from the checkpoint in {folder}")
        for name, stored, implied in sorted(report["mismatched_keys"]):
            raise ValueError(
                f"{name} in {folder} has shape {list(stored)}, "
                f"but config.json implies {list(implied)}"
            )
        return network


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    """transformers draws its bar even where stderr is no terminal."""
    earlier = set_tqdm_hook(lambda bar, items, options: bar(*items, **options | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(earlier)


def _refuse_by_class(network: Any, architectures: list[str]) -> None:
    name = type(network).__name__
    if architectures and not any(
        other == name or other.endswith(_GENERATING_SUFFIXES) for other in architectures
    ):
        raise ValueError(f"only {name} generates text")
    if getattr(network, "_is_stateful", False):
        raise ValueError("it keeps a recurrent state, which a KV cache cannot hold")


def _move(
    network: torch.nn.Module, device: torch.device, num_layers: int, on_layer: Callable[[], None]
) -> None:
    """Copies on a CPU too, where a weight would otherwise change with its mapped file."""
    parameters = list(network.parameters())
    for layer in range(num_layers):
        for parameter in parameters[layer::num_layers]:
            if parameter.device != device or device.type == "cpu":
                parameter.data = parameter.data.to(device, copy=True)
        on_layer()
    network.to(device)
