"""Rounds of seeded requests from several threads. `make soak` sets how many there are."""

import contextlib
import ctypes
import gc
import os
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

NUM_REQUESTS = int(os.environ.get("TWINLLM_SOAK_REQUESTS", "480"))
NUM_ROUNDS, NUM_THREADS = 4, 4
# How many requests are compared with their reference.
CHECKED_SHARE = min(0.1, 2000 / NUM_REQUESTS)
PATIENCE_SECONDS = 120
# Tokens this close in logprob may swap places when a batch rounds differently.
TIE = 1e-4

patient = pytest.mark.timeout(600 + NUM_REQUESTS // 10)


class _MallocInfo(ctypes.Structure):
    _fields_ = [(f"field{index}", ctypes.c_uint) for index in range(10)]


def _memory():
    """The bytes that malloc has handed out, and Python's own blocks."""
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = _MallocInfo
    gc.collect()
    info = mallinfo()
    mapped, in_arenas = info.field4, info.field7
    return mapped + in_arenas, sys.getallocatedblocks()


def random_prompt(rng, vocab_size):
    """One of a few prefixes, so that blocks are shared, and an end that makes others be evicted."""
    prefix = random.Random(rng.randrange(6)).choices(range(3, vocab_size), k=12)
    return prefix[: rng.randint(0, 12)] + rng.choices(range(3, vocab_size), k=rng.randint(1, 6))


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@contextlib.contextmanager
def _clients():
    """They compute references alone, since MKL keeps megabytes for each thread it has used."""
    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(
            NUM_THREADS, initializer=torch.set_num_threads, initargs=[1]
        ) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)


def soak(call, after_round):
    """`call(rng, count)` runs `count` requests and returns a Counter of what happened to them.

    Returns the sum of those. Memory must not grow after the first half, which fills the caches.
    """

    def client(seed):
        rng, seen = random.Random(seed), Counter()
        left = -(-NUM_REQUESTS // (NUM_ROUNDS * NUM_THREADS))
        while left:
            count = min(left, rng.randint(1, 6))
            seen += call(rng, count) + Counter(requests=count)
            left -= count
        return seen

    seen, memory = Counter(), []
    with _clients() as clients:
        for number in range(1, NUM_ROUNDS + 1):
            seen = sum(clients.map(client, (f"{number} {i}" for i in range(NUM_THREADS))), seen)
            after_round()
            if number in (NUM_ROUNDS // 2, NUM_ROUNDS):
                memory.append(_memory())
    more_bytes, more_blocks = (last - first for first, last in zip(*memory, strict=True))
    print(f"{dict(seen)}; growth: {more_bytes} bytes of malloc's, {more_blocks} blocks of Python's")
    assert more_bytes < 4 * 2**20
    assert more_blocks < 2000
    return seen
