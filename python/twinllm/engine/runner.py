"""Owns what lives on the device: the model, the KV pool, the executor and its graphs."""

from collections.abc import Callable, Sequence

import torch
from torch.utils.dlpack import from_dlpack

from twinllm.bindings import kernels
from twinllm.bindings.executor import Executor, ExecutorConfig, LogitsRow, Step
from twinllm.engine import graphs
from twinllm.engine.config import EngineConfig
from twinllm.engine.pool import GpuBudget, allocate_pool, blocks_for_cpu
from twinllm.engine.progress import progress
from twinllm.engine.shortage import explaining_shortage, free_bytes
from twinllm.models.decoder import Decoder
from twinllm.models.definition import ModelDefinition
from twinllm.models.model import Model
from twinllm.models.tunings import apply_tunings
from twinllm.models.world import ALONE, World

LogitsHook = Callable[[torch.Tensor, Sequence[LogitsRow]], None]

_SMALLER_STEPS = "Lower max_num_batched_tokens or max_num_seqs"
_SMALLER_POOL = "Lower gpu_memory_utilization, num_kv_blocks or max_num_batched_tokens"


class Runner:
    """Made and run on one thread, since streams and cuBLAS handles are set for each thread."""

    def __init__(
        self,
        definition: ModelDefinition,
        config: EngineConfig,
        check_stop: Callable[[], None],
        world: World = ALONE,
    ) -> None:
        """`check_stop` is called often during start-up, and may raise to give up."""
        self._config = config
        self._check_stop = check_stop
        self._world = world
        self._graphs: list[torch.cuda.CUDAGraph] = []
        if config.device.type == "cuda":
            self._start_on_gpu(definition)
        else:
            torch.get_num_threads()  # Hands torch's count to this thread, where kernels read it.
            self._model = self._load(definition)
            self._attach_pool(config.args.num_kv_blocks or blocks_for_cpu(config), config.executor)

    def run(self, process_logits: LogitsHook) -> None:
        """Steps until the executor stops."""
        with explaining_shortage(self._config, "for a step", _SMALLER_POOL):
            self._run_steps(process_logits)

    def check_results(self) -> None:
        """Raises if the tokens so far cannot be trusted, which takes more than one rank."""

    def close(self) -> None:
        """Ends what dropping the runner would not."""

    def _run_steps(self, process_logits: LogitsHook) -> None:
        """Steps that a graph can both run and sample never come back to Python."""
        while (step := self.executor.next_step()) is not None:
            self._run_step(step, process_logits)

    def _run_step(self, step: Step, process_logits: LogitsHook | None = None) -> None:
        if not step.has_graph:
            self._run_eagerly(step, process_logits)
        elif (logits := self.executor._launch_graph(step)) is not None:
            # A copy, since a processor may keep what it is shown.
            _sample(from_dlpack(logits).clone(), step, process_logits)
        self.executor.finish_step(step)

    @property
    def _uses_graphs(self) -> bool:
        return not self._config.args.enforce_eager and getattr(self._model, "is_capturable", True)

    def _run_eagerly(self, step: Step, process_logits: LogitsHook | None = None) -> torch.Tensor:
        logits = self._model(step, self._kv_caches)
        _sample(logits, step, process_logits)
        return logits

    def _load(self, definition: ModelDefinition) -> Model:
        config = self._config
        layers, free = config.model.num_layers, free_bytes(config.device)
        taken: list[int] = []  # After each layer.

        def whole() -> int:
            """The layers that are missing are taken to be like those that are loaded."""
            if len(taken) < 2:
                return 0
            return taken[0] + (taken[-1] - taken[0]) * (layers - 1) // (len(taken) - 1)

        advice = "Use a smaller model, or a 16-bit dtype in place of float32"
        with (
            explaining_shortage(config, "to load the weights", advice, whole),
            progress("Loading weights", layers, "layer") as advance,
        ):

            def on_layer() -> None:
                self._check_stop()
                taken.append(free - free_bytes(config.device))
                advance()

            model = definition.load(
                config.dtype, config.device, config.model.max_seq_len, on_layer, self._world
            )
        if isinstance(model, Decoder) and self._world.size == 1:
            apply_tunings(model, low_vram=config.low_vram.is_on)
        return model

    def _attach_pool(self, num_blocks: int, executor_config: ExecutorConfig) -> None:
        self.kv_pool = allocate_pool(self._config, num_blocks)
        self._kv_caches = self.kv_pool.unbind(1)
        self.executor = Executor(self._config.model, executor_config, self.kv_pool)

    def _start_on_gpu(self, definition: ModelDefinition) -> None:
        config = self._config
        with graphs.EXCLUSIVE, explaining_shortage(config, "to start", _SMALLER_STEPS):
            torch.cuda.set_device(config.device)
            torch.cuda.set_stream(graphs.claim_stream(self))
            torch.cuda.empty_cache()
            budget = GpuBudget(config)
            self._model = self._load(definition)
            self._attach_pool(self._rehearse(budget), config.executor)
            if self._uses_graphs:
                advice = f"{_SMALLER_POOL}, or set enforce_eager"
                with explaining_shortage(config, "to capture CUDA graphs", advice):
                    self._graphs = graphs.capture(
                        self.executor, self._run_eagerly, self._check_stop
                    )

    def _rehearse(self, budget: GpuBudget) -> int:
        """Runs the largest steps on a pool of one block, and returns the size of the real pool.

        This also makes cuBLAS set itself up, which it cannot do during a capture.
        """
        config, limits = self._config, self._config.executor
        torch.cuda.empty_cache()
        self._attach_pool(
            1,
            ExecutorConfig(
                max_batch_size=limits.max_batch_size, max_num_tokens=limits.max_num_tokens
            ),
        )
        before = torch.cuda.memory_reserved()
        num_graphs = graphs.warm_up(self.executor, self._run_eagerly)
        activations = torch.cuda.memory_reserved() - before
        # The activations stay reserved for eager steps; graphs need as much again in their pool.
        graph_bytes = activations + graphs.driver_bytes(num_graphs, config.model.num_layers)
        # A step with prompt logprobs has more rows of logits than any that was rehearsed.
        logits = self.executor._max_logit_rows() * config.model.vocab_size * config.dtype.itemsize
        num_blocks = config.args.num_kv_blocks or budget.blocks_that_fit(
            logits + (graph_bytes if self._uses_graphs else 0)
        )
        del self.executor, self.kv_pool, self._kv_caches
        return num_blocks


def _sample(logits: torch.Tensor, step: Step, process_logits: LogitsHook | None) -> None:
    if process_logits is not None and (rows := step.rows_to_process):
        process_logits(logits, rows)
    kernels.sample(logits, step.sampling)
