"""Holds Python's garbage collector back while any thread asks for it."""

import gc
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
