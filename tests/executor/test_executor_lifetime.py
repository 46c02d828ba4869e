"""Threads, misuse of the step protocol, failure, shutdown, signals, forks and exit."""

import gc
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from toy_engine import Engine, greedy, model_config, new_pool, prompt, reference

from twinllm.bindings import executor as ex
from twinllm.bindings import runtime


@pytest.mark.parametrize("graphs", [False, True])
def test_many_threads_enqueue_read_and_cancel(device, graphs):
    engine = Engine(device, graphs, blocks=24, overlap_depth=2)
    expected = [reference(prompt(3 + seed, seed), 8) for seed in range(6)]

    def client(number):
        seed = number % 6
        request_id = executor.enqueue_request(greedy(prompt(3 + seed, seed), 8, streaming=True))
        tokens = []
        while True:
            [response] = executor.await_responses(request_id, 60)
            tokens += response.result.output_token_ids[0]
            if response.result.is_final:
                return tokens == (expected[seed] if number % 4 else expected[seed][: len(tokens)])
            if number % 4 == 0:
                executor.cancel_request(request_id)

    with engine.in_background() as executor, ThreadPoolExecutor(8) as pool:
        assert all(pool.map(client, range(48)))
        engine.assert_idle()


@pytest.mark.parametrize(
    ("stop", "cause"),
    [(ex.Executor.shutdown, "shut down"), (lambda e: e.fail("out of cheese"), "out of cheese")],
)
def test_stopping_reaches_waiting_and_later_calls(device, stop, cause):
    engine = Engine(device)
    executor = engine.executor
    request_id = executor.enqueue_request(greedy([1], 9))
    step = executor.next_step()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(executor.await_responses, request_id)
        stop(executor)
        with pytest.raises(RuntimeError, match=cause):
            waiting.result(30)
    engine.run_model(step)  # The step under way may still end quietly.
    executor.finish_step(step)
    executor.shutdown()
    assert executor.next_step() is None
    assert not executor.can_enqueue_requests()
    for call in (
        lambda: executor.enqueue_request(greedy([1], 1)),
        lambda: executor.cancel_request(request_id),
        executor.await_responses,
        executor.get_num_responses_ready,
        executor.get_latest_iteration_stats,
        executor.get_current_stats,
        executor.get_kv_cache_event_manager,
    ):
        with pytest.raises(RuntimeError, match=cause):
            call()


def test_steps_out_of_turn_are_refused(device):
    engine, other = Engine(device), Engine(device)
    request_id = engine.executor.enqueue_request(greedy(prompt(4), 3))
    step = engine.executor.next_step()
    with pytest.raises(RuntimeError, match="still open"):
        engine.executor.next_step()
    with pytest.raises(RuntimeError, match="did not come from this executor"):
        other.executor.finish_step(step)
    engine.run_model(step)
    inputs = {name: getattr(step, name) for name in ("input_ids", "positions", "logit_rows")}
    kept = type("KeptStep", (), {"attention": step.attention, **inputs})
    engine.executor.finish_step(step)
    with pytest.raises(RuntimeError, match="finished already"):
        engine.executor.finish_step(step)
    with pytest.raises(RuntimeError, match="step is over"):
        engine.run_model(step)
    with pytest.raises(RuntimeError, match="plan"):
        engine.toy.logits(kept, engine.pool)
    engine.run()
    assert engine.final(request_id).output_token_ids == [reference(prompt(4), 3)]


def test_only_one_thread_runs_the_steps():
    executor = Engine("cpu").executor

    def run():
        try:
            return executor.next_step()
        except RuntimeError as error:
            executor.shutdown()
            return str(error)

    with ThreadPoolExecutor() as pool:
        outcomes = {future.result(30) for future in [pool.submit(run), pool.submit(run)]}
    assert outcomes == {None, "another thread is running this executor's steps"}


def test_an_idle_loop_returns_after_its_timeout():
    start = time.monotonic()
    assert Engine("cpu").executor.next_step(0.08) is None
    assert time.monotonic() - start >= 0.08


def test_a_step_that_was_not_sampled_fails_the_executor(device):
    executor = Engine(device, overlap_depth=1).executor
    executor.enqueue_request(greedy([1], 9))
    executor.finish_step(executor.next_step())
    for call in (executor.next_step, executor.await_responses):
        with pytest.raises(RuntimeError, match=r"call kernels\.sample before finish_step"):
            call()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda pool: pool.half(), "must be float32"),
        (lambda pool: pool[:, :1].contiguous(), r"\[\*, 2, 2, 1, \*, 64\]"),
        (lambda pool: pool[0], "kv_pool must be"),
        (lambda pool: pool[..., ::2, :], "contiguous"),
        (lambda pool: pool[:1].expand_as(pool), "overlap"),
        (lambda pool: pool[:0], "from 1 to"),
    ],
)
def test_a_pool_that_does_not_suit_the_model_is_refused(device, spoil, message):
    with pytest.raises(ValueError, match=message):
        ex.Executor(model_config(), ex.ExecutorConfig(), spoil(new_pool(device, 4)))


def test_memory_is_freed_at_shutdown_but_not_under_a_live_tensor(device):
    def held():
        counters = runtime.MemoryCounters.instance()
        return counters.cpu + counters.pinned + counters.gpu

    gc.collect()
    before = held()
    executor = Engine(device, kv_cache_config=ex.KvCacheConfig(host_cache_size=1 << 20)).executor
    executor.enqueue_request(greedy([5, 6], 1))
    ids = torch.from_dlpack(executor.next_step().input_ids)
    assert held() > before + (1 << 20)
    executor.shutdown()
    assert ids.tolist() == [5, 6]
    del ids
    assert held() == before


PRELUDE = """
    import os, signal, sys, threading, time
    import numpy as np
    from twinllm.bindings import ModelConfig, executor as ex, kernels

    pool = np.zeros((1 << 16, 1, 2, 1, 16, 2), np.float32)
    model = ModelConfig(8, 1, 1, 1, 2, 2, max_seq_len=1 << 20)
    executor = ex.Executor(model, ex.ExecutorConfig(), pool)

    def serve(timeout=None):
        while (step := executor.next_step(timeout)) is not None:
            kernels.sample(np.zeros((step.bucket.num_logit_rows, 8), np.float32), step.sampling)
            executor.finish_step(step)

    def in_background(function):
        threading.Thread(target=function, daemon=True).start()
"""


def run_script(script):
    source = textwrap.dedent(PRELUDE) + textwrap.dedent(script)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", source]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_ctrl_c_interrupts_waits_and_the_executor_goes_on():
    script = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for wait in (executor.await_responses, executor.next_step):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                wait()
            except KeyboardInterrupt:
                print("interrupted")
        executor.enqueue_request(ex.Request([1], 3))
        serve(0)
        print(len(executor.await_responses()[0].result.output_token_ids[0]))
    """
    assert run_script(script) == ["interrupted", "interrupted", "3"]


def test_exit_with_daemon_threads_stepping_and_reading():
    script = """
        def read():
            while executor.await_responses():
                pass

        executor.enqueue_request(ex.Request([1], 1 << 19, streaming=True))
        in_background(serve)
        in_background(read)
        time.sleep(0.1)
        print(executor.get_current_stats().num_active_requests in (0, 1))
    """
    assert run_script(script) == ["True"]


def test_a_forked_child_is_refused_and_can_exit():
    script = """
        in_background(serve)
        request_id = executor.enqueue_request(ex.Request([1], 3))
        executor.await_responses(request_id)
        if (child := os.fork()) == 0:
            try:
                executor.enqueue_request(ex.Request([1], 3))
            except RuntimeError as error:
                print("fork" in str(error), executor.can_enqueue_requests())
            executor.shutdown()
            sys.exit(0)
        print(os.waitpid(child, 0)[1])
        request_id = executor.enqueue_request(ex.Request([1], 3))
        print(executor.await_responses(request_id)[0].result.is_final)
    """
    assert run_script(script) == ["True", "False", "0", "True"]
