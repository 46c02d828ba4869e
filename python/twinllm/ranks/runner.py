"""The runner of one of several ranks. Rank 0 schedules and samples; the others replay its steps."""

import copy
from collections.abc import Callable
from dataclasses import fields
from typing import NoReturn

import numpy as np
import torch

import twinllm
from twinllm.bindings.executor import ExecutorConfig, Step
from twinllm.engine.config import EngineConfig
from twinllm.engine.pool import block_bytes
from twinllm.engine.runner import LogitsHook, Runner
from twinllm.models.definition import ModelDefinition
from twinllm.models.fingerprint import fingerprint
from twinllm.models.source import ModelSource
from twinllm.ranks.group import Group
from twinllm.ranks.place import names_one_gpu
from twinllm.ranks.processes import Entry

# An idle rank 0 sends an empty message this often, so that waits for it can be bounded too.
_IDLE_SECONDS = 0.25
# Of each weight, to tell that two hosts have the same checkpoint without reading it all.
_SAMPLE_BYTES = 4096
_NO_STEP = np.zeros(0, np.int32)
_EXPERT_OPTIONS = (
    "enable_expert_parallel",
    "enable_eplb",
    "num_redundant_experts",
    "eplb_step_interval",
)


class RankRunner(Runner):
    def __init__(
        self,
        source: ModelSource,
        definition: ModelDefinition,
        config: EngineConfig,
        check_stop: Callable[[], None],
    ) -> None:
        self._group = group = Group(config.executor.world_config, check_stop)
        try:
            group.meet(_entry(source, config))
            group.require_same(_common_settings(source, config))
            self._ranks_on_gpu = 1
            if config.device.type == "cuda":
                torch.cuda.set_device(config.device)
                card = str(torch.cuda.get_device_properties(config.device).uuid)
                self._ranks_on_gpu = group.gather(card).count(card)
            group.connect(
                config.device,
                config.executor.max_num_tokens * config.model.hidden_size * config.dtype.itemsize,
                config.args.distributed_timeout_seconds,
                may_share=not config.args.disable_custom_all_reduce,
            )
            super().__init__(definition, config, check_stop, group)
            group.gather("ready")
        except BaseException as error:
            group.close(error)
            raise

    def follow(self) -> None:
        """On every rank but 0: replays steps until rank 0 closes."""
        try:
            while (description := self._group.receive()) is not None:
                if len(description):
                    self._run_hooks()
                    self._run_step(self.executor.replay_step(description))
        except BaseException as error:
            self._group.close(error)
            raise
        finally:
            self.close()  # First, since the device may be waiting for a rank that has gone.
            self.executor.shutdown()

    def check_results(self) -> None:
        self._group.check()

    def close(self) -> None:
        self._group.close()

    def _run_steps(self, process_logits: LogitsHook) -> None:
        while self.executor.can_enqueue_requests():
            if (step := self.executor.next_step(_IDLE_SECONDS)) is None:
                self._group.send(_NO_STEP)
                self._group.check()
            else:
                self._group.send(np.from_dlpack(step.description))  # type: ignore[arg-type]
                self._run_hooks()
                self._run_step(step, process_logits)
        self._group.send(None)

    def _run_hooks(self) -> None:
        for hook in self._group.step_hooks:
            hook()

    def _run_eagerly(self, step: Step, process_logits: LogitsHook | None = None) -> torch.Tensor:
        if self._group.rank == 0:
            return super()._run_eagerly(step, process_logits)
        return self._model(step, self._kv_caches)

    def _attach_pool(self, num_blocks: int, executor_config: ExecutorConfig) -> None:
        """Block numbers are rank 0's, so every rank takes as many blocks as the poorest can."""
        if self._config.args.num_kv_blocks is None:
            num_blocks = max(1, num_blocks // self._ranks_on_gpu)
        executor_config = copy.deepcopy(executor_config)
        cache, size = executor_config.kv_cache_config, block_bytes(self._config)
        offers = self._group.gather([num_blocks, cache.host_cache_size // size])
        num_blocks, host_blocks = map(min, zip(*offers, strict=True))
        if cache.host_cache_size and not host_blocks:
            raise ValueError(
                f"host_cache_size is {cache.host_cache_size} bytes, less than one block of a rank"
            )
        cache.host_cache_size = host_blocks * size
        executor_config.kv_cache_config = cache
        super()._attach_pool(num_blocks, executor_config)


def follow(source: ModelSource, definition: ModelDefinition, config: EngineConfig) -> NoReturn:
    """The whole life of a rank other than 0. The rest of its script is for rank 0 alone."""
    with torch.no_grad():
        RankRunner(source, definition, config, lambda: None).follow()
    raise SystemExit


def _entry(source: ModelSource, config: EngineConfig) -> Entry:
    """The other ranks build the same `LLM`, from the files that this one has fetched."""
    args = config.args
    options = {option.name: getattr(args, option.name) for option in fields(args)}
    settled = {
        "model": source.folder.resolve(),
        "revision": None,
        "device": config.device if names_one_gpu(args.device) else config.device.type,
        "dtype": str(config.dtype).removeprefix("torch."),
    }
    return Entry("twinllm:LLM", options | settled)


def _common_settings(source: ModelSource, config: EngineConfig) -> dict[str, object]:
    sizes = ("vocab_size", "hidden_size", "num_layers", "num_heads", "num_kv_heads", "head_size")
    sample = fingerprint(source, config.args.load_format, config.device, most_bytes=_SAMPLE_BYTES)
    return {
        "twinllm's version": twinllm.__version__,
        **{name: getattr(config.shape, name) for name in sizes},
        "device": config.device.type,
        "dtype": str(config.dtype),
        "block_size": config.block_size,
        "kv_cache_type": config.model.kv_cache_type.name,
        "max_model_len": config.model.max_seq_len,
        "max_num_seqs": config.executor.max_batch_size,
        "max_num_batched_tokens": config.executor.max_num_tokens,
        "disable_custom_all_reduce": config.args.disable_custom_all_reduce,
        **{name: getattr(config.args, name) for name in _EXPERT_OPTIONS},
        "the hash of the config and the weights": sample,
    }
