"""Trials at load: does the model give transformers' logits, and can a graph hold it?"""

import threading
import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch

from twinllm.bindings import kernels
from twinllm.models.fallback.hooks import run_row
from twinllm.models.fallback.survey import Survey
from twinllm.models.model import Model, TensorBatch

_LENGTH = 12
_BLOCK_SIZE = 16
# Of the typical token's logits, relative to their size. Rounding alone stays well below.
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 0.02, torch.bfloat16: 0.1}


class SelfCheck:
    """One sequence, which transformers runs whole and we run in pieces, behind another."""

    def __init__(
        self, network: torch.nn.Module, shape: Survey, dtype: torch.dtype, device: torch.device
    ) -> None:
        """`network` must still be as transformers made it."""
        self._shape = shape
        self._length = min(_LENGTH, shape.max_positions)
        generator = torch.Generator().manual_seed(0)
        self._ids = torch.randint(shape.vocab_size, (2, self._length), generator=generator)
        self._pool = torch.zeros(
            (2, shape.num_layers, 2, shape.num_kv_heads, _BLOCK_SIZE, shape.head_size),
            dtype=dtype,
            device=device,
        )
        ids = self._ids[1].to(device)
        own = network(input_ids=ids[None], use_cache=False, return_dict=True).logits[0]
        self._expected = own[:, : shape.vocab_size].float()
        if self._expected.isnan().any():
            raise ValueError(f"its own logits are NaN in {dtype}; try another dtype")
        # Apart from `compare`, in which the rounding of 16 bits could hide the wrong positions.
        counted = torch.arange(self._length, device=device)
        right, wrong = (self._error(run_row(network, ids, one)) for one in (counted, counted * 0))
        if not 4 * right < wrong:
            raise ValueError("it ignores position_ids, or does not count them from 0")

    def compare(self, model: Model) -> None:
        """Raises ValueError if the logits differ, as when tokens meet outside attention."""
        dtype, length = self._pool.dtype, self._length
        cuts = sorted({0, length // 3, length // 2, length - 1, length})
        batches = [self._batch(range(start, end)) for start, end in pairwise(cuts)]
        error = self._error(torch.cat([model(batch, self._pool.unbind(1)) for batch in batches]))
        if not error <= _TOLERANCES[dtype]:
            raise ValueError(
                f"on our cache its logits differ from transformers' by {error:.1%} in {dtype}; "
                "it may keep state outside attention"
            )

    def is_capturable(self, model: Model) -> bool:
        """Whether a step on a GPU never waits for it. A capture that fails cannot be undone."""
        batch, kv_caches = self._batch(range(self._length)), self._pool.unbind(1)
        waits = _waits_for_gpu(lambda: model(batch, kv_caches))
        torch.cuda.current_stream().synchronize()  # The batch's plan must outlive its kernels.
        return not waits

    def _error(self, logits: torch.Tensor) -> float:
        """The median over tokens, since rounding can send one or two to other experts."""
        # Some models rule tokens out with the lowest number there is.
        is_allowed = self._expected > torch.finfo(self._pool.dtype).min
        difference = (logits[:, : self._shape.vocab_size] - self._expected).where(is_allowed, 0)
        sizes = self._expected.where(is_allowed, 0).norm(dim=1).clamp(min=1e-20)
        return float((difference.norm(dim=1) / sizes).quantile(0.5))

    def _batch(self, piece: Sequence[int]) -> TensorBatch:
        """The same positions of both sequences, with logits for those of the second."""
        count, end = len(piece), piece[-1] + 1

        def tensor(values: object) -> torch.Tensor:
            return torch.as_tensor(values).to(self._pool.device, torch.int32)

        return TensorBatch(
            input_ids=tensor(self._ids[:, piece[0] : end].flatten()),
            positions=tensor([*piece, *piece]),
            logit_rows=tensor(range(count, 2 * count)),
            attention=kernels.AttentionPlan(
                self._pool[:, 0], self._shape.num_heads, [count] * 2, [end] * 2, [[0], [1]]
            ),
        )


def _waits_for_gpu(run: Callable[[], object]) -> bool:
    # torch's switch is for the whole process, so it is set to warn, which harms no other thread.
    waiting_threads = set()

    def note(message: Warning | str, *_: object, **__: object) -> None:
        if "synchronizing CUDA operation" in str(message):
            waiting_threads.add(threading.get_ident())

    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = note
        torch.cuda.set_sync_debug_mode("warn")
        try:
            run()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return threading.get_ident() in waiting_threads
