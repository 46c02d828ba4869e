"""An engine's part in handing a prompt's KV blocks to another."""

import math
from collections.abc import Callable, Sequence

from twinllm.bindings.executor import Executor, ExecutorConfig
from twinllm.engine.config import EngineConfig
from twinllm.engine.pool import block_shape, spaced_block_bytes
from twinllm.engine.request_state import RequestState
from twinllm.engine.runner import Runner
from twinllm.engine.shortage import explaining_shortage
from twinllm.models.definition import ModelDefinition
from twinllm.transfer.config import KVTransferConfig
from twinllm.transfer.transport import Transport


class TransferRunner(Runner):
    """Its pool belongs to a transport."""

    def __init__(
        self,
        transfer: KVTransferConfig,
        model_id: str,
        definition: ModelDefinition,
        config: EngineConfig,
        check_stop: Callable[[], None],
    ) -> None:
        self._transfer = transfer
        self._model_id = model_id
        self._transport: Transport | None = None
        try:
            super().__init__(definition, config, check_stop)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._transport is not None:
            self._transport.close()

    def _attach_pool(self, num_blocks: int, executor_config: ExecutorConfig) -> None:
        config = self._config
        if executor_config is not config.executor:  # A rehearsal.
            super()._attach_pool(num_blocks, executor_config)
            return
        size = num_blocks * spaced_block_bytes(config)
        task = f"for a pool of {num_blocks} KV blocks"
        with explaining_shortage(config, task, "Lower num_kv_blocks", lambda: size):
            shape = (num_blocks, *block_shape(config))
            self._transport = Transport(
                self._transfer, self._model_id, shape, config.dtype, config.device
            )
        self.kv_pool, transceiver = self._transport.pool, self._transport.transceiver
        self._kv_caches = self.kv_pool.unbind(1)
        self.executor = Executor(config.model, executor_config, self.kv_pool, transceiver)


def check_room(states: Sequence[RequestState], config: EngineConfig, num_blocks: int) -> None:
    """A call's tickets are returned together, so its last prompts cannot wait for the first."""
    size = config.block_size
    needed = sum(math.ceil(len(state.prompt_ids) / size) for state in states)
    if needed > num_blocks and config.args.enable_prefix_caching:
        needed -= _count_shared_blocks(states, size)
    if needed > num_blocks and len(states) > 1:
        raise ValueError(
            f"the tickets of these {len(states)} prompts would hold {needed} KV blocks, but the "
            f"pool has {num_blocks}; prefill fewer at a time, or raise num_kv_blocks"
        )


def _count_shared_blocks(states: Sequence[RequestState], size: int) -> int:
    nodes: dict[tuple[object, ...], int] = {}
    total = 0
    for state in states:
        parent: object = state.request.cache_salt
        ids = state.prompt_ids.listed
        # The block of a prompt's last token is always its own.
        for end in range(size, len(ids), size):
            parent = nodes.setdefault((parent, *ids[end - size : end]), len(nodes))
            total += 1
    return total - len(nodes)
