"""Loads the compiled module, and says how to mend an install where that fails."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TypedDict

_NAME = "twinllm.bindings"
_REMEDY = (
    "Rebuild it from twinllm's source folder: "
    "pip install --force-reinstall --no-deps --no-cache-dir ."
)


class BuildInfo(TypedDict):
    """How the compiled module was built."""

    version: str
    binding_type: str
    binding_version: str
    compiler: str
    cuda_version: str | None
    """None for a CPU-only build."""
    cuda_architectures: list[str]


def load_extension(version: str) -> ModuleType:
    """Imports the compiled module, which must come from the same `version` of the sources."""
    try:
        module = import_module(_NAME)
    except ImportError as error:
        raise ImportError(f"{_NAME} cannot be loaded: {error}. {_REMEDY}", name=_NAME) from error
    # Without the compiled file, the folder of stubs imports as an empty namespace package.
    if not hasattr(module, "_build_info"):
        python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
        raise ImportError(f"{_NAME} is not compiled for {python}. {_REMEDY}", name=_NAME)
    built = module._build_info()["version"]
    if built != version:
        raise ImportError(
            f"{_NAME} was compiled from twinllm {built}, but the package is {version}. {_REMEDY}",
            name=_NAME,
        )
    # The compiled code lists its submodules only on the first import of a process.
    for member in vars(module).values():
        if isinstance(member, ModuleType):
            sys.modules.setdefault(member.__name__, member)
    return module


def build_info() -> BuildInfo:
    """The binding and its version, the compiler, and the CUDA version and architectures."""
    facts = import_module(_NAME)._build_info()
    return BuildInfo(
        version=facts["version"],
        binding_type=facts["binding_type"],
        binding_version=facts["binding_version"],
        compiler=facts["compiler"],
        cuda_version=facts["cuda_version"] or None,
        cuda_architectures=facts["cuda_architectures"].split(),
    )
