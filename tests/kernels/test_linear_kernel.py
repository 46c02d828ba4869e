import itertools
import random

import pytest
import torch
from kernel_testing import (
    assert_close,
    assert_frame_is_intact,
    each_implementation,
    every_dtype,
    framed,
    normalized,
    poisoned,
    randn,
    silu_times_up,
)

from twinllm.bindings import kernels

FUSIONS = [
    {name for name, on in zip(("bias", "norm", "gated", "accumulate"), flags, strict=True) if on}
    for flags in itertools.product([False, True], repeat=4)
]
MOST_TILINGS = 120
# A decoder's calls.
LAYER_FUSIONS = [set(), {"norm", "bias"}, {"accumulate"}, {"norm", "gated"}]
ROWS = [
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    9,
    15,
    16,
    17,
    31,
    32,
    33,
    64,
    65,
    96,
    97,
    128,
    129,
    193,
    256,
    257,
    300,
]


def check_linear(device, dtype, rows, n, k, fusions, margin=8, tilings=0):
    like = {"dtype": dtype, "device": device}
    gated, accumulate = "gated" in fusions, "accumulate" in fusions
    # Rows of different sizes show a norm that is taken from the wrong one.
    sizes = torch.rand(rows, 1, device=device) + 0.5
    x = framed((torch.randn(rows, k, device=device) * sizes).to(dtype), margin)
    weight = framed(randn(2 * n if gated else n, k, std=k**-0.5, **like), margin)
    bias = randn(len(weight), **like) if "bias" in fusions else None
    eps = 0.25 if "norm" in fusions else None
    before = randn(rows, n, **like) if accumulate else poisoned(rows, n, **like)

    expected = (x.double() if eps is None else normalized(x, eps)) @ weight.double().T
    expected = expected if bias is None else expected + bias
    expected = silu_times_up(expected) if gated else expected
    expected = expected + before if accumulate else expected
    print(f"{rows=} {n=} {k=} {fusions=}")
    every = kernels.linear_tilings(weight, rows, gated, eps is not None) if tilings else []
    some = random.Random(0).sample(every, min(len(every), tilings))
    for _ in each_implementation(device):
        for tiling in [None, *some]:
            print(tiling)
            out = framed(before, margin)
            kernels.linear(out, x, weight, bias, eps, gated, accumulate, tiling=tiling)
            assert_close(out, expected)
            assert_frame_is_intact(out)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [3, 13, 59, 170, 210, 250])
def test_every_tiling(rows):
    check_linear("cuda", torch.bfloat16, rows, 328, 1096, FUSIONS[-1], tilings=MOST_TILINGS)
    check_linear(
        "cuda", torch.float16, rows, 328, 1096, {"accumulate", "bias"}, tilings=MOST_TILINGS
    )


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [250, 2500])
def test_more_tiles_than_run_at_once(rows):
    n = 8 * (700_000 // rows)
    check_linear("cuda", torch.bfloat16, rows, n, 456, {"norm", "gated", "bias"}, tilings=20)
    check_linear("cuda", torch.float16, rows, n, 456, {"accumulate"}, tilings=20)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [120, 250])
def test_a_fused_norm_repeats_bit_for_bit(rows):
    """A buffer that is refilled too early changes a norm rarely, and by less than the tolerance."""
    like = {"dtype": torch.bfloat16, "device": "cuda"}
    x, weight = randn(rows, 456, **like), randn(44800, 456, std=1 / 21, **like)
    first, again = poisoned(2, rows, 22400, **like)
    every = kernels.linear_tilings(weight, rows, True, True)
    # It is likeliest where a block gives its buffers back to many others.
    for tiling in sorted(every, key=lambda t: (t.splits, -t.row_peers * t.token_peers))[:16]:
        kernels.linear(first, x, weight, norm_eps=0.25, gated=True, tiling=tiling)
        for _ in range(20):
            kernels.linear(again, x, weight, norm_eps=0.25, gated=True, tiling=tiling)
            assert torch.equal(again, first), tiling


@every_dtype
@pytest.mark.parametrize("rows", [1, 11, 40])
def test_every_fusion(device, dtype, rows):
    for fusions in FUSIONS:
        check_linear(device, dtype, rows, 72, 136, fusions)


@every_dtype
@pytest.mark.parametrize(("n", "k"), [(128, 128), (50, 72)])
def test_every_row_count(device, dtype, n, k):
    for index, rows in enumerate([*ROWS, 1030]):
        check_linear(device, dtype, rows, n, k, FUSIONS[(7 * index + n) % len(FUSIONS)])


@every_dtype
@pytest.mark.parametrize(
    ("n", "k", "margin"),
    [(1, 1, 8), (3, 8, 8), (17, 33, 8), (64, 64, 1), (259, 200, 8), (33, 4099, 8), (24, 4352, 8)],
)
def test_awkward_shapes(device, dtype, n, k, margin):
    for rows, fusions in [(1, FUSIONS[-1]), (6, set()), (19, FUSIONS[-1]), (70, {"norm"})]:
        check_linear(device, dtype, rows, n, k, fusions, margin)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("n", "k"),
    [(576, 1536), (4096, 1024), (1024, 3072), (4096, 14336), (14336, 4096), (50257, 776)],
)
def test_shapes_of_models(dtype, n, k):
    for index, rows in enumerate(ROWS):
        for fusions in LAYER_FUSIONS[index % 2 :: 2]:
            check_linear("cuda", dtype, rows, n, k, fusions)


@every_dtype
@pytest.mark.parametrize("rows", [1, 12, 48])
def test_a_chain_of_calls_sees_each_result(device, dtype, rows):
    """With `prefetch`, a GPU starts each call before the one that writes its input has ended."""
    weights = randn(6, 256, 256, dtype=dtype, device=device, std=1 / 16)
    states = poisoned(7, rows, 256, dtype=dtype, device=device)
    states[0].normal_()
    calls = list(zip(states[1:], states, weights, strict=False))
    if device == "cuda":
        torch.cuda.synchronize()
    for out, x, weight in calls:
        kernels.linear(out, x, weight, norm_eps=1e-6, prefetch=True)
    for out, x, weight in calls:
        assert_close(out, normalized(x, 1e-6) @ weight.double().T)


def test_a_bias_may_come_from_the_call_before(device):
    like = {"dtype": torch.bfloat16, "device": device}
    x, weight = randn(40, 2048, **like), randn(256, 2048, std=1 / 45, **like)
    first, second = poisoned(2, 40, 256, **like)
    bias = first[0]
    kernels.linear(first, x, weight)
    kernels.linear(second, x, weight, bias)
    assert_close(second, x.double() @ weight.double().T + bias)


def test_a_repeated_row_is_an_input_like_any_other(device):
    x = randn(1, 64, dtype=torch.bfloat16, device=device).expand(20, 64)
    weight = randn(64, 64, dtype=torch.bfloat16, device=device, std=1 / 8)
    out = poisoned(20, 64, dtype=torch.bfloat16, device=device)
    kernels.linear(out, x, weight)
    assert_close(out, x.double() @ weight.double().T)


@every_dtype
@pytest.mark.parametrize("rows", [0, 1])
def test_one_row_is_never_left_to_torch(device, dtype, rows):
    assert kernels.linear_is_faster(torch.empty(256, 128, dtype=dtype, device=device), rows)
