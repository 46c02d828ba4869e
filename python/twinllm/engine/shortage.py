"""Errors for memory that ran out: what was needed, what was free, and what to do."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from twinllm.engine.config import EngineConfig
from twinllm.low_vram import VARIABLE
from twinllm.models.config import UnsupportedModelError

# Besides torch's allocator, the CUDA runtime, cuBLAS and the CPU allocator each have their words.
_SIGNS = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "can't allocate memory")
_REQUEST = re.compile(r"ried to allocate ([\d.]+) (bytes|KiB|MiB|GiB)")
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


class ShortageError(MemoryError):
    def __init__(self, config: EngineConfig, task: str, need: str, free: int, advice: str) -> None:
        hint = (
            f"Low-VRAM mode ({VARIABLE}) is on already"
            if config.low_vram.is_on
            else f"On a small GPU, {VARIABLE}=1 gives lean defaults"
        )
        super().__init__(
            f"not enough memory on {config.device} {task}: it needs {need}, and "
            f"{in_units(free)} were free. {advice}. {hint}"
        )

    def __reduce__(self) -> tuple[type[MemoryError], tuple[str]]:
        return MemoryError, (str(self),)  # The config stays in its own process.


@contextmanager
def explaining_shortage(
    config: EngineConfig, task: str, advice: str, whole: Callable[[], int] = lambda: 0
) -> Iterator[None]:
    """Turns any report of too little memory into a `ShortageError`.

    `whole` gives the bytes that the task takes in all, as far as that is known by then.
    """
    free = free_bytes(config.device)
    try:
        yield
    except ShortageError:
        raise
    except (RuntimeError, MemoryError, UnsupportedModelError) as error:
        if (report := _find_report(error)) is None:
            raise
        taken = max(free - free_bytes(config.device), 0)
        if refused := _REQUEST.search(report):
            needed = taken + int(float(refused[1]) * _UNITS[refused[2]])
            need = f"at least {in_units(max(needed, whole()))}"
        else:
            need = f"more than {in_units(max(taken, whole()))} ({report.splitlines()[0]})"
        raise ShortageError(config, task, need, free, advice) from None


def free_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return torch.cuda.mem_get_info(device)[0]
    except RuntimeError:  # There is no room even for a CUDA context.
        return 0


def in_units(size: int) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"


def _find_report(error: BaseException | None) -> str | None:
    """A failed capture, or a model's failed check, raises its own error on top of the cause."""
    while error is not None:
        is_shortage = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if is_shortage or any(sign in str(error) for sign in _SIGNS):
            return str(error) or type(error).__name__
        error = error.__context__
    return None
