"""The settings of the CPU's linear kernel."""

import pytest
import torch
from kernel_testing import assert_same, every_dtype, poisoned, randn

from twinllm.bindings import kernels


@every_dtype
@pytest.mark.parametrize("rows", [1, 50, 530])
def test_every_tiling_gives_the_same_bits(dtype, rows):
    like = {"dtype": dtype, "device": "cpu"}
    x, weight = randn(rows, 200, **like), randn(2 * 70, 200, std=0.1, **like)
    tilings = kernels.linear_tilings(weight, rows, gated=True, normed=True)
    assert len(tilings) == len(set(map(repr, tilings))) > 3
    outs = poisoned(1 + len(tilings), rows, 70, **like)
    for out, tiling in zip(outs, [None, *tilings], strict=True):
        kernels.linear(out, x, weight, norm_eps=1e-6, gated=True, tiling=tiling)
    assert outs.isfinite().all()
    assert_same(outs, outs[0].expand_as(outs))


@pytest.mark.parametrize(
    "numbers",
    [(8, 6, 1, 2), (-16, 6, 1, 2), (16, 0, 1, 2), (16, 16, 1, 2), (16, 198, 1, 2), (16, 6, 2, 2)],
)
def test_a_tiling_that_does_not_fit_is_refused(numbers):
    out, x, weight = torch.zeros(3, 4, 4)
    with pytest.raises(ValueError, match=f"got weight_rows={numbers[0]}, tokens={numbers[1]}"):
        kernels.linear(out, x, weight, tiling=kernels.LinearTiling(*numbers))
