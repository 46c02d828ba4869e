"""Carries blocks between two engines that cannot share memory, as a gloo group of two."""

import secrets
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store
from torch.utils.dlpack import from_dlpack

from twinllm.bindings import DataType
from twinllm.bindings.runtime import BufferManager
from twinllm.transfer.channel import Channel, Message

SENDER, RECEIVER = 0, 1
_STAGING_BYTES = 4 * 2**20
_PASSWORD_BYTES = 16
_MAX_KEYS = 16


def _wait(work: dist.Work) -> None:
    try:
        work.wait()
    except RuntimeError as error:
        # gloo puts its source file before the cause, and advice for training jobs after it.
        cause = str(error).split("] ", 1)[-1].partition(". ")[0]
        raise ConnectionError(f"gloo reports: {cause}") from None


class _ChannelStore(Store):
    """Tells gloo's addresses to the peer on the channel, and to nobody else."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel
        self._values: dict[bytes, bytes] = {}

    def set(self, key: str, value: bytes) -> None:  # type: ignore[override]
        self._values[key.encode()] = value
        self._channel.send(Message.GLOO, key.encode() + b"\0" + value)

    def get(self, key: str) -> bytes:
        for _ in range(_MAX_KEYS):
            if (value := self._values.get(key.encode())) is not None:
                return value
            name, _, value = self._channel.receive(Message.GLOO)[1].partition(b"\0")
            self._values[name] = value
        raise ConnectionError("it does not take part in gloo's rendezvous")

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)


class GlooLink:
    """Both ends make one at the same time. Blocks pass through a small buffer on each host."""

    def __init__(
        self, channel: Channel, rank: int, buffers: BufferManager, pool: torch.Tensor
    ) -> None:
        """`pool` is uint8 `[blocks, rows, block_size, bytes]`."""
        self._peer = 1 - rank
        self._buffers = buffers
        self._pool = pool
        self._chunk = max(1, _STAGING_BYTES // pool[0].nbytes)
        self._pinned = buffers.pinned([self._chunk, *pool.shape[1:]], DataType.UINT8)
        self._staging = from_dlpack(self._pinned)

        gloo: Any = dist.ProcessGroupGloo  # Its stub leaves most of it out.
        options = gloo._Options()
        options._devices = [gloo.create_device(channel.local_host, lazy_init=False)]
        options._timeout = timedelta(seconds=channel.timeout)
        options._threads = 1
        self._store = _ChannelStore(channel)
        self._group = gloo(self._store, rank, 2, options)
        self._check_peer(rank)

    def chunks(self, blocks: Sequence[int]) -> Iterator[Sequence[int]]:
        for start in range(0, len(blocks), self._chunk):
            yield blocks[start : start + self._chunk]

    def gather(self, chunk: Sequence[int]) -> torch.Tensor:
        """Returns the chunk's bytes, for `send`."""
        self._buffers.copy_blocks(self._pool, chunk, self._pinned, list(range(len(chunk))))
        self._buffers.stream.synchronize()
        return self._staging[: len(chunk)]

    def send(self, data: torch.Tensor) -> None:
        _wait(self._group.send([data], self._peer, 0))

    def receive(self, chunk: Sequence[int]) -> None:
        _wait(self._group.recv([self._staging[: len(chunk)]], self._peer, 0))
        self._buffers.copy_blocks(self._pinned, list(range(len(chunk))), self._pool, chunk)
        self._buffers.stream.synchronize()

    def _check_peer(self, rank: int) -> None:
        """gloo pairs with whoever connects first, so each end repeats a word from the channel."""
        ours = secrets.token_bytes(_PASSWORD_BYTES)
        self._store.set(f"password {rank}", ours)
        theirs = self._store.get(f"password {self._peer}").ljust(_PASSWORD_BYTES)[:_PASSWORD_BYTES]
        heard = torch.empty(_PASSWORD_BYTES, dtype=torch.uint8)
        arrival = self._group.recv([heard], self._peer, 0)
        self.send(torch.frombuffer(bytearray(theirs), dtype=torch.uint8))
        _wait(arrival)
        if not secrets.compare_digest(bytes(heard.tolist()), ours):
            raise ConnectionError("someone else answered on gloo's connection")
