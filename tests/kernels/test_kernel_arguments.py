"""What kernels refuse, and the empty inputs that they accept."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from twinllm.bindings import kernels

PLAN = {"num_heads": 4, "query_lens": [2, 1], "kv_lens": [6, 1], "block_tables": [[2, 0], [1, -1]]}


def good_arguments(name, device, tokens=3):
    def ones(*shape, dtype=torch.float32):
        return torch.ones(shape, dtype=dtype, device=device)

    indices = ones(tokens, dtype=torch.int32)
    cache = ones(3, 2, 2, 4, 8)
    plan = PLAN if tokens else {**PLAN, "query_lens": [], "kv_lens": [], "block_tables": []}
    rope = {
        "qkv": ones(tokens, 64),
        "kv_cache": cache,
        "plan": kernels.AttentionPlan(cache, **plan),
        "cos_sin": ones(6, 8),
        "q_norm": ones(8),
        "k_norm": ones(8),
    }
    out, x = ones(tokens, 8), ones(tokens, 8)
    return {
        "embedding": {"out": out, "table": ones(5, 8), "ids": indices},
        "rms_norm": {"out": out, "x": x, "weight": ones(8), "eps": 1e-6, "rows": indices},
        "gated_silu": {"out": out, "gate_up": ones(tokens, 16)},
        "linear": {"out": out, "x": x, "weight": ones(8, 8), "bias": ones(8)},
        "rope_kv_write": rope,
        "attention": {"out": ones(tokens, 32), "scale": 1.0, **rope},
    }[name]


every_kernel = pytest.mark.parametrize(
    "name", ["embedding", "rms_norm", "gated_silu", "linear", "rope_kv_write", "attention"]
)


def spoiled(tensor):
    yield tensor.to(torch.int64)
    yield tensor.to(torch.float16)
    yield tensor[None]
    yield tensor.flatten()[0]
    yield tensor[..., :-1].contiguous()
    yield tensor.repeat_interleave(2, -1)[..., ::2]
    if tensor.is_cuda:
        yield tensor.cpu()


@every_kernel
def test_each_tensor_is_checked(device, name):
    kernel, arguments = getattr(kernels, name), good_arguments(name, device)
    kernel(**arguments)
    for key, tensor in arguments.items():
        for bad in spoiled(tensor) if isinstance(tensor, torch.Tensor) else []:
            with pytest.raises(ValueError, match=f"^{name}: "):
                kernel(**{**arguments, key: bad})


@every_kernel
def test_an_output_may_not_overlap_itself_or_an_input(device, name):
    kernel, arguments = getattr(kernels, name), good_arguments(name, device)
    written = "out" if "out" in arguments else "qkv"
    out = arguments[written]
    with pytest.raises(ValueError, match=f"the rows of {written} overlap"):
        kernel(**{**arguments, written: out[:1].expand_as(out)})
    memory = torch.zeros(1024, device=device)
    arguments[written] = memory[: out.numel()].view_as(out)
    for key, tensor in arguments.items():
        if isinstance(tensor, torch.Tensor) and key != written:
            alias = memory[out.numel() - 1 :][: tensor.numel()].view(tensor.dtype).view_as(tensor)
            with pytest.raises(ValueError, match=f"{written} overlaps {key}"):
                kernel(**{**arguments, key: alias})


@settings(max_examples=60, deadline=None)
@given(*[st.integers(0, 6)] * 4)
def test_slices_of_one_matrix_are_refused_just_when_they_overlap(top, left, other_top, other_left):
    matrix = torch.zeros(9, 10)
    out = matrix[top : top + 3, left : left + 2]
    gate_up = matrix[other_top : other_top + 3, other_left : other_left + 4]
    out.fill_(1)
    if gate_up.any():
        with pytest.raises(ValueError, match="out overlaps gate_up"):
            kernels.gated_silu(out, gate_up)
    else:
        kernels.gated_silu(out, gate_up)
        assert not matrix.any()


@every_kernel
def test_no_tokens_is_no_work(device, name):
    arguments = good_arguments(name, device, tokens=0)
    getattr(kernels, name)(**arguments)
    assert all(value.eq(1).all() for value in arguments.values() if isinstance(value, torch.Tensor))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("rms_norm", {"eps": -1.0}, "eps must be finite and 0 or more, got -1"),
        ("linear", {"norm_eps": torch.nan}, "norm_eps must be finite"),
        ("linear", {"gated": True}, r"out must be float32\[3, 4\]"),
        ("linear", {"gated": True, "weight": torch.ones(7, 8), "bias": None}, "a gate and an up"),
        ("linear", {"x": torch.ones(3, 0), "weight": torch.ones(8, 0)}, "at least one column"),
        ("rope_kv_write", {"k_norm": None}, "both q_norm and k_norm"),
        ("rope_kv_write", {"cos_sin": torch.ones(5, 8)}, "5 positions but the plan may use 6"),
        ("rope_kv_write", {"kv_cache": torch.ones(2, 2, 2, 4, 8)}, r"must be float32\[3, 2, 2"),
        ("attention", {"qkv": torch.ones(2, 64)}, r"qkv must be float32\[3, 64\]"),
        ("attention", {"norm_eps": torch.inf}, "norm_eps must be finite"),
        ("attention", {"scale": 0.0}, "scale must be finite and above 0"),
        ("attention", {"scale": torch.nan}, "scale must be finite and above 0"),
        ("attention", {"window": -1}, "window must be 0"),
    ],
)
def test_errors_name_the_cause(name, change, message):
    with pytest.raises(ValueError, match=message):
        getattr(kernels, name)(**{**good_arguments(name, "cpu"), **change})


def test_memory_that_cannot_be_used_is_refused():
    misaligned = torch.frombuffer(bytearray(200), dtype=torch.float32, offset=1, count=48)
    with pytest.raises(ValueError, match="gate_up is not aligned"):
        kernels.gated_silu(torch.ones(3, 8), misaligned.view(3, 16))
    frozen = torch.ones(3, 8).numpy()
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        kernels.gated_silu(frozen, torch.ones(3, 16))


@pytest.mark.parametrize("head_size", [7, 514])
def test_unsupported_head_sizes_are_refused(head_size):
    cache = torch.ones(1, 2, 1, 4, head_size)
    plan = kernels.AttentionPlan(cache, 1, [1], [1], [[0]])
    with pytest.raises(ValueError, match=f"even and from 2 to 512, got {head_size}"):
        kernels.rope_kv_write(torch.ones(1, 3 * head_size), cache, plan)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kv_cache": torch.ones(3, 2, 4, 8)}, r"kv_cache must be float32\[\*, 2, \*, \*, \*\]"),
        ({"kv_cache": torch.ones(3, 2, 2, 0, 8)}, "the block size must be from 1"),
        ({"num_heads": 0}, "num_heads must be from 1"),
        ({"num_heads": 3}, "3 query heads are not a multiple of 2"),
        ({"kv_lens": [6]}, "of one length, got 2, 1 and 2"),
        ({"query_lens": [2, 0]}, "sequence 1 needs 1 <= query_len <= kv_len"),
        ({"query_lens": [7, 1]}, "got query_len 7 and kv_len 6"),
        ({"kv_lens": [2**31 - 1, 1]}, "sequence 0 needs 1 <= query_len <= kv_len"),
        ({"kv_lens": [9, 1]}, "needs 3 blocks for 9 positions but its table has 2"),
        ({"kv_lens": [6, 5]}, "sequence 1 uses block -1"),
        ({"block_tables": [[2, 3], [1]]}, "uses block 3 but the cache has 3 blocks"),
        ({"padded_tokens": 2}, "padded_tokens must be from 3"),
        ({"padded_tokens": 2**31 - 1}, "padded_tokens must be from 3"),
        ({"padded_sequences": 4}, "padded_sequences must be from 2 to 3"),
    ],
)
def test_a_bad_plan_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        kernels.AttentionPlan(**{"kv_cache": torch.ones(3, 2, 2, 4, 8), **PLAN, **change})


def test_a_plan_tells_its_padded_size(device):
    cache = torch.ones(3, 2, 2, 4, 8, device=device)
    plan = kernels.AttentionPlan(cache, 2, [1], [3], [[0]], padded_tokens=4, padded_sequences=4)
    assert (plan.num_tokens, plan.num_sequences, plan.decode_only) == (4, 4, True)
    plan = kernels.AttentionPlan(cache, **PLAN)
    assert (plan.num_tokens, plan.num_sequences, plan.decode_only) == (3, 2, False)
