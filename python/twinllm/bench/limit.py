"""The least time that a workload can take on a device.

Each decode step reads the weights and each distinct cached token once, at the speed of the
device's memory; prompts are computed at the speed of its matrix products. Of a mixture
of experts, a step reads those that its tokens are expected to choose if all are equally likely.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from twinllm.bench.workloads import Workload
from twinllm.models.config import DecoderConfig


@dataclass(frozen=True)
class Rates:
    bytes_per_second: float
    flops: float


# The best rates that tuned kernels sustain in 16 bits, which a quick measurement falls short of.
_KNOWN_RATES = {"NVIDIA H100 80GB HBM3": Rates(3.1e12, 790e12)}
_MEASURE_SECONDS = 0.3


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def device_rates(device: torch.device, dtype: torch.dtype) -> Rates:
    """Known for some devices, and otherwise measured with torch in about a second."""
    if dtype != torch.float32 and (known := _KNOWN_RATES.get(device_name(device))):
        return known
    is_gpu = device.type == "cuda"
    data = torch.ones(2**27, device=device)  # 512 MiB, which is past any cache.
    bytes_per_second = data.nbytes / _best_seconds(data.sum, device)
    # A CPU without 16-bit products does best by converting to float32.
    side, types = (8192, {dtype}) if is_gpu else (512, {dtype, torch.float32})
    squares = [torch.randn(side, side, device=device, dtype=one) for one in types]
    seconds = min(_best_seconds(lambda x=x: x @ x.T, device) for x in squares)  # type: ignore[misc]
    return Rates(bytes_per_second, 2 * side**3 / seconds)


def _best_seconds(work: Callable[[], object], device: torch.device) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    best, deadline = once(), time.perf_counter() + _MEASURE_SECONDS
    while True:
        best = min(best, once())
        if time.perf_counter() > deadline:
            return best


def least_seconds(config: DecoderConfig, item_size: int, workload: Workload, rates: Rates) -> float:
    q_size, kv_size = config.num_heads * config.head_size, config.num_kv_heads * config.head_size
    # The requests that each decode step serves.
    batches = len(workload.output_lens) - np.bincount(workload.output_lens).cumsum()[1:-1]

    flops = 2 * _body_weights(config, 1) * (workload.prefix_len + sum(workload.input_lens))
    items = sum(
        steps * (_body_weights(config, batch) + config.vocab_size * config.hidden_size)
        for batch, steps in Counter(batches.tolist()).items()
    )
    for window, layers in Counter(config.windows).items():
        flops += layers * 4 * q_size * _prompt_pairs(workload, window or workload.longest)
        items += layers * 2 * kv_size * _cached_reads(workload, window or workload.longest)
    return flops / rates.flops + items * item_size / rates.bytes_per_second


def _body_weights(config: DecoderConfig, tokens: int) -> float:
    """The weights in all layers that at least one of so many tokens uses."""
    attention = 2 * (config.num_heads + config.num_kv_heads) * config.head_size
    rows: float = config.num_layers * (attention + 3 * config.intermediate_size)
    if experts := config.experts:
        active = experts.count * (1 - (1 - experts.top_k / experts.count) ** tokens)
        sparse = experts.count + 3 * active * experts.width
        rows += len(experts.layers) * (sparse - 3 * config.intermediate_size)
    return rows * config.hidden_size


def _prompt_pairs(workload: Workload, window: int) -> int:
    """Pairs of a query and a key over all prompts, with the prefix computed once."""
    up_to = np.minimum(np.arange(workload.longest + 1), window).cumsum()
    prefix = up_to[workload.prefix_len]
    return int(prefix + (up_to[workload.prefix_len + np.array(workload.input_lens)] - prefix).sum())


def _cached_reads(workload: Workload, window: int) -> int:
    """Distinct positions that one layer reads, summed over the decode steps."""
    own_reads, prefix_reads = 0, np.zeros(max(workload.output_lens) - 1, dtype=np.int64)
    for input_len, output_len in zip(workload.input_lens, workload.output_lens, strict=True):
        own = np.minimum(input_len + np.arange(1, output_len), window)
        own_reads += int(own.sum())
        seen = prefix_reads[: len(own)]
        np.maximum(seen, np.minimum(window - own, workload.prefix_len), out=seen)
    return own_reads + int(prefix_reads.sum())
