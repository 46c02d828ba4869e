"""Times the all-reduce of user buffers beside gloo's, on the same CPU ranks in the same run."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from twinllm.ranks.group import Group
from twinllm.ranks.link import Link
from twinllm.ranks.place import find_world
from twinllm.ranks.processes import Entry
from twinllm.ranks.shared_link import SharedLink
from twinllm.ranks.torch_link import TorchLink

_TIMEOUT_SECONDS = 60
_CALLS_PER_TURN = 20


@dataclass(frozen=True)
class Timing:
    """The median call, in microseconds."""

    size_bytes: int
    user_buffers_us: float
    gloo_us: float

    @property
    def speedup(self) -> float:
        return self.gloo_us / self.user_buffers_us


def measure_all_reduce(ranks: int, sizes: Sequence[int], rounds: int) -> list[Timing]:
    """Starts the other ranks, which make this same call. `sizes` are bytes of float32."""
    group, cpu = Group(find_world(ranks)), torch.device("cpu")
    arguments = {"ranks": ranks, "sizes": sizes, "rounds": rounds}
    try:
        group.meet(Entry(f"{__name__}:measure_all_reduce", arguments))
        group.connect(cpu, max(sizes), _TIMEOUT_SECONDS)
        if not isinstance(group.link, SharedLink):
            raise RuntimeError("these ranks cannot share memory; start at most 16, on one host")
        gloo = TorchLink(group.meeting, cpu, max(sizes), _TIMEOUT_SECONDS)
        links: list[Link] = [group.link, gloo]
        timings = [Timing(size, *_compare(links, group, size, rounds)) for size in sizes]
    finally:
        group.close()
    if group.rank != 0:
        raise SystemExit
    return timings


def _compare(links: Sequence[Link], group: Group, size: int, rounds: int) -> list[float]:
    """The links take turns, so that a busy spell of the machine falls on both."""
    times: list[list[float]] = [[] for _ in links]
    for _ in range(rounds):
        for link, own_times in zip(links, times, strict=True):
            values = link.residual[:size].view(torch.float32)
            for _ in range(_CALLS_PER_TURN):
                values.fill_(1)  # As in a model, each rank has just written its part.
                start = time.perf_counter()
                link.all_reduce(values)
                own_times.append(time.perf_counter() - start)
            if not values.eq(group.size).all():
                raise RuntimeError(f"the all-reduce of {link.name} gave a wrong sum")
    return [statistics.median(own_times) * 1e6 for own_times in times]
