"""The lengths of the prompts and outputs that `twinllm bench throughput` runs."""

import random
from dataclasses import dataclass
from functools import cache

import numpy as np

from twinllm.low_vram import LowVramMode

WORKLOAD_NAMES = ("single", "batch32", "mixed256", "shared256")
_LARGEST_ID = 10000


@dataclass(frozen=True)
class Workload:
    """Each prompt is one shared prefix, then tokens of its own."""

    name: str
    input_lens: tuple[int, ...]  # Without the prefix.
    output_lens: tuple[int, ...]
    prefix_len: int = 0

    @property
    def longest(self) -> int:
        """The most tokens in one sequence."""
        lengths = zip(self.input_lens, self.output_lens, strict=True)
        return self.prefix_len + max(map(sum, lengths))

    def shrunk(self, mode: LowVramMode) -> "Workload":
        """In low-VRAM mode, few and short enough requests for a lean pool to hold them all."""

        def capped(what: str, lengths: tuple[int, ...], most: int) -> tuple[int, ...]:
            longest = mode.at_most(f"{self.name} {what}", max(lengths), most)
            return tuple(min(length, longest) for length in lengths[:requests])

        requests = mode.at_most(f"{self.name} requests", len(self.input_lens), 16)
        return Workload(
            self.name,
            capped("input tokens", self.input_lens, 256),
            capped("output tokens", self.output_lens, 128),
            mode.at_most(f"{self.name} prefix tokens", self.prefix_len, 1024),
        )

    def prompts(self, vocab_size: int, rng: np.random.Generator) -> list[list[int]]:
        def ids(count: int) -> list[int]:
            drawn: list[int] = rng.integers(min(vocab_size, _LARGEST_ID + 1), size=count).tolist()
            return drawn

        prefix = ids(self.prefix_len)
        return [prefix + ids(length) for length in self.input_lens]


def uniform_workload(batch: int, input_len: int, output_len: int, prefix_len: int = 0) -> Workload:
    prefix = f"{prefix_len}+" if prefix_len else ""
    name = f"{batch}x({prefix}{input_len},{output_len})"
    return Workload(name, (input_len,) * batch, (output_len,) * batch, prefix_len)


def named_workload(name: str) -> Workload:
    match name.lower():
        case "single":
            return Workload("single", (128,), (512,))
        case "batch32":
            return Workload("batch32", (512,) * 32, (256,) * 32)
        case "mixed256":
            return Workload("mixed256", *_mixed_lengths())
        case "shared256":
            return Workload("shared256", (64,) * 256, (256,) * 256, prefix_len=4096)
    raise ValueError(f"there is no workload {name!r}; these exist: {', '.join(WORKLOAD_NAMES)}")


@cache
def _mixed_lengths() -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The lengths that other engines were measured on.

    There one generator drew the lengths and every workload's token ids, so the ids are drawn too.
    """
    rng = random.Random(0)

    def pass_over_ids(count: int) -> int:
        for _ in range(count):
            rng.randint(0, _LARGEST_ID)
        return count

    pass_over_ids(4096 + 128 + 32 * 512)
    input_lens = tuple(pass_over_ids(rng.randint(100, 1024)) for _ in range(256))
    return input_lens, tuple(rng.randint(100, 1024) for _ in range(256))
