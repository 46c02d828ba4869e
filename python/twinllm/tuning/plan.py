"""What the tuner and its worker tell each other before any measurement."""

from collections.abc import Mapping
from dataclasses import dataclass

from twinllm.autotune.cache import TuningKey
from twinllm.low_vram import LowVramMode

LAYERS = "layers"
"""In place of a linear layer's role: whole decoder layers, attention included."""


@dataclass(frozen=True, kw_only=True)
class Request:
    model: str  # A hub id, a folder or a built-in shape.
    revision: str | None = None
    device: str = "auto"
    dtype: str = "auto"
    low_vram: bool = False
    max_rows: int | None = None


@dataclass(frozen=True, kw_only=True)
class Role:
    """One of a model's linear layers, with all that its speed depends on in `shape`."""

    shape: Mapping[str, int]
    is_in_layer: bool
    max_rows: int


@dataclass(frozen=True, kw_only=True)
class Plan:
    key: TuningKey  # The model's.
    roles: Mapping[str, Role]
    buckets: list[range]
    num_layers: int
    is_gpu: bool
    mode: LowVramMode
