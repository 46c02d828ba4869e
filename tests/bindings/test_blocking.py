"""Calls that wait: they let other threads run, heed Ctrl-C, and do not spoil an exit."""

import math
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pytest

from twinllm.bindings import _probes

EXIT_WITH_WAITING_THREADS = """
import threading, time
from twinllm.bindings import WorldConfig, _probes

def wait():
    while True:
        _probes.wait(0.0005)

class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.02)  # Lets the threads ask for the GIL while the interpreter is being torn down.

for _ in range(4):
    threading.Thread(target=wait, daemon=True).start()
cycle = [WorldConfig(), SlowToGo()]
cycle.append(cycle)
time.sleep(0.01)
"""


@pytest.mark.parametrize("timeout", [0.12, timedelta(milliseconds=120)])
def test_wait_lasts_its_timeout(timeout):
    start = time.monotonic()
    _probes.wait(timeout)
    assert time.monotonic() - start >= 0.12


@pytest.mark.timeout(30, method="thread")
@pytest.mark.parametrize("timeout", [None, math.inf, timedelta.max])
def test_ctrl_c_ends_an_endless_wait(timeout):
    # The timer needs the GIL to fire, so this also shows that the wait has released it.
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            _probes.wait(timeout)
    finally:
        timer.cancel()


def test_exit_with_daemon_threads_and_live_objects_is_silent():
    for _ in range(5):
        command = [sys.executable, "-c", EXIT_WITH_WAITING_THREADS]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
