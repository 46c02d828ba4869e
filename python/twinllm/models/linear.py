"""A linear layer with the norm before it, the activation after it or the residual fused in."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from twinllm.bindings import kernels


@dataclass(frozen=True)
class Product:
    """A way to run a layer. torch's product never has the norm fused in."""

    uses_kernel: bool
    fuses_norm: bool = False
    tiling: kernels.LinearTiling | None = None


_FUSED = Product(uses_kernel=True, fuses_norm=True)
_AFTER_NORM = Product(uses_kernel=True)
BY_TORCH = Product(uses_kernel=False)
_SOME_ROWS, _MANY_ROWS = 64, 1024


class Linear:
    """`x @ weight.T + bias`. When `gated`, the rows of `weight` are a gate and then an up."""

    def __init__(
        self, weight: torch.Tensor, bias: torch.Tensor | None = None, *, gated: bool = False
    ) -> None:
        self.weight = weight
        self.bias = bias
        self.gated = gated
        self.tuned: Mapping[int, Product] = {}  # By the number of rows, where not the default.
        self.norm_eps: float | None = None
        self._unfolded_gain: torch.Tensor | None = None

    def take_norm(self, gain: torch.Tensor, eps: float) -> None:
        """Makes the layer apply an RMS norm first. `gain` is float32."""
        self.norm_eps = eps
        if _survives_folding(self.weight, gain):
            self.weight.mul_(gain)
        else:
            self._unfolded_gain = gain.to(self.weight.dtype)

    def untuned(self, rows: int) -> Product:
        if not kernels.linear_is_faster(self.weight, rows, self.gated):
            return BY_TORCH
        return _FUSED if self.norm_eps is None or self._fuses_norm(rows) else _AFTER_NORM

    def _fuses_norm(self, rows: int) -> bool:
        return self._unfolded_gain is None and kernels.linear_is_faster(
            self.weight, rows, self.gated, normed=True
        )

    def _may_norm_apart(self) -> bool:
        """Not where the kernel takes only a few rows, or fuses the norm for any number."""
        if self._unfolded_gain is not None:
            return True
        return self.untuned(_SOME_ROWS).uses_kernel and not self._fuses_norm(_MANY_ROWS)

    def tilings(self, rows: int, *, fuses_norm: bool) -> list[kernels.LinearTiling]:
        """Those that fit the kernel's call, its own first. Empty where a norm apart cannot pay."""
        has_norm = self.norm_eps is not None
        if not (fuses_norm or (has_norm and self._may_norm_apart())):
            return []
        return kernels.linear_tilings(self.weight, rows, self.gated, has_norm and fuses_norm)

    def __call__(self, out: torch.Tensor, x: torch.Tensor, *, accumulate: bool = False) -> None:
        """Writes the result to `out`, or adds it."""
        rows, norm_eps = x.shape[0], self.norm_eps
        product = self.tuned.get(rows) or self.untuned(rows)
        if norm_eps is not None and not (product.fuses_norm and self._unfolded_gain is None):
            normed = torch.empty_like(x)
            kernels.rms_norm(normed, x, self._unfolded_gain, norm_eps)
            x, norm_eps = normed, None
        if product.uses_kernel:
            kernels.linear(
                out,
                x,
                self.weight,
                self.bias,
                norm_eps,
                self.gated,
                accumulate,
                prefetch=True,
                tiling=product.tiling,
            )
        elif self.gated:
            kernels.gated_silu(out, torch.nn.functional.linear(x, self.weight, self.bias))
        elif accumulate:
            out.addmm_(x, self.weight.T)
            if self.bias is not None:
                out.add_(self.bias)
        elif self.bias is None:
            torch.mm(x, self.weight.T, out=out)
        else:
            torch.addmm(self.bias, x, self.weight.T, out=out)


def _survives_folding(weight: torch.Tensor, gain: torch.Tensor) -> bool:
    """Whether `weight * gain` neither overflows nor sinks among the subnormal numbers."""
    if weight.dtype != torch.float16:  # The other types have the range of float32.
        return True
    folded = (weight * gain).abs_()
    limits = torch.finfo(weight.dtype)
    return bool(folded.max() < limits.max and folded.mean(dim=1).median() > limits.smallest_normal)
