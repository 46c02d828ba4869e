"""Inputs, references and comparisons for the kernel tests."""

import pytest
import torch

from twinllm.bindings import kernels

TOLERANCES = {torch.float32: 3e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
DTYPES = list(TOLERANCES)

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: str(dtype)[6:])


def each_implementation(device):
    """Yields once on a GPU, and on a CPU once under each instruction set that it has."""
    names = kernels._instruction_sets()
    try:
        for name in names if device == "cpu" else names[-1:]:
            kernels._use_instruction_set(name)
            print("running on", name if device == "cpu" else device)
            yield
    finally:
        kernels._use_instruction_set(names[-1])


def randn(*shape, dtype, device, std=1.0):
    return (torch.randn(shape, device=device) * std).to(dtype)


def poisoned(*shape, dtype, device):
    return torch.full(shape, torch.nan, dtype=dtype, device=device)


def framed(matrix, margin=8):
    """A copy of `matrix` with NaN on all four sides. A margin of 8 keeps rows 16-byte aligned."""
    rows, columns = matrix.shape
    frame = poisoned(rows + 2, columns + 2 * margin, dtype=matrix.dtype, device=matrix.device)
    return frame[1:-1, margin:-margin].copy_(matrix)


def assert_frame_is_intact(matrix):
    assert (~matrix._base.isnan()).sum() == (~matrix.isnan()).sum(), "wrote outside the tensor"


def assert_close(actual, expected, unit=1.0):
    """Allows the rounding of `actual`'s type, on values of about the size `unit` or larger."""
    assert actual.shape == expected.shape
    error = (actual.double() - expected).abs() / (unit + expected.abs())
    wrong = ~(error <= TOLERANCES[actual.dtype])
    assert not wrong.any(), (
        f"{wrong.sum()} of {list(actual.shape)} are wrong, from {wrong.nonzero()[0].tolist()} to "
        f"{wrong.nonzero()[-1].tolist()}: got {actual[wrong][:4].tolist()}, expected "
        f"{expected[wrong][:4].tolist()}; largest error {error.max():.3g}"
    )


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def normalized(x, eps):
    x = x.double()
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()


def silu_times_up(gate_up):
    gate, up = gate_up.double().chunk(2, -1)
    return torch.nn.functional.silu(gate) * up
