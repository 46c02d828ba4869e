"""Writes the model that a `ModelSpec` describes, in the files that transformers reads."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from twinllm.bindings.testing import Architecture, ModelSpec
from twinllm.models.config import DecoderConfig, class_name
from twinllm.models.data_types import TORCH_TYPES
from twinllm.models.loader import DecoderLoader
from twinllm.models.weights import Shard


def write_config(spec: ModelSpec, folder: Path, **overrides: Any) -> dict[str, Any]:
    """Writes and returns a `config.json`, which is all that `load_format="dummy"` needs."""
    kind = spec.architecture.name.lower()
    if spec.num_experts:
        kind = {"mistral": "mixtral", "qwen3": "qwen3_moe"}[kind]
    config = {
        "architectures": [class_name(kind)],
        "model_type": kind,
        "dtype": str(TORCH_TYPES[spec.data_type]).removeprefix("torch."),
        "num_hidden_layers": spec.num_layers,
        "hidden_size": spec.hidden_size,
        "intermediate_size": spec.intermediate_size,
        "num_attention_heads": spec.num_heads,
        "num_key_value_heads": spec.num_kv_heads,
        "head_dim": spec.head_size,
        "vocab_size": spec.vocab_size,
        "max_position_embeddings": spec.max_seq_len,
        "tie_word_embeddings": spec.tied_embeddings,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    if spec.architecture != Architecture.LLAMA:
        config["sliding_window"] = spec.sliding_window or None
    if spec.architecture in (Architecture.QWEN2, Architecture.QWEN3):
        config |= {"use_sliding_window": spec.sliding_window > 0, "max_window_layers": 0}
    if spec.num_experts:
        config["num_local_experts" if kind == "mixtral" else "num_experts"] = spec.num_experts
        config["num_experts_per_tok"] = spec.experts_per_token
    if kind == "qwen3_moe":
        config |= {"moe_intermediate_size": spec.intermediate_size, "norm_topk_prob": True}
    config |= overrides
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    return config


def write_checkpoint(spec: ModelSpec, folder: Path, **overrides: Any) -> Path:
    """Writes a config and seeded random weights, and returns `folder`.

    `overrides` replace keys of the config.
    """
    config = DecoderConfig.from_dict(write_config(spec, folder, **overrides))
    weights = _RandomRecord(spec.seed, TORCH_TYPES[spec.data_type])
    DecoderLoader(config, weights, torch.float32, torch.device("cpu")).load(max_positions=1)
    save_file(weights.tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def llm_options(spec: ModelSpec) -> dict[str, Any]:
    """The part of a spec that no file holds, as options of `LLM`."""
    parallel = (
        {"tensor_parallel_size": spec.tensor_parallelism} if spec.tensor_parallelism > 1 else {}
    )
    return {"kv_cache_type": spec.kv_cache_type, **parallel}


class _RandomRecord:
    """Makes up each weight that the loader asks for, and keeps it. No gain is 1 and no bias 0."""

    def __init__(self, seed: int, dtype: torch.dtype) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self._generator = torch.Generator().manual_seed(seed)
        self._dtype = dtype

    def fill(self, name: str, out: torch.Tensor, shard: Shard | None = None) -> None:
        if name.endswith("norm.weight"):
            out.uniform_(0.5, 1.5, generator=self._generator)
        else:
            out.normal_(0, out.shape[-1] ** -0.5, generator=self._generator)
        key = name if name.startswith("lm_head.") else f"model.{name}"
        self.tensors[key] = out.to(self._dtype, copy=True)

    def tied_name(self, first: str, second: str) -> str | None:
        return first
