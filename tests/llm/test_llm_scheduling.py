"""Small pools, reuse, pauses and aborts, as a user of `LLM` meets them."""

import threading
from datetime import timedelta

import pytest
import torch

from tiny_models import SPEC, gathered, greedy, prompt_of, tokens_of, write_model
from twinllm import LLM, SamplingParams
from twinllm.bindings.testing import Architecture
from twinllm.engine import runner


class Gate:
    """A logits processor that holds the engine inside a step until it is opened."""

    def __init__(self, after_tokens=0):
        self.reached, self.opened = threading.Event(), threading.Event()
        self._after_tokens = after_tokens

    def __call__(self, output_ids, logits):
        if len(output_ids) == self._after_tokens:
            self.reached.set()
            assert self.opened.wait(30)
        return logits


def test_a_prompt_larger_than_the_pool_is_refused_with_both_sizes(make_llm):
    llm = make_llm(num_kv_blocks=4)
    with pytest.raises(ValueError, match=r"prompt 1.*\b5\b.*\b4\b"):
        llm.generate([prompt_of(3), prompt_of(17)], greedy(1))
    assert llm.get_latest_iteration_stats() == []


def test_an_output_larger_than_the_pool_ends_with_length(make_llm, reference):
    (sample,) = make_llm(num_kv_blocks=4).generate(prompt_of(12), greedy(50))[0].outputs
    assert sample.finish_reason == "length"
    assert sample.token_ids == reference(prompt_of(12), greedy(5)).outputs[0].token_ids


def test_a_call_does_not_leave_its_longest_request_for_last(make_llm, reference):
    llm, lengths = make_llm(max_num_seqs=2), [20, 20, 60]
    prompts = [prompt_of(3, seed) for seed in range(len(lengths))]
    outputs = llm.generate(prompts, [greedy(length) for length in lengths])
    # In the order given, the longest would start after 20 steps.
    assert len(llm.get_latest_iteration_stats()) < 70
    for output, prompt, length in zip(outputs, prompts, lengths, strict=True):
        assert output.outputs == reference(prompt, greedy(length)).outputs


def test_a_bad_prompt_is_named_by_its_index_whatever_the_lengths(llm):
    with pytest.raises(ValueError, match="prompt 0: "):
        llm.generate([[SPEC.vocab_size], [5], [6]], [greedy(1), greedy(5), greedy(9)])
    assert llm.get_latest_iteration_stats() == []


def test_neighbours_share_their_prefix_in_a_small_pool_whatever_the_lengths(make_llm):
    prompts = [[*prompt_of(40, topic), 3 + ask] for topic in range(4) for ask in range(2)]
    outputs = make_llm(num_kv_blocks=16).generate(prompts, [greedy(2), greedy(5)] * 4)
    assert [output.num_cached_tokens for output in outputs[1::2]] == [40] * 4


def test_equal_blocks_after_different_prefixes_are_not_shared(llm, reference):
    for seed in (1, 2):
        prompt = prompt_of(4, seed) + prompt_of(9)
        (output,) = llm.generate(prompt, greedy())
        assert output.num_cached_tokens == 0
        assert output.outputs == reference(prompt, greedy()).outputs


def test_an_abort_after_one_chunk_leaves_no_unwritten_block(make_llm, reference, monkeypatch):
    allocate = runner.allocate_pool
    monkeypatch.setattr(runner, "allocate_pool", lambda *a: allocate(*a).fill_(torch.nan))
    llm, gate, prompt = make_llm(max_num_batched_tokens=8), Gate(), prompt_of(16)
    stream = llm.stream([[7], prompt], [greedy(1, logits_processors=[gate]), greedy()])
    assert gate.reached.wait(30)
    stream.abort()
    gate.opened.set()
    assert gathered(stream)[1].outputs[0].finish_reason == "abort"
    assert llm.generate(prompt, greedy())[0].outputs == reference(prompt, greedy()).outputs


@pytest.mark.parametrize("length", [3, 4, 5, 8])
def test_reuse_at_block_edges_changes_nothing(length, llm, reference):
    prompt = prompt_of(length)
    expected = tokens_of([reference(prompt, greedy())])
    assert tokens_of(llm.generate([prompt, prompt], greedy())) == expected * 2
    again = llm.generate(prompt, greedy())
    assert (tokens_of(again), again[0].num_cached_tokens) == (expected, length - 1)
    longer = prompt + expected[0]
    assert llm.generate(longer, greedy())[0].outputs == reference(longer, greedy()).outputs


def test_salts_and_the_switch_keep_prompts_apart(llm, make_llm):
    def cached(llm, salt):
        return llm.generate(prompt_of(9), greedy(1, cache_salt=salt))[0].num_cached_tokens

    assert [cached(llm, salt) for salt in ("a", "b", None, "a")] == [0, 0, 0, 8]
    salted = {"prompt_token_ids": prompt_of(9), "cache_salt": "c"}
    assert llm.generate(salted, greedy(1))[0].num_cached_tokens == 0
    without = make_llm(enable_prefix_caching=False)
    assert [cached(without, None), cached(without, None)] == [0, 0]


def test_evicted_blocks_come_back_from_the_host(make_llm, reference):
    llm = make_llm(num_kv_blocks=5, host_cache_size=2**20, event_buffer_max_size=100)
    llm.generate([prompt_of(17, 1), prompt_of(17, 2)], greedy(2))
    (output,) = llm.generate(prompt_of(17, 1), greedy(2))
    assert output.num_cached_tokens == 16
    assert output.outputs == reference(prompt_of(17, 1), greedy(2)).outputs
    assert llm.get_kv_cache_event_manager().get_latest_events(timedelta(0))


def test_prompt_logprobs_are_whole_even_when_the_prompt_is_cached(make_llm):
    llm, prompt = make_llm(max_num_batched_tokens=4), prompt_of(9)
    first, second = (llm.generate(prompt, greedy(1, prompt_logprobs=2))[0] for _ in range(2))
    assert first.prompt_logprobs == second.prompt_logprobs
    assert first.prompt_logprobs[0] is None
    assert [next(iter(entry)) for entry in first.prompt_logprobs[1:]] == prompt[1:]


def test_a_paused_request_goes_on_as_if_nothing_had_happened(make_llm, reference):
    prompts = [prompt_of(4, seed) for seed in (1, 2)]
    penalties = {"repetition_penalty": 1.3, "presence_penalty": 0.5, "frequency_penalty": 0.5}
    params = [SamplingParams(seed=s, max_tokens=16, ignore_eos=True, **penalties) for s in (1, 2)]
    outputs = gathered(make_llm(num_kv_blocks=6).stream(prompts, params))
    assert sum(output.metrics.num_pauses for output in outputs) > 0
    for output, prompt, one in zip(outputs, prompts, params, strict=True):
        expected = reference(prompt, one)
        assert (output.outputs, output.num_cached_tokens) == (expected.outputs, 0)


def test_an_abort_in_any_state_gives_one_final_output(make_llm):
    llm, gate = make_llm(num_kv_blocks=6, max_num_seqs=3), Gate(after_tokens=11)
    # When the gate is reached these are decoding, finished, paused and queued.
    params = [greedy(16, logits_processors=[gate]), greedy(1), greedy(16), greedy(2)]
    stream = llm.stream([*(prompt_of(4, seed) for seed in range(3)), prompt_of(20, 3)], params)
    assert gate.reached.wait(30)
    stream.abort()
    stream.abort()
    gate.opened.set()
    finals = [(o.prompt_index, o.outputs[0].finish_reason) for o in stream if o.finished]
    assert sorted(finals) == [(0, "abort"), (1, "length"), (2, "abort"), (3, "abort")]


def test_samples_that_do_not_fit_together_run_in_turn(make_llm, reference):
    params = SamplingParams(n=4, seed=5, max_tokens=8, ignore_eos=True)
    (output,) = make_llm(num_kv_blocks=5).generate(prompt_of(6), params)
    assert len(output.outputs) == 4
    assert output.outputs == reference(prompt_of(6), params).outputs


def test_the_context_limit(make_llm):
    llm = make_llm(max_model_len=16)
    for max_tokens in (1, None):
        assert len(tokens_of(llm.generate(prompt_of(15), greedy(max_tokens)))[0]) == 1
    for length in (16, 17):
        with pytest.raises(ValueError, match=r"prompt 0.*\b16\b"):
            llm.generate(prompt_of(length), greedy(1))
    with pytest.raises(ValueError, match="10000000 characters cannot fit the model's limit of 16"):
        llm.generate("x" * 10**7)


def test_lower_priorities_go_first(make_llm):
    params = [greedy(2, priority=priority) for priority in (5, -100, 0, 4)]
    outputs = make_llm(max_num_seqs=1).generate([prompt_of(3)] * 4, params)
    started = sorted(outputs, key=lambda output: output.metrics.first_iter)
    assert [output.prompt_index for output in started] == [1, 2, 3, 0]


def test_a_request_past_its_time_says_so(llm):
    (output,) = llm.generate(prompt_of(3), greedy(200, allotted_time=0))
    assert output.outputs[0].finish_reason == "timeout"


@pytest.mark.parametrize("chunking", ["first_come_first_served", "equal_progress"])
@pytest.mark.parametrize("policy", ["max_utilization", "GUARANTEED_NO_EVICT", "static_batch"])
def test_every_policy_gives_the_reference(policy, chunking, make_llm, reference):
    """On a GPU this compares graphs of every kind of bucket with eager steps."""
    llm = make_llm(
        num_kv_blocks=40, capacity_scheduler_policy=policy, context_chunking_policy=chunking
    )
    prompts = [prompt_of(10) + prompt_of(5 * seed + 1, seed) for seed in range(11)]
    params = [greedy(3 + 2 * index) for index in range(11)]
    assert tokens_of(llm.generate(prompts, params)) == tokens_of(map(reference, prompts, params))


def test_16_bit_steps_under_a_long_shared_prefix_match_eager_float32(device, tmp_path):
    """Large enough for a GPU's graphs to use cuBLAS and to attend to the prefix jointly."""
    spec = SPEC.use_architecture(Architecture.QWEN3).use_heads(8, 4, 128).use_max_seq_len(1024)
    write_model(tmp_path, spec=spec)
    prompts = [prompt_of(600) + prompt_of(1 + seed % 7, seed) for seed in range(1, 41)]
    # The bias keeps both runs on the same tokens; logprobs are taken before it.
    params = [greedy(2 + index // 8, logit_bias={9: 100}, logprobs=0) for index in range(40)]

    def logprobs(**options):
        with LLM(tmp_path, num_kv_blocks=256, max_num_batched_tokens=256, **options) as llm:
            outputs = llm.generate(prompts, params)
            steps = llm.get_latest_iteration_stats()
        assert {step.used_graph for step in steps} == {options["device"] == "cuda"}
        return [entry[9].logprob for output in outputs for entry in output.outputs[0].logprobs]

    expected = logprobs(device="cpu")
    assert max(expected) < -1
    assert logprobs(device=device, dtype="float16") == pytest.approx(expected, abs=0.03)
