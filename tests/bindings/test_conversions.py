"""What each kind of argument accepts and gives back."""

import array
import gc
import math
import weakref
from datetime import timedelta

import numpy as np
import pytest
import torch

from twinllm.bindings import DataType, WorldConfig, _probes
from twinllm.bindings.executor import SamplingConfig

TOKENS = [0, 1, 127]


class Index:
    def __init__(self, value, effect=lambda: None):
        self.value, self.effect = value, effect

    def __index__(self):
        self.effect()
        return self.value


@pytest.mark.parametrize("value", [np.int8(3), np.uint64(3), torch.tensor(3), Index(3)], ids=type)
def test_anything_with_index_is_an_int(value):
    assert WorldConfig(tensor_parallelism=value).tensor_parallelism == 3


@pytest.mark.parametrize("value", [0, 2**30, 2**63, 2**64 - 1])
def test_unsigned_range(value):
    assert SamplingConfig(seed=value).seed == value


@pytest.mark.parametrize("value", [-1, 2**64])
def test_out_of_range_names_argument_and_value(value):
    with pytest.raises(ValueError, match=f"seed must be from 0 to {2**64 - 1}, got {value}"):
        SamplingConfig(seed=value)


@pytest.mark.parametrize("value", [0.7, 1, np.float64(0.25), np.float32(0.5)])
def test_floats_read_as_written(value):
    assert SamplingConfig(temperature=value).temperature == value


def test_text_and_bytes_keep_nuls():
    assert _probes.echo_text("a\0聪🙂") == "a\0聪🙂"
    assert _probes.echo_bytes(b"a\0\xff") == b"a\0\xff"


def test_text_and_bytes_do_not_mix():
    with pytest.raises(TypeError, match="must be bytes, got str"):
        _probes.echo_bytes("a")
    with pytest.raises(UnicodeEncodeError):
        _probes.echo_text("\ud800")


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        lambda tokens: [np.int64(token) for token in tokens],
        lambda tokens: array.array("i", tokens),
        lambda tokens: np.repeat(np.array(tokens, np.int32), 2)[::2],
        lambda tokens: np.array(tokens[::-1], np.int32)[::-1],
        lambda tokens: np.frombuffer(b"\0" + np.int32(tokens).tobytes(), np.int32, offset=1),
        lambda tokens: torch.tensor(tokens).repeat_interleave(2)[::2],
        *(lambda tokens, code=code: np.array(tokens, code) for code in "bBhHiIlLqQ"),
        *(
            lambda tokens, dtype=dtype: torch.tensor(tokens, dtype=dtype)
            for dtype in (torch.uint8, torch.int16, torch.int32, torch.int64)
        ),
    ],
)
def test_token_containers(convert):
    assert _probes.echo_tokens(convert(TOKENS)) == TOKENS


def test_token_extremes():
    extremes = [-(2**31), -(2**30), -1, 2**30 - 1, 2**30, 2**31 - 1]
    assert _probes.echo_tokens(extremes) == extremes
    assert _probes.echo_tokens(range(9, 0, -4)) == [9, 5, 1]
    assert _probes.echo_tokens(torch.tensor([], dtype=torch.int32)) == []


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_token_out_of_range_is_located(convert):
    with pytest.raises(ValueError, match=r"value\[1\] must be from .*, got 2147483648"):
        _probes.echo_tokens(convert([0, 2**31]))


@pytest.mark.parametrize(
    "tokens",
    [np.int32(1), np.ones((2, 2), int), np.ones(2, bool), np.ones(2, ">i4"), torch.ones(2)],
    ids=["scalar", "matrix", "bools", "big-endian", "floats"],
)
def test_arrays_that_are_not_tokens(tokens):
    with pytest.raises(TypeError, match="value must have"):
        _probes.echo_tokens(tokens)


@pytest.mark.parametrize(
    "tokens",
    [range(10**12), range(10**30), np.broadcast_to(1, 10**12)],
    ids=["1e12", "1e30", "view"],
)
def test_endless_tokens_are_refused(tokens):
    with pytest.raises(ValueError, match="at most"):
        _probes.echo_tokens(tokens)


def test_list_emptied_while_it_is_read():
    tokens = list(range(1000))
    tokens[1] = Index(1, tokens.clear)
    with pytest.raises(RuntimeError, match="changed size"):
        _probes.echo_tokens(tokens)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (timedelta(days=2, microseconds=1), timedelta(days=2, microseconds=1)),
        (0.25, timedelta(milliseconds=250)),
        (3, timedelta(seconds=3)),
        (timedelta.max, timedelta.max),
        (math.inf, timedelta.max),
    ],
)
def test_durations(given, expected):
    assert _probes.echo_duration(given) == expected


def test_unknown_cpp_exception_is_a_runtime_error():
    with pytest.raises(RuntimeError, match="unknown type"):
        _probes.throw_int()


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (torch.float32, DataType.FLOAT),
        (torch.float16, DataType.HALF),
        (torch.bfloat16, DataType.BF16),
        (torch.int32, DataType.INT32),
        (torch.int64, DataType.INT64),
        (torch.uint8, DataType.UINT8),
    ],
)
def test_tensor_is_shared_with_torch(device, dtype, expected):
    view = torch.zeros(4, 6, dtype=dtype, device=device)[1:, ::2]
    shared = _probes.echo_tensor(view)
    assert (shared.shape, shared.dtype, shared.device) == ((3, 3), expected, str(view.device))
    back = torch.from_dlpack(shared)
    assert (back.data_ptr(), back.stride(), back.dtype) == (view.data_ptr(), view.stride(), dtype)


@pytest.mark.parametrize("writeable", [True, False])
def test_tensor_is_shared_with_numpy(writeable):
    original = np.arange(6, dtype=np.int32).reshape(2, 3).T
    original.flags.writeable = writeable
    back = np.from_dlpack(_probes.echo_tensor(original))
    assert back.__array_interface__ == original.__array_interface__


def test_exporter_without_versions():
    class Legacy:
        def __dlpack__(self):
            return _probes.echo_tensor(torch.arange(3)).__dlpack__()

    assert _probes.echo_tokens(Legacy()) == [0, 1, 2]


@pytest.mark.parametrize("consume", [np.from_dlpack, torch.from_dlpack, lambda t: t.__dlpack__()])
def test_consumer_keeps_the_memory_and_then_frees_it(consume):
    original = np.ones(3, np.float32)
    alive = weakref.ref(original)
    consumer = consume(_probes.echo_tensor(original))
    del original
    gc.collect(0)
    assert alive() is not None
    del consumer
    assert alive() is None


@pytest.mark.parametrize("options", [{"copy": True}, {"dl_device": (2, 0)}])
def test_export_never_copies(options):
    with pytest.raises(BufferError, match="in place"):
        _probes.echo_tensor(torch.ones(1)).__dlpack__(**options)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.ones(2, dtype=torch.float64), "has dtype float64"),
        (lambda: np.ones(2, bool), "has dtype bool"),
        (lambda: torch.ones([1] * 7), "at most 6 dimensions"),
        (lambda: torch.ones(2, device="meta"), "cannot be read through DLPack|no memory"),
        (lambda: torch.ones(2).to_sparse(), "cannot be read through DLPack"),
        (lambda: np.frombuffer(bytearray(9), np.float32, offset=1), "not aligned"),
    ],
)
def test_unusable_tensor_names_the_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        _probes.take_tensor(make())


@pytest.mark.gpu
def test_tensor_carries_torchs_current_stream():
    tensor = torch.ones(1, device="cuda")
    assert _probes.stream_of(tensor) == torch.cuda.current_stream().cuda_stream
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        assert _probes.stream_of(tensor) == side.cuda_stream
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        tensor += 1
        assert _probes.stream_of(tensor) == torch.cuda.current_stream().cuda_stream


@pytest.mark.gpu
def test_consumer_waits_for_the_tensors_stream():
    tensor = torch.zeros(1, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        shared = _probes.echo_tensor(tensor.fill_(1))
    assert torch.from_dlpack(shared).item() == 1


@pytest.mark.gpu
def test_tokens_on_the_gpu_are_refused():
    with pytest.raises(TypeError, match="on the CPU"):
        _probes.echo_tokens(torch.ones(2, dtype=torch.int32, device="cuda"))
