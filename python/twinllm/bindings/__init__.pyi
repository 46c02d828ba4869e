# Generated from the compiled module by `make stubs`. Do not edit.
"""The compiled runtime: the same API under pybind11 and nanobind."""

import enum
import typing
from twinllm.bindings import _probes as _probes
from twinllm.bindings import batch_manager as batch_manager
from twinllm.bindings import executor as executor
from twinllm.bindings import kernels as kernels
from twinllm.bindings import moe as moe
from twinllm.bindings import runtime as runtime
from twinllm.bindings import testing as testing
from twinllm.bindings import userbuffers as userbuffers

class DataType(enum.Enum):
    """The type of a tensor's items."""

    FLOAT = 0
    HALF = 1
    BF16 = 2
    INT32 = 3
    INT64 = 4
    UINT8 = 5

class KVCacheType(enum.Enum):
    """How keys and values are kept: in one full-length block for each sequence, in small blocks
    from a shared pool, or not at all."""

    CONTINUOUS = 0
    PAGED = 1
    DISABLED = 2

class ModelConfig:
    """The sizes of a decoder that the runtime needs."""

    def __init__(
        self,
        vocab_size: int,
        num_layers: int,
        num_heads: int,
        num_kv_heads: int,
        hidden_size: int,
        head_size: int,
        data_type: DataType = DataType.FLOAT,
        max_seq_len: int = 2048,
        kv_cache_type: KVCacheType = KVCacheType.PAGED,
    ) -> None: ...

    def __eq__(self, other: object) -> bool:
        """Compares every field."""

    __hash__: typing.ClassVar[None]  # type: ignore[assignment]

    def __reduce__(self) -> tuple[typing.Any, ...]:
        """Serves pickle and copy."""

    def __repr__(self) -> str:
        """Shows every field."""

    def __setstate__(self, state: tuple[typing.Any, ...]) -> None:
        """Checks and restores a pickle."""

    @property
    def data_type(self) -> DataType:
        """The type of activations and of the KV pool."""

    @data_type.setter
    def data_type(self, value: DataType) -> None: ...

    @property
    def head_size(self) -> int:
        """The width of one head."""

    @head_size.setter
    def head_size(self, value: int) -> None: ...

    @property
    def hidden_size(self) -> int:
        """The width of the residual stream."""

    @hidden_size.setter
    def hidden_size(self, value: int) -> None: ...

    @property
    def kv_bytes_per_token(self) -> int:
        """What the keys and values of one token take, over all layers."""

    @property
    def kv_cache_type(self) -> KVCacheType:
        """How keys and values are kept."""

    @kv_cache_type.setter
    def kv_cache_type(self, value: KVCacheType) -> None: ...

    @property
    def max_seq_len(self) -> int:
        """The most tokens, prompt and output together, in one sequence."""

    @max_seq_len.setter
    def max_seq_len(self, value: int) -> None: ...

    @property
    def num_heads(self) -> int:
        """Query heads on one rank."""

    @num_heads.setter
    def num_heads(self, value: int) -> None: ...

    @property
    def num_kv_heads(self) -> int:
        """Key and value heads on one rank. It divides num_heads."""

    @num_kv_heads.setter
    def num_kv_heads(self, value: int) -> None: ...

    @property
    def num_layers(self) -> int:
        """The number of decoder layers."""

    @num_layers.setter
    def num_layers(self, value: int) -> None: ...

    @property
    def vocab_size(self) -> int:
        """The number of token ids."""

    @vocab_size.setter
    def vocab_size(self, value: int) -> None: ...

class Tensor:
    """Memory of the runtime's. torch.from_dlpack and numpy.from_dlpack take it without a copy,
    and their results keep it alive."""

    def __dlpack__(
        self,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """A DLPack capsule for the memory."""

    def __dlpack_device__(self) -> tuple[int, int]:
        """DLPack's device type and device id."""

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    def __repr__(self) -> str:
        """Shows the type, the shape and the device."""

    @property
    def device(self) -> str:
        """Where the memory is, as torch spells it."""

    @property
    def dtype(self) -> DataType:
        """The type of the items."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""

class WorldConfig:
    """The processes that share one model, and this one's place among them."""

    def __init__(self, tensor_parallelism: int = 1, rank: int = 0, gpus_per_node: int = 8) -> None: ...

    def __eq__(self, other: object) -> bool:
        """Compares every field."""

    __hash__: typing.ClassVar[None]  # type: ignore[assignment]

    def __reduce__(self) -> tuple[typing.Any, ...]:
        """Serves pickle and copy."""

    def __repr__(self) -> str:
        """Shows every field."""

    def __setstate__(self, state: tuple[typing.Any, ...]) -> None:
        """Checks and restores a pickle."""

    @property
    def device(self) -> int:
        """The index of this rank's GPU on its host."""

    @property
    def gpus_per_node(self) -> int:
        """The number of GPUs in one host."""

    @gpus_per_node.setter
    def gpus_per_node(self, value: int) -> None: ...

    @property
    def is_tensor_parallel(self) -> bool:
        """Whether layers are split over several ranks."""

    @property
    def rank(self) -> int:
        """This process's number, from 0."""

    @rank.setter
    def rank(self, value: int) -> None: ...

    @property
    def size(self) -> int:
        """The number of ranks."""

    @property
    def tensor_parallelism(self) -> int:
        """The number of ranks that each layer is split over."""

    @tensor_parallelism.setter
    def tensor_parallelism(self, value: int) -> None: ...

def _build_info() -> dict[str, str]:
    """How this module was compiled."""

binding_type: str
