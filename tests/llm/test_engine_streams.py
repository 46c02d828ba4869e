"""Each stream costs a cuBLAS workspace for good, so engines must take as few as they can."""

from collections import defaultdict
from itertools import cycle
from types import SimpleNamespace
from weakref import WeakValueDictionary

import pytest
import torch

from tiny_models import greedy, prompt_of
from twinllm import LLM
from twinllm.engine import graphs


class Owner:
    pass


def test_a_closed_engines_stream_is_taken_again_and_a_living_ones_never(monkeypatch):
    handles = cycle(range(32))  # As torch's pool gives them.
    monkeypatch.setattr(torch.cuda, "Stream", lambda: SimpleNamespace(cuda_stream=next(handles)))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(graphs, "_streams", defaultdict(list))
    monkeypatch.setattr(graphs, "_stream_owners", WeakValueDictionary())

    owners = [Owner() for _ in range(32)]
    assert graphs.claim_stream(owners[0]).cuda_stream == 0
    assert {graphs.claim_stream(Owner()).cuda_stream for _ in range(100)} == {1}
    assert {graphs.claim_stream(owner).cuda_stream for owner in owners[1:]} == set(range(1, 32))
    with pytest.raises(RuntimeError, match="32 engines are open"):
        graphs.claim_stream(Owner())


@pytest.mark.gpu
def test_engines_opened_in_turn_leave_nothing_behind(model_folder):
    def allocated_after_an_engine():
        with LLM(model_folder, device="cuda", num_kv_blocks=64, enforce_eager=True) as llm:
            llm.generate(prompt_of(40), greedy(2))
        return torch.cuda.memory_allocated()

    first, *_, last = (allocated_after_an_engine() for _ in range(6))
    assert last - first < 2**25
