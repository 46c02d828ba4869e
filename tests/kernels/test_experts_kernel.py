from types import SimpleNamespace

import pytest
import torch
from kernel_testing import (
    assert_close,
    assert_frame_is_intact,
    assert_same,
    each_implementation,
    every_dtype,
    framed,
    normalized,
    randn,
    silu_times_up,
)

from twinllm.bindings import kernels


def make_case(tokens, experts, top_k, hidden, width, *, dtype=torch.bfloat16, device="cpu"):
    like = {"dtype": dtype, "device": device}
    return SimpleNamespace(
        x=randn(tokens, hidden, **like),
        logits=randn(tokens, experts, **like),
        gate_up=randn(experts, 2 * width, hidden, std=hidden**-0.5, **like),
        down=randn(experts, hidden, width, std=width**-0.5, **like),
        top_k=top_k,
    )


def run(case, out=None, **options):
    out = torch.full_like(case.x, torch.nan) if out is None else out
    size = kernels.experts_workspace_bytes(case.down, len(case.x), case.top_k)
    # All ones is NaN in every floating type.
    frame = torch.full((size + 6,), 255, dtype=torch.uint8, device=case.x.device)
    kernels.experts(**{"out": out, "workspace": frame[3:-3]} | vars(case) | options)
    assert (frame[:3] == 255).all()
    assert (frame[-3:] == 255).all()
    return out


def choices(case):
    return case.logits.double().argsort(dim=1, descending=True, stable=True)[:, : case.top_k]


def reference(case, renormalize=True, norm_eps=None):
    x = case.x.double() if norm_eps is None else normalized(case.x, norm_eps)
    chosen = choices(case)
    weights = case.logits.double().softmax(1).gather(1, chosen)
    if renormalize:
        weights /= weights.sum(1, keepdim=True)
    out = torch.zeros_like(x)
    for expert in chosen.unique().tolist():
        tokens, places = (chosen == expert).nonzero(as_tuple=True)
        activated = silu_times_up(x[tokens] @ case.gate_up[expert].double().T)
        out[tokens] += weights[tokens, places, None] * (activated @ case.down[expert].double().T)
    return out


# Tokens, experts, top_k, hidden, width. On a GPU: unsorted, then tiles of 32, 64 and 128 pairs.
SIZES = [
    (1, 8, 2, 64, 96),
    (1, 20, 16, 1160, 8),
    (3, 256, 5, 24, 136),
    (1, 32, 32, 16, 16),
    (9, 16, 4, 328, 72),
    (70, 6, 2, 136, 328),
    (300, 4, 2, 328, 264),
    (1, 1, 1, 7, 5),
    (21, 5, 3, 30, 17),
]


@every_dtype
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_experts_match_torch(sizes, dtype, device):
    case = make_case(*sizes, dtype=dtype, device=device)
    case.logits[:, 0] += 2  # So that one expert takes several tiles.
    case.x, case.logits = framed(case.x * 3), framed(case.logits)
    fused, plain = reference(case, norm_eps=0.5), reference(case, renormalize=False)
    for _ in each_implementation(device) if len(case.x) < 50 else [None]:
        assert_close(run(case, renormalize=False), plain, unit=9)
        hidden = framed(case.x)
        run(case, hidden, x=hidden, norm_eps=0.5, accumulate=True)
        assert_close(hidden, case.x.double() + fused)
        assert_frame_is_intact(hidden)


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [1, 2, 4, 32, 400, 2048])
@pytest.mark.parametrize("sizes", [(128, 8, 2048, 768), (4, 2, 4096, 3584)], ids=str)
def test_real_sizes_repeat_bit_for_bit_in_a_graph(sizes, tokens):
    like = {"dtype": torch.bfloat16, "device": "cuda"}
    experts, _, hidden, width = sizes
    case = make_case(tokens, *sizes[:2], hidden, 8, **like)
    case.gate_up = torch.empty(experts, 2 * width, hidden, **like).normal_(0, hidden**-0.5)
    case.down = torch.empty(experts, hidden, width, **like).normal_(0, width**-0.5)
    router, out = randn(experts, hidden, std=hidden**-0.5, **like), torch.empty_like(case.x)
    size = kernels.experts_workspace_bytes(case.down, tokens, case.top_k)
    workspace = torch.empty(size, dtype=torch.uint8, device="cuda")

    def layer():
        kernels.linear(case.logits, case.x, router, norm_eps=1e-6)
        kernels.experts(out, workspace=workspace, norm_eps=1e-6, **vars(case))

    layer()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        layer()
    for _ in range(2):
        case.x.normal_()
        graph.replay()
        assert_close(out, reference(case, norm_eps=1e-6))
        assert_same(out, run(case, norm_eps=1e-6))


@every_dtype
@pytest.mark.parametrize("tokens", [1, 6])
def test_ties_go_to_the_lower_id(tokens, dtype, device):
    case = make_case(tokens, 40, 3, 16, 8, dtype=dtype, device=device)
    case.logits.fill_(-torch.inf)
    case.logits[:, [35, 38]], case.logits[:, [2, 33]] = 0.0, -0.0
    counts = torch.zeros(40, dtype=torch.int64, device=device)
    assert_close(run(case, counts=counts), reference(case))
    assert counts.nonzero().flatten().tolist() == [2, 33, 35]


@pytest.mark.parametrize("tokens", [3, 40])
def test_a_token_of_nan_spoils_no_other(tokens, device):
    case = make_case(tokens, 32, 2, 32, 16, device=device)
    clean = run(case)
    case.x[1] = case.logits[1] = clean[1] = torch.nan
    assert_same(run(case), clean)


@pytest.mark.parametrize("tokens", [4, 40])
def test_padding_goes_to_no_expert(tokens, device):
    case = make_case(tokens, 32, 2, 32, 16, device=device)
    expected, chosen = reference(case), choices(case)[:3]
    case.x[3:] = case.logits[3:] = torch.nan
    expected[3:] = 0
    cache = torch.zeros(1, 2, 1, 16, 64, dtype=case.x.dtype, device=device)
    plan = kernels.AttentionPlan(cache, 1, [3], [3], [[0]], padded_tokens=tokens)
    counts = torch.ones(32, dtype=torch.int64, device=device)
    assert_close(run(case, plan=plan, counts=counts), expected)
    assert_same(counts, 1 + chosen.flatten().bincount(minlength=32))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("tokens", [1, 200])
def test_the_shares_of_two_ranks_add_up(tokens, dtype, device):
    case = make_case(tokens, 5, 2, 32, 16, dtype=dtype, device=device)
    case.logits[:, 4] += 9
    absent = [-1, 0, 0, 1]
    ranks = [
        ([4, 0, 1], [[1, 0, 1, 1], [2, 0, 1, 1], absent, absent, [0, 0, 2, 3]]),
        ([3, 2, 4], [absent, [7, 0, 1, 1], [1, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3]]),
    ]
    counts, total = torch.zeros(2, 5, dtype=torch.int64, device=device), torch.zeros_like(case.x)
    for own_counts, (ids, shares) in zip(counts, ranks, strict=True):
        own = {"gate_up": case.gate_up[ids], "down": case.down[ids], "counts": own_counts}
        table = torch.tensor(shares, dtype=torch.int32, device=device)
        run(case, total, shares=table, accumulate=True, **own)
    assert_close(total, reference(case))
    assert_same(counts.sum(0), choices(case).flatten().bincount(minlength=5))
    assert abs(counts[1, 4] - tokens / 3) < 3


def test_a_cpu_result_does_not_depend_on_the_batch():
    case = make_case(50, 8, 2, 72, 40)
    together = run(case, norm_eps=1e-6)
    case.x, case.logits = case.x[7:8], case.logits[7:8]
    assert_same(run(case, norm_eps=1e-6), together[7:8])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda case: {"top_k": 0}, "top_k must be from 1 to 32"),
        (lambda case: {"top_k": 5, "workspace": torch.empty(9999).byte()}, r"from top_k \(5\)"),
        (lambda case: {"logits": case.logits[:, :3]}, r"logits must be bfloat16\[2, 4\]"),
        (lambda case: {"gate_up": case.gate_up[:, :8]}, "gate_up must be"),
        (lambda case: {"down": case.down[0]}, "down must be"),
        (lambda case: {"workspace": torch.empty(9).byte()}, r"workspace must have \d+ bytes"),
        (lambda case: {"shares": torch.zeros(4, 3).int()}, "shares must be"),
        (lambda case: {"counts": torch.zeros(4).int()}, "counts must be"),
        (lambda case: {"out": case.down[0, :4].view(2, 16)}, "out overlaps down"),
        (lambda case: {"norm_eps": -1.0}, "norm_eps"),
        (
            lambda case: {
                "plan": kernels.AttentionPlan(torch.zeros(1, 2, 1, 4, 2), 1, [3], [3], [[0]])
            },
            "the plan is for 3 tokens",
        ),
    ],
)
def test_bad_arguments_are_refused_by_name(change, message):
    case = make_case(2, 4, 2, 16, 8)
    with pytest.raises(ValueError, match=message):
        run(case, **change(case))
