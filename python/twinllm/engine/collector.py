"""Holds Python's garbage collector back."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Net allocations between collections, for a process of our own. Requests leave no cycles, and with
# thousands of them open Python's default spends over a third of the time on looking for some.
RARE_THRESHOLD = 20_000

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


@contextmanager
def collecting_rarely() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(RARE_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _forget_holders() -> None:
    """The threads that held the collector back do not exist in a forked child."""
    global _lock, _num_holders
    if _num_holders and _was_on:
        gc.enable()
    _lock, _num_holders = threading.RLock(), 0


os.register_at_fork(after_in_child=_forget_holders)
