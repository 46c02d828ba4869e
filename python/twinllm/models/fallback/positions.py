"""How many positions a transformers model has that mean the same in every batch."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

_LENGTH_KEYS = ("max_position_embeddings", "max_target_positions", "max_seq_len", "seq_length")
# Past a length, these change every position's angles with the longest sequence of the batch,
# which would make cached keys stale.
_GROWING_ROPE_TYPES = ("dynamic", "longrope")


def count_positions(config: Any) -> int:
    """The trained length, or the one up to which a growing RoPE stays fixed; 0 if unknown."""
    lengths = (getattr(config, key, None) or 0 for key in _LENGTH_KEYS)
    length = next((length for length in lengths if length > 0), 0)
    for rope in _rope_settings(config):
        if rope.get("rope_type") == "longrope":
            length = min(length, rope["original_max_position_embeddings"])
    return length


def fix_rope(network: torch.nn.Module) -> None:
    """Keeps the first frequencies of a growing RoPE, which then no longer reads the positions."""

    def fixed(kind: str) -> str:
        return "default" if kind in _GROWING_ROPE_TYPES else kind

    for module in network.modules():
        kind = vars(module).get("rope_type")
        if isinstance(kind, str):
            vars(module)["rope_type"] = fixed(kind)
        elif isinstance(kind, dict):
            kind.update({layer_type: fixed(one) for layer_type, one in kind.items()})


def _rope_settings(config: Any) -> Iterator[Mapping[str, Any]]:
    """The one set, or that of each type of layer."""
    settings = getattr(config, "rope_parameters", None) or {}
    yield settings
    yield from (nested for nested in settings.values() if isinstance(nested, Mapping))
