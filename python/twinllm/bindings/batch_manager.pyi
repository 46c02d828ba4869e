# Generated from the compiled module by `make stubs`. Do not edit.
"""Request state, the schedulers and the KV cache manager."""

import collections.abc
import datetime
import enum
import twinllm.bindings
import twinllm.bindings.executor
import twinllm.bindings.kernels
import twinllm.protocols
import typing

class BlockCopies:
    """The copies due before a step: `early` in order, then `late` in order."""

    def __init__(
        self,
        early: collections.abc.Sequence[BlockCopy] = [],
        late: collections.abc.Sequence[BlockCopy] = [],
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
    def early(self) -> list[BlockCopy]:
        """Transfers that may run beside the steps in flight, after the copies of those steps."""

    @early.setter
    def early(
        self,
        value: collections.abc.Sequence[BlockCopy],
    ) -> None: ...

    @property
    def late(self) -> list[BlockCopy]:
        """Copies that must follow the steps in flight."""

    @late.setter
    def late(
        self,
        value: collections.abc.Sequence[BlockCopy],
    ) -> None: ...

class BlockCopy:
    """An order to copy one whole block."""

    def __init__(
        self,
        kind: BlockCopyKind,
        source: int,
        destination: int,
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
    def destination(self) -> int:
        """The block to write."""

    @destination.setter
    def destination(self, value: int) -> None: ...

    @property
    def kind(self) -> BlockCopyKind:
        """The pools that it reads and writes."""

    @kind.setter
    def kind(self, value: BlockCopyKind) -> None: ...

    @property
    def source(self) -> int:
        """The block to read."""

    @source.setter
    def source(self, value: int) -> None: ...

class BlockCopyKind(enum.Enum):
    """The pools that a copy reads and writes."""

    DEVICE_TO_DEVICE = 0
    DEVICE_TO_HOST = 1
    HOST_TO_DEVICE = 2

class CachePull:
    """An order to fetch the last blocks of a ticket. With no blocks, the ticket is only handed
    back."""

    def __init__(
        self,
        request_id: int = 0,
        address: str = '',
        ticket: bytes = ...,
        source_blocks: twinllm.protocols.Integers = [],
        destination_blocks: twinllm.protocols.Integers = [],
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
    def address(self) -> str:
        """That of the sender's transceiver."""

    @address.setter
    def address(self, value: str) -> None: ...

    @property
    def destination_blocks(self) -> list[int]:
        """In the receiver's pool."""

    @destination_blocks.setter
    def destination_blocks(self, value: twinllm.protocols.Integers) -> None: ...

    @property
    def request_id(self) -> int:
        """The request that presented the ticket."""

    @request_id.setter
    def request_id(self, value: int) -> None: ...

    @property
    def source_blocks(self) -> list[int]:
        """In the sender's pool."""

    @source_blocks.setter
    def source_blocks(self, value: twinllm.protocols.Integers) -> None: ...

    @property
    def ticket(self) -> bytes:
        """For the sender's `claim`."""

    @ticket.setter
    def ticket(self, value: bytes) -> None: ...

class CacheTransceiver:
    """The state of one executor's transfers of KV blocks. A transport, such as
    twinllm.transfer's, moves the bytes. Only executors with the same `model_id` take each
    other's tickets, and without an `address` this one only receives."""

    def __init__(
        self,
        model_id: str,
        address: str | None = None,
        hold_time: datetime.timedelta | float = ...,
    ) -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    def cancel(self, ticket: bytes) -> bool:
        """Frees a ticket's blocks. False if they are not held, or are being pulled."""

    def check_context_transfer_status(
        self,
        at_least: int | None = None,
        timeout: datetime.timedelta | float | None = None,
    ) -> list[int]:
        """Waits until `at_least` more holds have ended, or all have, and returns the requests whose
        blocks are still held. None waits for all, and 0 only polls."""

    def check_gen_transfer_status(
        self,
        at_least: int | None = None,
        timeout: datetime.timedelta | float | None = None,
    ) -> list[int]:
        """The same for the pulls of requests that have been admitted."""

    def claim(self, ticket: bytes) -> tuple[list[int], int]:
        """Lets one receiver read a ticket's blocks for `hold_time`, and returns them with the
        number of tokens in them. Raises ValueError for a ticket that is not on offer."""

    def close(self) -> None:
        """Makes tickets void, and fails the pulls that have not begun. Waiting calls raise. The
        executor's shutdown does it too."""

    def finish_pull(self, request_id: int, error: str | None = None) -> None:
        """Says that a pull's blocks are written, or fails its request with `error`. Nothing may
        write to them afterwards."""

    @property
    def hold_time(self) -> datetime.timedelta:
        """How long blocks are held for a claim, and then again for the pull."""

    def is_held(self, ticket: bytes) -> bool:
        """Whether a ticket's blocks still hold its prompt."""

    def next_pulls(
        self,
        timeout: datetime.timedelta | float | None = None,
    ) -> list[CachePull]:
        """Takes the waiting pulls of one sender, once its earlier ones are finished. Returns [] on
        timeout."""

    def release(self, ticket: bytes) -> None:
        """Frees a ticket's blocks once its receiver has stopped reading them."""

class CapacityScheduler:
    """Keeps the waiting queue, and decides who holds KV blocks."""

    def __init__(
        self,
        kv_cache_manager: KVCacheManager,
        capacity_scheduler_policy: twinllm.bindings.executor.CapacitySchedulerPolicy = twinllm.bindings.executor.CapacitySchedulerPolicy.GUARANTEED_NO_EVICT,
    ) -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    def add_request(self, request: LlmRequest) -> None:
        """Queues a request. Raises ValueError if its prompt could never run."""

    def finish_request(
        self,
        request: LlmRequest,
        reason: twinllm.bindings.executor.FinishReason = twinllm.bindings.executor.FinishReason.CANCELLED,
    ) -> bool:
        """Ends a request, unless it has ended. Returns whether this call released it; with a step
        in flight, the commit of that step does."""

    @property
    def has_requests(self) -> bool:
        """Whether any request waits or runs."""

    @property
    def num_waiting(self) -> int:
        """The new and paused requests."""

    @property
    def running(self) -> list[LlmRequest]:
        """The requests that hold blocks, in the order in which they started."""

    def schedule(self) -> list[LlmRequest]:
        """Gives generating requests room for a token and admits waiting ones. Returns the requests
        that it paused."""

class KVCacheManager:
    """Gives requests their slots and KV blocks. It deals in block ids; the caller owns the
    memory. `bytes_per_block` turns the config's `host_cache_size` into blocks."""

    def __init__(
        self,
        num_blocks: int,
        tokens_per_block: int = 16,
        max_num_sequences: int = 256,
        max_seq_len: int = 2048,
        kv_cache_config: twinllm.bindings.executor.KvCacheConfig | None = None,
        kv_cache_type: twinllm.bindings.KVCacheType = twinllm.bindings.KVCacheType.PAGED,
        bytes_per_block: int = 0,
    ) -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    def add_sequence(self, request: LlmRequest) -> int:
        """Gives a request a slot and the blocks of its prompt, and returns how many tokens it
        reuses. Raises MemoryError if too few blocks are free."""

    def add_token(self, request: LlmRequest) -> None:
        """Makes room for the keys and values of one generated token, which the next step must
        write. Raises MemoryError if no block is free."""

    def get_cache_block_ids(self, request: LlmRequest) -> list[int]:
        """A running request's block table."""

    def get_kv_cache_event_manager(self) -> twinllm.bindings.executor.KVCacheEventManager | None:
        """None unless the config has an `event_buffer_max_size`."""

    def get_kv_cache_stats(self) -> twinllm.bindings.executor.KvCacheStats:
        """The state of the pool."""

    @property
    def max_num_blocks(self) -> int:
        """The blocks on the device."""

    @property
    def num_free_blocks(self) -> int:
        """Device blocks that no request holds, empty or cached."""

    @property
    def num_host_blocks(self) -> int:
        """The blocks on the host."""

    def remove_sequence(self, request: LlmRequest) -> None:
        """Frees a request's slot and blocks. What was written stays cached."""

    def snapshot(self) -> list[twinllm.bindings.executor.KVCacheStoredData]:
        """Every reusable block, parents first, to rebuild a mirror after lost events."""

    def store_context_blocks(self, request: LlmRequest) -> None:
        """Declares the prompt's keys and values written, so that others may reuse them."""

    def take_copies(self) -> BlockCopies:
        """The copies ordered since the last call. A scheduled batch brings its own."""

    @property
    def tokens_per_block(self) -> int:
        """The size of a block."""

class LlmRequest:
    """One sequence on its way through the schedulers. It ends at `end_id` or a stop word, after
    `min_tokens`, or at `max_new_tokens`. A higher `priority`, from 0 to 1, is admitted first.
    Only requests with one `cache_salt` share blocks. `skip_block_reuse` computes every prompt
    token. The samples of one prompt have the same `parent_request_id`."""

    def __init__(
        self,
        request_id: int,
        input_tokens: twinllm.protocols.Integers,
        max_new_tokens: int,
        end_id: int | None = None,
        stop_words: collections.abc.Sequence[twinllm.protocols.Integers] | None = None,
        min_tokens: int = 0,
        priority: float = 0.5,
        cache_salt: str | None = None,
        kv_cache_retention_config: twinllm.bindings.executor.KvCacheRetentionConfig | None = None,
        skip_block_reuse: bool = False,
        parent_request_id: int | None = None,
    ) -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    def __repr__(self) -> str:
        """Shows the id, the state and the numbers of tokens."""

    def add_new_token(self, token: int) -> None:
        """Appends a generated token, in a loop with no scheduler."""

    @property
    def context_remaining_length(self) -> int:
        """What is left to plan of the prompt and, after a pause, of the output so far."""

    @property
    def finish_reason(self) -> twinllm.bindings.executor.FinishReason:
        """Why it ended."""

    def get_generated_tokens(self) -> list[int]:
        """The output so far."""

    def get_tokens(self) -> list[int]:
        """The prompt and the output so far."""

    @property
    def is_finished(self) -> bool:
        """Whether its output is complete."""

    @property
    def max_new_tokens(self) -> int:
        """Lowered, when the request is added, to what the context and the pool allow."""

    @property
    def missed_blocks(self) -> int:
        """The other blocks of the prompt."""

    @property
    def num_pauses(self) -> int:
        """How often it gave up its blocks."""

    @property
    def num_tokens(self) -> int:
        """The prompt and the output so far."""

    @property
    def position(self) -> int:
        """The tokens whose keys and values are written, or will be by a step in flight."""

    @property
    def prepopulated_prompt_len(self) -> int:
        """The prompt tokens found in the cache when the request first started."""

    @property
    def priority(self) -> float:
        """From 0 to 1."""

    @property
    def prompt_len(self) -> int:
        """The tokens of the prompt."""

    @property
    def request_id(self) -> int:
        """The caller's name for the request."""

    @property
    def reused_blocks(self) -> int:
        """The blocks of those tokens, whole or in part."""

    @property
    def seq_slot(self) -> int | None:
        """Its slot, or None while it holds no blocks."""

    @property
    def state(self) -> LlmRequestState:
        """How far the request has come."""

class LlmRequestState(enum.Enum):
    """How far a request has come."""

    CONTEXT_INIT = 0
    GENERATION_IN_PROGRESS = 1
    GENERATION_TO_COMPLETE = 2
    GENERATION_COMPLETE = 3

class MicroBatchScheduler:
    """Shares each step's tokens among a CapacityScheduler's running requests."""

    def __init__(
        self,
        capacity_scheduler: CapacityScheduler,
        max_num_tokens: int,
        context_chunking_policy: twinllm.bindings.executor.ContextChunkingPolicy = twinllm.bindings.executor.ContextChunkingPolicy.FIRST_COME_FIRST_SERVED,
    ) -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    def commit(
        self,
        tokens: twinllm.protocols.Integers,
    ) -> list[LlmRequest]:
        """Ends the oldest step in flight, with a token for each of its sequences that samples.
        Returns the requests that are now complete and released."""

    @property
    def num_steps_in_flight(self) -> int:
        """The steps that are planned and not committed."""

    def schedule(self) -> ScheduledBatch | None:
        """Plans a step, which the caller must run. None if nothing can run before a commit or a new
        request."""

class RuntimeBuffers:
    """Turns the batches of a hand-written loop into a model's inputs, on the pool's device and
    the stream that is current now. The next `prepare` overwrites them."""

    def __init__(
        self,
        model_config: twinllm.bindings.ModelConfig,
        kv_pool: twinllm.protocols.SupportsDLPack,
        cache: KVCacheManager,
        max_num_tokens: int,
    ) -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    @property
    def attention(self) -> twinllm.bindings.kernels.AttentionPlan:
        """The plan for the attention kernels."""

    def copy_blocks(self) -> None:
        """For a loop with no scheduler: takes the cache's copy orders and carries them out."""

    @property
    def input_ids(self) -> twinllm.bindings.Tensor:
        """int32: the new tokens of each sequence, one after another."""

    @property
    def logit_rows(self) -> twinllm.bindings.Tensor:
        """int32: the last token of each sequence that samples."""

    @property
    def positions(self) -> twinllm.bindings.Tensor:
        """int32: each token's position in its sequence."""

    def prepare(self, batch: ScheduledBatch) -> None:
        """Carries out the batch's block copies and writes its inputs. Prepare each batch once, in
        the order of planning."""

class ScheduledBatch:
    """The plan of one step."""

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    @property
    def copies(self) -> BlockCopies:
        """The block copies due before the step."""

    @property
    def num_generation_requests(self) -> int:
        """How many of the sequences are generating."""

    @property
    def num_samples(self) -> int:
        """How many sequences sample."""

    @property
    def num_tokens(self) -> int:
        """The tokens of all sequences."""

    @property
    def sequences(self) -> list[ScheduledSequence]:
        """Generating requests first, then chunks of prompts."""

class ScheduledSequence:
    """One request's share of a step."""

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    @property
    def input_tokens(self) -> list[int]:
        """Those tokens. Empty while its token is the sample of a step in flight."""

    @property
    def kept(self) -> bool:
        """Whether the commit appended its token: not if the request had already ended."""

    @property
    def num_tokens(self) -> int:
        """How many tokens it computes."""

    @property
    def position(self) -> int:
        """The position of its first token."""

    @property
    def request(self) -> LlmRequest:
        """The request."""

    @property
    def samples(self) -> bool:
        """Whether the step samples a token from its last position."""

    @property
    def starts(self) -> bool:
        """Whether it is the request's first step in its slot, new or after a pause."""
