"""How fast an executor pulls a prompt's KV blocks from another process, beside one plain copy."""

import math
import multiprocessing
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass
from multiprocessing.connection import Connection

import torch

from twinllm.bindings import DataType, ModelConfig, kernels, runtime
from twinllm.bindings import executor as ex
from twinllm.engine.device import choose_device
from twinllm.transfer.config import KVTransferConfig
from twinllm.transfer.transport import Transport

BLOCK_SIZE, KV_HEADS, HEAD_SIZE, VOCAB_SIZE = 32, 8, 128, 8
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Setup:
    device: str
    tokens: int
    layers: int
    direct: bool

    @property
    def num_blocks(self) -> int:
        return math.ceil(self.tokens / BLOCK_SIZE)

    @property
    def block_shape(self) -> tuple[int, ...]:
        return (self.layers, 2, KV_HEADS, BLOCK_SIZE, HEAD_SIZE)

    @property
    def num_bytes(self) -> int:
        return self.num_blocks * math.prod(self.block_shape) * torch.bfloat16.itemsize


class _Engine:
    """An executor with no model, and no reuse, so that every block has to move."""

    def __init__(self, setup: Setup, role: str, num_blocks: int) -> None:
        device = choose_device(setup.device)
        config = KVTransferConfig(role, direct=setup.direct)
        shape = (num_blocks, *setup.block_shape)
        self.transport = Transport(config, "bench", shape, torch.bfloat16, device)
        self.pool = self.transport.pool
        self.stream = runtime.CudaStream.current(self.pool)
        self.prompt = [0] * setup.tokens
        self._logits = torch.zeros(1, VOCAB_SIZE, device=device)
        sizes = (VOCAB_SIZE, setup.layers, KV_HEADS, KV_HEADS, KV_HEADS * HEAD_SIZE, HEAD_SIZE)
        model = ModelConfig(*sizes, DataType.BF16, setup.tokens + 2)
        cache = ex.KvCacheConfig(enable_block_reuse=False)
        limits = ex.ExecutorConfig(1, setup.tokens, kv_cache_config=cache)
        self.executor = ex.Executor(model, limits, self.pool, self.transport.transceiver)

    def run(self, request: ex.Request) -> tuple[float, ex.Result]:
        """Also returns the seconds until the request's one step was handed to the model."""
        start = time.perf_counter()
        request_id = self.executor.enqueue_request(request)
        step = self.executor.next_step(_PATIENCE_SECONDS)
        seconds = time.perf_counter() - start
        if step is not None:
            kernels.sample(self._logits, step.sampling)
            self.executor.finish_step(step)
            self.executor.next_step(0)
        [response] = self.executor.await_responses(request_id)
        return seconds, response.result

    def time_copy(self, num_blocks: int) -> float:
        """By the device's own clock, so the cost of a launch is left out."""
        start, end = (runtime.CudaEvent(self.stream.device, enable_timing=True) for _ in range(2))
        buffers = runtime.BufferManager(self.stream)
        memory = self.pool.as_strided([self.pool.numel()], [1])  # With any gaps between blocks.
        size = self.pool[:num_blocks].numel()
        source, destination = memory[:size], memory[-size:]
        buffers.copy(source, destination)
        self.stream.record(start)
        buffers.copy(source, destination)
        self.stream.record(end)
        end.synchronize()
        return start.elapsed_time(end) / 1e3


def _prefill(setup: Setup, pipe: Connection) -> None:
    """The sender's process: a ticket for each message that it is sent."""
    engine = _Engine(setup, "prefill", setup.num_blocks)
    engine.pool.fill_(1)
    request = ex.Request(engine.prompt, 1, request_type=ex.RequestType.CONTEXT_ONLY)
    with engine.transport, engine.executor:
        while pipe.recv_bytes():
            params = engine.run(request)[1].context_phase_params
            assert params is not None
            pipe.send_bytes(params.to_bytes())


def _time_pull(engine: _Engine, setup: Setup, ticket: bytes) -> dict[str, float]:
    request = ex.Request(
        engine.prompt,
        2,
        output_config=ex.OutputConfig(return_perf_metrics=True),
        request_type=ex.RequestType.GENERATION_ONLY,
        context_phase_params=ex.ContextPhaseParams.from_bytes(ticket),
    )
    engine.pool.zero_()
    copy = engine.time_copy(setup.num_blocks)
    hand_over, result = engine.run(request)
    arrived = int(engine.pool[:, -1, -1, -1, 0, -1].count_nonzero())
    metrics = result.request_perf_metrics
    if arrived != setup.num_blocks or not metrics or metrics.kv_cache_transfer_time is None:
        raise RuntimeError(f"{arrived} of {setup.num_blocks} blocks came: {result.error_msg}")
    pull = metrics.kv_cache_transfer_time.total_seconds()
    return {"copy": copy, "pull": pull, "hand_over": hand_over}


def measure_transfer(setup: Setup, rounds: int) -> dict[str, float]:
    """Median seconds of a plain `copy` on the device, of the `pull` and of the whole `hand_over`.

    The pull lasts from the request's admission until its blocks are written, and the hand-over
    from queueing it until its first step. A first round, which connects, is left out.
    """
    engine = _Engine(setup, "decode", 2 * setup.num_blocks + 1)
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    sender = context.Process(target=_prefill, args=(setup, far_end), daemon=True)
    seconds = defaultdict(list)
    with engine.transport, engine.executor:
        sender.start()
        far_end.close()
        try:
            for _ in range(rounds + 1):
                pipe.send_bytes(b"1")
                for key, value in _time_pull(engine, setup, pipe.recv_bytes()).items():
                    seconds[key].append(value)
        except (EOFError, OSError):
            raise RuntimeError("the sender's process has ended early") from None
        finally:
            engine.transport.close()  # The mapping goes before the memory behind it.
            sender.kill()
            sender.join()
    return {key: statistics.median(values[1:]) for key, values in seconds.items()}
