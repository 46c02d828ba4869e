"""Gives a decoder's linear layers what `twinllm tune` found for them. It never measures."""

import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from twinllm.autotune.cache import TuningCache, TuningKey
from twinllm.bindings import kernels
from twinllm.models.config import DecoderConfig
from twinllm.models.decoder import Decoder, Mlp
from twinllm.models.linear import BY_TORCH, Linear, Product
from twinllm.models.linear_choice import (
    AFTER_NORM,
    DEFAULT,
    FUSED,
    KERNEL_VERSION,
    TILING_FIELDS,
    TORCH,
    Choice,
    bucket_key,
    buckets,
    parse,
    tiled,
)

HEAD = "head"
_SIZES = ("hidden_size", "intermediate_size", "num_heads", "num_kv_heads", "head_size")


def apply_tunings(decoder: Decoder, *, low_vram: bool) -> None:
    cache = TuningCache()
    if not cache.directory.is_dir():
        return
    like, linears = decoder.embedding, linears_by_role(decoder)
    key = model_key(decoder.config, like.dtype, like.device, low_vram=low_vram)
    tuned: dict[str, dict[int, Product]] = {role: {} for role in linears}
    for bucket in buckets(like.device.type):
        entry = cache.load_best(bucket_key(key, bucket), _Fitting(linears, bucket[-1]))
        for role, choice in entry.config.items() if entry else ():
            tuned[role] |= products(choice, bucket)
    for role, group in linears.items():
        for linear in group:
            linear.tuned = tuned[role]


def linears_by_role(decoder: Decoder) -> dict[str, list[Linear]]:
    """The layers of one role have one shape."""
    mlps = [layer.mlp for layer in decoder.layers if isinstance(layer.mlp, Mlp)]
    linears = {
        "qkv": [layer.qkv for layer in decoder.layers],
        "output": [layer.output for layer in decoder.layers],
        "gate_up": [mlp.gate_up for mlp in mlps],
        "down": [mlp.down for mlp in mlps],
        HEAD: [decoder.head],
    }
    return {role: group for role, group in linears.items() if group}


def model_key(
    config: DecoderConfig, dtype: torch.dtype, device: torch.device, *, low_vram: bool
) -> TuningKey:
    """Models that differ only in their weights or their number of layers share it."""
    shape = {name: getattr(config, name) for name in (*_SIZES, "vocab_size")}
    if experts := config.experts:
        shape |= {"experts": experts.count, "top_k": experts.top_k, "width": experts.width}
    dtype_name = str(dtype).removeprefix("torch.")
    return TuningKey(
        "linear", KERNEL_VERSION, _device_model(device), shape, dtype_name, low_vram=low_vram
    )


def list_choices(linear: Linear, rows: int) -> list[Choice]:
    """Every way to run the layer. The kind that it takes untuned leads, and in each its default."""
    kinds = {
        kind: [
            tiled(kind, (getattr(tiling, name) for name in TILING_FIELDS))
            for tiling in linear.tilings(rows, fuses_norm=kind == FUSED)
        ]
        for kind in (FUSED, AFTER_NORM)
    }
    untuned, every = linear.untuned(rows), [*kinds[FUSED], *kinds[AFTER_NORM], TORCH]
    own = kinds[FUSED if untuned.fuses_norm else AFTER_NORM] if untuned.uses_kernel else [TORCH]
    # Where the kernel has no tilings, it is a choice all the same.
    return list(dict.fromkeys([*(own or [DEFAULT]), *every]))


def products(choice: Choice, bucket: range) -> dict[int, Product]:
    """The part of `Linear.tuned` for one bucket."""
    return {} if choice == DEFAULT else dict.fromkeys(bucket, _product(choice))


def _product(choice: Choice) -> Product:
    kind, fields = parse(choice)
    if kind == TORCH:
        return BY_TORCH
    return Product(
        uses_kernel=True, fuses_norm=kind == FUSED, tiling=kernels.LinearTiling(**fields)
    )


@dataclass(frozen=True)
class _Fitting:
    """Refuses a stored config that this build cannot run."""

    linears: dict[str, list[Linear]]
    rows: int

    def point(self, config: Mapping[str, Any], what: str) -> None:
        for role, choice in config.items():
            if role not in self.linears or not self._fits(self.linears[role][0], str(choice)):
                raise ValueError(f"{what} has {role}={choice!r}, which does not fit this kernel")

    def _fits(self, linear: Linear, choice: Choice) -> bool:
        if choice in (DEFAULT, TORCH):
            return True
        product = _product(choice)
        return product.tiling in linear.tilings(self.rows, fuses_norm=product.fuses_norm)


def _device_model(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = platform.machine()
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8") as file:
        if found := re.search(r"^model name\s*: (.+)", file.read(4096), re.MULTILINE):
            name = found[1]
    return f"{name}, {kernels._instruction_sets()[-1]}, {torch.get_num_threads()} threads"
