"""Holds Python's garbage collector back while any thread asks for it."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()
_num_holders = 0
_was_on = False


@contextmanager
def collector_off() -> Iterator[None]:
    """The last thread to leave puts the collector back as the first one found it."""
    global _num_holders, _was_on
    with _lock:
        if _num_holders == 0:
            _was_on = gc.isenabled()
            gc.disable()
        _num_holders += 1
    try:
        yield
    finally:
        with _lock:
            _num_holders -= 1
            if _num_holders == 0 and _was_on:
                gc.enable()


def _forget_holders() -> None:
    """The threads that held the collector back do not exist in a forked child."""
    global _lock, _num_holders
    if _num_holders and _was_on:
        gc.enable()
    _lock, _num_holders = threading.RLock(), 0


os.register_at_fork(after_in_child=_forget_holders)
