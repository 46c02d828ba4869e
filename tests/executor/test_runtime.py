import gc
import time

import numpy as np
import pytest
import torch

from twinllm.bindings import DataType, runtime


@pytest.fixture
def manager(device):
    return runtime.BufferManager(runtime.CudaStream(device))


def kinds(device):
    return ["cpu", "pinned", "gpu"] if device == "cuda" else ["cpu", "pinned"]


def test_buffers_are_zeroed_counted_and_outlive_their_manager(device):
    counters = runtime.MemoryCounters.instance()
    gc.collect()
    for kind in kinds(device):
        before = getattr(counters, kind)
        manager = runtime.BufferManager(runtime.CudaStream(device))
        tensor = torch.from_dlpack(getattr(manager, kind)([3, 5], DataType.BF16))
        del manager
        assert (tensor.shape, tensor.dtype) == ((3, 5), torch.bfloat16)
        assert tensor.is_cuda == (kind == "gpu")
        assert tensor.data_ptr() % 64 == 0
        assert tensor.add_(1).sum() == 15
        assert getattr(counters, kind) == before + 30
        del tensor
        assert getattr(counters, kind) == before


def test_torch_and_numpy_share_a_buffer(manager):
    buffer = manager.pinned([4], DataType.INT32)
    torch.from_dlpack(buffer)[2] = 7
    assert np.from_dlpack(buffer).tolist() == [0, 0, 7, 0]
    assert np.from_dlpack(manager.cpu([0, 3], DataType.FLOAT)).shape == (0, 3)


def test_copies_follow_events_across_streams(device, manager):
    source = torch.arange(1 << 16, dtype=torch.int32)
    middle = getattr(manager, kinds(device)[-1])([1 << 16], DataType.INT32)
    target = manager.pinned([1 << 16], DataType.INT32)
    other = runtime.BufferManager(runtime.CudaStream(device))
    copied = runtime.CudaEvent(device)
    manager.copy(source, middle)
    manager.stream.record(copied)
    other.stream.wait(copied)
    other.copy(middle, target)
    other.set_zero(middle)
    other.set_zero(source)
    other.stream.synchronize()
    assert copied.query()
    assert torch.from_dlpack(target).equal(torch.arange(1 << 16, dtype=torch.int32))
    assert not torch.from_dlpack(middle).any()
    assert not source.any()


def test_events_time_a_stream(device):
    stream = runtime.CudaStream.current(torch.zeros(1, device=device))
    start, end = (runtime.CudaEvent(device, enable_timing=True) for _ in range(2))
    stream.record(start)
    start.synchronize()
    with pytest.raises(RuntimeError, match="record both"):
        start.elapsed_time(end)
    with pytest.raises(RuntimeError, match="enable_timing"):
        start.elapsed_time(runtime.CudaEvent(device))
    time.sleep(0.01)
    stream.record(end)
    end.synchronize()
    assert start.elapsed_time(end) > 9


def test_bad_shapes_and_copies_are_refused(manager):
    with pytest.raises(ValueError, match="got -1"):
        manager.cpu([2, -1], DataType.FLOAT)
    with pytest.raises(ValueError, match="at most 6 dimensions"):
        manager.cpu([1] * 7, DataType.FLOAT)
    with pytest.raises(MemoryError):
        manager.cpu([1 << 40, 1 << 40], DataType.FLOAT)
    square = torch.zeros(4, 4)
    for target in (torch.zeros(4, 3), square.int()):
        with pytest.raises(ValueError, match="shape and type must be the same"):
            manager.copy(square, target)
    with pytest.raises(ValueError, match="contiguous"):
        manager.set_zero(square.T)
    with pytest.raises(ValueError, match="read-only"):
        manager.copy(square, np.frombuffer(bytes(64), np.float32).reshape(4, 4))


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:0x", "cuda:99999999999", ""])
def test_bad_device_names_are_refused(name):
    with pytest.raises(ValueError, match="'cpu', 'cuda' or 'cuda:N'"):
        runtime.CudaStream(name)


def test_a_missing_gpu_is_refused_with_the_reason():
    count, reason = runtime.device_count(), runtime.gpu_unavailable_reason()
    assert (reason is None) == (count > 0)
    assert runtime.BufferManager().stream.device == ("cuda:0" if count else "cpu")
    with pytest.raises((RuntimeError, ValueError), match=reason or "the last GPU"):
        runtime.CudaStream(f"cuda:{count}")
    with pytest.raises(RuntimeError, match=reason or "stream is on the CPU"):
        runtime.BufferManager(runtime.CudaStream("cpu")).gpu([1], DataType.FLOAT)
