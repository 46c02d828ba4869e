"""What is particular to the CPU: threads, instruction sets and results that ignore the batch."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from attention_cases import Case, Seq
from kernel_testing import assert_same, each_implementation, every_dtype, randn

from twinllm.bindings import kernels


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def gated_linear(x, weight):
    out = x.new_empty(len(x), len(weight) // 2)
    kernels.linear(out, x, weight, norm_eps=1e-6, gated=True)
    return out


@every_dtype
def test_a_row_of_linear_does_not_depend_on_the_batch(dtype):
    x, weight = randn(2, 200, 300, dtype=dtype, device="cpu")
    for _ in each_implementation("cpu"):
        together = gated_linear(x, weight)
        for rows in [slice(0, 1), slice(7, 9), slice(100, 116), slice(199, 200)]:
            assert_same(gated_linear(x[rows], weight), together[rows])


@every_dtype
@pytest.mark.parametrize("window", [0, 50])
def test_attention_does_not_depend_on_how_a_sequence_is_cut(dtype, window):
    qkv = randn(150, 5 * 64, dtype=dtype, device="cpu")

    def attend(*ends):
        out, cache = qkv.new_empty(150, 3 * 64), qkv.new_empty(10, 2, 1, 16, 64)
        for begin, end in zip([0, *ends], ends, strict=False):
            plan = kernels.AttentionPlan(cache, 3, [end - begin], [end], [range(10)])
            kernels.attention(
                out[begin:end], qkv[begin:end].clone(), cache, plan, 0.2, window=window
            )
        return out

    for _ in each_implementation("cpu"):
        assert_same(attend(1, 70, 71, 72, 149, 150), attend(150))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("window", [0, 700])
def test_a_long_sequence_split_among_threads_gives_the_same_bits(dtype, window, set_threads):
    length, size = 1560, 40
    qkv = randn(length, 4 * size, dtype=dtype, device="cpu")
    queries, keys, values = qkv.float().view(length, 4, size).transpose(0, 1).split([2, 1, 1])
    distance = torch.arange(length)[:, None] - torch.arange(length)
    seen = (distance >= 0) & (distance < (window or length))
    expected = torch.softmax((0.2 * queries @ keys.mT).where(seen, -torch.inf), -1) @ values
    cache = qkv.new_full((98, 2, 1, 16, size), torch.nan)

    def attend(begin, end, threads):
        set_threads(threads)
        out = qkv.new_empty(end - begin, 2 * size)
        plan = kernels.AttentionPlan(cache, 2, [end - begin], [end], [range(98)])
        kernels.attention(out, qkv[begin:end].clone(), cache, plan, 0.2, window=window)
        return out

    for _ in each_implementation("cpu"):
        whole = attend(0, length, 1)
        tolerance = 1e-5 if dtype == torch.float32 else 2e-2
        torch.testing.assert_close(
            whole.float(), expected.transpose(0, 1).flatten(1), atol=tolerance, rtol=0
        )
        for begin, end in [(512, 513), (1023, 1024), (1200, 1230), (1500, 1560), (1559, 1560)]:
            assert_same(attend(begin, end, 3), whole[begin:end])


def test_results_do_not_depend_on_threads_or_on_other_callers(set_threads):
    x, weight = randn(2, 400, 256, dtype=torch.bfloat16, device="cpu")
    case = Case("cpu", torch.bfloat16, [Seq(100, 300), Seq(1, 200), Seq(1, 9)])

    def run(threads):
        set_threads(threads)
        return gated_linear(x, weight), case.attend(case.pool.clone())

    expected = run(1)
    with ThreadPoolExecutor(3) as callers:
        for results in callers.map(run, [2, 5, 3, 2, 7, 2]):
            assert_same(results, expected)


def test_long_products_run_side_by_side(set_threads):
    """These are long enough to give up the GIL, so one finds the workers taken."""
    x, weight = randn(2, 1024, 512, dtype=torch.float32, device="cpu")

    def run(threads):
        set_threads(threads)
        return gated_linear(x, weight)

    with ThreadPoolExecutor(2) as callers:
        assert_same(*callers.map(run, [2, 3]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_values_are_rounded_as_torch_rounds_them(dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)[:, None]
    if dtype == torch.bfloat16:  # The instructions for this type take subnormal numbers as zero.
        x = x[~(x.abs() < 2 * torch.finfo(dtype).smallest_normal)][:, None]
    weight = torch.tensor([[1.0], [0.7], [1.5]], dtype=dtype)
    for _ in each_implementation("cpu"):
        out = x.new_empty(len(x), 3)
        kernels.linear(out, x, weight)
        assert_same(out, (x.float() * weight.float().T).to(dtype))


def test_an_unknown_instruction_set_is_refused():
    assert kernels._instruction_sets()[0] == "baseline"
    with pytest.raises(ValueError, match="no instruction set 'mmx'"):
        kernels._use_instruction_set("mmx")


WORKERS = """
import os
import numpy as np
from twinllm.bindings import kernels

def threads_started_by_a_product():
    x, out = np.ones((2, 256, 256), np.float32)
    before = len(os.listdir("/proc/self/task"))
    kernels.linear(out, x, x)
    assert (out == 256).all()
    return len(os.listdir("/proc/self/task")) - before

first = threads_started_by_a_product()
import torch
torch.set_num_threads(first + 3)
assert threads_started_by_a_product() == 2
if os.fork() == 0:
    torch.set_num_threads(4)
    os._exit(threads_started_by_a_product())
assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
"""


def test_workers_follow_a_torch_imported_later_and_survive_a_fork():
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", WORKERS], env=environment, check=True, timeout=300)
