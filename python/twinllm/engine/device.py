"""The choice of a device."""

import logging

import torch

from twinllm.bindings import runtime

_OLDEST_CAPABILITY = (8, 0)
_logger = logging.getLogger("twinllm")


def choose_device(wanted: str | torch.device) -> torch.device:
    """`auto` is the current GPU when torch and this build can both use it, otherwise the CPU."""
    if wanted == "auto":
        reason = _why_no_gpu(None)
        if reason and torch.cuda.is_available():
            _logger.warning("running on the CPU, though there is a GPU: %s", reason)
        return choose_device("cpu" if reason else "cuda")
    kind, _, index = str(wanted).partition(":")
    if kind == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or not (index.isdecimal() or not index):
        raise ValueError(f"device {wanted!r} is not supported; use auto, cpu, cuda or cuda:N")
    if reason := _why_no_gpu(int(index) if index else None):
        raise RuntimeError(f"device {str(wanted)!r} cannot be used: {reason}")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def _why_no_gpu(index: int | None) -> str | None:
    if reason := runtime.gpu_unavailable_reason():
        return reason
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA; install a CUDA build of torch"
    if not torch.cuda.is_available():
        return "torch finds no GPU; check the driver and CUDA_VISIBLE_DEVICES"
    if index is not None and index >= torch.cuda.device_count():
        return f"there are only {torch.cuda.device_count()} GPUs"
    if (capability := torch.cuda.get_device_capability(index)) < _OLDEST_CAPABILITY:
        return f"the GPU has compute capability {capability}, and twinllm needs 8.0 or newer"
    return None
