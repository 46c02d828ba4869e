"""Times calls the way a step runs them: in a CUDA graph, or one after another on the CPU."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from twinllm.engine.collector import collector_off

Call = Callable[[], object]
Stopwatch = Callable[[], float]
"""Measures anew, and gives the milliseconds of one call."""

_REPLAYS = 3
_CPU_SECONDS = 0.002
_CPU_CALLS = 5
_USUAL_CPU_CACHE_BYTES = 32 * 2**20
_CACHES_TO_FILL = 3
_MAX_COLD_BYTES = 512 * 2**20


def cold_bytes(device: torch.device) -> int:
    """Weights of this size, read in turn, come from memory and not from the last cache."""
    if device.type == "cuda":
        cache = int(torch.cuda.get_device_properties(device).L2_cache_size)
    else:
        files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        sizes = [1024 * int(file.read_text().strip().removesuffix("K")) for file in files]
        cache = max(sizes, default=_USUAL_CPU_CACHE_BYTES)
    return min(_CACHES_TO_FILL * cache, _MAX_COLD_BYTES)


class CpuTimer:
    def __init__(self) -> None:
        self._turns = itertools.count()

    def prepare(self, calls: Sequence[Call]) -> Stopwatch:
        """A measurement takes up the calls where the last one left off, so none is in the cache."""

        def one_call() -> float:
            call = calls[next(self._turns) % len(calls)]
            start = time.perf_counter()
            call()
            return time.perf_counter() - start

        def stopwatch() -> float:
            seconds = [one_call()]
            while len(seconds) < _CPU_CALLS and sum(seconds) < _CPU_CALLS * _CPU_SECONDS:
                seconds.append(one_call())
            while sum(seconds) < _CPU_SECONDS:
                seconds.append(one_call())
            return 1e3 * statistics.median(seconds)

        return stopwatch


class GraphTimer:
    """Needs a current stream other than the default one."""

    def __init__(self) -> None:
        # torch forgets a memory pool with its last graph, so this one outlives the others.
        self._memory = torch.cuda.graph_pool_handle()
        scratch = torch.zeros(1, device="cuda")
        self._keeper = self._capture([scratch.zero_])
        self._marks = [
            torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
            for _ in range(_REPLAYS + 1)
        ]

    def prepare(self, calls: Sequence[Call]) -> Stopwatch:
        calls[0]()  # cuBLAS cannot set itself up during a capture.
        graph = self._capture(calls)

        def stopwatch() -> float:
            # The first replay is not timed. It keeps the device busy while the others are queued.
            for mark in self._marks:
                graph.replay()
                mark.record()
            self._marks[-1].synchronize()
            times = [start.elapsed_time(end) for start, end in itertools.pairwise(self._marks)]
            return float(statistics.median(times)) / len(calls)

        return stopwatch

    def _capture(self, calls: Sequence[Call]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with collector_off():
            graph.capture_begin(pool=self._memory, capture_error_mode="thread_local")
            try:
                for call in calls:
                    call()
            finally:
                graph.capture_end()
        return graph
