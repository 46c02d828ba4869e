"""Starting, stopping, threads, signals and forks."""

import gc
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tiny_models import SPEC, gathered, greedy, prompt_of, tokens_of
from twinllm import LLM
from twinllm.engine import runner
from twinllm.models.decoder import Decoder
from twinllm.models.random_checkpoint import write_config

PROMPT = prompt_of(5)
MANY = [PROMPT] * 2000  # Far more than any test waits for.


def engine_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("twinllm")}


@pytest.fixture
def pools(monkeypatch):
    """Weak references to the KV pools that get allocated."""
    references, allocate = [], runner.allocate_pool

    def recording(*arguments):
        references.append(weakref.ref(pool := allocate(*arguments)))
        return pool

    monkeypatch.setattr(runner, "allocate_pool", recording)
    return references


@pytest.mark.parametrize("how", ["close", "with", "drop", "drop a stream"])
def test_stopping_ends_the_threads_and_frees_the_pool(how, model_folder, device, pools):
    before = engine_threads()
    gc.disable()
    try:
        llm = LLM(model_folder, device=device, max_num_seqs=2, max_num_batched_tokens=8)
        llm.generate(PROMPT, greedy())
        if how == "close":
            llm.close()
            llm.close()
        elif how == "with":
            with llm:
                pass
        elif how == "drop":
            del llm
        else:
            stream = llm.stream(MANY, greedy(200))
            del llm
            assert next(stream).outputs
            del stream
        assert engine_threads() == before
        assert pools
        assert all(pool() is None for pool in pools)
    finally:
        gc.enable()


def test_calls_during_and_after_close_raise(model_folder, device):
    llm = LLM(model_folder, device=device, enforce_eager=True, num_kv_blocks=8)
    stream = llm.stream(MANY, greedy(200))
    llm.close()
    for call in (lambda: list(stream), lambda: llm.generate(PROMPT), llm.check_health):
        with pytest.raises(RuntimeError, match="the LLM is closed"):
            call()


def test_a_logits_processor_may_close_its_engine(model_folder, device):
    def close(output_ids, logits):
        llm.close()
        return logits

    llm = LLM(model_folder, device=device, enforce_eager=True, num_kv_blocks=8)
    with llm, pytest.raises(RuntimeError, match="closed"):
        llm.generate(PROMPT, greedy(logits_processors=[close]))


def test_a_failed_step_reaches_waiting_and_new_calls(model_folder, device, monkeypatch, caplog):
    def fail(*_):
        raise ArithmeticError("the model broke")

    with LLM(model_folder, device=device, enforce_eager=True, num_kv_blocks=8) as llm:
        llm.check_health()
        monkeypatch.setattr(Decoder, "__call__", fail)
        for call in (lambda: llm.generate(PROMPT), lambda: llm.stream(PROMPT), llm.check_health):
            with pytest.raises(RuntimeError, match="the model broke"):
                call()
    assert "in fail" in caplog.text


def test_ctrl_c_interrupts_generate_and_the_next_call_is_right(llm, reference):
    steps = []

    def interrupt(output_ids, logits):
        if len(output_ids) == 2:
            signal.raise_signal(signal.SIGINT)
        steps.append(len(output_ids))
        return logits

    params = [greedy(200, logits_processors=[interrupt])] + [greedy(200)] * (len(MANY) - 1)
    with pytest.raises(KeyboardInterrupt):
        llm.generate(MANY, params)
    assert llm.generate(PROMPT, greedy())[0].outputs == reference(PROMPT, greedy()).outputs
    assert llm.get_current_stats().iter < 20000


def test_threads_share_one_engine(llm, reference):
    def work(seed):
        prompt = prompt_of(4) + prompt_of(seed, seed)
        outputs = (
            gathered(llm.stream(prompt, greedy())) if seed % 2 else llm.generate(prompt, greedy())
        )
        return tokens_of(outputs) == tokens_of([reference(prompt, greedy())])

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(32)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"max_num_seq": 2}, TypeError, "'max_num_seq'; did you mean max_num_seqs"),
        ({"quantization": "awq"}, TypeError, "quantization"),
        ({"dtype": "int8"}, ValueError, "dtype 'int8'"),
        ({"device": "tpu"}, ValueError, "device 'tpu'"),
        ({"device": "cuda:99"}, RuntimeError, "'cuda:99' cannot be used: .+"),
        ({"load_format": "gguf"}, ValueError, "load_format 'gguf'"),
        ({"gpu_memory_utilization": float("nan")}, ValueError, "gpu_memory_utilization"),
        ({"max_num_seqs": 0}, ValueError, "max_num_seqs"),
        ({"num_kv_blocks": 0}, ValueError, "num_kv_blocks"),
        ({"num_kv_blocks": 2**44}, MemoryError, "num_kv_blocks"),
        ({"max_model_len": 257}, ValueError, "257.*256"),
        ({"kv_cache_type": "flat"}, ValueError, "kv_cache_type 'flat'.*paged"),
    ],
)
def test_bad_options_are_refused_by_name(options, error, message, model_folder, device):
    before = engine_threads()
    with pytest.raises(error, match=message):
        LLM(model_folder, **{"device": device} | options)
    assert engine_threads() == before


@pytest.mark.gpu
def test_a_gpu_runs_graphs_within_its_budget_and_gives_the_memory_back(tmp_path):
    write_config(SPEC.use_sizes(4, 512, 1024).use_heads(8, 8, 128).use_max_seq_len(8192), tmp_path)
    options = {"load_format": "dummy", "skip_tokenizer_init": True, "dtype": "bfloat16"}
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    reserved = torch.cuda.memory_reserved()
    share = min(3 * 2**30, free * 0.9) / total
    with LLM(tmp_path, gpu_memory_utilization=share, **options) as llm:
        llm.generate([prompt_of(20 * seed + 1, seed) for seed in range(40)], greedy(20))
        assert all(step.used_graph for step in llm.get_latest_iteration_stats())
        llm.generate(prompt_of(3000), greedy(1, prompt_logprobs=1))
        assert share * total / 3 < free - torch.cuda.mem_get_info()[0] <= share * total
    assert torch.cuda.memory_reserved() - reserved < 2**27  # cuBLAS may keep its workspace.
    with pytest.raises(MemoryError, match="gpu_memory_utilization"):
        LLM(tmp_path, gpu_memory_utilization=0.001, **options)


EXIT_SCRIPT = """
import multiprocessing, os, sys, threading
from twinllm import LLM, SamplingParams

def build():
    return LLM(sys.argv[1], device="cpu", max_num_seqs=2)

def in_worker(_):
    return build().generate("hello", SamplingParams(max_tokens=12, ignore_eos=True))[0].outputs

llm = build()
llm.generate("hello")
assert "transformers" not in sys.modules

with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    first, second = pool.map(in_worker, range(2), chunksize=1)
assert first != second

endless = ["hello"] * 1000, SamplingParams(max_tokens=200, ignore_eos=True)
stream = llm.stream(*endless)
next(stream)
if (child := os.fork()) == 0:
    for call in (lambda: llm.generate("hello"), lambda: list(stream)):
        try:
            call()
        except RuntimeError as error:
            assert "fork" in str(error)
        else:
            sys.exit(1)
    sys.exit(0)
assert os.waitpid(child, 0)[1] == 0

def keep_generating(llm):
    while True:
        llm.generate(*endless)

busy = build()
threading.Thread(target=keep_generating, args=(busy,), daemon=True).start()
while not busy.num_unfinished_requests:
    pass
idle = build()
print("done")
"""


def test_forks_work_and_the_exit_is_clean(model_folder):
    """One process for all of it, since importing torch is most of the time."""
    # From 3.12 on, Python itself warns of any fork in a process with threads.
    command = [sys.executable, "-Wignore:This process", "-c", EXIT_SCRIPT, model_folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "done\n", "")
