"""Input far past each limit is refused by name, before it takes the memory that it asks for.

Input below the limits takes no more than it needs.
"""

import re
import resource
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from tiny_models import greedy, write_model
from twinllm import LLM
from twinllm.autotune import Space
from twinllm.autotune.recorded import read_recorded_space
from twinllm.bench.traces import read_calls
from twinllm.bindings import batch_manager, executor, moe
from twinllm.cli.prompt_file import PromptFormat, read_prompts
from twinllm.engine.outputs import CompletionOutput
from twinllm.engine.shortage import ShortageError
from twinllm.parity import inputs
from twinllm.parity.errors import ParityError

HUGE = 2**31 - 1
SPARE_BYTES = 256 << 20


@contextmanager
def memory_cap():
    held = int(re.search(r"VmData:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (held + SPARE_BYTES, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


@contextmanager
def refused(cause, error=ValueError):
    with pytest.raises(error, match=cause), memory_cap():
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("limits"))


@pytest.fixture(scope="module")
def llm(folder):
    with LLM(folder, device="cpu", num_kv_blocks=16) as llm:
        yield llm
        assert llm.generate([5], greedy(1))[0].finished


@pytest.fixture
def endless_file(tmp_path):
    """One line of zero bytes, which takes no room on the disk."""

    def make(name):
        with (tmp_path / name).open("wb") as file:
            file.truncate(2 * SPARE_BYTES)
        return tmp_path / name

    return make


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("n", lambda: HUGE, "16384"),
        ("stop", lambda: ["a"] * 10**6, "256"),
        ("stop", lambda: "a" * 10**7, "4096"),
        ("stop_token_ids", lambda: range(HUGE), "4096"),
        ("allowed_token_ids", lambda: range(HUGE), "1048576"),
        ("allowed_token_ids", lambda: range(10**6), "319"),
        ("logit_bias", lambda: dict.fromkeys(range(10**5), 1.0), "4096"),
        ("bad_words", lambda: ["a"] * 10**6, "4096"),
        ("bad_words", lambda: ["a" * 10**7], "65536"),
        ("bad_words", lambda: ["a b" * 300] * 4096, "65536"),
        ("bad_words", lambda: ["a" * 60_000], "256"),
        ("logprobs", lambda: HUGE, "20"),
        ("prompt_logprobs", lambda: HUGE, "20"),
        ("cache_salt", lambda: "a" * 10**7, "1024"),
    ],
)
def test_settings_of_a_request(llm, name, make, cause):
    with refused(cause):
        llm.generate([5], greedy(min_tokens=1, **{name: make()}))


@pytest.mark.parametrize("one_for_each", [False, True])
def test_long_settings_are_held_once_for_many_prompts(folder, one_for_each):
    settings = {"logit_bias": dict.fromkeys(range(4096), 1.0), "min_tokens": 1}
    settings["allowed_token_ids"] = range(4096)
    if one_for_each:
        params = [greedy(1, seed=seed, **settings) for seed in range(800)]
    else:
        params = greedy(1, stop_token_ids=list(range(4000)), **settings)
    prompts = [{"prompt_token_ids": [5], "cache_salt": str(index)} for index in range(800)]
    options = {"hf_overrides": {"vocab_size": 4096}, "max_num_seqs": 16, "num_kv_blocks": 16}
    with LLM(folder, device="cpu", load_format="dummy", seed=0, **options) as llm, memory_cap():
        outputs = llm.generate(prompts, params, priority=range(800), use_tqdm=False)
    assert [output.outputs[0].finish_reason for output in outputs] == ["length"] * 800


def test_joining_outputs_does_not_read_every_sample(llm):
    class Counted(CompletionOutput):
        num_reads = 0

        def __getattribute__(self, name):
            Counted.num_reads += 1
            return super().__getattribute__(name)

    [whole] = llm.generate([5], greedy(1))
    order = [*range(1, 1000), 0]
    for index in order:
        whole.add(replace(whole, outputs=[Counted(index, "a", [index])]))
    assert Counted.num_reads < 30 * len(order)
    assert [(one.index, one.token_ids[-1]) for one in whole.outputs] == [
        (n, n) for n in range(1000)
    ]


def test_prompts(llm):
    for prompt, cause in [("a " * 10**7, "256"), ([5] * 10**7, "256"), (range(HUGE), "67108864")]:
        with refused(cause):
            llm.generate([prompt], greedy())
    with refused("67108864"):
        llm.generate(range(HUGE), greedy())
    with refused("256"):
        llm.chat(
            [{"role": "user", "content": "a " * 10**7}], greedy(), chat_template="{{messages}}"
        )
    with refused("134217728"):
        llm.generate([5] * 10**4, greedy(n=16384))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_model_len": HUGE}, "max_model_len"),
        ({"host_cache_size": 2**50}, "host"),
        ({"max_num_seqs": HUGE}, "65536"),
        ({"max_num_batched_tokens": HUGE}, "4194304"),
        ({"iter_stats_max_iterations": HUGE}, "1048576"),
        ({"tensor_parallel_size": HUGE}, "tensor_parallel_size"),
        ({"hf_overrides": {"vocab_size": HUGE}}, "1048576"),
        ({"hf_overrides": {"num_hidden_layers": HUGE}}, "16384"),
        ({"hf_overrides": {"head_dim": 2**22}}, "512"),
        ({"hf_overrides": {"max_position_embeddings": HUGE}, "max_model_len": HUGE}, "16777216"),
    ],
    ids=str,
)
def test_options_of_an_engine(folder, options, cause):
    with refused(cause):
        LLM(folder, device="cpu", load_format="dummy", **options)


@pytest.mark.parametrize("options", [{"num_kv_blocks": HUGE}, {"block_size": 2**30}], ids=str)
def test_a_pool_larger_than_memory(folder, options):
    with refused("KV blocks: it needs", ShortageError):
        LLM(folder, device="cpu", **options)


def test_the_bindings():
    with refused("67108864"):
        executor.Request(range(HUGE), 1)
    with refused("16384"):
        moe.MoeLoadBalanceMetaInfo(slot_count_per_rank=HUGE)
    with refused("16777216"):
        batch_manager.KVCacheManager(HUGE)
    with refused("1048576"):
        batch_manager.KVCacheManager(1, max_num_sequences=HUGE)


def test_files_and_search_spaces(endless_file):
    with refused("100,?000"):
        Space({"size": range(HUGE)})
    with refused("256 MiB"):
        read_recorded_space(endless_file("space.csv"))
    for name in ("trace.csv", "trace.jsonl"):
        with refused("limit"):
            read_calls(endless_file(name))
    with refused("1 MiB", ParityError):
        inputs.read_calls(endless_file("calls.py"))
    with (path := endless_file("prompts.txt")).open("a") as file:
        file.write("\nshort")
    with memory_cap():
        long, short = read_prompts(path, PromptFormat.AUTO)
    assert ("limit" in long.error, short.prompt) == (True, "short")
