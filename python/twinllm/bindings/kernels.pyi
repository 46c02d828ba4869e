# Generated from the compiled module by `make stubs`. Do not edit.
"""Fused operations that run on their tensors' device and current stream."""

import collections.abc
import twinllm.bindings
import twinllm.bindings.executor
import twinllm.protocols
import typing

class AttentionPlan:
    """Who attends to what in one step, for every layer. Sequence i has query_lens[i] new
    tokens, the last of its kv_lens[i] positions, which lie in the blocks block_tables[i] of a
    cache like kv_cache. An executor's steps bring their own."""

    def __init__(
        self,
        kv_cache: twinllm.protocols.SupportsDLPack,
        num_heads: int,
        query_lens: twinllm.protocols.Integers,
        kv_lens: twinllm.protocols.Integers,
        block_tables: collections.abc.Sequence[twinllm.protocols.Integers],
        padded_tokens: int | None = None,
        padded_sequences: int | None = None,
    ) -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    @property
    def decode_only(self) -> bool:
        """Whether every sequence has one new token and no prefix is attended to jointly."""

    @property
    def num_sequences(self) -> int:
        """The sequences, padding included."""

    @property
    def num_tokens(self) -> int:
        """The rows of qkv, padding included."""

class LinearTiling:
    """How linear divides a product among threads."""

    def __init__(
        self,
        weight_rows: int = 0,
        tokens: int = 0,
        splits: int = 0,
        stages: int = 0,
        row_peers: int = 1,
        token_peers: int = 1,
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
    def row_peers(self) -> int:
        """Tiles that load their rows of x together."""

    @row_peers.setter
    def row_peers(self, value: int) -> None: ...

    @property
    def splits(self) -> int:
        """Parts that each sum is split into."""

    @splits.setter
    def splits(self, value: int) -> None: ...

    @property
    def stages(self) -> int:
        """Loads in flight for each part."""

    @stages.setter
    def stages(self, value: int) -> None: ...

    @property
    def token_peers(self) -> int:
        """Tiles that load their rows of the weight together."""

    @token_peers.setter
    def token_peers(self, value: int) -> None: ...

    @property
    def tokens(self) -> int:
        """Rows of x in a tile."""

    @tokens.setter
    def tokens(self, value: int) -> None: ...

    @property
    def weight_rows(self) -> int:
        """Rows of the weight in a tile."""

    @weight_rows.setter
    def weight_rows(self, value: int) -> None: ...

class SamplingPlan:
    """How each row of a batch of logits becomes a token. An executor's step has one. To make
    one, give logits of the right shape and device, and a config for each row; a row whose
    config is None reports on its entry of scored_tokens, or is passed over if there are none.
    The results are views on the device, which hold -1 or NaN until sample writes them."""

    def __init__(
        self,
        logits: twinllm.protocols.SupportsDLPack,
        configs: collections.abc.Sequence[twinllm.bindings.executor.SamplingConfig | None],
        prompts: collections.abc.Sequence[twinllm.protocols.Integers] = [],
        outputs: collections.abc.Sequence[twinllm.protocols.Integers] = [],
        end_ids: twinllm.protocols.Integers = [],
        sample_indices: twinllm.protocols.Integers = [],
        scored_tokens: twinllm.protocols.Integers = [],
        logprobs: int | None = None,
    ) -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    @property
    def logprobs(self) -> twinllm.bindings.Tensor:
        """float32 [rows]: the token's logprob under the raw logits."""

    @property
    def ranks(self) -> twinllm.bindings.Tensor:
        """int32 [rows]: the token's rank among the raw logits, from 1."""

    @property
    def tokens(self) -> twinllm.bindings.Tensor:
        """int32 [rows]: each row's token."""

    @property
    def top_logprobs(self) -> twinllm.bindings.Tensor:
        """float32 [rows, logprobs]: the logprobs of top_tokens."""

    @property
    def top_tokens(self) -> twinllm.bindings.Tensor:
        """int32 [rows, logprobs]: the likeliest tokens, in order."""

def _instruction_sets() -> list[str]:
    """The vector instruction sets that kernels can use on this CPU. The last is the default."""

def _use_instruction_set(name: str) -> None:
    """Makes CPU kernels use one of _instruction_sets(), in the whole process."""

def attention(
    out: twinllm.protocols.SupportsDLPack,
    qkv: twinllm.protocols.SupportsDLPack,
    kv_cache: twinllm.protocols.SupportsDLPack,
    plan: AttentionPlan,
    scale: float,
    cos_sin: twinllm.protocols.SupportsDLPack | None = None,
    q_norm: twinllm.protocols.SupportsDLPack | None = None,
    k_norm: twinllm.protocols.SupportsDLPack | None = None,
    norm_eps: float = 0.0,
    window: int = 0,
    prefetch: bool = False,
) -> None:
    """rope_kv_write, then each new token attends to the last `window` positions up to its own,
    or to all if that is 0. qkv and the padding rows of out are left unspecified. prefetch
    promises that no queued work writes this layer's cached positions, so that a GPU may read
    them early."""

def embedding(
    out: twinllm.protocols.SupportsDLPack,
    table: twinllm.protocols.SupportsDLPack,
    ids: twinllm.protocols.SupportsDLPack,
) -> None:
    """out[i] = table[ids[i]], for int32 ids. An id outside the table gives zeros."""

def experts(
    out: twinllm.protocols.SupportsDLPack,
    x: twinllm.protocols.SupportsDLPack,
    logits: twinllm.protocols.SupportsDLPack,
    gate_up: twinllm.protocols.SupportsDLPack,
    down: twinllm.protocols.SupportsDLPack,
    workspace: twinllm.protocols.SupportsDLPack,
    top_k: int,
    renormalize: bool = True,
    norm_eps: float | None = None,
    accumulate: bool = False,
    shares: twinllm.protocols.SupportsDLPack | None = None,
    counts: twinllm.protocols.SupportsDLPack | None = None,
    plan: AttentionPlan | None = None,
) -> None:
    """Sends each row of x through the top_k gated experts with its highest logits, and sums
    their results with the softmax of the logits as weights, scaled to a sum of 1 if
    renormalize. gate_up is [slots, 2 * width, hidden] and down is [slots, hidden, width]; out
    may be x. norm_eps and accumulate are as in linear. Row e of the int32 shares is (slot,
    first, last, replicas): the tokens of expert e are dealt to its replicas, and those from
    first up to last are computed here, in slot. The int64 counts grow by each expert's computed
    tokens. The padding of plan goes to no expert."""

def experts_workspace_bytes(
    down: twinllm.protocols.SupportsDLPack,
    tokens: int,
    top_k: int,
) -> int:
    """The size of the uint8 workspace that experts needs. Its content does not matter."""

def gated_silu(
    out: twinllm.protocols.SupportsDLPack,
    gate_up: twinllm.protocols.SupportsDLPack,
) -> None:
    """out = silu(gate) * up, where a row of gate_up is its gate followed by its up."""

def linear(
    out: twinllm.protocols.SupportsDLPack,
    x: twinllm.protocols.SupportsDLPack,
    weight: twinllm.protocols.SupportsDLPack,
    bias: twinllm.protocols.SupportsDLPack | None = None,
    norm_eps: float | None = None,
    gated: bool = False,
    accumulate: bool = False,
    prefetch: bool = False,
    tiling: LinearTiling | None = None,
) -> None:
    """out = x @ weight.T + bias, summed in float32. norm_eps first divides each row of x by its
    root mean square; gated takes the product as a gate and an up and gives silu(gate) * up;
    accumulate adds to out. prefetch promises that no queued work writes weight or bias, so that
    a GPU may read them early. tiling is one of linear_tilings, or None for the default."""

def linear_is_faster(
    weight: twinllm.protocols.SupportsDLPack,
    rows: int,
    gated: bool = False,
    normed: bool = False,
) -> bool:
    """Whether linear is expected to beat torch's product on contiguous tensors or, with normed,
    its norm a separate one."""

def linear_tilings(
    weight: twinllm.protocols.SupportsDLPack,
    rows: int,
    gated: bool = False,
    normed: bool = False,
) -> list[LinearTiling]:
    """The tilings worth trying for linear on contiguous tensors, the default first. Empty if
    there is no choice."""

def rms_norm(
    out: twinllm.protocols.SupportsDLPack,
    x: twinllm.protocols.SupportsDLPack,
    weight: twinllm.protocols.SupportsDLPack | None,
    eps: float,
    rows: twinllm.protocols.SupportsDLPack | None = None,
) -> None:
    """Divides each row of x by its root mean square and multiplies it by weight, if given. With
    int32 rows, out[i] comes from x[rows[i]], and an index outside x gives zeros."""

def rope_kv_write(
    qkv: twinllm.protocols.SupportsDLPack,
    kv_cache: twinllm.protocols.SupportsDLPack,
    plan: AttentionPlan,
    cos_sin: twinllm.protocols.SupportsDLPack | None = None,
    q_norm: twinllm.protocols.SupportsDLPack | None = None,
    k_norm: twinllm.protocols.SupportsDLPack | None = None,
    norm_eps: float = 0.0,
) -> None:
    """Normalizes and rotates each query and key head of qkv, leaves the queries there, and
    writes keys and values to kv_cache, [blocks, 2, kv_heads, block_size, head_size]. A row of
    the float32 cos_sin holds a position's cosines, then its sines."""

def sample(
    logits: twinllm.protocols.SupportsDLPack,
    plan: SamplingPlan,
) -> None:
    """Carries out the plan on logits, [rows, vocabulary], which stay unchanged."""
