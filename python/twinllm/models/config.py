"""What the decoder needs from a `config.json`, read without importing transformers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from twinllm.models.rope import Rope, has_table

_QWEN_DEFAULTS = {
    "max_position_embeddings": 32768,
    "num_key_value_heads": 32,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
# For each model type, what transformers assumes when a config leaves a key out.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    },
    "qwen2": _QWEN_DEFAULTS,
    "qwen3": _QWEN_DEFAULTS | {"head_dim": 128},
    "mixtral": {
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "sliding_window": None,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
    },
    "qwen3_moe": {
        "max_position_embeddings": 32768,
        "num_key_value_heads": 4,
        "sliding_window": 4096,
        "num_local_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
    },
}
MODEL_TYPES = tuple(_DEFAULTS)
# The limits of `kernels.experts`, so that a model past them is refused before it is fetched.
_MAX_EXPERTS, _MAX_TOP_K = 256, 32
MAX_HEAD_SIZE = 512  # That of the attention kernels.
_SILU = ("silu", "swish")


class UnsupportedModelError(ValueError):
    """The config asks for something that twinllm does not compute."""


def fits_decoder(config: Mapping[str, Any]) -> bool:
    """False for a model that is better left to transformers' code than refused."""
    is_known = config.get("model_type") in MODEL_TYPES
    return is_known and config.get("hidden_act", "silu") in _SILU and has_table(config)


def refuse_quantized(config: Mapping[str, Any]) -> None:
    if config.get("quantization_config"):
        raise UnsupportedModelError(
            f"quantization_config {config['quantization_config']} is not supported; "
            "use the model's unquantized weights"
        )


@dataclass(frozen=True, kw_only=True)
class ExpertsConfig:
    count: int
    top_k: int
    width: int
    renormalize: bool
    layers: frozenset[int]  # The others have a plain MLP.
    # What the hub's checkpoints call the block, and an expert's gate, up and down.
    block_name: str
    weight_names: tuple[str, str, str]


@dataclass(frozen=True, kw_only=True)
class DecoderConfig:
    """The shape and options of a Llama, Mistral, Mixtral, Qwen2, Qwen3 or Qwen3-MoE model."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_heads: int
    num_kv_heads: int
    head_size: int
    windows: tuple[int, ...]  # For each layer, the positions that a token sees; 0 for all.
    norm_eps: float
    rope: Rope
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool
    qk_norm: bool
    tied_embeddings: bool
    experts: ExpertsConfig | None = None

    @property
    def num_layers(self) -> int:
        return len(self.windows)

    @property
    def max_positions(self) -> int:
        return self.rope.max_positions

    @classmethod
    def from_dict(cls, given: Mapping[str, Any]) -> Self:
        """Reads the content of a `config.json`."""
        _refuse_unsupported(given)
        kind = given["model_type"]
        config = _DEFAULTS[kind] | dict(given)
        hidden_size, num_heads = _size(config, "hidden_size"), _size(config, "num_attention_heads")
        _size(config, "max_position_embeddings")
        norm_eps = config.get("rms_norm_eps", 1e-6)
        if not isinstance(norm_eps, int | float) or not 0 <= norm_eps < math.inf:
            raise ValueError(f"rms_norm_eps must be a number from 0, not {norm_eps!r}")
        head_size = _size(config, "head_dim", hidden_size // num_heads)
        if head_size > MAX_HEAD_SIZE or head_size % 2:
            raise UnsupportedModelError(
                f"head_dim {head_size} must be even and at most {MAX_HEAD_SIZE}"
            )
        is_qwen3 = kind in ("qwen3", "qwen3_moe")
        attention_bias = (kind == "llama" or is_qwen3) and bool(config.get("attention_bias"))
        return cls(
            vocab_size=_size(config, "vocab_size"),
            hidden_size=hidden_size,
            intermediate_size=_size(config, "intermediate_size"),
            num_heads=num_heads,
            num_kv_heads=_size(config, "num_key_value_heads", num_heads),
            head_size=head_size,
            windows=_windows(config),
            norm_eps=norm_eps,
            rope=Rope(config),
            qkv_bias=attention_bias or kind == "qwen2",
            output_bias=attention_bias,
            mlp_bias=kind == "llama" and bool(config.get("mlp_bias")),
            qk_norm=is_qwen3,
            tied_embeddings=bool(config.get("tie_word_embeddings")),
            experts=_experts(config),
        )


def class_name(model_type: str) -> str:
    """What transformers calls the language model of this type."""
    return f"{model_type.title().replace('_', '')}ForCausalLM"


def _refuse_unsupported(config: Mapping[str, Any]) -> None:
    kind, architectures = config.get("model_type"), config.get("architectures") or []
    if kind not in MODEL_TYPES:
        raise UnsupportedModelError(
            f"model_type {kind!r} (architectures {architectures}) is not supported; "
            f"these are: {', '.join(MODEL_TYPES)}"
        )
    expected = class_name(kind)
    names = architectures if isinstance(architectures, list) else [architectures]
    if names and expected.lower() not in (str(name).lower() for name in names):
        raise UnsupportedModelError(
            f"architectures {architectures} are not supported; a {kind} model must be {expected}"
        )
    refuse_quantized(config)
    if (activation := config.get("hidden_act", "silu")) not in _SILU:
        raise UnsupportedModelError(f"hidden_act {activation!r} is not supported; only silu is")
    if config.get("is_causal") is False:
        raise UnsupportedModelError("is_causal false is not supported; attention must be causal")


def _size(config: Mapping[str, Any], name: str, default: int | None = None) -> int:
    value = default if config.get(name) is None else config[name]
    if not isinstance(value, int) or not 1 <= value < 2**31:
        raise ValueError(
            f"the model's config must give {name} as an integer from 1 to 2**31 - 1, "
            f"not {value!r:.80}"
        )
    return value


def _windows(config: Mapping[str, Any]) -> tuple[int, ...]:
    kind, layers = config["model_type"], _size(config, "num_hidden_layers")
    slides = kind in ("mistral", "mixtral") or (
        kind != "llama" and config.get("use_sliding_window")
    )
    if not slides or config["sliding_window"] is None:
        return (0,) * layers
    window = _size(config, "sliding_window")
    if kind in ("mixtral", "qwen3_moe"):
        return (window,) * layers
    if (layer_types := config.get("layer_types")) is None:
        first = 0 if kind == "mistral" else config["max_window_layers"]
        if not isinstance(first, int):
            raise ValueError(f"max_window_layers must be an integer, not {first!r:.80}")
        return tuple(window if layer >= first else 0 for layer in range(layers))
    by_type = {"full_attention": 0, "sliding_attention": window}
    has_each = isinstance(layer_types, list) and len(layer_types) == layers
    if not has_each or not by_type.keys() >= set(map(str, layer_types)):
        raise UnsupportedModelError(
            f"layer_types must give one of {list(by_type)} for each of {layers} layers, "
            f"not {layer_types}"
        )
    return tuple(by_type[layer_type] for layer_type in layer_types)


def _experts(config: Mapping[str, Any]) -> ExpertsConfig | None:
    if config["model_type"] not in ("mixtral", "qwen3_moe"):
        return None
    is_qwen = config["model_type"] == "qwen3_moe"
    count_name = "num_experts" if "num_experts" in config else "num_local_experts"
    layers = frozenset(range(_size(config, "num_hidden_layers")))
    if is_qwen:
        step, dense = _size(config, "decoder_sparse_step", 1), config.get("mlp_only_layers") or []
        if not isinstance(dense, list) or not all(isinstance(layer, int) for layer in dense):
            raise ValueError(f"mlp_only_layers must be a list of layer numbers, not {dense!r}")
        layers = frozenset(layer for layer in layers if (layer + 1) % step == 0) - set(dense)
        if config[count_name] == 0 or not layers:
            return None
    count, top_k = _size(config, count_name), _size(config, "num_experts_per_tok")
    if count > _MAX_EXPERTS or top_k > min(count, _MAX_TOP_K):
        raise UnsupportedModelError(
            f"num_experts_per_tok {top_k} of {count_name} {count} is not supported; a token takes "
            f"at most {_MAX_TOP_K} of at most {_MAX_EXPERTS}, and no more than all"
        )
    return ExpertsConfig(
        count=count,
        top_k=top_k,
        width=_size(config, "moe_intermediate_size" if is_qwen else "intermediate_size"),
        renormalize=not is_qwen or bool(config.get("norm_topk_prob")),
        layers=layers,
        block_name="mlp" if is_qwen else "block_sparse_moe",
        weight_names=("gate_proj", "up_proj", "down_proj") if is_qwen else ("w1", "w3", "w2"),
    )
