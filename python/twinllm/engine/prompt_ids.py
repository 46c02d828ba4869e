"""A prompt's token ids, which stay in the core's request until someone reads them.

A list of them would take longer to make, and to collect, than the request takes to queue.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from twinllm.bindings.executor import Request

# Enough to get past the special tokens that open a prompt.
_NUM_FIRST = 4


class PromptIds:
    def __init__(self, request: Request, given: Sequence[int]) -> None:
        """`request` was made from `given`, which the caller is free to change afterwards."""
        self._request = request
        self._length = len(given)
        self._first = tuple(map(int, given[:_NUM_FIRST]))

    @cached_property
    def listed(self) -> list[int]:
        return self._request.input_token_ids

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        """Makes the list only for a reader that goes past the first few."""
        yield from self._first
        yield from self.listed[_NUM_FIRST:]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.listed,)


class ListedOnRead:
    """A dataclass field without a default, which takes `PromptIds` and gives their list."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._stored_as = f"_{name}"

    def __get__(self, instance: object, owner: type | None = None) -> list[int]:
        ids: PromptIds | list[int] = getattr(instance, self._stored_as)
        return ids.listed if isinstance(ids, PromptIds) else ids

    def __set__(self, instance: object, ids: PromptIds | list[int]) -> None:
        setattr(instance, self._stored_as, ids)
