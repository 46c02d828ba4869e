import pytest
import torch

from twinllm.bindings import runtime
from twinllm.engine.device import choose_device


@pytest.mark.parametrize("has_gpu", [True, False])
def test_a_cpu_only_build_says_so_where_it_leaves_a_gpu_idle(has_gpu, monkeypatch, caplog):
    monkeypatch.setattr(runtime, "gpu_unavailable_reason", lambda: "built without CUDA")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    assert choose_device("auto") == torch.device("cpu")
    assert ("built without CUDA" in caplog.text) == has_gpu
