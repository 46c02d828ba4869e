"""The argument types that the signatures of `twinllm.bindings` name."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias


class SupportsDLPack(Protocol):
    """A torch tensor, a NumPy array, or anything else that exports its memory through DLPack."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> object: ...


Integers: TypeAlias = Sequence[int] | SupportsDLPack
"""A list, a tuple, a range, or a one-dimensional integer array or CPU tensor."""
