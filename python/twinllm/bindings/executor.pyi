# Generated from the compiled module by `make stubs`. Do not edit.
"""The step loop, with its configs, requests, responses and statistics."""

import collections.abc
import datetime
import enum
import twinllm.bindings
import twinllm.bindings.batch_manager
import twinllm.bindings.kernels
import twinllm.protocols
import typing

class CapacitySchedulerPolicy(enum.Enum):
    """Which requests get KV blocks."""

    MAX_UTILIZATION = 0
    GUARANTEED_NO_EVICT = 1
    STATIC_BATCH = 2

class ContextChunkingPolicy(enum.Enum):
    """How prompts share a step's tokens."""

    FIRST_COME_FIRST_SERVED = 0
    EQUAL_PROGRESS = 1

class ContextPhaseParams:
    """What a CONTEXT_ONLY request ends with, and a GENERATION_ONLY request starts from. Whoever
    has it can read the prompt and its keys and values."""

    def __init__(
        self,
        first_gen_tokens: twinllm.protocols.Integers = [],
        first_log_probs: collections.abc.Sequence[TokenLogProbs] = [],
        ticket: bytes = ...,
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

    def cache_salt(self) -> str:
        """The salt that the prompt was cached under, or ''."""

    @property
    def first_gen_tokens(self) -> list[int]:
        """The first token of each sample."""

    @first_gen_tokens.setter
    def first_gen_tokens(self, value: twinllm.protocols.Integers) -> None: ...

    @property
    def first_log_probs(self) -> list[TokenLogProbs]:
        """Their logprobs, if asked for."""

    @first_log_probs.setter
    def first_log_probs(
        self,
        value: collections.abc.Sequence[TokenLogProbs],
    ) -> None: ...

    @staticmethod
    def from_bytes(data: bytes) -> ContextPhaseParams:
        """Reads what `to_bytes` wrote, and raises ValueError for anything else."""

    def prompt_token_ids(self) -> list[int]:
        """The prompt that the ticket is for."""

    @property
    def ticket(self) -> bytes:
        """Says where the blocks are held. It can be used once."""

    @ticket.setter
    def ticket(self, value: bytes) -> None: ...

    def to_bytes(self) -> bytes:
        """Versioned bytes with a checksum, to send to another process."""

class Executor:
    """Serves requests over a KV pool [blocks, layers, 2, kv_heads, block_size, head_size], on
    the stream that is current now. One thread runs the model through `next_step`; any thread
    may call the rest."""

    def __init__(
        self,
        model_config: twinllm.bindings.ModelConfig,
        executor_config: ExecutorConfig,
        kv_pool: twinllm.protocols.SupportsDLPack,
        cache_transceiver: twinllm.bindings.batch_manager.CacheTransceiver | None = None,
    ) -> None: ...

    def __enter__(self) -> Executor:
        """Returns this object."""

    def __exit__(self, exc_type: object, exc_value: object, traceback: object) -> None:
        """Closes this object."""

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    def _add_graph(
        self,
        bucket: StepBucket,
        graph_exec: int,
        logits: twinllm.protocols.SupportsDLPack,
    ) -> None:
        """Takes a cudaGraphExec_t and notes where it leaves its logits. The graph and its memory
        must live until the executor has stopped."""

    def _capture_step(
        self,
        bucket: StepBucket,
        cuda_stream: int,
    ) -> Step:
        """Queues the upload of a step that is all padding, and returns it. Call it inside the
        capture, or outside for a warm-up."""

    def _graph_buckets(self) -> list[StepBucket]:
        """The sizes worth a CUDA graph, largest first."""

    def _launch_graph(self, step: Step) -> twinllm.bindings.Tensor | None:
        """Takes the place of the model for a step that has a graph. Returns the logits if they are
        still to be sampled, in memory that the next graph overwrites."""

    def _max_logit_rows(self) -> int:
        """The most rows of logits in a step. Scoring a prompt takes one for each token."""

    def await_responses(
        self,
        ids: twinllm.protocols.Integers | int | None = None,
        timeout: datetime.timedelta | float | None = None,
    ) -> list[Response]:
        """Waits until any of the requests has a response, and takes all that they have. Returns []
        on timeout. `ids=None` stands for every request."""

    def can_enqueue_requests(self) -> bool:
        """False after a shutdown or a failure, and in a forked child."""

    def cancel_request(
        self,
        request_id: int,
        sample: int | None = None,
        discard: bool = False,
    ) -> None:
        """Ends a request, or one of its samples. Its final response follows, unless `discard` is
        set. Does nothing for a request that has ended."""

    def enqueue_request(self, request: Request) -> int:
        """Checks and queues a request, and returns its id."""

    def enqueue_requests(
        self,
        requests: collections.abc.Sequence[Request],
    ) -> list[int]:
        """Queues all of the requests together, or raises ValueError with the index of a bad one and
        queues none."""

    def fail(self, message: str) -> None:
        """Shuts down, and gives `message` as the cause to waiting and later calls."""

    def finish_step(self, step: Step) -> None:
        """Says that the step's work, kernels.sample included, is on the executor's stream."""

    def get_cache_transceiver(self) -> twinllm.bindings.batch_manager.CacheTransceiver | None:
        """The one that the constructor was given."""

    def get_current_stats(self) -> IterationStats:
        """The last step's statistics, with the occupancy as it is now."""

    def get_kv_cache_event_manager(self) -> KVCacheEventManager | None:
        """The cache's events, or None if event_buffer_max_size is 0."""

    def get_latest_iteration_stats(self) -> list[IterationStats]:
        """Takes the statistics of the steps since the last call."""

    def get_num_responses_ready(self, request_id: int | None = None) -> int:
        """The unread responses. A request has at most one: later ones are merged into it."""

    def next_step(
        self,
        timeout: datetime.timedelta | float | None = None,
    ) -> Step | None:
        """Runs the loop on this thread, without the GIL, until a step needs the model. Returns None
        once the executor has stopped, or has no work after `timeout`."""

    def replay_step(
        self,
        description: twinllm.protocols.Integers,
    ) -> Step:
        """Takes the place of next_step on every rank but 0, given that rank's `step.description`.
        The input ids are zeros, and nothing is to be sampled."""

    def shutdown(self) -> None:
        """Drops all requests and frees the memory. Waiting and later calls raise."""

class ExecutorConfig:
    """The limits and policies of an executor."""

    def __init__(
        self,
        max_batch_size: int = 256,
        max_num_tokens: int = 8192,
        scheduler_config: SchedulerConfig = ...,
        kv_cache_config: KvCacheConfig = ...,
        overlap_depth: int | None = None,
        pad_steps: bool = False,
        iter_stats_max_iterations: int = 1000,
        world_config: twinllm.bindings.WorldConfig = ...,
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
    def iter_stats_max_iterations(self) -> int:
        """The statistics of this many steps are kept between two reads."""

    @iter_stats_max_iterations.setter
    def iter_stats_max_iterations(self, value: int) -> None: ...

    @property
    def kv_cache_config(self) -> KvCacheConfig:
        """Reuse, offload and events."""

    @kv_cache_config.setter
    def kv_cache_config(self, value: KvCacheConfig) -> None: ...

    @property
    def max_batch_size(self) -> int:
        """The most sequences that run at once."""

    @max_batch_size.setter
    def max_batch_size(self, value: int) -> None: ...

    @property
    def max_num_tokens(self) -> int:
        """The most tokens in one step."""

    @max_num_tokens.setter
    def max_num_tokens(self, value: int) -> None: ...

    @property
    def overlap_depth(self) -> int | None:
        """The most steps in flight, 1 or 2. None means 2 on a GPU and 1 on a CPU."""

    @overlap_depth.setter
    def overlap_depth(self, value: int | None) -> None: ...

    @property
    def pad_steps(self) -> bool:
        """Pads steps to a few sizes, for a model that is compiled for fixed shapes."""

    @pad_steps.setter
    def pad_steps(self, value: bool) -> None: ...

    @property
    def scheduler_config(self) -> SchedulerConfig:
        """Who runs, and who gets the tokens."""

    @scheduler_config.setter
    def scheduler_config(self, value: SchedulerConfig) -> None: ...

    @property
    def world_config(self) -> twinllm.bindings.WorldConfig:
        """With several ranks, rank 0 schedules and describes each step, and the others replay
        it."""

    @world_config.setter
    def world_config(self, value: twinllm.bindings.WorldConfig) -> None: ...

class FinishReason(enum.Enum):
    """Why a sample ended."""

    NOT_FINISHED = 0
    END_ID = 1
    STOP_WORDS = 2
    LENGTH = 3
    TIMED_OUT = 4
    CANCELLED = 5

class IterationStats:
    """One step, and the occupancy after it. Each sample counts as a request."""

    def __init__(
        self,
        iter: int = 0,
        iter_latency_ms: float = 0.0,
        num_active_requests: int = 0,
        num_queued_requests: int = 0,
        num_context_requests: int = 0,
        num_gen_requests: int = 0,
        num_paused_requests: int = 0,
        num_completed_requests: int = 0,
        num_ctx_tokens: int = 0,
        used_graph: bool = False,
        kv_cache_stats: KvCacheStats = ...,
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
    def iter(self) -> int:
        """The step's number, from 0."""

    @iter.setter
    def iter(self, value: int) -> None: ...

    @property
    def iter_latency_ms(self) -> float:
        """To its commit, from its planning or the commit before, whichever is later."""

    @iter_latency_ms.setter
    def iter_latency_ms(self, value: float) -> None: ...

    @property
    def kv_cache_stats(self) -> KvCacheStats:
        """The state of the cache."""

    @kv_cache_stats.setter
    def kv_cache_stats(self, value: KvCacheStats) -> None: ...

    @property
    def num_active_requests(self) -> int:
        """Requests that hold a slot."""

    @num_active_requests.setter
    def num_active_requests(self, value: int) -> None: ...

    @property
    def num_completed_requests(self) -> int:
        """Released by its commit."""

    @num_completed_requests.setter
    def num_completed_requests(self, value: int) -> None: ...

    @property
    def num_context_requests(self) -> int:
        """Prompts in the step."""

    @num_context_requests.setter
    def num_context_requests(self, value: int) -> None: ...

    @property
    def num_ctx_tokens(self) -> int:
        """Prompt tokens that it computed."""

    @num_ctx_tokens.setter
    def num_ctx_tokens(self, value: int) -> None: ...

    @property
    def num_gen_requests(self) -> int:
        """Generating requests in the step."""

    @num_gen_requests.setter
    def num_gen_requests(self, value: int) -> None: ...

    @property
    def num_paused_requests(self) -> int:
        """Paused to make room for it."""

    @num_paused_requests.setter
    def num_paused_requests(self, value: int) -> None: ...

    @property
    def num_queued_requests(self) -> int:
        """Requests that wait for one."""

    @num_queued_requests.setter
    def num_queued_requests(self, value: int) -> None: ...

    @property
    def used_graph(self) -> bool:
        """The model ran as a CUDA graph."""

    @used_graph.setter
    def used_graph(self, value: bool) -> None: ...

class KVCacheCreatedData:
    """The first event of a cache."""

    def __init__(self, num_blocks_per_cache_level: twinllm.protocols.Integers = []) -> None: ...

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
    def num_blocks_per_cache_level(self) -> list[int]:
        """The blocks of the device, then those of the host."""

    @num_blocks_per_cache_level.setter
    def num_blocks_per_cache_level(self, value: twinllm.protocols.Integers) -> None: ...

class KVCacheEvent:
    """A change of what the KV cache holds."""

    def __init__(
        self,
        event_id: int = 0,
        data: KVCacheCreatedData | KVCacheStoredData | KVCacheRemovedData | KVCacheUpdatedData = ...,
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
    def data(
        self,
    ) -> KVCacheCreatedData | KVCacheStoredData | KVCacheRemovedData | KVCacheUpdatedData:
        """What happened."""

    @data.setter
    def data(
        self,
        value: KVCacheCreatedData | KVCacheStoredData | KVCacheRemovedData | KVCacheUpdatedData,
    ) -> None: ...

    @property
    def event_id(self) -> int:
        """Counts from 0. A gap means that events were dropped."""

    @event_id.setter
    def event_id(self, value: int) -> None: ...

class KVCacheEventDiffInt:
    """A change of a number."""

    def __init__(self, old_value: int = 0, new_value: int = 0) -> None: ...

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
    def new_value(self) -> int:
        """After the change."""

    @new_value.setter
    def new_value(self, value: int) -> None: ...

    @property
    def old_value(self) -> int:
        """Before the change."""

    @old_value.setter
    def old_value(self, value: int) -> None: ...

class KVCacheEventManager:
    """A bounded queue of a cache's events."""

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    def get_latest_events(
        self,
        timeout: datetime.timedelta | float | None = None,
    ) -> list[KVCacheEvent]:
        """Takes all events, oldest first. Waits up to `timeout` for the first, or without a limit
        if it is None, but not once the cache is gone."""

class KVCacheRemovedData:
    """Blocks left the cache."""

    def __init__(self, block_hashes: twinllm.protocols.Integers = []) -> None: ...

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
    def block_hashes(self) -> list[int]:
        """Children come before parents."""

    @block_hashes.setter
    def block_hashes(self, value: twinllm.protocols.Integers) -> None: ...

class KVCacheStoredBlockData:
    """A block that can be reused."""

    def __init__(
        self,
        block_hash: int = 0,
        tokens: twinllm.protocols.Integers = [],
        cache_level: int = 0,
        priority: int = 0,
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
    def block_hash(self) -> int:
        """Names the block in later events. It covers the salt and all tokens up to its last."""

    @block_hash.setter
    def block_hash(self, value: int) -> None: ...

    @property
    def cache_level(self) -> int:
        """0 on the device, 1 on the host."""

    @cache_level.setter
    def cache_level(self, value: int) -> None: ...

    @property
    def priority(self) -> int:
        """Its retention priority."""

    @priority.setter
    def priority(self, value: int) -> None: ...

    @property
    def tokens(self) -> list[int]:
        """The block's own tokens."""

    @tokens.setter
    def tokens(self, value: twinllm.protocols.Integers) -> None: ...

class KVCacheStoredData:
    """A chain of blocks became reusable."""

    def __init__(
        self,
        parent_hash: int | None = None,
        blocks: collections.abc.Sequence[KVCacheStoredBlockData] = [],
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
    def blocks(self) -> list[KVCacheStoredBlockData]:
        """Each is the parent of the next."""

    @blocks.setter
    def blocks(
        self,
        value: collections.abc.Sequence[KVCacheStoredBlockData],
    ) -> None: ...

    @property
    def parent_hash(self) -> int | None:
        """The block before the first, or None at the start of a sequence."""

    @parent_hash.setter
    def parent_hash(self, value: int | None) -> None: ...

class KVCacheUpdatedData:
    """A block's level or priority changed."""

    def __init__(
        self,
        block_hash: int = 0,
        cache_level: KVCacheEventDiffInt | None = None,
        priority: KVCacheEventDiffInt | None = None,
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
    def block_hash(self) -> int:
        """The block."""

    @block_hash.setter
    def block_hash(self, value: int) -> None: ...

    @property
    def cache_level(self) -> KVCacheEventDiffInt | None:
        """None if it did not move."""

    @cache_level.setter
    def cache_level(self, value: KVCacheEventDiffInt | None) -> None: ...

    @property
    def priority(self) -> KVCacheEventDiffInt | None:
        """None if it kept its priority."""

    @priority.setter
    def priority(self, value: KVCacheEventDiffInt | None) -> None: ...

class KvCacheConfig:
    """How the KV cache reuses and keeps blocks."""

    def __init__(
        self,
        enable_block_reuse: bool = True,
        max_tokens: int | None = None,
        host_cache_size: int = 0,
        secondary_offload_min_priority: int = 30,
        event_buffer_max_size: int = 0,
        enable_partial_reuse: bool = True,
        copy_on_partial_reuse: bool = True,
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
    def copy_on_partial_reuse(self) -> bool:
        """Copies a partly matching block that cannot be taken over."""

    @copy_on_partial_reuse.setter
    def copy_on_partial_reuse(self, value: bool) -> None: ...

    @property
    def enable_block_reuse(self) -> bool:
        """Lets a request reuse the blocks of others, in a paged cache."""

    @enable_block_reuse.setter
    def enable_block_reuse(self, value: bool) -> None: ...

    @property
    def enable_partial_reuse(self) -> bool:
        """Reuses the matching start of a block too."""

    @enable_partial_reuse.setter
    def enable_partial_reuse(self, value: bool) -> None: ...

    @property
    def event_buffer_max_size(self) -> int:
        """The most events kept between two reads. 0 turns events off."""

    @event_buffer_max_size.setter
    def event_buffer_max_size(self, value: int) -> None: ...

    @property
    def host_cache_size(self) -> int:
        """Bytes of host memory for evicted blocks."""

    @host_cache_size.setter
    def host_cache_size(self, value: int) -> None: ...

    @property
    def max_tokens(self) -> int | None:
        """Uses no more of the pool than these tokens need."""

    @max_tokens.setter
    def max_tokens(self, value: int | None) -> None: ...

    @property
    def secondary_offload_min_priority(self) -> int:
        """An evicted block of lower priority is dropped and not moved to the host."""

    @secondary_offload_min_priority.setter
    def secondary_offload_min_priority(self, value: int) -> None: ...

class KvCacheRetentionConfig:
    """How hard the cache holds on to a request's blocks."""

    def __init__(
        self,
        token_range_retention_configs: collections.abc.Sequence[TokenRangeRetentionConfig] = [],
        decode_retention_priority: int = 35,
        decode_duration_ms: datetime.timedelta | float | None = None,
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
    def decode_duration_ms(self) -> datetime.timedelta | None:
        """How long after their last use they keep it, as a timedelta or in seconds."""

    @decode_duration_ms.setter
    def decode_duration_ms(self, value: datetime.timedelta | float | None) -> None: ...

    @property
    def decode_retention_priority(self) -> int:
        """The priority of blocks that hold generated tokens only."""

    @decode_retention_priority.setter
    def decode_retention_priority(self, value: int) -> None: ...

    @property
    def token_range_retention_configs(
        self,
    ) -> list[TokenRangeRetentionConfig]:
        """A block takes the highest priority of the ranges that touch it."""

    @token_range_retention_configs.setter
    def token_range_retention_configs(
        self,
        value: collections.abc.Sequence[TokenRangeRetentionConfig],
    ) -> None: ...

class KvCacheStats:
    """The state of the pool, and totals since its start."""

    def __init__(
        self,
        max_num_blocks: int = 0,
        free_num_blocks: int = 0,
        used_num_blocks: int = 0,
        tokens_per_block: int = 0,
        alloc_total_blocks: int = 0,
        alloc_new_blocks: int = 0,
        reused_blocks: int = 0,
        missed_blocks: int = 0,
        cache_hit_rate: float = 0.0,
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
    def alloc_new_blocks(self) -> int:
        """Those of them that began empty."""

    @alloc_new_blocks.setter
    def alloc_new_blocks(self, value: int) -> None: ...

    @property
    def alloc_total_blocks(self) -> int:
        """Blocks given to requests, shared or not."""

    @alloc_total_blocks.setter
    def alloc_total_blocks(self, value: int) -> None: ...

    @property
    def cache_hit_rate(self) -> float:
        """The share of context blocks found, from 0 to 1."""

    @cache_hit_rate.setter
    def cache_hit_rate(self, value: float) -> None: ...

    @property
    def free_num_blocks(self) -> int:
        """Blocks that no request holds, empty or cached."""

    @free_num_blocks.setter
    def free_num_blocks(self, value: int) -> None: ...

    @property
    def max_num_blocks(self) -> int:
        """The blocks on the device."""

    @max_num_blocks.setter
    def max_num_blocks(self, value: int) -> None: ...

    @property
    def missed_blocks(self) -> int:
        """Context blocks not found."""

    @missed_blocks.setter
    def missed_blocks(self, value: int) -> None: ...

    @property
    def reused_blocks(self) -> int:
        """Context blocks found in the cache, whole or in part."""

    @reused_blocks.setter
    def reused_blocks(self, value: int) -> None: ...

    @property
    def tokens_per_block(self) -> int:
        """The size of a block."""

    @tokens_per_block.setter
    def tokens_per_block(self, value: int) -> None: ...

    @property
    def used_num_blocks(self) -> int:
        """Blocks that requests hold."""

    @used_num_blocks.setter
    def used_num_blocks(self, value: int) -> None: ...

class LogitsRow:
    """A row of logits whose request has `processes_logits`."""

    def __init__(
        self,
        row: int = 0,
        request_id: int = 0,
        sample: int = 0,
        output_token_ids: twinllm.protocols.Integers = [],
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

    def output_since(self, start: int) -> list[int]:
        """`output_token_ids[start:]`, at the cost of those tokens alone."""

    @property
    def output_token_ids(self) -> list[int]:
        """The sample's output so far."""

    @output_token_ids.setter
    def output_token_ids(self, value: twinllm.protocols.Integers) -> None: ...

    @property
    def request_id(self) -> int:
        """The request."""

    @request_id.setter
    def request_id(self, value: int) -> None: ...

    @property
    def row(self) -> int:
        """Its index in the step's logits."""

    @row.setter
    def row(self, value: int) -> None: ...

    @property
    def sample(self) -> int:
        """Which of the request's samples, from 0."""

    @sample.setter
    def sample(self, value: int) -> None: ...

class OutputConfig:
    """What a request's results hold beside its tokens."""

    def __init__(
        self,
        return_log_probs: bool = False,
        top_log_probs: int = 0,
        return_prompt_log_probs: bool = False,
        top_prompt_log_probs: int = 0,
        return_perf_metrics: bool = False,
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
    def return_log_probs(self) -> bool:
        """The logprob and rank of each output token."""

    @return_log_probs.setter
    def return_log_probs(self, value: bool) -> None: ...

    @property
    def return_perf_metrics(self) -> bool:
        """Puts the request's times in its final result."""

    @return_perf_metrics.setter
    def return_perf_metrics(self, value: bool) -> None: ...

    @property
    def return_prompt_log_probs(self) -> bool:
        """The same for the prompt, which is then computed even if it is cached."""

    @return_prompt_log_probs.setter
    def return_prompt_log_probs(self, value: bool) -> None: ...

    @property
    def top_log_probs(self) -> int:
        """With each of those, this many of the likeliest tokens, up to 20."""

    @top_log_probs.setter
    def top_log_probs(self, value: int) -> None: ...

    @property
    def top_prompt_log_probs(self) -> int:
        """The likeliest tokens at each position of the prompt, up to 20."""

    @top_prompt_log_probs.setter
    def top_prompt_log_probs(self, value: int) -> None: ...

class Request:
    """What to generate."""

    def __init__(
        self,
        input_token_ids: twinllm.protocols.Integers,
        max_tokens: int,
        streaming: bool = False,
        sampling_config: SamplingConfig = ...,
        output_config: OutputConfig = ...,
        end_id: int | None = None,
        stop_words: collections.abc.Sequence[twinllm.protocols.Integers] = [],
        priority: float = 0.5,
        allotted_time: datetime.timedelta | float | None = None,
        cache_salt: str | None = None,
        kv_cache_retention_config: KvCacheRetentionConfig | None = None,
        processes_logits: bool = False,
        client_id: int | None = None,
        request_type: RequestType = RequestType.CONTEXT_AND_GENERATION,
        context_phase_params: ContextPhaseParams | None = None,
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
    def allotted_time(self) -> datetime.timedelta | None:
        """The request ends with TIMED_OUT this long after it is enqueued."""

    @allotted_time.setter
    def allotted_time(self, value: datetime.timedelta | float | None) -> None: ...

    @property
    def cache_salt(self) -> str | None:
        """Only requests with the same salt share blocks."""

    @cache_salt.setter
    def cache_salt(self, value: str | None) -> None: ...

    @property
    def client_id(self) -> int | None:
        """Comes back in each response."""

    @client_id.setter
    def client_id(self, value: int | None) -> None: ...

    @property
    def context_phase_params(self) -> ContextPhaseParams | None:
        """What a GENERATION_ONLY request goes on from."""

    @context_phase_params.setter
    def context_phase_params(
        self,
        value: ContextPhaseParams | None,
    ) -> None: ...

    @property
    def end_id(self) -> int | None:
        """The token that ends a sample."""

    @end_id.setter
    def end_id(self, value: int | None) -> None: ...

    @property
    def input_token_ids(self) -> list[int]:
        """The prompt."""

    @input_token_ids.setter
    def input_token_ids(self, value: twinllm.protocols.Integers) -> None: ...

    @property
    def kv_cache_retention_config(self) -> KvCacheRetentionConfig | None:
        """How hard the cache holds on to the request's blocks afterwards."""

    @kv_cache_retention_config.setter
    def kv_cache_retention_config(
        self,
        value: KvCacheRetentionConfig | None,
    ) -> None: ...

    @property
    def max_tokens(self) -> int:
        """The most tokens to generate. The context limit or the pool may allow fewer."""

    @max_tokens.setter
    def max_tokens(self, value: int) -> None: ...

    @property
    def output_config(self) -> OutputConfig:
        """What results hold beside the tokens."""

    @output_config.setter
    def output_config(self, value: OutputConfig) -> None: ...

    @property
    def priority(self) -> float:
        """From 0 to 1. Higher is admitted first."""

    @priority.setter
    def priority(self, value: float) -> None: ...

    @property
    def processes_logits(self) -> bool:
        """Hands each of its steps to the caller, with its rows in `rows_to_process`."""

    @processes_logits.setter
    def processes_logits(self, value: bool) -> None: ...

    @property
    def request_type(self) -> RequestType:
        """CONTEXT_ONLY ends after one token, with a ticket for another executor."""

    @request_type.setter
    def request_type(self, value: RequestType) -> None: ...

    @property
    def sampling_config(self) -> SamplingConfig:
        """How tokens are picked."""

    @sampling_config.setter
    def sampling_config(self, value: SamplingConfig) -> None: ...

    @property
    def stop_words(self) -> list[list[int]]:
        """A sample ends when its output ends with one of these lists of ids."""

    @stop_words.setter
    def stop_words(self, value: collections.abc.Sequence[twinllm.protocols.Integers]) -> None: ...

    @property
    def streaming(self) -> bool:
        """Sends tokens as they come, not all at the end."""

    @streaming.setter
    def streaming(self, value: bool) -> None: ...

    def with_prompt(
        self,
        input_token_ids: twinllm.protocols.Integers,
    ) -> Request:
        """A copy with another prompt. It shares the stop words, biases and bans, at no cost for
        their size."""

class RequestPerfMetrics:
    """Times from a request's arrival. What never happened is None."""

    def __init__(
        self,
        queue_time: datetime.timedelta | float | None = None,
        time_to_first_token: datetime.timedelta | float | None = None,
        total_time: datetime.timedelta | float = ...,
        first_iter: int | None = None,
        last_iter: int | None = None,
        num_pauses: int = 0,
        kv_cache_transfer_time: datetime.timedelta | float | None = None,
        kv_cache_size: int = 0,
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
    def first_iter(self) -> int | None:
        """The number of its first step."""

    @first_iter.setter
    def first_iter(self, value: int | None) -> None: ...

    @property
    def kv_cache_size(self) -> int:
        """The bytes that it had to pull."""

    @kv_cache_size.setter
    def kv_cache_size(self, value: int) -> None: ...

    @property
    def kv_cache_transfer_time(self) -> datetime.timedelta | None:
        """From the admission of a request with a ticket to the end of its pull."""

    @kv_cache_transfer_time.setter
    def kv_cache_transfer_time(self, value: datetime.timedelta | float | None) -> None: ...

    @property
    def last_iter(self) -> int | None:
        """The number of its last step."""

    @last_iter.setter
    def last_iter(self, value: int | None) -> None: ...

    @property
    def num_pauses(self) -> int:
        """How often a sample gave up its blocks."""

    @num_pauses.setter
    def num_pauses(self, value: int) -> None: ...

    @property
    def queue_time(self) -> datetime.timedelta | None:
        """Until its first step was planned."""

    @queue_time.setter
    def queue_time(self, value: datetime.timedelta | float | None) -> None: ...

    @property
    def time_to_first_token(self) -> datetime.timedelta | None:
        """Until its first token."""

    @time_to_first_token.setter
    def time_to_first_token(self, value: datetime.timedelta | float | None) -> None: ...

    @property
    def total_time(self) -> datetime.timedelta:
        """Until its final response."""

    @total_time.setter
    def total_time(self, value: datetime.timedelta | float) -> None: ...

class RequestType(enum.Enum):
    """Which part of a request this executor does."""

    CONTEXT_AND_GENERATION = 0
    CONTEXT_ONLY = 1
    GENERATION_ONLY = 2

class Response:
    """A result and the request that it belongs to."""

    def __init__(
        self,
        request_id: int = 0,
        client_id: int | None = None,
        result: Result = ...,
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
    def client_id(self) -> int | None:
        """As the request gave it."""

    @client_id.setter
    def client_id(self, value: int | None) -> None: ...

    @property
    def request_id(self) -> int:
        """As `enqueue_request` returned it."""

    @request_id.setter
    def request_id(self, value: int) -> None: ...

    @property
    def result(self) -> Result:
        """What is new."""

    @result.setter
    def result(self, value: Result) -> None: ...

class Result:
    """What a request has produced since its last response. The outer lists have an entry for
    each of `sample_indices`."""

    def __init__(
        self,
        is_final: bool = False,
        sample_indices: twinllm.protocols.Integers = [],
        output_token_ids: collections.abc.Sequence[twinllm.protocols.Integers] = [],
        finish_reasons: collections.abc.Sequence[FinishReason] = [],
        log_probs: collections.abc.Sequence[collections.abc.Sequence[TokenLogProbs]] = [],
        cum_log_probs: collections.abc.Sequence[float] = [],
        prompt_log_probs: collections.abc.Sequence[TokenLogProbs | None] = [],
        num_cached_tokens: int = 0,
        request_perf_metrics: RequestPerfMetrics | None = None,
        context_phase_params: ContextPhaseParams | None = None,
        error_msg: str | None = None,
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
    def context_phase_params(self) -> ContextPhaseParams | None:
        """That of a CONTEXT_ONLY request, unless it was cancelled or timed out."""

    @context_phase_params.setter
    def context_phase_params(
        self,
        value: ContextPhaseParams | None,
    ) -> None: ...

    @property
    def cum_log_probs(self) -> list[float]:
        """The sums of the logprobs so far."""

    @cum_log_probs.setter
    def cum_log_probs(self, value: collections.abc.Sequence[float]) -> None: ...

    @property
    def error_msg(self) -> str | None:
        """Why the request failed. Its samples then count as cancelled."""

    @error_msg.setter
    def error_msg(self, value: str | None) -> None: ...

    @property
    def finish_reasons(self) -> list[FinishReason]:
        """NOT_FINISHED until a sample has ended."""

    @finish_reasons.setter
    def finish_reasons(
        self,
        value: collections.abc.Sequence[FinishReason],
    ) -> None: ...

    @property
    def is_final(self) -> bool:
        """All samples have ended and released their blocks."""

    @is_final.setter
    def is_final(self, value: bool) -> None: ...

    @property
    def log_probs(self) -> list[list[TokenLogProbs]]:
        """One for each new token, if asked for."""

    @log_probs.setter
    def log_probs(
        self,
        value: collections.abc.Sequence[collections.abc.Sequence[TokenLogProbs]],
    ) -> None: ...

    @property
    def num_cached_tokens(self) -> int:
        """Prompt tokens found in the cache."""

    @num_cached_tokens.setter
    def num_cached_tokens(self, value: int) -> None: ...

    @property
    def output_token_ids(self) -> list[list[int]]:
        """New tokens only, with the end id or stop word if there is one."""

    @output_token_ids.setter
    def output_token_ids(self, value: collections.abc.Sequence[twinllm.protocols.Integers]) -> None: ...

    @property
    def prompt_log_probs(self) -> list[TokenLogProbs | None]:
        """In the first result: None, then one for each further token of the prompt."""

    @prompt_log_probs.setter
    def prompt_log_probs(
        self,
        value: collections.abc.Sequence[TokenLogProbs | None],
    ) -> None: ...

    @property
    def request_perf_metrics(self) -> RequestPerfMetrics | None:
        """In the final result, if asked for."""

    @request_perf_metrics.setter
    def request_perf_metrics(
        self,
        value: RequestPerfMetrics | None,
    ) -> None: ...

    @property
    def sample_indices(self) -> list[int]:
        """Ascending: the samples with news, or all of them in a final result."""

    @sample_indices.setter
    def sample_indices(self, value: twinllm.protocols.Integers) -> None: ...

class SamplingConfig:
    """How a request picks its tokens. The settings apply in this order: logit_bias and
    min_tokens, the penalties, allowed_token_ids and bad_words, temperature, min_p, top_k,
    top_p."""

    def __init__(
        self,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        seed: int | None = None,
        min_tokens: int = 0,
        repetition_penalty: float = 1.0,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        num_return_sequences: int = 1,
        logit_bias: dict[int, float] = {},
        allowed_token_ids: twinllm.protocols.Integers = [],
        bad_words: collections.abc.Sequence[twinllm.protocols.Integers] = [],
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
    def allowed_token_ids(self) -> list[int]:
        """The only ids that may be sampled. Empty allows all."""

    @allowed_token_ids.setter
    def allowed_token_ids(self, value: twinllm.protocols.Integers) -> None: ...

    @property
    def bad_words(self) -> list[list[int]]:
        """Lists of ids. A token that would make the output end with one is never sampled."""

    @bad_words.setter
    def bad_words(self, value: collections.abc.Sequence[twinllm.protocols.Integers]) -> None: ...

    @property
    def frequency_penalty(self) -> float:
        """Subtracted from a token's logit for each time that it is in the output."""

    @frequency_penalty.setter
    def frequency_penalty(self, value: float) -> None: ...

    @property
    def logit_bias(self) -> dict[int, float]:
        """Maps a token id to the amount added to its logit."""

    @logit_bias.setter
    def logit_bias(self, value: dict[int, float]) -> None: ...

    @property
    def min_p(self) -> float:
        """Keeps the tokens with at least this share of the largest probability, in [0, 1]."""

    @min_p.setter
    def min_p(self, value: float) -> None: ...

    @property
    def min_tokens(self) -> int:
        """End and stop ids cannot be sampled until the output has this many tokens."""

    @min_tokens.setter
    def min_tokens(self, value: int) -> None: ...

    @property
    def num_return_sequences(self) -> int:
        """How many independent samples the prompt gets."""

    @num_return_sequences.setter
    def num_return_sequences(self, value: int) -> None: ...

    @property
    def presence_penalty(self) -> float:
        """Subtracted once from the logit of each token in the output."""

    @presence_penalty.setter
    def presence_penalty(self, value: float) -> None: ...

    @property
    def repetition_penalty(self) -> float:
        """Divides the positive logits of tokens in the prompt or the output, and multiplies their
        negative ones."""

    @repetition_penalty.setter
    def repetition_penalty(self, value: float) -> None: ...

    @property
    def seed(self) -> int | None:
        """From 0 to 2**64 - 1. None draws a fresh seed."""

    @seed.setter
    def seed(self, value: int | None) -> None: ...

    @property
    def temperature(self) -> float:
        """Divides the logits. 0 takes the likeliest token, the lowest id among equals."""

    @temperature.setter
    def temperature(self, value: float) -> None: ...

    @property
    def top_k(self) -> int:
        """Keeps this many of the likeliest tokens. 0, or the size of the vocabulary and above,
        keeps all."""

    @top_k.setter
    def top_k(self, value: int) -> None: ...

    @property
    def top_p(self) -> float:
        """Keeps the likeliest tokens until they hold this probability, in (0, 1]."""

    @top_p.setter
    def top_p(self, value: float) -> None: ...

class SchedulerConfig:
    """The policies of the two schedulers."""

    def __init__(
        self,
        capacity_scheduler_policy: CapacitySchedulerPolicy = CapacitySchedulerPolicy.GUARANTEED_NO_EVICT,
        context_chunking_policy: ContextChunkingPolicy = ContextChunkingPolicy.FIRST_COME_FIRST_SERVED,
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
    def capacity_scheduler_policy(self) -> CapacitySchedulerPolicy:
        """Which requests get KV blocks."""

    @capacity_scheduler_policy.setter
    def capacity_scheduler_policy(
        self,
        value: CapacitySchedulerPolicy,
    ) -> None: ...

    @property
    def context_chunking_policy(self) -> ContextChunkingPolicy:
        """How prompts share a step's tokens."""

    @context_chunking_policy.setter
    def context_chunking_policy(
        self,
        value: ContextChunkingPolicy,
    ) -> None: ...

class Step:
    """The inputs of one forward pass. They are valid until finish_step."""

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    @property
    def attention(self) -> twinllm.bindings.kernels.AttentionPlan:
        """The plan for the attention kernels."""

    @property
    def bucket(self) -> StepBucket:
        """The step's size."""

    @property
    def description(self) -> twinllm.bindings.Tensor:
        """int32 on the host: on rank 0 of several, what the others give to replay_step."""

    @property
    def has_graph(self) -> bool:
        """Only under `LLM`: a captured graph takes the place of the model."""

    @property
    def input_ids(self) -> twinllm.bindings.Tensor:
        """int32: the new tokens of each sequence, one after another."""

    @property
    def logit_rows(self) -> twinllm.bindings.Tensor:
        """int32: the tokens whose logits are needed. There may be none."""

    @property
    def positions(self) -> twinllm.bindings.Tensor:
        """int32: each token's position in its sequence."""

    @property
    def rows_to_process(self) -> list[LogitsRow]:
        """The rows of logits to edit in place before sampling."""

    @property
    def sampling(self) -> twinllm.bindings.kernels.SamplingPlan:
        """The plan for kernels.sample."""

class StepBucket:
    """The size of a step, padding included."""

    def __init__(
        self,
        num_tokens: int = 0,
        num_sequences: int = 0,
        num_logit_rows: int = 0,
        decode_only: bool = False,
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
    def decode_only(self) -> bool:
        """Every sequence has one new token and no prefix is attended to jointly."""

    @decode_only.setter
    def decode_only(self, value: bool) -> None: ...

    @property
    def num_logit_rows(self) -> int:
        """The length of `logit_rows`."""

    @num_logit_rows.setter
    def num_logit_rows(self, value: int) -> None: ...

    @property
    def num_sequences(self) -> int:
        """The sequences that they belong to."""

    @num_sequences.setter
    def num_sequences(self, value: int) -> None: ...

    @property
    def num_tokens(self) -> int:
        """The length of `input_ids`."""

    @num_tokens.setter
    def num_tokens(self, value: int) -> None: ...

class TokenLogProbs:
    """One position's logprobs, before any sampling setting is applied."""

    def __init__(
        self,
        log_prob: float = 0.0,
        rank: int = 1,
        top_token_ids: twinllm.protocols.Integers = [],
        top_log_probs: collections.abc.Sequence[float] = [],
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
    def log_prob(self) -> float:
        """That of the token at this position."""

    @log_prob.setter
    def log_prob(self, value: float) -> None: ...

    @property
    def rank(self) -> int:
        """1 if it was the likeliest."""

    @rank.setter
    def rank(self, value: int) -> None: ...

    @property
    def top_log_probs(self) -> list[float]:
        """Their logprobs."""

    @top_log_probs.setter
    def top_log_probs(self, value: collections.abc.Sequence[float]) -> None: ...

    @property
    def top_token_ids(self) -> list[int]:
        """The likeliest tokens, best first."""

    @top_token_ids.setter
    def top_token_ids(self, value: twinllm.protocols.Integers) -> None: ...

class TokenRangeRetentionConfig:
    """The priority of a range of prompt tokens."""

    def __init__(
        self,
        token_start: int = 0,
        token_end: int | None = None,
        priority: int = 35,
        duration_ms: datetime.timedelta | float | None = None,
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
    def duration_ms(self) -> datetime.timedelta | None:
        """How long after its last use a block keeps the priority, as a timedelta or in seconds.
        None for ever."""

    @duration_ms.setter
    def duration_ms(self, value: datetime.timedelta | float | None) -> None: ...

    @property
    def priority(self) -> int:
        """From 0 to 100. Lower is evicted first."""

    @priority.setter
    def priority(self, value: int) -> None: ...

    @property
    def token_end(self) -> int | None:
        """The first token after the range. None for the end of the prompt."""

    @token_end.setter
    def token_end(self, value: int | None) -> None: ...

    @property
    def token_start(self) -> int:
        """The first token of the range."""

    @token_start.setter
    def token_start(self, value: int) -> None: ...

def _logprob_dicts(
    tokens: twinllm.protocols.Integers,
    entries: collections.abc.Sequence[TokenLogProbs],
    logprob_type: object,
    tokenizer: object,
) -> list[object]:
    """For each token, a dict from its id, and those of its alternatives, to a `logprob_type`
    with `logprob`, `rank` and `decoded_token` set. `__init__` is not called. Texts come from
    the `known_texts` or `token_text` of `tokenizer`, unless it is None."""
