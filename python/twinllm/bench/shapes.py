"""The sizes of well-known models, to be run with random weights."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch

from twinllm.bench.shrinking import shrunk_config
from twinllm.bindings import DataType
from twinllm.bindings.testing import Architecture, ModelSpec
from twinllm.low_vram import LowVramMode
from twinllm.models.random_checkpoint import write_config

# Architecture, layers, hidden, intermediate, heads, KV heads, head size, vocabulary, context, tied.
_SIZES = {
    "smollm2-135m": (Architecture.LLAMA, 30, 576, 1536, 9, 3, 64, 49152, 8192, True),
    "qwen2.5-0.5b": (Architecture.QWEN2, 24, 896, 4864, 14, 2, 64, 151936, 32768, True),
    "qwen3-0.6b": (Architecture.QWEN3, 28, 1024, 3072, 16, 8, 128, 151936, 40960, True),
    "llama3.2-1b": (Architecture.LLAMA, 16, 2048, 8192, 32, 8, 64, 128256, 131072, True),
    "llama2-7b": (Architecture.LLAMA, 32, 4096, 11008, 32, 32, 128, 32000, 4096, False),
    "qwen2.5-7b": (Architecture.QWEN2, 28, 3584, 18944, 28, 4, 128, 152064, 32768, False),
    "llama3-8b": (Architecture.LLAMA, 32, 4096, 14336, 32, 8, 128, 128256, 8192, False),
    "qwen3-30b-a3b": (Architecture.QWEN3, 48, 2048, 768, 32, 4, 128, 151936, 40960, False),
}
# The experts of a layer, and those of a token.
_EXPERTS = {"qwen3-30b-a3b": (128, 8)}
SHAPE_NAMES = tuple(_SIZES)


def shape_spec(name: str) -> ModelSpec:
    if (sizes := _SIZES.get(name.lower())) is None:
        raise ValueError(f"there is no shape {name!r}; these exist: {', '.join(SHAPE_NAMES)}")
    architecture, layers, hidden, inner, heads, kv_heads, head_size, vocab, context, tied = sizes
    return ModelSpec(
        architecture=architecture,
        data_type=DataType.BF16,
        num_layers=layers,
        hidden_size=hidden,
        intermediate_size=inner,
        num_heads=heads,
        num_kv_heads=kv_heads,
        head_size=head_size,
        vocab_size=vocab,
        max_seq_len=context,
        tied_embeddings=tied,
    ).use_experts(*_EXPERTS.get(name.lower(), (0, 1)))


def shape_config(name: str, min_positions: int = 0) -> dict[str, Any]:
    """The content of a built-in shape's `config.json`."""
    spec = shape_spec(name)
    spec.max_seq_len = max(spec.max_seq_len, min_positions)
    with tempfile.TemporaryDirectory() as folder:
        return write_config(spec, Path(folder))


def shape_folder(
    name: str,
    min_positions: int = 0,
    mode: LowVramMode | None = None,
    dtype: str | torch.dtype = "auto",
) -> AbstractContextManager[Path]:
    """`config_folder` for a built-in shape, shrunk to fit if `mode` is on."""
    config = shape_config(name, min_positions)
    return config_folder(config if mode is None else shrunk_config(config, dtype, mode))


@contextmanager
def config_folder(config: Mapping[str, Any]) -> Iterator[Path]:
    """A temporary model folder, to be loaded with `load_format="dummy"`."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(config))
        yield Path(folder)
