"""Captures a CUDA graph of a whole step, embedding through sampling, for each bucket."""

import threading
from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from weakref import WeakValueDictionary

import torch

from twinllm.bindings.executor import Executor, Step
from twinllm.engine.collector import collector_off
from twinllm.engine.progress import progress

RunStep = Callable[[Step], torch.Tensor]  # Returns the logits.

# Held while an engine starts on a GPU or frees its memory. Freeing waits for the whole device,
# which breaks a capture, and a second start would spoil the first one's measure of free memory.
EXCLUSIVE = threading.Lock()

_DRIVER_BYTES_PER_LAYER = 128 * 2**10
_STREAMS_IN_TORCH_POOL = 32
_streams: defaultdict[int, list[torch.cuda.Stream]] = defaultdict(list)  # By device.
_stream_owners: WeakValueDictionary[int, object] = WeakValueDictionary()


def claim_stream(owner: object) -> torch.cuda.Stream:
    """A stream on the current device that no other living owner has. Hold `EXCLUSIVE`.

    torch keeps a cuBLAS workspace for each stream, until the process ends. Graphs use it, so two
    engines must not share a stream; and a closed engine's is taken again before any new one.
    """
    known = _streams[torch.cuda.current_device()]
    fresh = (torch.cuda.Stream() for _ in range(_STREAMS_IN_TORCH_POOL))  # type: ignore[no-untyped-call]
    for stream in chain(known, fresh):
        if _stream_owners.setdefault(stream.cuda_stream, owner) is owner:
            if stream not in known:
                known.append(stream)
            return stream
    raise RuntimeError(f"{_STREAMS_IN_TORCH_POOL} engines are open on this GPU; close one first")


def driver_bytes(num_graphs: int, num_layers: int) -> int:
    """An allowance for what the driver keeps of the graphs, outside torch's allocator."""
    return num_graphs * (num_layers + 1) * _DRIVER_BYTES_PER_LAYER


def warm_up(executor: Executor, run: RunStep) -> int:
    """Runs the largest and the smallest bucket of each kind. Returns the number of buckets."""
    stream, buckets = torch.cuda.current_stream(), executor._graph_buckets()
    for decode_only in (False, True):
        of_kind = [bucket for bucket in buckets if bucket.decode_only == decode_only]
        for bucket in of_kind[:1] + of_kind[-1:]:
            run(executor._capture_step(bucket, stream.cuda_stream))
    stream.synchronize()
    return len(buckets)


def capture(
    executor: Executor, run: RunStep, check_stop: Callable[[], None]
) -> list[torch.cuda.CUDAGraph]:
    """Hands the executor its graphs, which must be kept alive for as long as it steps.

    Buckets come largest first and share one memory pool, so the later ones take no more memory.
    """
    stream, buckets = torch.cuda.current_stream(), executor._graph_buckets()
    memory, graphs = torch.cuda.graph_pool_handle(), []
    # A finalizer that frees device memory in the middle of a capture would break it.
    with collector_off(), progress("Capturing graphs", len(buckets), "graph") as advance:
        for bucket in buckets:
            check_stop()
            graph = torch.cuda.CUDAGraph()
            # Not torch.cuda.graph, which waits for the device and empties the cache every time.
            graph.capture_begin(pool=memory, capture_error_mode="thread_local")
            try:
                logits = run(executor._capture_step(bucket, stream.cuda_stream))
            finally:
                graph.capture_end()
            executor._add_graph(bucket, graph.raw_cuda_graph_exec(), logits)
            del logits  # The pool keeps the memory, and the next graph may use it too.
            graphs.append(graph)
            advance()
    stream.synchronize()
    return graphs
