# Generated from the compiled module by `make stubs`. Do not edit.
"""Streams, events and buffers."""

import twinllm.bindings
import twinllm.protocols
import typing

class BufferManager:
    """Allocates zeroed buffers, which may outlive it, and copies on a stream: a new one on the
    default device, unless one is given."""

    def __init__(self, stream: CudaStream | None = None) -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    def copy(
        self,
        source: twinllm.protocols.SupportsDLPack,
        destination: twinllm.protocols.SupportsDLPack,
    ) -> None:
        """Queues a copy between contiguous tensors of one shape and type. Keep both until the
        stream has done it."""

    def copy_blocks(
        self,
        source: twinllm.protocols.SupportsDLPack,
        source_blocks: twinllm.protocols.Integers,
        destination: twinllm.protocols.SupportsDLPack,
        destination_blocks: twinllm.protocols.Integers,
    ) -> None:
        """As `copy`, for `destination[destination_blocks] = source[source_blocks]`. The blocks move
        as one batch, in no particular order."""

    def cpu(
        self,
        shape: twinllm.protocols.Integers,
        dtype: twinllm.bindings.DataType,
    ) -> twinllm.bindings.Tensor:
        """Ordinary host memory."""

    def gpu(
        self,
        shape: twinllm.protocols.Integers,
        dtype: twinllm.bindings.DataType,
    ) -> twinllm.bindings.Tensor:
        """Memory on the stream's GPU."""

    def pinned(
        self,
        shape: twinllm.protocols.Integers,
        dtype: twinllm.bindings.DataType,
    ) -> twinllm.bindings.Tensor:
        """Host memory that is page-locked if the stream is on a GPU."""

    def set_zero(self, tensor: twinllm.protocols.SupportsDLPack) -> None:
        """Queues the clearing of a contiguous tensor."""

    @property
    def stream(self) -> CudaStream:
        """The stream that copies are queued on."""

class CudaEvent:
    """A point in a stream's work. The device is the current GPU by default, or the CPU where
    there is none."""

    def __init__(self, device: str | None = None, enable_timing: bool = False) -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    @property
    def device(self) -> str:
        """'cpu' or 'cuda:N'."""

    def elapsed_time(self, end: CudaEvent) -> float:
        """Milliseconds from this event to `end`. Both need enable_timing."""

    def query(self) -> bool:
        """Whether the work before the last record has ended."""

    def synchronize(self) -> None:
        """Waits until `query` would be true."""

class CudaStream:
    """A new queue of work, on the current GPU by default, or on the CPU where there is none. On
    the CPU, work is done as it is queued."""

    def __init__(self, device: str | None = None) -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    @property
    def cuda_stream(self) -> int:
        """The handle, for torch.cuda.ExternalStream."""

    @staticmethod
    def current(tensor: twinllm.protocols.SupportsDLPack) -> CudaStream:
        """The stream that torch is using on the tensor's device."""

    @property
    def device(self) -> str:
        """'cpu' or 'cuda:N'."""

    def record(self, event: CudaEvent) -> None:
        """Marks the work queued so far."""

    def synchronize(self) -> None:
        """Waits for all work queued so far."""

    def wait(self, event: CudaEvent) -> None:
        """Holds back later work until the event is reached."""

class MemoryCounters:
    """The bytes in this process's live buffers. Torch's are not counted."""

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    @property
    def cpu(self) -> int:
        """Bytes of ordinary host memory."""

    @property
    def gpu(self) -> int:
        """Bytes on all GPUs."""

    @staticmethod
    def instance() -> MemoryCounters:
        """The process's counters."""

    @property
    def pinned(self) -> int:
        """Bytes of pinned host memory."""

def device_count() -> int:
    """The GPUs that twinllm can use."""

def gpu_unavailable_reason() -> str | None:
    """Why twinllm cannot use a GPU here, or None if it can."""
