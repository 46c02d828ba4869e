"""Time the sampler on a GPU, beside FlashInfer where that is installed.

Eager times start from a cold L2 cache. Graph times are those of repeated calls in one CUDA graph,
as in a decoding step. All are median microseconds.
"""

import argparse
import importlib.util
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from triton.testing import do_bench, do_bench_cudagraph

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


def make_plan(logits: torch.Tensor, case: str, first_seed: int) -> kernels.SamplingPlan:
    rows, vocab_size = logits.shape
    return kernels.SamplingPlan(
        logits,
        [SamplingConfig(seed=first_seed + row, **CASES[case]) for row in range(rows)],
        prompts=torch.randint(vocab_size, (rows, HISTORY_TOKENS)).tolist(),
        logprobs=5 if case == "logprobs" else None,
    )


def eager_micros(call: Callable[[], object]) -> float:
    return 1e3 * float(do_bench(call, warmup=1, rep=5, return_mode="median"))


def graph_micros(call: Callable[[], object]) -> float:
    return 1e3 * float(do_bench_cudagraph(call, rep=1, return_mode="median"))


def time_ours(logits: torch.Tensor, case: str) -> tuple[float, float]:
    """Returns the eager time, and the time in a graph on bfloat16 logits."""
    plans = [make_plan(logits, case, index * len(logits)) for index in range(PLANS_PER_CASE)]
    narrow = logits.bfloat16()
    eager = [eager_micros(partial(kernels.sample, logits, plan)) for plan in plans]
    graph = [graph_micros(partial(kernels.sample, narrow, plan)) for plan in plans]
    return statistics.median(eager), statistics.median(graph)


def time_flashinfer(logits: torch.Tensor, case: str) -> float | None:
    if importlib.util.find_spec("flashinfer") is None:
        return None
    ops = importlib.import_module("flashinfer").sampling
    calls = {
        "temperature": lambda: ops.sampling_from_probs(ops.softmax(logits, TEMPERATURE)),
        "top_p": lambda: ops.top_p_sampling_from_probs(ops.softmax(logits, TEMPERATURE), TOP_P),
        "top_k_p": lambda: ops.top_k_top_p_sampling_from_logits(logits / TEMPERATURE, TOP_K, TOP_P),
    }
    return eager_micros(calls[case]) if case in calls else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", help="by default 1, 32 and 256")
    parser.add_argument("--vocab-size", type=int, default=128256)
    args = parser.parse_args()
    mode = LowVramMode()
    batches = args.batches or [1, 32, mode.at_most("largest batch", 256, 64)]
    mode.announce()
    torch.manual_seed(0)
    print("logits  case         batch  graph bf16  eager fp32  FlashInfer  speed-up")
    for name, spread in SPREADS.items():
        for case in CASES:
            for batch in batches:
                logits = spread * torch.randn(batch, args.vocab_size, device="cuda")
                eager, graph = time_ours(logits, case)
                peer = time_flashinfer(logits, case)
                beside = "" if peer is None else f"{peer:12.1f}{peer / eager:9.1f}x"
                print(f"{name:8}{case:12}{batch:6}{graph:12.1f}{eager:12.1f}{beside}", flush=True)


if __name__ == "__main__":
    main()
