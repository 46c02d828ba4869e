"""The process that measures, and what becomes of it when a candidate misbehaves."""

import os
import signal

import pytest

from twinllm.autotune.worker import FaultError, RestartError, Worker

PATIENT = 60


@pytest.fixture
def refusal(tmp_path):
    return tmp_path / "refuse"


@pytest.fixture
def worker(refusal):
    with Worker("unruly:Unruly", str(refusal)) as worker:
        yield worker


def pid_of(worker):
    return worker.call("act", "well", timeout=PATIENT)


def test_a_hang_a_crash_and_a_fault_each_bring_a_new_process_and_an_error_does_not(worker):
    pids = [pid_of(worker)]
    with pytest.raises(ZeroDivisionError, match="wrong"):
        worker.call("act", "raise", timeout=PATIENT)
    assert pid_of(worker) == pids[0]
    for how, timeout, error, message in [
        ("hang", 0.05, TimeoutError, "0.05 s"),
        ("crash", PATIENT, FaultError, "-9"),
        ("fault", PATIENT, FaultError, "illegal address"),
    ]:
        with pytest.raises(error, match=message):
            worker.call("act", how, timeout=timeout)
        pids.append(pid_of(worker))
    worker.close()
    assert len(set(pids)) == 4
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_after_ctrl_c_the_same_process_answers_the_next_call(worker):
    pid = pid_of(worker)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            worker.call("act", "interrupt", timeout=PATIENT)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert pid_of(worker) == pid
    assert os.getsid(pid) != os.getsid(0)


def test_a_failed_start_is_not_put_down_to_a_candidate(worker, refusal):
    with pytest.raises(FaultError):
        worker.call("act", "fault", timeout=PATIENT)
    refusal.touch()
    with pytest.raises(RestartError, match="told not to start"):
        pid_of(worker)
    with Worker("unruly:Unruly", str(refusal)) as other, pytest.raises(FileNotFoundError):
        pid_of(other)
