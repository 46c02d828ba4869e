"""What the engine asks of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from twinllm.bindings import kernels


class Batch(Protocol):
    """The inputs of one step. The arrays are int32 and travel through DLPack."""

    @property
    def input_ids(self) -> Any: ...

    @property
    def positions(self) -> Any: ...

    @property
    def logit_rows(self) -> Any:
        """The tokens whose logits are wanted."""

    @property
    def attention(self) -> kernels.AttentionPlan: ...


@dataclass(frozen=True)
class TensorBatch:
    """A `Batch` that is put together without an executor."""

    input_ids: torch.Tensor
    positions: torch.Tensor
    logit_rows: torch.Tensor
    attention: kernels.AttentionPlan


class Model(Protocol):
    def __call__(self, batch: Batch, kv_caches: Sequence[torch.Tensor]) -> torch.Tensor:
        """Writes the batch's KV to each layer's cache; returns `[len(logit_rows), vocab]` logits.

        It must be fit for capture in a CUDA graph, unless the model sets `is_capturable` to False.
        """
