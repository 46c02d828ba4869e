"""A C++/CUDA runtime for LLM inference. Importing it does not import torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from twinllm._extension import BuildInfo, build_info, load_extension
from twinllm.inputs import PromptType, TextPrompt, TicketPrompt, TokensPrompt

if TYPE_CHECKING:
    from twinllm.engine.outputs import CompletionOutput, RequestOutput
    from twinllm.engine.sampling_params import SamplingParams
    from twinllm.llm import LLM
    from twinllm.transfer.config import KVTransferConfig

__version__ = "0.1.0"
__all__ = [
    "LLM",
    "BuildInfo",
    "CompletionOutput",
    "KVTransferConfig",
    "PromptType",
    "RequestOutput",
    "SamplingParams",
    "TextPrompt",
    "TicketPrompt",
    "TokensPrompt",
    "binding_type",
    "build_info",
]

binding_type: str = load_extension(__version__).binding_type
"""The library that the compiled module was bound with: "pybind" or "nanobind"."""

# Names whose modules are slow to import, and so are imported on first use.
_LAZY_MODULES = {
    "LLM": "twinllm.llm",
    "KVTransferConfig": "twinllm.transfer.config",
    "SamplingParams": "twinllm.engine.sampling_params",
    "RequestOutput": "twinllm.engine.outputs",
    "CompletionOutput": "twinllm.engine.outputs",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'twinllm' has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_MODULES})
