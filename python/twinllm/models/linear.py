"""A linear layer with the norm before it, the activation after it or the residual fused in."""

import torch

from twinllm.bindings import kernels


class Linear:
    """`x @ weight.T + bias`. When `gated`, the rows of `weight` are a gate and then an up."""

    def __init__(
        self, weight: torch.Tensor, bias: torch.Tensor | None = None, *, gated: bool = False
    ) -> None:
        self.weight = weight
        self.bias = bias
        self._gated = gated
        self._norm_eps: float | None = None
        self._unfolded_gain: torch.Tensor | None = None
        self._row_limit = kernels.linear_row_limit(weight)
        self._norm_row_limit = kernels.linear_row_limit(weight, normed=True)

    def take_norm(self, gain: torch.Tensor, eps: float) -> None:
        """Makes the layer apply an RMS norm first. `gain` is float32."""
        self._norm_eps = eps
        if _survives_folding(self.weight, gain):
            self.weight.mul_(gain)
        else:
            self._unfolded_gain = gain.to(self.weight.dtype)
            self._norm_row_limit = 0

    def __call__(self, out: torch.Tensor, x: torch.Tensor, *, accumulate: bool = False) -> None:
        """Writes the result to `out`, or adds it."""
        is_fused = x.shape[0] <= self._row_limit
        norm_eps = self._norm_eps
        if norm_eps is not None and x.shape[0] > self._norm_row_limit:
            normed = torch.empty_like(x)
            kernels.rms_norm(normed, x, self._unfolded_gain, norm_eps)
            x, norm_eps = normed, None
        if is_fused:
            kernels.linear(
                out, x, self.weight, self.bias, norm_eps, self._gated, accumulate, prefetch=True
            )
        elif self._gated:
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
