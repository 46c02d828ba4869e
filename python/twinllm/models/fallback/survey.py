"""Learns a model's shape, and what its attention needs, from a pass that has no weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from twinllm.models.config import MAX_HEAD_SIZE
from twinllm.models.fallback import hooks

_TOKENS = 3
# Keywords that transformers' eager attention makes no use of outside training.
_INERT_OPTIONS = frozenset(
    {
        "cache_position",
        "dropout",
        "encoder_attention_mask",
        "encoder_hidden_states",
        "is_causal",
        "logits_to_keep",
        "num_items_in_batch",
        "output_attentions",
        "output_hidden_states",
        "output_router_logits",
        "position_ids",
        "return_dict",
        "sliding_window",  # The mask decides.
        "use_cache",
    }
)
_FEATURES = {
    "softcap": "soft-capping",
    "s_aux": "sinks",
    "sinks": "sinks",
    "alibi": "ALiBi",
    "position_bias": "a position bias",
    "indices": "sparse indices",
    "block_indices": "sparse indices",
}


@dataclass(frozen=True, kw_only=True)
class AttentionCall:
    """One call in a pass. Each has its own layer of the KV pool."""

    num_heads: int
    num_kv_heads: int
    key_size: int
    value_size: int
    scale: float
    window: int  # 0 for all positions.


@dataclass(frozen=True, kw_only=True)
class Survey:
    """The pool has one shape for all layers, so the smaller heads are padded or repeated."""

    calls: Sequence[AttentionCall]
    vocab_size: int
    hidden_size: int
    max_positions: int
    head_size: int

    @property
    def num_layers(self) -> int:
        return len(self.calls)

    @property
    def num_heads(self) -> int:
        return self.calls[0].num_heads

    @property
    def num_kv_heads(self) -> int:
        return max(call.num_kv_heads for call in self.calls)


def survey(network: Any, max_positions: int, head_sizes: Sequence[int] = ()) -> Survey:
    """`network` is on the meta device. Heads are padded to the first of `head_sizes` they fit.

    Raises ValueError with what the kernels cannot do.
    """
    recorder = _Recorder(max_positions)
    hooks.use_implementation(network, hooks.WITH_MASKS)
    ids = torch.zeros(_TOKENS, dtype=torch.long, device="meta")
    with torch.no_grad(), hooks.hooked(recorder.attend, recorder.make_mask):
        logits = hooks.run_row(network, ids, ids)
    if not (calls := recorder.calls):
        raise ValueError("its attention does not go through transformers' attention interface")
    if not max_positions:
        raise ValueError("its config gives no max_position_embeddings")
    kv_heads = max(call.num_kv_heads for call in calls)
    if any(call.num_heads != calls[0].num_heads or kv_heads % call.num_kv_heads for call in calls):
        counts = sorted({(call.num_heads, call.num_kv_heads) for call in calls})
        raise ValueError(f"its layers differ in their numbers of heads and KV heads: {counts}")
    size = max(max(call.key_size, call.value_size) for call in calls)
    if size > MAX_HEAD_SIZE:
        raise ValueError(f"its head size is {size}, and the limit is {MAX_HEAD_SIZE}")
    embedded_ids, hidden_size = network.get_input_embeddings().weight.shape
    return Survey(
        calls=tuple(calls),
        vocab_size=min(embedded_ids, logits.shape[-1]),
        hidden_size=hidden_size,
        max_positions=max_positions,
        head_size=next((fit for fit in head_sizes if fit >= size), size + size % 2),
    )


class _Recorder:
    def __init__(self, max_positions: int) -> None:
        self.calls: list[AttentionCall] = []
        self._max_positions = max_positions
        # Each mask that was handed out, with its window; None if no window describes it.
        self._masks: list[tuple[torch.Tensor, int | None]] = []

    def make_mask(
        self,
        mask_function: Callable[..., torch.Tensor],
        local_size: int | None = None,
        dtype: torch.dtype | None = None,
        **_: Any,
    ) -> torch.Tensor:
        mask = torch.empty(1, 1, _TOKENS, _TOKENS, dtype=dtype, device="meta")
        window = local_size or 0
        is_plain = _is_causal_window(mask_function, window, self._max_positions)
        self._masks.append((mask, window if is_plain else None))
        return mask

    def attend(
        self,
        module: torch.nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        scaling: float | None = None,
        **options: Any,
    ) -> torch.Tensor:
        for name in sorted(options.keys() - _INERT_OPTIONS):
            if options[name] is not None:
                raise ValueError(f"its attention uses {_FEATURES.get(name, 'an option')} ({name})")
        if {(part.shape[0], part.shape[2]) for part in (query, key, value)} != {(1, _TOKENS)}:
            raise ValueError("its attention does not have one query and one key for each token")
        window = self._window_of(attention_mask)
        self.calls.append(
            AttentionCall(
                num_heads=query.shape[1],
                num_kv_heads=key.shape[1],
                key_size=key.shape[3],
                value_size=value.shape[3],
                scale=key.shape[3] ** -0.5 if scaling is None else float(scaling),
                window=window if window < self._max_positions else 0,
            )
        )
        return query.new_empty(1, _TOKENS, query.shape[1], value.shape[3])

    def _window_of(self, given: torch.Tensor | None) -> int:
        windows = [window for mask, window in self._masks if mask is given]
        if not windows:
            raise ValueError("its attention has a mask or a bias of its own, such as ALiBi")
        if windows[0] is None:
            raise ValueError("its attention is bidirectional or chunked, not causal or sliding")
        return windows[0]


def _is_causal_window(sees: Callable[..., torch.Tensor], window: int, length: int) -> bool:
    """Asks transformers' mask function about the pairs of positions around each edge."""
    edges = (0, window, 2 * window, length - window, length)
    near = {edge + step for edge in edges for step in (-2, -1, 0, 1)}
    keys = torch.tensor([0, *(position for position in sorted(near) if 0 < position < length)])
    queries, first = keys[:, None], torch.tensor(0)
    expected = (keys <= queries) & (keys > queries - (window or length + 1))
    try:
        return bool((sees(first, first, queries, keys) == expected).all())
    except (RuntimeError, IndexError):  # It depends on the tokens, which have no values here.
        return False
