"""What a group carries besides the residual stream, and how a rank's error reaches rank 0."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from twinllm.ranks.group import Group
from twinllm.ranks.meeting import RankError
from twinllm.ranks.place import find_world
from twinllm.ranks.processes import Entry

LENGTHS = (0, 1, 1023, 1024, 200_000)


def take_part():
    group = Group(find_world(2))
    try:
        group.meet(Entry(f"{__name__}:take_part", {}))
        with pytest.raises(ValueError, match="block_size is 4 on rank 0 but 5 on rank 1"):
            group.require_same({"dtype": "float32", "block_size": 4 + group.rank})
        group.connect(torch.device("cpu"), 64, timeout=60)
        for length in LENGTHS:
            words = np.arange(length, dtype=np.int32)
            if group.rank == 0:
                group.send(words)
            else:
                assert np.array_equal(group.receive(), words)
        large = torch.arange(2**20 + 3.0)  # More than the staging buffer holds.
        group.all_reduce(summed := large * (group.rank + 1))
        assert torch.equal(summed, large * 3)
        if group.rank == 1:
            raise MemoryError("no room for expert 7")
        group.all_reduce(large)
    except BaseException as error:
        group.close(error)
        raise


def in_new_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def test_messages_and_sums_arrive_and_then_the_other_rank_s_error():
    threads = torch.get_num_threads()
    with pytest.raises(RankError, match="rank 1 failed: MemoryError: no room for expert 7"):
        in_new_thread(take_part)
    assert in_new_thread(torch.get_num_threads) == threads
