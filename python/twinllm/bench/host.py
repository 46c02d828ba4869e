"""The host cost of the real schedulers and KV cache, driven from Python with fake tokens."""

import itertools
import statistics
import time
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from twinllm.bindings.batch_manager import (
    CapacityScheduler,
    KVCacheManager,
    LlmRequest,
    MicroBatchScheduler,
)
from twinllm.bindings.executor import CapacitySchedulerPolicy

BLOCK_SIZE = 16
MAX_SEQ_LEN = 40_960
MAX_NUM_TOKENS = 65_536
MAX_NUM_SEQUENCES = 1024

DECODE_BLOCKS = 131_072
DECODE_PROMPT_LEN = 1024
DECODE_STEPS = 400
DECODE_WARM_UP_STEPS = 48

ADMIT_BLOCKS = 32_768
ADMISSIONS = 60
SCALING_PROMPT_LEN = 4096

FAKE_TOKEN = 7


def _schedulers(blocks: int, slots: int) -> tuple[CapacityScheduler, MicroBatchScheduler]:
    cache = KVCacheManager(blocks, BLOCK_SIZE, slots, MAX_SEQ_LEN)
    capacity = CapacityScheduler(cache, CapacitySchedulerPolicy.MAX_UTILIZATION)
    return capacity, MicroBatchScheduler(capacity, MAX_NUM_TOKENS)


def _prompts(lengths: Iterator[int]) -> Iterator[NDArray[np.int32]]:
    rng = np.random.default_rng(0)
    return (rng.integers(3, 49_152, length, dtype=np.int32) for length in lengths)


def decode_step_us(running: int) -> float:
    """The median time to plan and commit one step in which `running` requests generate."""
    blocks_each = (DECODE_PROMPT_LEN + DECODE_STEPS) // BLOCK_SIZE + 2
    capacity, micro = _schedulers(
        max(DECODE_BLOCKS, running * blocks_each), max(MAX_NUM_SEQUENCES, running)
    )
    # Staggered, so that some requests cross a block edge in each step.
    lengths = (DECODE_PROMPT_LEN + index % BLOCK_SIZE for index in range(running))
    for request_id, prompt in enumerate(_prompts(lengths)):
        capacity.add_request(LlmRequest(request_id, prompt, max_new_tokens=4096))

    samples = []
    for step in range(DECODE_STEPS):
        start = time.perf_counter()
        capacity.schedule()
        batch = micro.schedule()
        planned = time.perf_counter()
        assert batch is not None
        tokens = [FAKE_TOKEN] * batch.num_samples
        only_decodes = batch.num_generation_requests == running
        resumed = time.perf_counter()
        micro.commit(tokens)
        del batch  # Freeing the plan is a part of the step.
        elapsed = planned - start + time.perf_counter() - resumed
        if only_decodes and step >= DECODE_WARM_UP_STEPS:
            samples.append(elapsed)
    return 1e6 * statistics.median(samples)


def _time_admissions(
    capacity: CapacityScheduler,
    micro: MicroBatchScheduler,
    prompts: Iterator[NDArray[np.int32]],
    count: int,
) -> list[float]:
    """Runs one prompt at a time, timed from building its request to the plan of its step."""
    samples = []
    for request_id, prompt in enumerate(itertools.islice(prompts, count)):
        start = time.perf_counter()
        capacity.add_request(LlmRequest(request_id, prompt, max_new_tokens=1))
        capacity.schedule()
        batch = micro.schedule()
        samples.append(1e6 * (time.perf_counter() - start))
        micro.commit([FAKE_TOKEN])
        del batch
    return samples


def admit_us(length: int, *, cached: bool) -> float:
    """The median time to admit a prompt of `length` tokens, new each time or seen before."""
    capacity, micro = _schedulers(ADMIT_BLOCKS, MAX_NUM_SEQUENCES)
    prompts = _prompts(itertools.repeat(length))
    if cached:
        prompts = itertools.repeat(next(prompts))
    return statistics.median(_time_admissions(capacity, micro, prompts, ADMISSIONS)[1:])


def admit_at_scale_us(*, waiting: int = 0, blocks: int = ADMIT_BLOCKS) -> float:
    """The median time to admit a new prompt to a full pool, ahead of `waiting` other requests."""
    # With one slot and the lowest priority, the backlog stays in the queue.
    capacity, micro = _schedulers(blocks, slots=1)
    for request_id in range(waiting):
        capacity.add_request(LlmRequest(request_id, [FAKE_TOKEN], max_new_tokens=1, priority=0))
    to_fill = blocks * BLOCK_SIZE // SCALING_PROMPT_LEN + 1
    prompts = _prompts(itertools.repeat(SCALING_PROMPT_LEN))
    samples = _time_admissions(capacity, micro, prompts, to_fill + ADMISSIONS)
    assert capacity.num_waiting == waiting
    return statistics.median(samples[to_fill:])
