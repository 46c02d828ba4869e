"""Times the boundary between Python and C++, each case beside what it should be judged by."""

import timeit
from dataclasses import dataclass

import numpy as np
import torch

from twinllm import bindings
from twinllm.bindings import _probes

NUM_TOKENS = 4096
_ROUNDS = 25
_ROUND_SECONDS = 0.004


@dataclass(frozen=True)
class Case:
    description: str
    statement: str
    baseline: str | None = None
    """The key of the case that this one is compared with."""


CASES = {
    "empty_call": Case("A call with no arguments", "take_nothing()"),
    "field_read": Case("Reading a config's field", "config.vocab_size"),
    "keyword_constructor": Case(
        "A constructor with 7 keywords",
        "ModelConfig(vocab_size=32000, num_layers=32, num_heads=32, num_kv_heads=8,"
        " hidden_size=4096, head_size=128, max_seq_len=8192)",
    ),
    "tensor_argument": Case("A call with a tensor", "take_tensor(tensor)", "dlpack_export"),
    "dlpack_export": Case("tensor.__dlpack__()", "tensor.__dlpack__()"),
    "token_list": Case("A list of 4,096 tokens", "count_tokens(tokens)", "token_list_stock"),
    "token_list_stock": Case("The list with the stock caster", "count_tokens_stock(tokens)"),
    "token_array": Case("An int32 array of 4,096 tokens", "count_tokens(array)", "array_copy"),
    "array_copy": Case("array.copy()", "array.copy()"),
}


def time_boundary() -> dict[str, float]:
    """Nanoseconds a call for each of `CASES`: the best of rounds that take the cases in turn."""
    array = np.random.default_rng(0).integers(128_000, size=NUM_TOKENS, dtype=np.int32)
    names = {
        **vars(_probes),
        "ModelConfig": bindings.ModelConfig,
        "config": bindings.ModelConfig(32000, 32, 32, 8, 4096, 128),
        "tensor": torch.zeros(8, 4096),
        "tokens": array.tolist(),
        "array": array,
    }
    timers = {key: timeit.Timer(case.statement, globals=names) for key, case in CASES.items()}
    calls = {
        key: int(_ROUND_SECONDS * 100 / timer.timeit(100)) + 1 for key, timer in timers.items()
    }
    rounds = [
        {key: timer.timeit(calls[key]) / calls[key] for key, timer in timers.items()}
        for _ in range(_ROUNDS)
    ]
    return {key: 1e9 * min(seconds[key] for seconds in rounds) for key in CASES}
