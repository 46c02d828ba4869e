# Generated from the compiled module by `make stubs`. Do not edit.
"""Descriptions of small models for tests and benchmarks."""

import enum
import twinllm.bindings
import typing

class Architecture(enum.Enum):
    """The families of decoder that twinllm defines."""

    LLAMA = 0
    MISTRAL = 1
    QWEN2 = 2
    QWEN3 = 3

class ModelSpec:
    """A decoder with seeded random weights; tiny by default. Each use_ method returns a changed
    copy, so calls chain."""

    def __init__(
        self,
        architecture: Architecture = Architecture.LLAMA,
        data_type: twinllm.bindings.DataType = twinllm.bindings.DataType.FLOAT,
        num_layers: int = 2,
        hidden_size: int = 64,
        intermediate_size: int = 96,
        num_heads: int = 4,
        num_kv_heads: int = 2,
        head_size: int = 16,
        vocab_size: int = 320,
        max_seq_len: int = 256,
        sliding_window: int = 0,
        num_experts: int = 0,
        experts_per_token: int = 1,
        tied_embeddings: bool = False,
        kv_cache_type: twinllm.bindings.KVCacheType = twinllm.bindings.KVCacheType.PAGED,
        tensor_parallelism: int = 1,
        seed: int = 0,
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
    def architecture(self) -> Architecture:
        """The family of the decoder."""

    @architecture.setter
    def architecture(self, value: Architecture) -> None: ...

    @property
    def data_type(self) -> twinllm.bindings.DataType:
        """The type of the weights."""

    @data_type.setter
    def data_type(self, value: twinllm.bindings.DataType) -> None: ...

    @property
    def experts_per_token(self) -> int:
        """The experts that a token uses."""

    @experts_per_token.setter
    def experts_per_token(self, value: int) -> None: ...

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
    def intermediate_size(self) -> int:
        """The width of the gated layer."""

    @intermediate_size.setter
    def intermediate_size(self, value: int) -> None: ...

    @property
    def kv_cache_type(self) -> twinllm.bindings.KVCacheType:
        """How keys and values are kept."""

    @kv_cache_type.setter
    def kv_cache_type(self, value: twinllm.bindings.KVCacheType) -> None: ...

    @property
    def max_seq_len(self) -> int:
        """The number of positions."""

    @max_seq_len.setter
    def max_seq_len(self, value: int) -> None: ...

    @property
    def model_config(self) -> twinllm.bindings.ModelConfig:
        """What the runtime of one rank needs."""

    @property
    def name(self) -> str:
        """Fit for a folder. Only equal specs have the same one."""

    @property
    def num_experts(self) -> int:
        """Experts in each layer, each intermediate_size wide; 0 for a dense model."""

    @num_experts.setter
    def num_experts(self, value: int) -> None: ...

    @property
    def num_heads(self) -> int:
        """Query heads, over all ranks."""

    @num_heads.setter
    def num_heads(self, value: int) -> None: ...

    @property
    def num_kv_heads(self) -> int:
        """Key and value heads, over all ranks."""

    @num_kv_heads.setter
    def num_kv_heads(self, value: int) -> None: ...

    @property
    def num_layers(self) -> int:
        """The number of decoder layers."""

    @num_layers.setter
    def num_layers(self, value: int) -> None: ...

    @property
    def seed(self) -> int:
        """The seed of the weights."""

    @seed.setter
    def seed(self, value: int) -> None: ...

    @property
    def sliding_window(self) -> int:
        """The positions that a token sees; 0 for all."""

    @sliding_window.setter
    def sliding_window(self, value: int) -> None: ...

    @property
    def tensor_parallelism(self) -> int:
        """The number of ranks that each layer is split over."""

    @tensor_parallelism.setter
    def tensor_parallelism(self, value: int) -> None: ...

    @property
    def tied_embeddings(self) -> bool:
        """Whether the embedding table is also the output layer."""

    @tied_embeddings.setter
    def tied_embeddings(self, value: bool) -> None: ...

    def use_architecture(
        self,
        architecture: Architecture,
    ) -> ModelSpec:
        """A copy of another family."""

    def use_data_type(
        self,
        data_type: twinllm.bindings.DataType,
    ) -> ModelSpec:
        """A copy in another type."""

    def use_experts(
        self,
        num_experts: int,
        experts_per_token: int,
    ) -> ModelSpec:
        """A Mixtral from a Mistral, or a Qwen3-MoE from a Qwen3."""

    def use_heads(
        self,
        num_heads: int,
        num_kv_heads: int,
        head_size: int,
    ) -> ModelSpec:
        """A copy with other heads."""

    def use_kv_cache_type(
        self,
        kv_cache_type: twinllm.bindings.KVCacheType,
    ) -> ModelSpec:
        """A copy with another kind of cache."""

    def use_max_seq_len(self, max_seq_len: int) -> ModelSpec:
        """A copy with another number of positions."""

    def use_seed(self, seed: int) -> ModelSpec:
        """A copy with other weights."""

    def use_sizes(
        self,
        num_layers: int,
        hidden_size: int,
        intermediate_size: int,
    ) -> ModelSpec:
        """A copy of another depth and width."""

    def use_sliding_window(self, sliding_window: int) -> ModelSpec:
        """A copy with a sliding window."""

    def use_tensor_parallelism(self, tensor_parallelism: int) -> ModelSpec:
        """A copy that is split over several ranks."""

    def use_tied_embeddings(self, tied: bool = True) -> ModelSpec:
        """A copy whose embedding table is also its output layer."""

    def use_vocab_size(self, vocab_size: int) -> ModelSpec:
        """A copy with another vocabulary."""

    @property
    def vocab_size(self) -> int:
        """The number of token ids."""

    @vocab_size.setter
    def vocab_size(self, value: int) -> None: ...
