"""Keeps torch's small operations on one CPU thread while the kernels keep all of theirs.

Between two kernels, torch would wake its own workers for a norm of a few rows and wait for each,
while the kernels' workers still spin on the same cores. Both read their count from OpenMP, which
holds it for each thread; `torch.set_num_threads` would change it for the whole process.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

# Looked up where the kernels look, after torch has loaded its OpenMP.
_set_count = getattr(ctypes.PyDLL(None), "omp_set_num_threads", None)
_withheld: ContextVar[int] = ContextVar("withheld", default=0)


@contextmanager
def torch_on_one_thread() -> Iterator[None]:
    count = torch.get_num_threads()
    if _set_count is None or count == 1:
        yield
        return
    token = _withheld.set(count)
    _set_count(1)
    try:
        yield
    finally:
        _set_count(count)
        _withheld.reset(token)


def on_all_threads(kernel: Callable[..., None], *arguments: Any, **options: Any) -> None:
    if _set_count is None or not (count := _withheld.get()):
        kernel(*arguments, **options)
        return
    _set_count(count)
    kernel(*arguments, **options)
    _set_count(1)
