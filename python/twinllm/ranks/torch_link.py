"""A link through torch.distributed: gloo on CPUs and NCCL on GPUs.

The groups are private ones, so a user's default group is neither needed nor disturbed. Only
tensors travel, never pickles.
"""

import os
import socket
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from twinllm.ranks.link import Words
from twinllm.ranks.meeting import LOOPBACK, Meeting


class TorchLink:
    def __init__(
        self, meeting: Meeting, device: torch.device, residual_bytes: int, timeout: float
    ) -> None:
        patience = timedelta(seconds=timeout)
        self.name = "gloo" if device.type == "cpu" else "NCCL"
        self.residual = torch.empty(residual_bytes, dtype=torch.uint8, device=device)
        self._gloo = _gloo_group(meeting, "data", patience)
        # A group of its own, since each group's calls must come in the same order on every rank.
        self._probes = _gloo_group(meeting, "probes", patience)
        self._nccl = None if device.type == "cpu" else _nccl_group(meeting, patience)
        self._failure: str | None = None

    def all_reduce(self, tensor: torch.Tensor) -> None:
        group: Any = self._gloo if tensor.is_cpu else self._nccl
        group.allreduce([tensor]).wait()

    def broadcast(self, words: Words) -> None:
        self.check()
        self._gloo.broadcast([torch.from_numpy(words)]).wait()

    def check(self) -> None:
        if self._failure is not None:
            raise RuntimeError(self._failure)

    def probe(self) -> None:
        try:
            self._probes.allreduce([torch.zeros(1)]).wait()
        except RuntimeError as error:
            self._failure = str(error)  # First, since an abort lets the step end with wrong sums.
            if self._nccl is not None:
                self._nccl.abort()
            raise

    def close(self) -> None:
        if self._nccl is not None and self._failure is None:
            self._nccl.abort()
        self._failure = self._failure or "the link is closed"
        self._gloo = self._probes = self._nccl = None  # This closes their sockets.


def _is_one_host(meeting: Meeting) -> bool:
    return meeting.world.gpus_per_node == meeting.world.size


def _gloo_group(meeting: Meeting, name: str, timeout: timedelta) -> Any:
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._timeout = timeout
    if interfaces := os.environ.get("GLOO_SOCKET_IFNAME"):
        options._devices = [gloo.create_device(interface=one) for one in interfaces.split(",")]
    else:
        address = LOOPBACK if _is_one_host(meeting) else _address_towards(meeting.host)
        options._devices = [gloo.create_device(hostname=address)]
    return gloo(meeting.section(name), meeting.world.rank, meeting.world.size, options)


def _nccl_group(meeting: Meeting, timeout: timedelta) -> Any:
    if _is_one_host(meeting):
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    # By default torch ends the whole process when a collective fails.
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0")
    options = dist.ProcessGroupNCCL.Options()
    options._timeout = timeout
    store = meeting.section("nccl")
    return dist.ProcessGroupNCCL(store, meeting.world.rank, meeting.world.size, options)


def _address_towards(host: str) -> str:
    """This host's address on the route to `host`. Connecting a UDP socket sends nothing."""
    version = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(version, socket.SOCK_DGRAM) as route:
        route.connect((host, 1))
        return str(route.getsockname()[0])
