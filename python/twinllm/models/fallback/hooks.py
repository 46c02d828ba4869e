"""Our places in transformers' attention and mask interfaces."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig

# transformers makes no mask for an implementation that has no mask function.
WITHOUT_MASKS = "twinllm"
WITH_MASKS = "twinllm_survey"

Hook = Callable[..., torch.Tensor]

# Not a keyword of the model's call, since some models do not hand theirs down to attention.
_hooks: ContextVar[tuple[Hook, Hook | None]] = ContextVar("hooks")


def _attend(*arguments: Any, **options: Any) -> tuple[torch.Tensor, None]:
    return _hooks.get()[0](*arguments, **options), None


def _make_mask(**options: Any) -> torch.Tensor | None:
    make_mask = _hooks.get()[1]
    return make_mask(**options) if make_mask else None


AttentionInterface.register(WITHOUT_MASKS, _attend)
AttentionInterface.register(WITH_MASKS, _attend)
AttentionMaskInterface.register(WITH_MASKS, _make_mask)


def use_implementation(network: torch.nn.Module, name: str) -> None:
    """Unlike `set_attn_implementation`, this does not guess from the source whether it works."""
    for module in network.modules():
        if isinstance(config := getattr(module, "config", None), PreTrainedConfig):
            config._attn_implementation = name


@contextmanager
def hooked(attend: Hook, make_mask: Hook | None = None) -> Iterator[None]:
    """Sends this thread's calls of the two interfaces to these functions."""
    token = _hooks.set((attend, make_mask))
    try:
        yield
    finally:
        _hooks.reset(token)


def run_row(
    network: torch.nn.Module, ids: torch.Tensor, positions: torch.Tensor, **options: Any
) -> torch.Tensor:
    """The logits for tokens of any number of sequences, passed as one row of a batch."""
    # With a mask, transformers does not read the ids or positions to look for padding or packing.
    mask = torch.ones(1, len(ids), dtype=torch.bool, device=ids.device)
    logits: torch.Tensor = network(
        input_ids=ids.long()[None],
        position_ids=positions.long()[None],
        attention_mask=mask,
        use_cache=False,
        return_dict=True,
        **options,
    ).logits
    return logits[0]
