"""Ranks that `LLM` starts. Each costs an import of torch, so a test uses its ranks to the end."""

import json
import logging
import os
import signal
import time
import weakref

import pytest
import torch
from rank_testing import SMALL, UNEVEN, listening_addresses, wait_until, workers_of
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from tiny_models import SPEC, greedy, prompt_of, scripted, tokens_of, write_model
from twinllm import LLM, SamplingParams
from twinllm.cli import app
from twinllm.engine import runner
from twinllm.engine.pool import allocate_pool

LOOPBACK = "0100007F"


def on_one(device):
    return "cuda:0" if device == "cuda" else device


def workload(llm):
    """Chunks, forks, preemption, partial reuse, the host's cache, processors and prompt scores."""
    prompts = [prompt_of(length, seed=length) for length in (1, 7, 45, 30, 18)]
    seeded = SamplingParams(n=3, seed=5, max_tokens=20, ignore_eos=True, repetition_penalty=1.2)
    outputs = llm.generate(prompts, greedy(24)) + llm.generate(prompts[1:], seeded)
    outputs += llm.generate([[*prompt[:14], 5] for prompt in prompts], greedy())
    outputs += llm.generate(prompts[:2], [scripted([9, 8, 7]), greedy()])
    (scored,) = llm.generate([prompts[1]], greedy(1, prompt_logprobs=0))
    scores = [each.logprob for entry in scored.prompt_logprobs[1:] for each in entry.values()]
    return tokens_of(outputs), scores


def assert_fails_when_signalled(llm, pid, number, cause):
    params = greedy(200, logits_processors=[lambda _, logits: time.sleep(0.01) or logits])
    stream = llm.stream([[5, 6], [7]], params)
    next(stream)
    os.kill(pid, number)
    with pytest.raises(RuntimeError, match=cause):
        list(stream)
    for call in (llm.check_health, lambda: llm.generate([5])):
        with pytest.raises(RuntimeError, match=cause):
            call()
    assert llm.num_unfinished_requests == 0
    wait_until(lambda: not workers_of(os.getpid()))


def test_two_ranks_equal_one_until_one_is_killed(uneven_model, device):
    options = SMALL | {"device": on_one(device), "num_kv_blocks": 24, "host_cache_size": 2**20}
    with LLM(uneven_model, **options) as alone:
        tokens, scores = workload(alone)
    with LLM(uneven_model, tensor_parallel_size=2, **options) as llm:
        assert workload(llm) == (tokens, pytest.approx(scores, abs=1e-3))
        steps = llm.get_latest_iteration_stats()
        assert any(step.num_paused_requests for step in steps)
        assert any(step.used_graph for step in steps) == (device == "cuda")
        (worker,) = workers_of(os.getpid())
        assert listening_addresses(worker) == set()
        assert listening_addresses(os.getpid()) == {LOOPBACK}
        os.kill(worker, signal.SIGKILL)  # While it is idle.
        wait_until(lambda: not workers_of(os.getpid()) and is_unhealthy(llm))
        with pytest.raises(
            RuntimeError, match=rf"rank 1 \(process {worker}\) was killed by signal 9"
        ):
            llm.generate([5])


def is_unhealthy(llm):
    try:
        llm.check_health()
    except RuntimeError:
        return True
    return False


def test_gloo_serves_more_ranks_than_kv_heads_until_one_is_killed(tmp_path):
    # With blocks of one token, a step's description is longer than the first part of a message.
    folder = write_model(tmp_path, spec=SPEC.use_heads(3, 1, 16).use_max_seq_len(2048))
    options = {"device": "cpu", "block_size": 1, "num_kv_blocks": 2048}
    prompts = [prompt_of(1100), [5]]
    with LLM(folder, **options) as alone:
        expected = tokens_of(alone.generate(prompts, greedy()))
    with LLM(folder, tensor_parallel_size=2, disable_custom_all_reduce=True, **options) as llm:
        assert tokens_of(llm.generate(prompts, greedy())) == expected
        (worker,) = workers_of(os.getpid())
        assert listening_addresses(worker) == listening_addresses(os.getpid()) == {LOOPBACK}
        assert_fails_when_signalled(
            llm, worker, signal.SIGTERM, "rank 1 .* was killed by signal 15"
        )


def test_a_stuck_rank_times_out_and_an_idle_one_does_not(uneven_model, device, monkeypatch):
    pools = weakref.WeakValueDictionary()
    monkeypatch.setattr(
        runner, "allocate_pool", lambda *sizes: pools.setdefault(object(), allocate_pool(*sizes))
    )
    monkeypatch.setattr(logging.getLogger("twinllm"), "disabled", True)  # pytest keeps tracebacks.
    seconds = 2 if device == "cpu" else 10  # A first step on a GPU loads its kernels.
    options = SMALL | {"device": on_one(device), "distributed_timeout_seconds": seconds}
    with LLM(uneven_model, tensor_parallel_size=2, **options) as llm:
        time.sleep(seconds + 0.2)
        (worker,) = workers_of(os.getpid())
        cause = f"rank 1 did not answer within {seconds} s"
        assert pools
        assert_fails_when_signalled(llm, worker, signal.SIGSTOP, cause)
        wait_until(lambda: not pools)


@pytest.mark.gpu
def test_a_rank_killed_under_running_graphs_gives_no_wrong_token(uneven_model):
    with LLM(uneven_model, device="cuda:0", **SMALL) as alone:
        (expected,) = tokens_of(alone.generate([5], greedy(200)))
    with LLM(uneven_model, device="cuda:0", tensor_parallel_size=2, **SMALL) as llm:
        (worker,) = workers_of(os.getpid())
        tokens = (t for output in llm.stream([5], greedy(200)) for t in output.outputs[0].token_ids)
        seen = [next(tokens)]
        os.kill(worker, signal.SIGKILL)
        with pytest.raises(RuntimeError, match=r"rank 1 .* was killed"):
            seen.extend(tokens)
    assert seen == expected[: len(seen)]
    assert torch.ones(1, device="cuda").item() == 1


def test_a_failed_start_leaves_no_process(tmp_path):
    weights = load_file(write_model(tmp_path, spec=UNEVEN) / "model.safetensors")
    with pytest.raises(ValueError, match="tensor_parallel_size is 10 but the model has only 9"):
        LLM(tmp_path, device="cpu", tensor_parallel_size=10)
    with pytest.raises(ValueError, match="tensor_parallel_size must be at least 1"):
        LLM(tmp_path, tensor_parallel_size=0)
    del weights["model.embed_tokens.weight"]
    save_file({name: w.clone() for name, w in weights.items()}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"embed_tokens\.weight is missing"):
        LLM(tmp_path, device="cpu", tensor_parallel_size=2, **SMALL)
    assert not workers_of(os.getpid())


def test_the_benchmark_times_both_all_reduces():
    threads = torch.get_num_threads()
    result = CliRunner().invoke(app, "bench all-reduce --kib 4 --kib 64 --rounds 1 --json")
    torch.set_num_threads(threads)
    rows = json.loads(result.stdout)["sizes"]
    assert [row["size_bytes"] for row in rows] == [4096, 65536]
    assert all(row["speedup"] == row["gloo_us"] / row["user_buffers_us"] for row in rows)
    assert not workers_of(os.getpid())


@pytest.mark.network
def test_two_cpu_ranks_give_smollm_s_greedy_tokens():
    prompts = ["The capital of France is", "def fibonacci(n):", "Once upon a time"]
    tokens = []
    for size in (1, 2):
        options = {"device": "cpu", "dtype": "float32", "tensor_parallel_size": size}
        with LLM("HuggingFaceTB/SmolLM2-135M-Instruct", **options) as llm:
            tokens.append(tokens_of(llm.generate(prompts, greedy(12))))
    assert tokens[0] == tokens[1]
