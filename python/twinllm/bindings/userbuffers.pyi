# Generated from the compiled module by `make stubs`. Do not edit.
"""Buffers that every rank on a host can address."""

import collections.abc
import datetime
import twinllm.bindings
import twinllm.bindings.runtime
import twinllm.protocols
import typing

class SharedPool:
    """Zeroed memory on a device that any process of the same user on this host can map."""

    def __init__(self, size: int, device: str = 'cpu') -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    def handle(self) -> bytes:
        """What `open` takes, for as long as this object lives."""

    @staticmethod
    def open(handle: bytes, device: str = 'cpu') -> twinllm.bindings.Tensor | None:
        """Maps another process's pool, or returns None if it is out of reach: on another host,
        another user's, or on a device that `device` cannot read."""

    def tensor(self) -> twinllm.bindings.Tensor:
        """The memory, as uint8 for torch.from_dlpack."""

class UBBuffer:
    """A range that has the same place in every rank's pool."""

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    def invalid(self) -> bool:
        """Whether it has been released, or its manager closed."""

    @property
    def offset(self) -> int:
        """Where it starts in the pool, in bytes."""

    @property
    def size(self) -> int:
        """In bytes."""

    def tensor(self, rank: int | None = None) -> twinllm.bindings.Tensor:
        """A rank's copy, by default this rank's, as uint8 for torch.from_dlpack."""

class UserBuffersManager:
    """One rank's pool of `pool_size` bytes, which every rank on the host can address. All ranks
    must allocate, release and reduce alike and in the same order. No wait for another rank
    takes longer than `timeout`."""

    def __init__(
        self,
        world_config: twinllm.bindings.WorldConfig,
        pool_size: int,
        device: str = 'cpu',
        timeout: datetime.timedelta | float = ...,
    ) -> None: ...

    def __enter__(self) -> UserBuffersManager:
        """Returns this object."""

    def __exit__(self, exc_type: object, exc_value: object, traceback: object) -> None:
        """Closes this object."""

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    def all_reduce(self, tensor: twinllm.protocols.SupportsDLPack) -> None:
        """Sums a tensor that lies in this rank's pool over the ranks, in place. A GPU only queues
        the work, so call `check_health` before trusting the result."""

    def allocate_userbuffers(self, size: int) -> UBBuffer:
        """Takes `size` bytes of the pool until `release_buffer`, or raises MemoryError."""

    def barrier(self, stream: twinllm.bindings.runtime.CudaStream | None = None) -> None:
        """Holds back later work until every rank has done its earlier work. A GPU needs the stream
        of that work."""

    def check_health(self) -> None:
        """Raises the cause, and ends all waits, if a rank has left or a wait has timed out."""

    def close(self) -> None:
        """Ends all waits, those of the other ranks too. Tensors keep their memory."""

    def connect(self, handles: collections.abc.Sequence[bytes]) -> None:
        """Opens the other pools. Takes every rank's handle, in order."""

    @property
    def handle(self) -> bytes:
        """What the other ranks need for `connect`."""

    def release_buffer(self, buffer: UBBuffer) -> None:
        """Returns a buffer to the pool. Releasing it twice raises."""
