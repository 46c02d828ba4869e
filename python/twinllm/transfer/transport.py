"""A KV pool, the transceiver for its executor, and the threads that move its blocks."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

import torch
from torch.utils.dlpack import from_dlpack

from twinllm.bindings.batch_manager import CacheTransceiver
from twinllm.bindings.userbuffers import SharedPool
from twinllm.pool_layout import as_pool, block_stride, empty_pool
from twinllm.transfer.config import KVTransferConfig
from twinllm.transfer.receiver import Receiver
from twinllm.transfer.sender import Sender, listen


class Transport:
    """Give `pool` and `transceiver` to an `Executor`.

    `shape` is the pool's, `[blocks, layers, 2, kv_heads, block_size, head_size]`. Only engines
    with the same `model_id` take each other's tickets, so it must tell weights apart.
    """

    def __init__(
        self,
        config: KVTransferConfig,
        model_id: str,
        shape: Sequence[int],
        dtype: torch.dtype,
        device: str | torch.device,
    ) -> None:
        sends = config.role == "prefill"
        self._shared = None
        if sends and config.direct:
            self._shared = SharedPool(shape[0] * block_stride(shape[1:], dtype), str(device))
            self.pool = as_pool(from_dlpack(self._shared.tensor()), shape[1:], dtype)
        else:
            self.pool = empty_pool(shape, dtype, device)
        blocks = self.pool.view(torch.uint8).flatten(1, 3)

        with ExitStack() as parts:
            listener = parts.enter_context(listen(config)) if sends else None
            self.address = "{}:{}".format(*listener.getsockname()) if listener else None
            self.transceiver = CacheTransceiver(model_id, self.address, config.hold_time)
            if listener is not None:
                handle = self._shared.handle() if self._shared else b""
                parts.callback(
                    Sender(listener, self.transceiver, blocks, handle, config.timeout).close
                )
            parts.callback(Receiver(self.transceiver, blocks, config).close)
            parts.callback(self.transceiver.close)
            self._parts = parts.pop_all()

    def close(self) -> None:
        """Fails the pulls that are left, makes all tickets void and joins the threads."""
        self._parts.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
