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
    poisoned,
    randn,
    silu_times_up,
)

from twinllm.bindings import kernels

# Rows, columns, and the margin that decides whether rows are aligned.
every_shape = pytest.mark.parametrize(
    ("rows", "size", "margin"), [(1, 1, 8), (3, 37, 8), (5, 64, 3), (70, 576, 8), (2, 8200, 8)]
)


@every_dtype
@every_shape
def test_embedding(device, dtype, rows, size, margin):
    table = framed(randn(50, size, dtype=dtype, device=device), margin)
    ids = torch.randint(50, (rows,), dtype=torch.int32, device=device)
    out = framed(poisoned(rows, size, dtype=dtype, device=device), margin)
    kernels.embedding(out, table, ids)
    assert_same(out, table[ids])
    assert_frame_is_intact(out)


def test_indices_out_of_range_give_zeros(device):
    table = torch.ones(4, 24, device=device)
    indices = torch.tensor([-1, 3, 4, 2**31 - 1, 0, -(2**31)], dtype=torch.int32, device=device)
    expected = torch.tensor([0.0, 1, 0, 0, 1, 0], device=device)[:, None].expand(6, 24)
    embedded, normed = poisoned(2, 6, 24, dtype=torch.float32, device=device)
    kernels.embedding(embedded, table, indices)
    kernels.rms_norm(normed, table, None, 0.0, indices)
    assert_same(embedded, expected)
    assert_close(normed, expected)


@every_dtype
@every_shape
def test_rms_norm(device, dtype, rows, size, margin):
    x = framed(randn(rows, size, dtype=dtype, device=device, std=3), margin)
    weight = randn(size, dtype=dtype, device=device)
    picked = torch.randint(rows, (rows + 2,), dtype=torch.int32, device=device)
    for _ in each_implementation(device):
        out = framed(poisoned(rows + 2, size, dtype=dtype, device=device), margin)
        kernels.rms_norm(out, x, weight, 2.0, rows=picked)
        assert_close(out, normalized(x[picked], 2.0) * weight)
        assert_frame_is_intact(out)

        in_place = x.clone()
        kernels.rms_norm(in_place, in_place, None, 1e-6)
        assert_close(in_place, normalized(x, 1e-6))


def test_rms_norm_squares_in_float32(device):
    x = randn(2, 128, dtype=torch.float16, device=device, std=5000)
    out = torch.empty_like(x)
    kernels.rms_norm(out, x, None, 1e-6)
    assert_close(out, normalized(x, 1e-6))


@every_dtype
@every_shape
def test_gated_silu(device, dtype, rows, size, margin):
    gate_up = framed(randn(rows, 2 * size, dtype=dtype, device=device, std=3), margin)
    for _ in each_implementation(device):
        out = framed(poisoned(rows, size, dtype=dtype, device=device), margin)
        kernels.gated_silu(out, gate_up)
        assert_close(out, silu_times_up(gate_up))
        assert_frame_is_intact(out)


@every_dtype
def test_gated_silu_of_extreme_gates(device, dtype):
    gates = torch.tensor([[-6e4, -200, -88.5, -20, 0, 20, 88.5, 200, 6e4, torch.nan]])
    gate_up = torch.cat([gates, torch.ones_like(gates)], 1).to(device, dtype)
    for _ in each_implementation(device):
        out = torch.ones(gates.shape, dtype=dtype, device=device)
        kernels.gated_silu(out, gate_up)
        assert_close(out[:, :-1], silu_times_up(gate_up)[:, :-1])
        assert out[0, -1].isnan()
