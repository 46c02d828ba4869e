"""The options of `LLM`. The command line makes its flags from these fields."""

# ruff: noqa: RUF009 - `_option` returns a dataclass field.

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

from twinllm.engine import vllm_options

if TYPE_CHECKING:
    import os

    import torch

    from twinllm.bindings import KVCacheType
    from twinllm.bindings.executor import CapacitySchedulerPolicy, ContextChunkingPolicy

EPLB_STEP_INTERVAL = 500
_LONGEST_WAIT_SECONDS = 7 * 24 * 3600
_KINDS: dict[type, tuple[type, str]] = {
    bool: (bool, "True or False"),
    int: (Integral, "an integer"),
    float: (Real, "a number"),
}


def _option(flag_type: type, default: object, description: str) -> Any:
    return field(default=default, metadata={"type": flag_type, "help": description})


@dataclass(frozen=True, kw_only=True)
class EngineArgs:
    """None leaves a value to be chosen for the model and the device."""

    tokenizer: str | os.PathLike[str] | None = _option(
        str, None, "A hub id or folder to take the tokenizer from, if not the model's."
    )
    revision: str | None = _option(str, None, "The model's branch, tag or commit on the hub.")
    tokenizer_revision: str | None = _option(str, None, "The same for the tokenizer.")
    download_dir: str | os.PathLike[str] | None = _option(
        str, None, "Where files from the hub are kept, if not in its cache."
    )
    hf_token: str | bool | None = field(
        default=None,
        repr=False,
        metadata={"type": str, "help": "The hub's token, if not HF_TOKEN."},
    )
    hf_overrides: Mapping[str, Any] | str | None = _option(
        str, None, "A JSON object whose keys replace those of config.json."
    )
    model_impl: str = _option(
        str, "auto", "native or transformers. auto is native for the models that have it."
    )
    skip_tokenizer_init: bool = _option(bool, False, "Load no tokenizer: token ids in and out.")
    trust_remote_code: bool = _option(bool, False, "Let code from the model's repository run.")
    load_format: str = _option(str, "auto", "auto, safetensors, or dummy for random weights.")
    generation_config: str = _option(
        str, "auto", "auto takes sampling defaults from generation_config.json; vllm does not."
    )
    override_generation_config: Mapping[str, Any] | str | None = _option(
        str, None, "A JSON object whose keys replace those sampling defaults."
    )
    device: str | torch.device = _option(
        str, "auto", "cpu, cuda or cuda:N. auto is the GPU when one can be used."
    )
    dtype: str | torch.dtype = _option(
        str, "auto", "bfloat16, float16 or float32. auto is the checkpoint's."
    )
    seed: int | None = _option(int, None, "Makes requests without a seed repeatable.")
    low_vram: bool | None = _option(
        bool, None, "Lean defaults for a small GPU. By default TWINLLM_DEV_LOW_VRAM decides."
    )

    max_model_len: int | None = _option(
        int, None, "The most tokens in a sequence, prompt and output together."
    )
    max_num_seqs: int | None = _option(int, None, "The most sequences in a step.")
    max_num_batched_tokens: int | None = _option(int, None, "The most tokens in a step.")
    enforce_eager: bool = _option(bool, False, "Capture no CUDA graphs.")
    capacity_scheduler_policy: str | CapacitySchedulerPolicy = _option(
        str, "max_utilization", "max_utilization, guaranteed_no_evict or static_batch."
    )
    context_chunking_policy: str | ContextChunkingPolicy = _option(
        str, "first_come_first_served", "first_come_first_served or equal_progress."
    )
    iter_stats_max_iterations: int = _option(int, 1000, "The most unread step statistics kept.")

    gpu_memory_utilization: float | None = _option(
        float, None, "The share of the GPU for weights, graphs, workspaces and KV pool: 0.9."
    )
    num_kv_blocks: int | None = _option(int, None, "The size of the KV pool, in blocks.")
    block_size: int | None = _option(
        int, None, "Tokens in a block of a paged cache: 16 on a GPU, 32 on a CPU."
    )
    kv_cache_type: str | KVCacheType = _option(str, "paged", "paged, continuous or disabled.")
    enable_prefix_caching: bool = _option(bool, True, "Reuse the KV of earlier prompts.")
    enable_partial_reuse: bool = _option(bool, True, "Reuse the matching start of a block too.")
    copy_on_partial_reuse: bool = _option(
        bool, True, "Copy a partly matching block that cannot be taken over."
    )
    host_cache_size: int | None = _option(int, None, "Bytes of host memory for evicted blocks.")
    secondary_offload_min_priority: int = _option(
        int, 30, "Evicted blocks of lower priority are dropped, not moved to the host."
    )
    event_buffer_max_size: int = _option(int, 0, "The most unread KV cache events kept.")

    tensor_parallel_size: int = _option(
        int, 1, "The number of ranks that each layer is split over."
    )
    disable_custom_all_reduce: bool = _option(
        bool, False, "Reduce through torch.distributed even where user buffers would serve."
    )
    distributed_timeout_seconds: float = _option(
        float, 120.0, "How long a rank waits for another that is alive but does not answer."
    )
    enable_expert_parallel: bool = _option(
        bool, False, "Give each rank whole experts instead of a slice of every expert."
    )
    enable_eplb: bool = _option(bool, False, "Move experts between ranks to even out their load.")
    num_redundant_experts: int = _option(
        int, 0, "Spare slots of a layer, on all ranks together, for replicas of busy experts."
    )
    eplb_step_interval: int | None = _option(
        int, None, f"Steps between two rebalancings: {EPLB_STEP_INTERVAL}."
    )

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Self:
        """Like the constructor, but names the nearest known option for an unknown one."""
        known = [option.name for option in fields(cls)]
        vllm_options.check_unknown("LLM", options, vllm_options.OF_LLM, known)
        given = {name: options[name] for name in known if options.get(name) is not None}
        if given.get("max_model_len") == -1:  # vLLM's way to ask for the most that fits.
            del given["max_model_len"]
        return cls(**given)

    def json_object(self, option: str) -> Mapping[str, Any]:
        """The value of an option that is a dict, or JSON on the command line."""
        value = getattr(self, option) or {}
        try:
            value = json.loads(value) if isinstance(value, str) else value
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{option} is not valid JSON: {error}") from None
        if not isinstance(value, Mapping):
            raise ValueError(f"{option} must be a dict or a JSON object, not {value!r:.80}")
        return value

    def __post_init__(self) -> None:
        """Checks the options that never reach the core."""
        for option in fields(self):
            _check_type(option.name, getattr(self, option.name), option.metadata["type"])
        _check_choice("load_format", self.load_format, ("auto", "safetensors", "dummy"))
        _check_choice("model_impl", self.model_impl, ("auto", "native", "transformers"))
        _check_choice("generation_config", self.generation_config, ("auto", "vllm"))
        if self.gpu_memory_utilization is not None and not 0 < self.gpu_memory_utilization <= 1:
            raise ValueError(
                f"gpu_memory_utilization must be in (0, 1], not {self.gpu_memory_utilization}"
            )
        if not 1 <= self.distributed_timeout_seconds <= _LONGEST_WAIT_SECONDS:
            raise ValueError(
                f"distributed_timeout_seconds must be from 1 to {_LONGEST_WAIT_SECONDS}, "
                f"not {self.distributed_timeout_seconds}"
            )
        for name in ("block_size", "num_kv_blocks", "max_model_len", "tensor_parallel_size"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}")
        self._check_balancing()

    def _check_balancing(self) -> None:
        if self.enable_eplb and not (self.enable_expert_parallel and self.tensor_parallel_size > 1):
            raise ValueError(
                "enable_eplb needs enable_expert_parallel and a tensor_parallel_size above 1"
            )
        for name, least in (("num_redundant_experts", 0), ("eplb_step_interval", 1)):
            value = getattr(self, name)
            if value is not None and value < least:
                raise ValueError(f"{name} must be an integer from {least}, not {value!r}")
            if value and not self.enable_eplb:
                raise ValueError(f"{name} needs enable_eplb")


def _check_type(name: str, value: object, flag_type: type) -> None:
    """A text such as "false" must not pass for True."""
    kind, wanted = _KINDS.get(flag_type, (object, ""))
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {value!r:.80}")


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} {value!r} is not supported; these are: {', '.join(choices)}")
