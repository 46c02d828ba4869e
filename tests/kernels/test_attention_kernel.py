import pytest
import torch
from attention_cases import Case, Seq, decodes
from kernel_testing import DTYPES, assert_close, each_implementation, every_dtype, framed

from gpu_memory import MODE
from twinllm.bindings import kernels

DECODE = decodes(1, 2, 16, 17, 65, 150)
PREFILL = [Seq(2, 2), Seq(67, 67), Seq(16, 16)]
CHUNKED = [Seq(33, 97), Seq(5, 133)]
MIXED = [Seq(1, 70), Seq(35, 35), Seq(1, 1), Seq(18, 131), Seq(1, 32)]
STEPS = {"decode": DECODE, "prefill": PREFILL, "chunked": CHUNKED, "mixed": MIXED}

decode_and_mixed = pytest.mark.parametrize("step", [DECODE, MIXED], ids=["decode", "mixed"])
narrow_dtypes = pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)


def dtypes_for(device, number):
    """A GPU has a kernel for each type. A CPU has one for all, so cases take the types in turn."""
    return DTYPES if device == "cuda" else [DTYPES[number % len(DTYPES)]]


def shared_prefixes(blocks, members):
    """Two prefixes of `blocks` blocks of 16, one with two levels of branches, and some loners."""
    trunk, other = ("trunk", blocks), ("other", blocks + 1)
    left, right, twig = ("left", blocks // 2), ("right", blocks // 4), ("twig", blocks // 4)
    sequences = [Seq(1, 5), Seq(1, 16 * blocks + 3)]
    for path in [(trunk,), (trunk, left), (trunk, left, twig), (trunk, right), (other,)]:
        shared = 16 * sum(count for _, count in path)
        sequences += decodes(*(shared + 1 + 7 * i for i in range(members)), prefixes=path)
    return [sequences[i] for i in torch.randperm(len(sequences))]


@every_dtype
@pytest.mark.parametrize("options", [{}, {"norm": True}, {"norm": True, "rotate": False}], ids=str)
@pytest.mark.parametrize(("head_size", "margin"), [(128, 8), (22, 1)])
def test_rope_kv_write(device, dtype, options, head_size, margin):
    case = Case(device, dtype, MIXED, head_size=head_size, padding=(3, 1), **options)
    pool = case.pool.clone()
    for _ in each_implementation(device):
        qkv = framed(case.qkv.flatten(1), margin)
        kernels.rope_kv_write(qkv, pool[:, 1], case.plan, **case.options)
        queries = qkv[: case.tokens, : case.heads * head_size]
        assert_close(queries, case.expected_queries().flatten(1))
        case.check_pool(pool)


@every_dtype
@pytest.mark.parametrize("head_size", [64, 128])
@pytest.mark.parametrize("step", STEPS)
def test_kinds_of_step(device, dtype, head_size, step):
    Case(device, dtype, STEPS[step], head_size=head_size, norm=head_size == 128).check_attention()


@decode_and_mixed
@pytest.mark.parametrize("head_size", [2, 16, 38, 80, 96, 256, 512])
def test_other_head_sizes(device, step, head_size):
    for dtype in dtypes_for(device, head_size):
        Case(device, dtype, step, head_size=head_size, norm=True).check_attention()


@decode_and_mixed
@pytest.mark.parametrize(
    ("group", "kv_heads"), [(1, 4), (2, 1), (3, 3), (4, 2), (7, 2), (8, 1), (16, 1), (71, 1)]
)
def test_group_sizes(device, step, group, kv_heads):
    for dtype in dtypes_for(device, group):
        for head_size in [64, 128] if device == "cuda" else [64]:
            Case(device, dtype, step, group, kv_heads, head_size).check_attention()


@decode_and_mixed
@pytest.mark.parametrize("block_size", [1, 4, 12, 32, 200])
def test_block_sizes(device, step, block_size):
    for dtype in dtypes_for(device, block_size):
        Case(device, dtype, step, block_size=block_size).check_attention()


@decode_and_mixed
@pytest.mark.parametrize("window", [1, 5, 16, 64, 69, 2**31 - 1])
def test_sliding_windows(device, step, window):
    for dtype in dtypes_for(device, window):
        Case(device, dtype, step, window=window).check_attention()


@decode_and_mixed
@pytest.mark.parametrize(
    "options",
    [
        {"rotate": False},
        {"rotate": False, "norm": True},
        {"margin": 1},
        {"padding": (2, 2)},
        {"padding": (5, 0)},
        {"padding": (200, 27)},
    ],
    ids=str,
)
def test_options(device, step, options):
    for dtype in dtypes_for(device, 2):
        Case(device, dtype, step, **options).check_attention()


@pytest.mark.parametrize("window", [0, 700])
@pytest.mark.parametrize(
    "step",
    [decodes(3001), decodes(2500, 3, 1025), [Seq(9, 2100), Seq(1, 1500)]],
    ids=["one", "ragged", "mixed"],
)
def test_long_contexts(device, step, window):
    for dtype in dtypes_for(device, len(step)):
        case = Case(device, dtype, step, group=3, kv_heads=1, head_size=128, window=window)
        case.check_attention()
        case.check_each_position_counts_once()


def test_shared_prefixes(device):
    step = [*shared_prefixes(blocks=8, members=4), Seq(20, 148, (("trunk", 8),))]
    Case(device, torch.bfloat16, step).check_attention()


@every_dtype
def test_scores_far_from_zero(device, dtype):
    """Each query matches one key by a margin at which a softmax without its shift overflows."""
    case = Case(device, dtype, [Seq(140, 140)], group=1, rotate=False)
    queries, keys, values = case.qkv.chunk(3, 1)
    keys.sign_()
    matches = torch.arange(140, device=device) // 2
    queries.copy_(16 * keys[matches])
    for _ in each_implementation(device):
        assert_close(case.attend(case.pool.clone()), values[matches].flatten(1).double())


@pytest.mark.gpu
@narrow_dtypes
@pytest.mark.parametrize(("group", "kv_heads", "head_size"), [(4, 8, 128), (7, 2, 64), (1, 4, 128)])
@pytest.mark.parametrize(
    ("step", "window"),
    [
        pytest.param(decodes(32768), 0, id="one-long"),
        pytest.param(decodes(9000, 40, 4097), 4096, id="few-long"),
        *(
            pytest.param(decodes(*range(90, 1200, 1110 // count)), 0, id=f"about-{count}")
            for count in (6, 12, 33, MODE.at_most("sequences in an attention test", 150, 60))
        ),
        pytest.param(decodes(*(1 + 7 * i % 40 for i in range(250))), 0, id="many-short"),
        pytest.param([Seq(9 * i, 10 * i) for i in range(1, 25)], 0, id="many-prompts"),
        pytest.param([Seq(1500, 1500), Seq(129, 129), Seq(256, 256)], 0, id="prefill"),
        pytest.param([Seq(1100, 1500)], 300, id="prefill-window"),
        pytest.param([Seq(200, 9000), *decodes(5000, 300, 17), Seq(2, 4000)], 0, id="mixed"),
    ],
)
def test_large_steps(dtype, group, kv_heads, head_size, step, window):
    case = Case("cuda", dtype, step, group, kv_heads, head_size, window=window, norm=group == 4)
    case.check_attention()
    if max(sequence.kv_len for sequence in step) < 32 * head_size or dtype == torch.float16:
        case.check_each_position_counts_once()


@pytest.mark.gpu
@every_dtype
@pytest.mark.parametrize(
    ("prompts", "options"),
    [
        ([], {"group": 4, "kv_heads": 8, "head_size": 128, "norm": True}),
        ([], {"group": 7, "kv_heads": 4, "head_size": 64, "padding": (14, 14)}),
        ([], {"group": 16, "kv_heads": 2, "head_size": 128, "window": 700}),
        ([], {"group": 2, "kv_heads": 4, "head_size": 80}),
        (
            [Seq(40, 1064, (("trunk", 64),)), Seq(150, 150)],
            {"group": 1, "kv_heads": 8, "head_size": 128, "padding": (50, 3)},
        ),
    ],
    ids=["plain", "padded", "window", "odd-head", "with-prompts"],
)
def test_prefixes_attended_to_jointly(dtype, prompts, options):
    case = Case("cuda", dtype, shared_prefixes(blocks=64, members=10) + prompts, **options)
    assert not case.plan.decode_only
    case.check_attention()
    case.check_each_position_counts_once()
