"""Times `LLM.generate` on workloads, prefill included, after a warm-up on other prompts."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import twinllm
from twinllm.bench.limit import Rates, device_name, device_rates, least_seconds
from twinllm.bench.shapes import config_folder, shape_folder
from twinllm.bench.shrinking import shrunk_config
from twinllm.bench.spread import spread
from twinllm.bench.workloads import Workload
from twinllm.engine.config import DEFAULT_NUM_SEQS
from twinllm.engine.sampling_params import SamplingParams
from twinllm.llm import LLM
from twinllm.low_vram import LowVramMode
from twinllm.models.config import DecoderConfig
from twinllm.models.source import ModelSource

_WARM_UP_TOKENS = 16

Report = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ThroughputBench:
    workloads: Sequence[Workload]
    params: SamplingParams
    engine_options: Mapping[str, Any]
    repeat: int = 1  # The run of median time is reported.
    mode: LowVramMode = field(default_factory=LowVramMode)  # With what the workloads lost.

    def run_shape(self, name: str, since: float) -> list[Report]:
        """Runs a built-in shape with random weights. Start-up counts from the time `since`."""
        mode, positions = self.mode.copy(), max(workload.longest for workload in self.workloads)
        with shape_folder(name, positions, mode, self._dtype) as folder:
            return self._run(name.lower(), folder, since, mode, load_format="dummy")

    def run_model(self, model: str, since: float) -> list[Report]:
        mode = self.mode.copy()
        if mode.is_on and self.engine_options.get("load_format") == "dummy":
            given = ModelSource(model, self.engine_options.get("revision")).config
            if (config := shrunk_config(given, self._dtype, mode)) != given:
                bench = replace(self, engine_options={**self.engine_options, "revision": None})
                with config_folder(config) as folder:
                    return bench._run(model, folder, since, mode)
        return self._run(model, model, since, mode)

    @property
    def _dtype(self) -> Any:
        return self.engine_options.get("dtype", "auto")

    def _run(
        self, label: str, model: str | Path, since: float, mode: LowVramMode, **options: Any
    ) -> list[Report]:
        with LLM(model, **(self.llm_options() | options | dict(self.engine_options))) as llm:
            llm.generate([0], replace(self.params, max_tokens=1))
            startup_seconds = time.perf_counter() - since
            rng = np.random.default_rng(0)
            results = [self.measure(llm, workload, rng) for workload in self.workloads]
        config = llm.config
        mode.shrunk += config.low_vram.shrunk
        rates = device_rates(config.device, config.dtype)
        return [
            {
                "model": label,
                "workload": workload.name,
                **result,
                **_limit(llm, workload, rates, result["seconds"]),
                "startup_seconds": startup_seconds,
                "device": device_name(config.device),
                "dtype": str(config.dtype).removeprefix("torch."),
                "binding_type": twinllm.binding_type,
                **mode.report(),
            }
            for workload, result in zip(self.workloads, results, strict=True)
        ]

    def llm_options(self) -> dict[str, Any]:
        options = {
            "skip_tokenizer_init": True,
            "generation_config": "vllm",
            "iter_stats_max_iterations": 2**20,
        }
        batch = max(len(one.input_lens) for one in self.workloads)
        if batch > DEFAULT_NUM_SEQS and not self.mode.is_on:
            options["max_num_seqs"] = batch
        return options

    def measure(self, llm: LLM, workload: Workload, rng: np.random.Generator) -> Report:
        short = tuple(min(length, _WARM_UP_TOKENS) for length in workload.output_lens)
        self._time(llm, replace(workload, output_lens=short), rng)
        runs = [self._time(llm, workload, rng) for _ in range(self.repeat)]
        return sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2]

    def _time(self, llm: LLM, workload: Workload, rng: np.random.Generator) -> Report:
        prompts = workload.prompts(llm.config.model.vocab_size, rng)
        params = [replace(self.params, max_tokens=length) for length in workload.output_lens]
        llm.get_latest_iteration_stats()
        start = time.perf_counter()
        outputs = llm.generate(prompts, params)
        seconds = time.perf_counter() - start

        steps = llm.get_latest_iteration_stats()
        tokens = sum(len(sample.token_ids) for output in outputs for sample in output.outputs)
        if tokens != (wanted := sum(workload.output_lens)):
            raise ValueError(
                f"{workload.name} gave {tokens} of its {wanted} tokens: its sequences of up to "
                f"{workload.longest} do not fit max_model_len ({llm.max_model_len}) or the KV pool"
            )
        waits = [output.metrics.time_to_first_token for output in outputs if output.metrics]
        # Each generating sequence waits out the whole step for its token.
        gaps = np.repeat(
            [step.iter_latency_ms for step in steps], [step.num_gen_requests for step in steps]
        )
        return {
            "tokens_per_second": tokens / seconds,
            "seconds": seconds,
            "requests": len(prompts),
            "prompt_tokens": sum(map(len, prompts)),
            "cached_tokens": sum(output.num_cached_tokens for output in outputs),
            "output_tokens": tokens,
            **spread(
                "time_to_first_token_ms", [1e3 * wait.total_seconds() for wait in waits if wait]
            ),
            **spread("time_per_token_ms", gaps),
            "steps": len(steps),
            "eager_steps": sum(not step.used_graph for step in steps),
            "prefill_seconds": sum(s.iter_latency_ms for s in steps if s.num_ctx_tokens) / 1e3,
        }


def _limit(llm: LLM, workload: Workload, rates: Rates, seconds: float) -> Report:
    """The limit is known only for the decoder's own architectures."""
    if not isinstance(shape := llm.config.shape, DecoderConfig):
        return {"limit_tokens_per_second": None, "share_of_limit": None}
    least = least_seconds(shape, llm.config.dtype.itemsize, workload, rates)
    return {
        "limit_tokens_per_second": sum(workload.output_lens) / least,
        "share_of_limit": least / seconds,
    }
