"""The work that is timed for a candidate, and the check of what it wrote."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import torch

from twinllm.bindings import kernels
from twinllm.models.decoder import Decoder
from twinllm.models.linear import Linear
from twinllm.models.linear_choice import Choice
from twinllm.models.model import TensorBatch
from twinllm.models.tunings import linears_by_role, products
from twinllm.tuning.timers import Call, cold_bytes

CONTEXT_TOKENS = 32
"""Short, so that attention is a neighbour of the linear layers and does not drown them."""
_BLOCK_SIZE = 16
_MAX_COPIES = 128
_REFERENCE_ELEMENTS = 2**24  # Of the weight, in float32 at one time.
# For results of about 1. torch's product rounds between its parts, which these allow for.
_TOLERANCES = {torch.bfloat16: 0.06, torch.float16: 0.01, torch.float32: 0.001}
_ROUTED_TOLERANCE = 0.3  # Rounding may send a token to another expert.


class WrongResultError(ArithmeticError):
    """A candidate ran, but what it wrote is not the layer's result."""


class Case(Protocol):
    calls: Sequence[Call]
    units_per_call: int  # Products, or decoder layers.

    def use(self, choices: Mapping[str, Choice]) -> None:
        """Sets how each role runs from now on. One that is left out takes its default."""

    def check(self, run_all: Call) -> None:
        """Raises WrongResultError if the choices in use are wrong. `run_all` runs as is timed."""


class LinearCase:
    """One linear layer, on enough copies of its weight that no launch finds it in the cache."""

    units_per_call = 1

    def __init__(self, role: str, linear: Linear, rows: int, *, accumulate: bool) -> None:
        weight, self._role, self._rows = linear.weight, role, rows
        count = min(math.ceil(cold_bytes(weight.device) / weight.nbytes), _MAX_COPIES)
        # At least two launches, so that one overlaps the other.
        weights = [weight, weight] if count == 1 else weight.repeat(count, 1, 1).unbind()
        self._linears = [copy.copy(linear) for _ in weights]
        for twin, own in zip(self._linears, weights, strict=True):
            twin.weight = own

        # Rows of different sizes show a norm that is taken from the wrong one.
        sizes = 0.5 + torch.rand(rows, 1, device=weight.device)
        x = (sizes * torch.randn(rows, weight.shape[1], device=weight.device)).to(weight.dtype)
        self._expected = _reference(linear, x)
        self._before = torch.full_like(self._expected, torch.nan, dtype=weight.dtype)
        if accumulate:
            self._expected += self._before.normal_()
        self._allowed = _TOLERANCES[weight.dtype] * (1 + self._expected.abs())
        self._out = self._before.clone()
        self.calls: Sequence[Call] = [
            partial(twin, self._out, x, accumulate=accumulate) for twin in self._linears
        ]

    def use(self, choices: Mapping[str, Choice]) -> None:
        _use({self._role: self._linears}, choices, self._rows)

    def check(self, run_all: Call) -> None:
        """One launch, since a chain would add up its results."""
        self._out.copy_(self._before)
        self.calls[0]()
        if wrong := int((~((self._out - self._expected).abs_() <= self._allowed)).sum()):
            raise WrongResultError(f"{wrong} of {self._out.numel()} values differ from torch's")


class LayersCase:
    """A decode step of a few layers, without logits."""

    def __init__(self, decoder: Decoder, rows: int) -> None:
        config, like, self._rows = decoder.config, decoder.embedding, rows
        self._linears = linears_by_role(decoder)
        # A CPU takes its layers a few at a time, since one pass over all of them can take long.
        self.units_per_call = count = (
            len(decoder.layers) if like.is_cuda else min(len(decoder.layers), 2)
        )
        blocks = CONTEXT_TOKENS // _BLOCK_SIZE
        shape = (rows * blocks, count, 2, config.num_kv_heads, _BLOCK_SIZE, config.head_size)
        pool = like.new_zeros(shape)
        caches = pool.unbind(1)
        batch = _decode_batch(decoder, caches[0], rows)
        starts = range(0, len(decoder.layers) - count + 1, count)
        parts = [replace(decoder, layers=decoder.layers[at : at + count]) for at in starts]
        self.calls: Sequence[Call] = [partial(part, batch, caches) for part in parts]

        # A layer's new keys and values depend on every product before them. An early layer's are
        # compared, since differences in rounding grow with depth.
        self._written = pool[blocks - 1 :: blocks, min(count - 1, 2), :, :, -1]
        self._tolerance = _ROUTED_TOLERANCE if config.experts else _TOLERANCES[like.dtype]
        self.use({})
        self.calls[0]()
        self._expected = self._written.to(torch.float32, copy=True)

    def use(self, choices: Mapping[str, Choice]) -> None:
        _use(self._linears, choices, self._rows)

    def check(self, run_all: Call) -> None:
        self._written.zero_()
        # A race between overlapping launches shows only in the graph.
        run_all() if self._written.is_cuda else self.calls[0]()
        error = float((self._written - self._expected).norm() / self._expected.norm())
        if not error <= self._tolerance:
            raise WrongResultError(f"the layers' result is {error:.1%} off that of the defaults")


def _decode_batch(decoder: Decoder, cache: torch.Tensor, rows: int) -> TensorBatch:
    ids = torch.randint(len(decoder.embedding), (rows,), dtype=torch.int32, device=cache.device)
    tables = torch.arange(len(cache)).view(rows, -1).tolist()
    plan = kernels.AttentionPlan(
        cache, decoder.config.num_heads, [1] * rows, [CONTEXT_TOKENS] * rows, tables
    )
    return TensorBatch(ids, torch.full_like(ids, CONTEXT_TOKENS - 1), ids[:0], plan)


def _use(linears: Mapping[str, list[Linear]], choices: Mapping[str, Choice], rows: int) -> None:
    for role, group in linears.items():
        tuned = products(choices[role], range(rows, rows + 1)) if role in choices else {}
        for linear in group:
            linear.tuned = tuned


def _reference(linear: Linear, x: torch.Tensor) -> torch.Tensor:
    """The layer in plain float32 torch, which shares no code with the kernels."""
    x = x.float()
    if linear.norm_eps is not None:
        x = torch.nn.functional.rms_norm(x, x.shape[1:], eps=linear.norm_eps)
    parts = torch.split(linear.weight, max(_REFERENCE_ELEMENTS // x.shape[1], 1))
    result = torch.cat([x @ part.float().T for part in parts], dim=1)
    if linear.bias is not None:
        result += linear.bias
    if linear.gated:
        gate, up = result.chunk(2, dim=1)
        return torch.nn.functional.silu(gate) * up
    return result
