"""vLLM's options for features that twinllm lacks, or cannot turn off.

Scripts often spell out a default. Such a value is taken, since it says what happens anyway, and
any other is refused by name.
"""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

# For each option, the values that describe twinllm besides None.
FixedOptions = Mapping[str, tuple[object, ...]]

OF_LLM: FixedOptions = {
    "compilation_config": (0,),
    "convert": ("auto", "none"),
    "cpu_offload_gb": (0,),
    "data_parallel_size": (1,),
    "disable_log_stats": (True,),
    "distributed_executor_backend": ("mp",),
    "enable_chunked_prefill": (True,),
    "enable_lora": (False,),
    "enable_sleep_mode": (False,),
    "kv_cache_dtype": ("auto",),
    "logprobs_mode": ("raw_logprobs",),
    "max_logprobs": (20,),
    "pipeline_parallel_size": (1,),
    "quantization": (),
    "runner": ("auto", "generate"),
    "speculative_config": (),
    "swap_space": (0,),
    "task": ("auto", "generate"),
    "tokenizer_mode": ("auto", "hf"),
}
OF_CALLS: FixedOptions = {
    "chat_template_content_format": ("auto", "string"),
    "lora_request": (),
    "mm_processor_kwargs": (),
}
_RENAMED = {
    "eplb_config": "num_redundant_experts or eplb_step_interval",
    "num_gpu_blocks_override": "num_kv_blocks",
    "swap_space": "host_cache_size",
}


def check_unknown(
    owner: str, options: Mapping[str, Any], fixed: FixedOptions, known: list[str]
) -> None:
    """Raises for any of `options` that is neither `known` nor at a value that `fixed` allows."""
    for name, value in options.items():
        if name in known or (name in fixed and value in (None, *fixed[name])):
            continue
        near = [_RENAMED[name]] if name in _RENAMED else get_close_matches(name, known, 1)
        if name in fixed and name not in _RENAMED:
            allowed = " or ".join(map(repr, fixed[name] or (None,)))
            hint = f" as {value!r:.80}, only as {allowed}"
        else:
            hint = "".join(f"; did you mean {other}?" for other in near)
        raise TypeError(f"{owner} does not support the option {name!r}{hint}")
