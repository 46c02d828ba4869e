"""How fast an executor moves KV blocks to host memory and back, beside one plain copy."""

import random
import statistics
import time
from collections import defaultdict

from twinllm.bindings import DataType, ModelConfig, kernels, runtime
from twinllm.bindings import executor as ex

BLOCK_SIZE = 16
HEAD_SIZE = 128
#: One layer's share of a block: keys and values of one head, in bfloat16.
LAYER_KIB = 2 * BLOCK_SIZE * HEAD_SIZE * 2 // 1024
VOCAB_SIZE = 8


def _request(prompt: list[int], salt: str, priority: int | None) -> ex.Request:
    ranges = [] if priority is None else [ex.TokenRangeRetentionConfig(0, None, priority)]
    retention = ex.KvCacheRetentionConfig(ranges) if ranges else None
    return ex.Request(prompt, 1, cache_salt=salt, kv_cache_retention_config=retention)


class _Bench:
    """An executor with no model, whose every prompt fills the whole pool."""

    def __init__(self, device: str | None, num_blocks: int, num_layers: int) -> None:
        self.buffers = runtime.BufferManager(runtime.CudaStream(device))
        allocate = self.buffers.cpu if self.buffers.stream.device == "cpu" else self.buffers.gpu
        shape = [num_blocks, num_layers, 2, 1, BLOCK_SIZE, HEAD_SIZE]
        self.pool = allocate(shape, DataType.BF16)
        self.host = self.buffers.pinned(shape, DataType.BF16)
        self.logits = allocate([1, VOCAB_SIZE], DataType.FLOAT)
        self.prompt = [0] * (num_blocks * BLOCK_SIZE)
        self.num_bytes = num_blocks * num_layers * LAYER_KIB * 1024
        model = ModelConfig(
            VOCAB_SIZE, num_layers, 1, 1, HEAD_SIZE, HEAD_SIZE, DataType.BF16, len(self.prompt) + 1
        )
        cache = ex.KvCacheConfig(host_cache_size=2 * self.num_bytes)
        config = ex.ExecutorConfig(1, len(self.prompt), kv_cache_config=cache)
        self.executor = ex.Executor(model, config, self.pool)
        self._scatter(num_blocks)

    def _scatter(self, num_blocks: int) -> None:
        """Leave the blocks to be evicted in a random order, as they are in a pool long in use."""
        priorities = random.Random(0).choices(range(30), k=num_blocks)
        for index, priority in enumerate(priorities):
            prompt = self.prompt[:BLOCK_SIZE]
            self.executor.enqueue_request(_request(prompt, str(index), priority))
        self._finish(self.executor.next_step(0))
        self.executor.await_responses()

    def _finish(self, step: ex.Step | None) -> None:
        while step is not None:
            kernels.sample(self.logits, step.sampling)
            self.executor.finish_step(step)
            step = self.executor.next_step(0)

    def time_copy(self, to_host: bool) -> float:
        start = time.perf_counter()
        self.buffers.copy(*((self.pool, self.host) if to_host else (self.host, self.pool)))
        self.buffers.stream.synchronize()
        return time.perf_counter() - start

    def time_admission(self, salt: str, *, keep: bool, cached: bool = False) -> float:
        """Seconds until the device is ready for the prompt. Only kept blocks are offloaded."""
        request_id = self.executor.enqueue_request(_request(self.prompt, salt, None if keep else 0))
        start = time.perf_counter()
        step = self.executor.next_step(0)
        self.buffers.stream.synchronize()
        seconds = time.perf_counter() - start
        self._finish(step)
        [response] = self.executor.await_responses(request_id)
        if cached and response.result.num_cached_tokens < len(self.prompt) - BLOCK_SIZE:
            raise RuntimeError("the prompt did not come back from the host, so no rate is known")
        return seconds


def measure_offload(
    device: str | None, num_blocks: int, block_kib: int, rounds: int
) -> dict[str, float]:
    """Median GB/s of `offload`, `restore`, `swap`, `copy_to_host` and `copy_to_device`.

    `swap` is a restore into a pool whose own blocks are offloaded for it, and counts both.
    """
    if block_kib % LAYER_KIB:
        raise ValueError(f"a block's size must be a multiple of {LAYER_KIB} KiB, got {block_kib}")
    bench = _Bench(device, num_blocks, block_kib // LAYER_KIB)
    seconds = defaultdict(list)
    with bench.executor:
        for index in range(rounds):
            first, second = f"first {index}", f"second {index}"
            bench.time_admission(first, keep=True)
            bench.time_admission(second, keep=True)
            seconds["swap"].append(bench.time_admission(first, keep=True, cached=True) / 2)
            seconds["offload"].append(bench.time_admission(f"dropped {index}", keep=False))
            seconds["restore"].append(bench.time_admission(first, keep=True, cached=True))
            seconds["copy_to_host"].append(bench.time_copy(to_host=True))
            seconds["copy_to_device"].append(bench.time_copy(to_host=False))
    return {key: bench.num_bytes / statistics.median(times) / 1e9 for key, times in seconds.items()}
