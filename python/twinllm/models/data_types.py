"""The types that a model can run in."""

from collections.abc import Mapping
from typing import Any

import torch

from twinllm.bindings import DataType

DATA_TYPES = {
    torch.bfloat16: DataType.BF16,
    torch.float16: DataType.HALF,
    torch.float32: DataType.FLOAT,
}
TORCH_TYPES = {ours: theirs for theirs, ours in DATA_TYPES.items()}


def choose_dtype(wanted: str | torch.dtype, config: Mapping[str, Any]) -> torch.dtype:
    """`auto` is the type that the model's config names."""
    if wanted == "auto":
        wanted = config.get("dtype") or config.get("torch_dtype") or "float32"
    dtype = getattr(torch, wanted, None) if isinstance(wanted, str) else wanted
    if not isinstance(dtype, torch.dtype) or dtype not in DATA_TYPES:
        raise ValueError(f"dtype {wanted!r} is not supported; use bfloat16, float16 or float32")
    return dtype
