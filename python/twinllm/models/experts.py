"""A layer's mixture of experts, with the norm before it and the residual fused in."""

from dataclasses import dataclass

import torch

from twinllm.bindings import kernels
from twinllm.models.config import ExpertsConfig
from twinllm.models.linear import Linear


@dataclass(frozen=True, kw_only=True)
class Experts:
    """Graphs hold the addresses of these tensors, so they change in place or not at all."""

    config: ExpertsConfig
    router: Linear
    gate_up: torch.Tensor
    down: torch.Tensor
    norm_eps: float
    gain: torch.Tensor | None  # None if the norm is fused into `router` and `gate_up`.
    # As `kernels.experts` takes them, where ranks hold different experts.
    shares: torch.Tensor | None = None
    counts: torch.Tensor | None = None

    def __call__(
        self, hidden: torch.Tensor, plan: kernels.AttentionPlan, *, accumulate: bool
    ) -> None:
        """Adds the result to `hidden`, or replaces `hidden` by it."""
        config, x, tokens = self.config, hidden, hidden.shape[0]
        if self.gain is not None:
            x = torch.empty_like(hidden)
            kernels.rms_norm(x, hidden, self.gain, self.norm_eps)
        logits = hidden.new_empty(tokens, config.count)
        self.router(logits, x)
        size = kernels.experts_workspace_bytes(self.down, tokens, config.top_k)
        kernels.experts(
            hidden,
            x,
            logits,
            self.gate_up,
            self.down,
            hidden.new_empty(size, dtype=torch.uint8),
            config.top_k,
            renormalize=config.renormalize,
            norm_eps=self.norm_eps if self.gain is None else None,
            accumulate=accumulate,
            shares=self.shares,
            counts=self.counts,
            plan=plan,
        )
