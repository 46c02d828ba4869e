"""Time attention on a GPU, beside torch's dense attention and FlashInfer where that is installed.

Times are median microseconds of a call in a CUDA graph, in bfloat16. The blocks of a sequence lie
at random in the pool, and decoding goes round several pools so that the L2 cache serves none.

twinllm's call also applies RoPE and writes the new keys and values, and the peers' calls do not.
For prefill, `attend_us` is its time less that of `rope_kv_write` alone. `speed_up` is the fastest
peer's time over `twinllm_us` for decoding, and over `attend_us` for prefill.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from gpu_comparison import Row, find_flashinfer, graph_micros, parse_args, print_table, write_json

from twinllm.bindings import kernels
from twinllm.low_vram import LowVramMode
from twinllm.models.rope import Rope

DEVICE, DTYPE = torch.device("cuda"), torch.bfloat16
BLOCK_SIZE = 16
DECODE_CASES = [(1, 1024), (1, 32768), (32, 1024), (256, 1024), (64, 8192)]
PREFILL_CASES = [(16, 512), (1, 8192)]
# Several times any L2 cache.
ROTATED_BYTES = 256 << 20
MAX_POOLS = 1024
LOW_VRAM_POOL_BYTES = 512 << 20
WORKSPACE_BYTES = 256 << 20
GRAPH_MS = 20

Call = Callable[[], object]


@dataclass(frozen=True)
class Case:
    """`batch` sequences of `length` positions. In decoding only the last position is new."""

    batch: int
    length: int
    is_decode: bool
    heads: int
    kv_heads: int
    head_size: int

    @property
    def name(self) -> str:
        return f"{self.batch}x{self.length}"

    @property
    def query_len(self) -> int:
        return 1 if self.is_decode else self.length

    @property
    def num_tokens(self) -> int:
        return self.batch * self.query_len

    @property
    def kv_bytes(self) -> int:
        return self.batch * self.length * 2 * self.kv_heads * self.head_size * DTYPE.itemsize

    @property
    def num_pools(self) -> int:
        return min(max(1, ROTATED_BYTES // self.kv_bytes), MAX_POOLS) if self.is_decode else 1

    def block_tables(self) -> torch.Tensor:
        num_blocks = self.batch * -(-self.length // BLOCK_SIZE)
        return torch.randperm(num_blocks, dtype=torch.int32).view(self.batch, -1)


def noise(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE, dtype=DTYPE)


def our_calls(case: Case, *, rope_only: bool = False) -> list[Call]:
    """One call for each pool, with the arguments that a model's layer gives."""
    tables, size = case.block_tables(), case.head_size
    shape = (tables.numel(), 2, case.kv_heads, BLOCK_SIZE, size)
    pools = [noise(*shape) for _ in range(case.num_pools)]
    lengths = [case.query_len] * case.batch, [case.length] * case.batch
    plan = kernels.AttentionPlan(pools[0], case.heads, *lengths, tables.tolist())
    qkv = noise(case.num_tokens, (case.heads + 2 * case.kv_heads) * size)
    cos_sin = Rope({"max_position_embeddings": case.length}).table(case.length, size, DEVICE)
    if rope_only:
        return [partial(kernels.rope_kv_write, qkv, pool, plan, cos_sin) for pool in pools]
    out = noise(case.num_tokens, case.heads * size)
    return [
        partial(kernels.attention, out, qkv, pool, plan, size**-0.5, cos_sin, prefetch=True)
        for pool in pools
    ]


def torch_calls(case: Case) -> list[Call]:
    """Keys and values are contiguous, so there are no blocks to look up."""
    queries = noise(case.batch, case.heads, case.query_len, case.head_size)
    attend = partial(
        torch.nn.functional.scaled_dot_product_attention,
        is_causal=not case.is_decode,
        enable_gqa=True,
    )
    shape = (2, case.batch, case.kv_heads, case.length, case.head_size)
    return [partial(attend, queries, *noise(*shape)) for _ in range(case.num_pools)]


def flashinfer_calls(case: Case, backend: str) -> list[Call]:
    """Empty without FlashInfer, and for its fa3 kernels on any GPU but Hopper."""
    is_supported = backend == "fa2" or torch.cuda.get_device_capability()[0] == 9
    if find_flashinfer() is None or not is_supported:
        return []
    tables = case.block_tables()
    wrapper = planned_wrapper(case, backend, tables.to(DEVICE))
    queries = noise(case.num_tokens, case.heads, case.head_size)
    shape = (tables.numel(), 2, BLOCK_SIZE, case.kv_heads, case.head_size)
    return [partial(wrapper.run, queries, noise(*shape)) for _ in range(case.num_pools)]


def planned_wrapper(case: Case, backend: str, tables: torch.Tensor) -> Any:
    flashinfer = find_flashinfer()
    workspace = torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=DEVICE)
    sequences = torch.arange(case.batch + 1, dtype=torch.int32, device=DEVICE)
    last_block_lens = torch.full_like(sequences[1:], (case.length - 1) % BLOCK_SIZE + 1)
    blocks = (sequences * tables.shape[1], tables.flatten(), last_block_lens)
    sizes = (case.heads, case.kv_heads, case.head_size, BLOCK_SIZE)
    if case.is_decode:
        wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
            workspace, "NHD", use_tensor_cores=True, backend=backend
        )
        wrapper.plan(*blocks, *sizes, q_data_type=DTYPE)
    else:
        wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace, "NHD", backend=backend)
        wrapper.plan(sequences * case.length, *blocks, *sizes, causal=True, q_data_type=DTYPE)
    return wrapper


def micros(calls: list[Call]) -> float:
    return graph_micros(lambda: [call() for call in calls], GRAPH_MS) / len(calls)


def time_peers(case: Case) -> dict[str, float | None]:
    times: dict[str, float | None] = {}
    for backend in backends(case):
        calls = flashinfer_calls(case, backend)
        times[f"flashinfer_{backend}_us"] = micros(calls) if calls else None
        del calls  # Its pools go before the next ones come.
    return times | {"torch_us": micros(torch_calls(case))}


def backends(case: Case) -> tuple[str, ...]:
    return ("fa2",) if case.is_decode else ("fa2", "fa3")


def measure(case: Case) -> Row:
    own = micros(our_calls(case))
    row: Row = {"case": case.name, "twinllm_us": own}
    if case.is_decode:
        row["tb_per_s"] = case.kv_bytes / own / 1e6
    else:
        row["rope_kv_write_us"] = rope = micros(our_calls(case, rope_only=True))
        row["attend_us"] = own = own - rope
        # Two products of two operations each, over the causal half of the square.
        flops = 2 * case.num_tokens * case.length * case.heads * case.head_size
        row["tflop_per_s"] = flops / own / 1e6
    peers = time_peers(case)
    return {**row, **peers, "speed_up": min(filter(None, peers.values())) / own}


def compile_flashinfer(case: Case) -> None:
    """Its kernels depend on the head size and the type, and not on the batch or the length."""
    small = replace(case, batch=1, length=4 * BLOCK_SIZE)
    for backend in backends(small):
        for call in flashinfer_calls(small, backend)[:1]:
            call()
    torch.cuda.synchronize()


def shrunk(case: Case, mode: LowVramMode) -> Case:
    most = max(1, case.batch * LOW_VRAM_POOL_BYTES // case.kv_bytes)
    return replace(case, batch=mode.at_most(f"batch of {case.name}", case.batch, most))


def batch_and_length(text: str) -> tuple[int, int]:
    batch, length = map(int, text.lower().split("x"))
    if min(batch, length) < 1:
        raise ValueError(text)
    return batch, length


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--decode", DECODE_CASES), ("--prefill", PREFILL_CASES)):
        parser.add_argument(
            name, type=batch_and_length, nargs="*", default=default, metavar="BATCHxLENGTH"
        )
    parser.add_argument("--heads", type=int, default=32)
    parser.add_argument("--kv-heads", type=int, default=8)
    parser.add_argument("--head-size", type=int, default=128)
    args, mode = parse_args(parser), LowVramMode()
    heads = (args.heads, args.kv_heads, args.head_size)
    cases = {
        phase: [shrunk(Case(*size, phase == "decode", *heads), mode) for size in sizes]
        for phase, sizes in (("decode", args.decode), ("prefill", args.prefill))
        if sizes
    }
    mode.announce()
    if args.compile_only:
        for first, *_ in cases.values():
            compile_flashinfer(first)
        return
    tables = {phase: print_table(map(measure, listed)) for phase, listed in cases.items()}
    write_json(args.json, tables, mode)


if __name__ == "__main__":
    main()
