"""What carries data between the ranks."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

Words = NDArray[np.int32]
Gather = Callable[[bytes], list[bytes]]


class Link(Protocol):
    """Calls raise RuntimeError once another rank has left or has been waited for too long."""

    @property
    def name(self) -> str: ...

    @property
    def residual(self) -> torch.Tensor:
        """Bytes on the device, where `all_reduce` needs no copy."""

    def all_reduce(self, tensor: torch.Tensor) -> None: ...

    def broadcast(self, words: Words) -> None:
        """Gives every rank the words of rank 0. All must pass the same number."""

    def check(self) -> None:
        """Raises if earlier results may be wrong. Quick, and safe from any thread."""

    def probe(self) -> None:
        """Looks whether the other ranks are alive, and if not ends a GPU's waits and raises.

        Every rank calls it again and again, from one thread that does nothing else.
        """

    def close(self) -> None: ...
