"""Gives the common layers of a transformers network a faster way to the same result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from transformers.activations import FastGELUActivation, NewGELUActivation
from transformers.pytorch_utils import Conv1D

from twinllm.bindings import kernels
from twinllm.models.fallback.threads import on_all_threads
from twinllm.models.linear import Linear

_Forward = Callable[[torch.Tensor], torch.Tensor]


def speed_up(network: torch.nn.Module) -> None:
    """Replaces only each layer's `forward`, since a network may also read a layer's weights."""
    for module in network.modules():
        if (forward := _faster_forward(module)) is not None:
            vars(module)["forward"] = forward


def leaves_products_to_torch(network: torch.nn.Module) -> bool:
    """Whether a sped-up network has stacks of weights, such as experts, that no kernel takes."""
    return any(parameter.dim() > 2 for parameter in network.parameters())


def _faster_forward(module: Any) -> _Forward | None:
    kind = type(module)  # A subclass may compute anything.
    if kind is Conv1D:  # A linear layer whose weight is stored transposed.
        module.weight.data = module.weight.T.contiguous().T
        return partial(_linear, Linear(module.weight.data.T, _data(module.bias)))
    if kind is torch.nn.Linear and module.weight.numel():
        return partial(_linear, Linear(module.weight.data, _data(module.bias)))
    if kind in (NewGELUActivation, FastGELUActivation):
        return partial(torch.nn.functional.gelu, approximate="tanh")
    if kind.__name__.endswith("RMSNorm"):
        return _matching_rms_norm(module)
    return None


def _data(parameter: torch.Tensor | None) -> torch.Tensor | None:
    return None if parameter is None else parameter.data


def _linear(layer: Linear, x: torch.Tensor) -> torch.Tensor:
    outputs, inputs = layer.weight.shape
    out = x.new_empty(*x.shape[:-1], outputs)
    on_all_threads(layer, out.view(-1, outputs), x.reshape(-1, inputs).contiguous())
    return out


def _rms_norm(gain: torch.Tensor, eps: float, x: torch.Tensor) -> torch.Tensor:
    if x.dtype != gain.dtype:
        return torch.nn.functional.rms_norm(x, gain.shape, gain.to(x.dtype), eps)
    out, width = x.new_empty(x.shape), x.shape[-1]
    kernels.rms_norm(out.view(-1, width), x.reshape(-1, width).contiguous(), gain, eps)
    return out


def _matching_rms_norm(module: Any) -> _Forward | None:
    """Each family has its own class. The kernel replaces one that is seen to compute the same."""
    eps = getattr(module, "variance_epsilon", None) or getattr(module, "eps", None)
    weight = getattr(module, "weight", None)
    is_plain = module.forward.__code__.co_argcount == 2 and len(list(module.parameters())) == 1
    if not is_plain or not isinstance(eps, float) or weight is None or weight.dim() != 1:
        return None
    # The mean shows a norm that centres, the slope one by groups, and the small row the epsilon.
    ramp = torch.linspace(0.25, 2, len(weight), device=weight.device)
    x = torch.stack([ramp, ramp * -(eps**0.5)])[None].to(weight.dtype)
    expected = module(x)
    tolerance = 4 * torch.finfo(weight.dtype).eps
    for gain in (weight.data, weight.data + 1):
        forward = partial(_rms_norm, gain, eps)
        if expected.dtype == x.dtype and torch.allclose(forward(x), expected, tolerance, 0):
            return forward
    return None
