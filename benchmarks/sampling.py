"""Time the sampler on a GPU, beside FlashInfer where that is installed.

Eager times start from a cold L2 cache. Graph times are those of repeated calls in one CUDA graph,
as in a decoding step. All are median microseconds.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from gpu_comparison import (
    Row,
    eager_micros,
    find_flashinfer,
    graph_micros,
    parse_args,
    print_table,
    write_json,
)

from twinllm.bindings import kernels
from twinllm.bindings.executor import SamplingConfig
from twinllm.low_vram import LowVramMode

TEMPERATURE, TOP_K, TOP_P = 0.7, 50, 0.9
HISTORY_TOKENS = 1000
CASES: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "temperature": {"temperature": TEMPERATURE},
    "top_p": {"temperature": TEMPERATURE, "top_p": TOP_P},
    "top_k_p": {"temperature": TEMPERATURE, "top_k": TOP_K, "top_p": TOP_P},
    "penalty": {"temperature": TEMPERATURE, "repetition_penalty": 1.1},
    "logprobs": {"temperature": TEMPERATURE},
}
# The standard deviation of the normal logits.
SPREADS = {"peaked": 3.0, "flat": 1.0}
# A plan repeats its draw, and the rounds that top-p needs depend on the draw.
PLANS_PER_CASE = 5
GRAPH_MS = 1


def make_plan(logits: torch.Tensor, case: str, first_seed: int) -> kernels.SamplingPlan:
    rows, vocab_size = logits.shape
    return kernels.SamplingPlan(
        logits,
        [SamplingConfig(seed=first_seed + row, **CASES[case]) for row in range(rows)],
        prompts=torch.randint(vocab_size, (rows, HISTORY_TOKENS)).tolist(),
        logprobs=5 if case == "logprobs" else None,
    )


def time_ours(logits: torch.Tensor, case: str) -> tuple[float, float]:
    """Returns the eager time, and the time in a graph on bfloat16 logits."""
    plans = [make_plan(logits, case, index * len(logits)) for index in range(PLANS_PER_CASE)]
    narrow = logits.bfloat16()
    eager = [eager_micros(partial(kernels.sample, logits, plan)) for plan in plans]
    graph = [graph_micros(partial(kernels.sample, narrow, plan), GRAPH_MS) for plan in plans]
    return statistics.median(eager), statistics.median(graph)


def flashinfer_calls(logits: torch.Tensor) -> dict[str, Callable[[], object]]:
    """By case, for those that it has."""
    if (flashinfer := find_flashinfer()) is None:
        return {}
    ops = flashinfer.sampling
    return {
        "temperature": lambda: ops.sampling_from_probs(ops.softmax(logits, TEMPERATURE)),
        "top_p": lambda: ops.top_p_sampling_from_probs(ops.softmax(logits, TEMPERATURE), TOP_P),
        "top_k_p": lambda: ops.top_k_top_p_sampling_from_logits(logits / TEMPERATURE, TOP_K, TOP_P),
    }


def measure(spread: str, case: str, batch: int, vocab_size: int) -> Row:
    logits = SPREADS[spread] * torch.randn(batch, vocab_size, device="cuda")
    eager, graph = time_ours(logits, case)
    call = flashinfer_calls(logits).get(case)
    peer = None if call is None else eager_micros(call)
    return {
        "logits": spread,
        "case": case,
        "batch": batch,
        "graph_bf16_us": graph,
        "eager_fp32_us": eager,
        "flashinfer_us": peer,
        "speed_up": None if peer is None else peer / eager,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", help="by default 1, 32 and 256")
    parser.add_argument("--vocab-size", type=int, default=128256)
    args, mode = parse_args(parser), LowVramMode()
    batches = args.batches or [1, 32, mode.at_most("largest batch", 256, 64)]
    mode.announce()
    if args.compile_only:
        for call in flashinfer_calls(torch.randn(1, args.vocab_size, device="cuda")).values():
            call()
        torch.cuda.synchronize()
        return
    cases = itertools.product(SPREADS, CASES, batches)
    rows = print_table(measure(*case, args.vocab_size) for case in cases)
    write_json(args.json, {"sampling": rows}, mode)


if __name__ == "__main__":
    main()
