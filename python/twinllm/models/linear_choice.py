"""How `twinllm tune` and `LLM` name a way to run a linear layer, and where they keep it."""

from collections.abc import Iterable
from dataclasses import replace

from twinllm.autotune.cache import TuningKey
from twinllm.bindings import kernels

KERNEL_VERSION = 3
"""Raised when a tiling changes its meaning or the kernel its defaults, which voids every result."""

Choice = str
"""`DEFAULT`, `TORCH`, or a kind and the numbers of a `LinearTiling`, as in `fused 16,8,4,2`."""
DEFAULT: Choice = "default"
TORCH: Choice = "torch"
FUSED, AFTER_NORM = "fused", "after-norm"
TILING_FIELDS = tuple(
    name for name, member in vars(kernels.LinearTiling).items() if isinstance(member, property)
)

# The most rows of each bucket. A GPU's follow the kernel's tiles.
_BUCKET_ENDS = {
    "cuda": (1, 8, 16, 32, 64, 96, 128, 160, 192, 224, 256),
    "cpu": (1, 4, 16, 64, 256, 1024),
}


def tiled(kind: str, numbers: Iterable[int]) -> Choice:
    return f"{kind} {','.join(map(str, numbers))}"


def parse(choice: Choice) -> tuple[str, dict[str, int]]:
    """The kind and the tiling's fields, of which `DEFAULT` and `TORCH` have none."""
    kind, _, numbers = choice.partition(" ")
    if choice in (DEFAULT, TORCH):
        return choice, {}
    if kind not in (FUSED, AFTER_NORM) or numbers.count(",") != len(TILING_FIELDS) - 1:
        raise ValueError(f"{choice!r} is no way to run a linear layer")
    return kind, dict(zip(TILING_FIELDS, map(int, numbers.split(",")), strict=True))


def buckets(device_type: str) -> list[range]:
    """The numbers of rows that share a choice."""
    ends = _BUCKET_ENDS[device_type]
    return [range(before + 1, end + 1) for before, end in zip((0, *ends), ends, strict=False)]


def bucket_key(model: TuningKey, bucket: range) -> TuningKey:
    """The key of the entry whose config has a `Choice` for each of a model's linear layers."""
    return replace(model, shape={**model.shape, "rows": bucket[-1]})
