"""Makes a model with random weights small enough for low-VRAM mode."""

from collections.abc import Mapping
from typing import Any

import torch

from twinllm.low_vram import BUDGET_BYTES, LowVramMode
from twinllm.models.data_types import choose_dtype

# The rest is for the CUDA context, the KV pool, graphs and activations.
WEIGHT_BYTES = BUDGET_BYTES // 2
_SIZE_KEYS = (
    "num_hidden_layers",
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
)
_EXPERT_KEYS = ("num_experts", "num_local_experts")


def shrunk_config(
    given: Mapping[str, Any], dtype: str | torch.dtype, mode: LowVramMode
) -> dict[str, Any]:
    """The content of a `config.json` with no more layers than fit. A layer's sizes are kept.

    A head that would leave room for under two layers shares the embedding, which takes as long
    to run. Where even one layer is too large, it has fewer experts. A config that names its
    sizes in another way than Llama's is left as it is.
    """
    config = dict(given)
    has_sizes = all(isinstance(config.get(key), int) and config[key] > 0 for key in _SIZE_KEYS)
    if not (mode.is_on and has_sizes):
        return config
    layers, table = config["num_hidden_layers"], config["vocab_size"] * config["hidden_size"]
    room = WEIGHT_BYTES // choose_dtype(dtype, config).itemsize - table
    if not config.get("tie_word_embeddings"):
        if table + min(layers, 2) * layer_weights(config) <= room:
            room -= table
        else:
            config["tie_word_embeddings"] = True
            mode.note("head", "own weights", "the embedding's")
    for key in filter(config.get, _EXPERT_KEYS):
        while layer_weights(config) > room and config[key] // 2 >= config["num_experts_per_tok"]:
            config[key] //= 2
        mode.at_most("experts", given[key], config[key])
    layers = mode.at_most("layers", layers, max(room // layer_weights(config), 1))
    config["num_hidden_layers"] = layers
    if config.get("layer_types"):
        config["layer_types"] = config["layer_types"][:layers]
    return config


def layer_weights(config: Mapping[str, Any]) -> int:
    """The number of weights in one layer of the model with this `config.json`."""
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    head_size = config.get("head_dim") or hidden // heads
    attention = 2 * (heads + (config.get("num_key_value_heads") or heads)) * head_size
    inner = config["intermediate_size"]
    if experts := max(config.get(key) or 0 for key in _EXPERT_KEYS):
        inner = experts * (config.get("moe_intermediate_size") or inner)
    return int(hidden * (attention + 3 * inner))
