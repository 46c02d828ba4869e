"""A link through user buffers, for ranks on one host."""

import logging
from typing import Self

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from twinllm.bindings import WorldConfig
from twinllm.bindings.userbuffers import UserBuffersManager
from twinllm.ranks.link import Gather, Words

# Tensors and messages that are larger than these go in pieces.
_STAGING_BYTES = 4 * 2**20
_MESSAGE_WORDS = 2**16
_MESSAGES_BYTES = 2 * 4 * _MESSAGE_WORDS
_logger = logging.getLogger("twinllm")


class _Pool:
    """The user buffers of one device."""

    def __init__(
        self, world: WorldConfig, device: torch.device, residual_bytes: int, timeout: float
    ) -> None:
        sizes = (_STAGING_BYTES, _MESSAGES_BYTES, max(residual_bytes, 1))
        self.manager = UserBuffersManager(world, sum(sizes), str(device), timeout)
        staging, self.messages, residual = map(self.manager.allocate_userbuffers, sizes)
        self._staging = from_dlpack(staging.tensor())
        self.residual = from_dlpack(residual.tensor())
        self._residual_address = self.residual.data_ptr()

    def all_reduce(self, tensor: torch.Tensor) -> None:
        if tensor.data_ptr() == self._residual_address:
            self.manager.all_reduce(tensor)
            return
        staging = self._staging.view(tensor.dtype)
        for piece in torch.split(tensor.view(-1), len(staging)):
            self.manager.all_reduce(staged := staging[: len(piece)].copy_(piece))
            piece.copy_(staged)


class SharedLink:
    name = "user buffers"

    def __init__(self, pools: list[_Pool], rank: int) -> None:
        self._pools, self._rank = pools, rank
        self._host, self._device = pools[0], pools[-1]
        self.residual = self._device.residual
        # Two slots, so that rank 0 may write the next message while the last is being read.
        first = from_dlpack(self._host.messages.tensor(0))
        self._slots = first.numpy().view(np.int32).reshape(2, _MESSAGE_WORDS)
        self._turn = 0

    @classmethod
    def connect(
        cls,
        world: WorldConfig,
        device: torch.device,
        residual_bytes: int,
        timeout: float,
        gather: Gather,
    ) -> Self | None:
        """None, on every rank, unless every rank can address the memory of all the others."""
        needs = {torch.device("cpu"): 0} | {device: residual_bytes}
        pools = []
        for place, size in needs.items():
            pool = None
            try:
                pool = _Pool(world, place, size, timeout)
            except (RuntimeError, ValueError) as error:
                _logger.info("user buffers cannot be made: %s", error)
            handles = gather(pool.manager.handle if pool else b"")
            try:
                if pool:
                    pool.manager.connect(handles)
            except (RuntimeError, ValueError) as error:
                _logger.info("user buffers cannot be shared: %s", error)
                pool = None
            if not all(gather(b"connected" if pool else b"")) or pool is None:
                return None
            pools.append(pool)
        return cls(pools, world.rank)

    def all_reduce(self, tensor: torch.Tensor) -> None:
        (self._host if tensor.is_cpu else self._device).all_reduce(tensor)

    def broadcast(self, words: Words) -> None:
        for start in range(0, len(words), _MESSAGE_WORDS):
            piece = words[start : start + _MESSAGE_WORDS]
            self._turn ^= 1
            slot = self._slots[self._turn, : len(piece)]
            if self._rank == 0:
                slot[:] = piece
            self._host.manager.barrier()
            if self._rank != 0:
                piece[:] = slot

    def check(self) -> None:
        for pool in reversed(self._pools):  # The GPU's first, since that check ends its waits.
            pool.manager.check_health()

    probe = check

    def close(self) -> None:
        for pool in self._pools:
            pool.manager.close()
