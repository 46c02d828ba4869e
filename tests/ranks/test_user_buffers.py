"""User buffers. Ranks are threads where they can be, and processes where that is the point."""

import os
import random
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from twinllm.bindings import WorldConfig
from twinllm.bindings.userbuffers import UserBuffersManager

POOL = 2**20
# Reduces as many ones as each line of its input says. A CPU rank needs no torch.
PEER = f"""
import sys
from twinllm.bindings import WorldConfig
from twinllm.bindings.userbuffers import UserBuffersManager

device = sys.argv[1]
if device == "cpu":
    import numpy as library
else:
    import torch as library
manager = UserBuffersManager(WorldConfig(2, 1), {POOL}, device)
print(manager.handle.hex(), flush=True)
manager.connect([bytes.fromhex(input()), manager.handle])
values = library.from_dlpack(manager.allocate_userbuffers({POOL}).tensor()).view(library.float32)
print("connected", flush=True)
for line in sys.stdin:
    values[: int(line)] = 1
    manager.all_reduce(values[: int(line)])
    print(float(values[: int(line)].sum()), flush=True)
"""


def connected(size, timeout=30):
    managers = [
        UserBuffersManager(WorldConfig(size, rank), POOL, timeout=timeout) for rank in range(size)
    ]
    for manager in managers:
        manager.connect([other.handle for other in managers])
    return managers


def whole_pool(manager, dtype=torch.float32):
    return torch.from_dlpack(manager.allocate_userbuffers(POOL).tensor()).view(dtype)


def reduce_together(managers, tensors):
    with ThreadPoolExecutor(len(managers)) as threads:
        return list(threads.map(UserBuffersManager.all_reduce, managers, tensors))


@contextmanager
def with_peer(device, timeout=30):
    command, pipe = [sys.executable, "-c", PEER, device], subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as peer,
        UserBuffersManager(WorldConfig(2, 0), POOL, device, timeout) as manager,
    ):
        try:
            manager.connect([manager.handle, bytes.fromhex(peer.stdout.readline())])
            print(manager.handle.hex(), file=peer.stdin)
            assert peer.stdout.readline() == "connected\n"
            yield manager, peer
        finally:
            peer.kill()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_every_rank_gets_the_sum_and_nothing_else_changes(size, dtype):
    managers = connected(size)
    pools = [whole_pool(manager, dtype) for manager in managers]
    for count in (0, 1, 17, 1000, 200_001):
        before = [pool[: count + 64].normal_().clone() for pool in pools]
        reduce_together(managers, [pool[:count] for pool in pools])
        expected = sum(values[:count].float() for values in before).to(dtype)
        for pool, values in zip(pools, before, strict=True):
            assert torch.equal(pool[: count + 64], torch.cat([expected, values[count:]]))


def test_buffers_return_to_the_pool_once():
    (manager,) = connected(1)
    first, second = (manager.allocate_userbuffers(POOL // 2) for _ in range(2))
    with pytest.raises(MemoryError, match="no gap of 1"):
        manager.allocate_userbuffers(1)
    manager.release_buffer(first)
    assert manager.allocate_userbuffers(8).offset == first.offset
    assert (first.invalid(), second.invalid()) == (True, False)
    with pytest.raises(RuntimeError, match="released already"):
        manager.release_buffer(first)
    tensor = torch.from_dlpack(second.tensor()).fill_(7)
    manager.close()
    assert second.invalid()
    assert tensor.eq(7).all()


def test_wrong_tensors_are_refused_and_unlike_calls_fail_on_both_ranks():
    managers = connected(2)
    pools = [whole_pool(manager) for manager in managers]
    for wrong in (torch.zeros(4), pools[0][1:5], pools[0][:8:2], pools[0].view(torch.int32)):
        with pytest.raises(ValueError, match="all_reduce"):
            managers[0].all_reduce(wrong)
    with pytest.raises(RuntimeError, match="same calls in the same order"):
        reduce_together(managers, [pools[0][:4], pools[1][:8]])
    for manager in managers:
        with pytest.raises(RuntimeError):
            manager.check_health()


def test_damaged_handles_are_refused():
    first, second = (UserBuffersManager(WorldConfig(2, rank), POOL) for rank in range(2))
    generator = random.Random(0)
    for _ in range(300):
        damaged = bytearray(second.handle)
        damaged[generator.randrange(48)] ^= 1 << generator.randrange(8)  # The rest is for a GPU.
        cut = second.handle[: generator.randrange(len(damaged))]
        for handle in (bytes(damaged), cut):
            with pytest.raises((ValueError, RuntimeError)):
                first.connect([first.handle, handle])
    first.connect([first.handle, second.handle])


def test_a_thread_does_not_pass_for_the_process_in_a_handle():
    first, second = (UserBuffersManager(WorldConfig(2, rank), POOL) for rank in range(2))
    with ThreadPoolExecutor(1) as threads:
        ids = os.getpid(), threads.submit(threading.get_native_id).result()
        damaged = second.handle.replace(*(number.to_bytes(4, "little") for number in ids), 1)
        with pytest.raises(RuntimeError, match="cannot be reached"):
            first.connect([first.handle, damaged])


def test_memory_is_for_its_owner_only_and_has_no_name():
    def offered():
        links = {link: str(link.resolve()) for link in Path("/proc/self/fd").iterdir()}
        return {target: link for link, target in links.items() if "memfd:twinllm" in target}

    before = offered()
    with UserBuffersManager(WorldConfig(), POOL):
        (link,) = (link for target, link in offered().items() if target not in before)
        assert stat.S_IMODE(link.stat().st_mode) == 0o600
        assert link.stat().st_nlink == 0  # So it goes with its last user, however that ends.
    assert offered().keys() <= before.keys()


def test_two_processes_reduce_until_one_is_killed(device):
    with with_peer(device) as (manager, peer):
        buffer = manager.allocate_userbuffers(POOL)
        values, theirs = (torch.from_dlpack(buffer.tensor(r)).view(torch.float32) for r in (0, 1))
        for count in (1, 7, 1024, POOL // 4 - 1):
            print(count, file=peer.stdin)
            manager.all_reduce(values[:count].fill_(2))
            assert values[:count].eq(3).all()
            assert float(peer.stdout.readline()) == 3 * count
            assert theirs[:count].eq(3).all()
        manager.check_health()
        peer.kill()
        peer.wait()
        with pytest.raises(RuntimeError, match=rf"rank 1 \(process {peer.pid}\) has ended"):
            reduce_and_check(manager, values)
        assert values.sum().isfinite()  # The device is not stuck, and has not faulted.


def test_a_wait_for_a_silent_rank_is_bounded(device):
    with with_peer(device, timeout=0.2) as (manager, peer):
        values = whole_pool(manager)
        os.kill(peer.pid, signal.SIGSTOP)
        with pytest.raises(RuntimeError, match=r"rank 1 did not answer within 0\.2 s"):
            reduce_and_check(manager, values, wait=True)


def reduce_and_check(manager, values, wait=False):
    manager.all_reduce(values)
    if wait:
        values.sum().item()
    manager.check_health()


@pytest.mark.gpu
def test_a_graph_replays_the_all_reduce():
    with with_peer("cuda") as (manager, peer):
        values, graph = whole_pool(manager)[:4096], torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            manager.all_reduce(values)
        for value in range(5):
            values.fill_(value)
            print(len(values), file=peer.stdin)
            graph.replay()
            assert values.eq(value + 1).all()
            assert float(peer.stdout.readline()) == (value + 1) * len(values)
        manager.check_health()
