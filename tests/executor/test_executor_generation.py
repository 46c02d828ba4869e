"""Whatever the batching, overlap and padding, a request gives what it would give alone."""

import functools

import pytest
import torch
from toy_engine import VOCAB, Engine, greedy, model_config, prompt, reference, toy

from twinllm.bindings import KVCacheType, ModelConfig, kernels
from twinllm.bindings import executor as ex

MODES = {
    "depth1": {"overlap_depth": 1},
    "depth2": {"overlap_depth": 2},
    "graphs": {"overlap_depth": 2, "graphs": True},
}
PAUSING = ex.SchedulerConfig(ex.CapacitySchedulerPolicy.MAX_UTILIZATION)
REASON = ex.FinishReason


@pytest.fixture(params=MODES)
def make(request, device):
    return functools.partial(Engine, device, **MODES[request.param])


def sampled(tokens, max_tokens, sampling, **options):
    return ex.Request(tokens, max_tokens, sampling_config=ex.SamplingConfig(**sampling), **options)


@pytest.mark.parametrize("policy", ex.CapacitySchedulerPolicy)
@pytest.mark.parametrize("chunking", ex.ContextChunkingPolicy)
def test_a_mixed_batch_equals_the_reference(make, policy, chunking):
    engine = make(blocks=24, scheduler_config=ex.SchedulerConfig(policy, chunking))
    work = [(prompt(1 + 4 * seed, seed), 12 - seed) for seed in range(11)]
    results = engine.generate(*(greedy(*item) for item in work))
    assert [result.output_token_ids for result in results] == [[reference(*item)] for item in work]
    assert all(result.finish_reasons == [REASON.LENGTH] for result in results)


def test_reuse_changes_nothing(make):
    engine = make()
    prompts = [prompt(length) for length in (3, 4, 5, 8)]
    expected = [reference(tokens, 6) for tokens in prompts]
    for _ in range(2):
        assert [engine.tokens(greedy(tokens, 6))[0] for tokens in prompts] == expected
    assert engine.tokens(*(greedy(tokens, 6) for tokens in prompts * 2)) == expected * 2
    longer = prompts[-1] + expected[-1]
    [result] = engine.generate(greedy(longer, 4))
    assert result.output_token_ids == [reference(longer, 4)]
    assert result.num_cached_tokens == len(longer) - 1
    [salted] = engine.generate(greedy(longer, 4, cache_salt="other"))
    assert (salted.num_cached_tokens, salted.output_token_ids) == (0, result.output_token_ids)


def test_a_step_longer_than_one_block_of_the_upload(make):
    engine = make(blocks=200, block_size=16, model=model_config(2048), max_num_tokens=1500)
    tokens = prompt(1400)
    assert engine.tokens(greedy(tokens, 2)) == [reference(tokens, 2)]


def test_a_paused_request_continues_as_if_nothing_had_happened(make, device):
    sampling = {"seed": 7, "repetition_penalty": 1.3, "frequency_penalty": 0.5}
    output = ex.OutputConfig(return_log_probs=True, return_perf_metrics=True)
    requests = [
        sampled(prompt(4, seed), 16, sampling, streaming=True, output_config=output)
        for seed in range(2)
    ]
    engine = make(blocks=6, scheduler_config=PAUSING)
    results = engine.generate(*requests)
    assert sum(result.request_perf_metrics.num_pauses for result in results) > 0
    assert any(step.num_paused_requests for step in engine.executor.get_latest_iteration_stats())
    for request, result in zip(requests, results, strict=True):
        [alone] = Engine(device).generate(request)
        assert result.output_token_ids == alone.output_token_ids
        assert result.cum_log_probs == pytest.approx(alone.cum_log_probs, abs=1e-3)


def test_a_seed_gives_the_same_tokens_in_every_row(make, device):
    request = sampled(prompt(5), 8, {"seed": 30})
    [alone] = Engine(device).tokens(request)
    assert make().tokens(*[request] * 8) == [alone] * 8


@pytest.mark.parametrize("blocks", [64, 5])
def test_samples_are_distinct_and_repeatable_in_any_pool(make, device, blocks):
    request = sampled(prompt(6), 9, {"seed": 1, "num_return_sequences": 4}, streaming=True)
    [result] = make(blocks=blocks, scheduler_config=PAUSING).generate(request)
    no_reuse = ex.KvCacheConfig(enable_block_reuse=False)
    [ample] = Engine(device, kv_cache_config=no_reuse).generate(request)
    assert result.output_token_ids == ample.output_token_ids
    assert len({tuple(tokens) for tokens in result.output_token_ids}) == 4
    assert result.finish_reasons == [REASON.LENGTH] * 4


def test_end_ids_and_stop_words_drop_the_token_in_flight(make):
    tokens = prompt(5)
    full = reference(tokens, 12)
    end = full.index(full[4]) + 1
    engine = make()
    by_id, by_word, other = engine.generate(
        greedy(tokens, 12, end_id=full[4]),
        greedy(tokens, 12, stop_words=[full[:3]]),
        greedy(tokens, 12),
    )
    assert (by_id.output_token_ids, by_id.finish_reasons) == ([full[:end]], [REASON.END_ID])
    assert (by_word.output_token_ids, by_word.finish_reasons) == ([full[:3]], [REASON.STOP_WORDS])
    assert other.output_token_ids == [full]


@pytest.mark.parametrize("ending", [{"end_id": 3}, {"stop_words": [[3]]}])
def test_min_tokens_holds_back_an_ending(make, ending):
    request = sampled(prompt(5), 12, {"min_tokens": 4, "logit_bias": {3: 100}}, **ending)
    [tokens] = make().tokens(request)
    assert (len(tokens), tokens.index(3)) == (5, 4)


def test_output_ends_at_the_context_limit_or_the_end_of_the_pool(make):
    assert make(model=model_config(16)).tokens(greedy(prompt(15), 9)) == [reference(prompt(15), 1)]
    [result] = make(blocks=4, scheduler_config=PAUSING).generate(greedy(prompt(12), 50))
    assert result.output_token_ids == [reference(prompt(12), 5)]
    assert result.finish_reasons == [REASON.LENGTH]


def assert_log_probs(entries, tokens, logits, top):
    expected = logits.log_softmax(-1)
    assert len(entries) == len(tokens)
    for entry, token, row in zip(entries, tokens, expected, strict=True):
        assert entry.log_prob == pytest.approx(row[token].item(), abs=1e-3)
        assert abs(entry.rank - (row >= row[token]).sum()) <= 1
        assert entry.top_log_probs == pytest.approx(row.topk(top).values.tolist(), abs=1e-3)
        assert entry.top_log_probs == pytest.approx(row[entry.top_token_ids].tolist(), abs=1e-3)


@pytest.mark.parametrize("length", [1, 9, 45])
def test_logprobs_match_torch_cached_or_not(make, length):
    engine = make()
    tokens = prompt(length)
    output = ex.OutputConfig(True, 3, True, 2)
    sampling = {"seed": 2, "num_return_sequences": 2}
    for _ in range(2):
        request = sampled(tokens, 4, sampling, output_config=output, streaming=True)
        result, plain = engine.generate(request, greedy(prompt(7, 1), 4))
        assert (plain.log_probs, plain.prompt_log_probs) == ([], [])
        assert result.prompt_log_probs[0] is None
        for sample, generated in enumerate(result.output_token_ids):
            logits = toy("cpu").reference_logits(tokens + generated[:-1])
            assert_log_probs(result.prompt_log_probs[1:], tokens[1:], logits[: length - 1], 2)
            assert_log_probs(result.log_probs[sample], generated, logits[length - 1 :], 3)
            total = sum(entry.log_prob for entry in result.log_probs[sample])
            assert result.cum_log_probs[sample] == pytest.approx(total)


def test_scoring_a_long_prompt_takes_a_bounded_number_of_rows(device):
    engine = Engine(
        device, blocks=200, block_size=16, model=model_config(2048), max_num_tokens=2048
    )
    output = ex.OutputConfig(return_prompt_log_probs=True)
    [result] = engine.generate(greedy(prompt(1500), 1, output_config=output))
    assert len(result.prompt_log_probs) == 1500
    assert [bucket.num_logit_rows for bucket in engine.steps_run] == [1024, 476]
    assert engine.executor._max_logit_rows() == 1024 + 8  # And a row for each sequence.


def test_a_logits_processor_sees_every_token_so_far(make):
    engine = make()
    seen = []

    def count_up(row, logits):
        seen.append((row.sample, row.output_token_ids))
        logits[10 * row.sample + len(row.output_token_ids)] = 1000

    engine.process = count_up
    request = sampled(prompt(6), 3, {"num_return_sequences": 2}, processes_logits=True)
    plain, processed = engine.generate(greedy(prompt(3), 6), request)
    assert processed.output_token_ids == [[0, 1, 2], [10, 11, 12]]
    assert sorted(seen) == [(0, []), (0, [0]), (0, [0, 1]), (1, []), (1, [10]), (1, [10, 11])]
    assert plain.output_token_ids == [reference(prompt(3), 6)]


def test_offloaded_blocks_come_back(make):
    cache = ex.KvCacheConfig(host_cache_size=1 << 20)
    engine = make(blocks=12, kv_cache_config=cache, max_batch_size=2)
    prompts = [prompt(17, seed) for seed in range(5)]
    expected = [reference(tokens, 3 + seed) for seed, tokens in enumerate(prompts)]
    requests = [greedy(tokens, 3 + seed) for seed, tokens in enumerate(prompts)]
    assert engine.tokens(*requests) == expected
    results = engine.generate(*requests)
    assert [result.output_token_ids[0] for result in results] == expected
    assert [result.num_cached_tokens for result in results] == [16] * 5


def test_continuous_and_disabled_caches(make):
    prompts = [prompt(length, length) for length in (30, 9, 20)]
    continuous = make(blocks=2, block_size=64, model=model_config(64, KVCacheType.CONTINUOUS))
    assert continuous.tokens(*(greedy(p, 5) for p in prompts)) == [reference(p, 5) for p in prompts]
    disabled = make(model=model_config(64, KVCacheType.DISABLED))
    assert disabled.tokens(*(greedy(p, 1) for p in prompts)) == [reference(p, 1) for p in prompts]
    with pytest.raises(ValueError, match="disabled"):
        disabled.generate(greedy([1], 2))


def test_padded_steps_come_in_few_sizes(device):
    engine = Engine(device, pad_steps=True, max_batch_size=12, max_num_tokens=40, blocks=128)
    engine.generate(*(greedy(prompt(3 + seed, seed), 20 - seed) for seed in range(12)))
    sizes = {(bucket.num_tokens, bucket.decode_only) for bucket in engine.steps_run}
    assert {size for size, decode_only in sizes if decode_only} == {1, 2, 4, 8, 12}
    assert {size for size, decode_only in sizes if not decode_only} <= {8, 16, 32, 40}


@pytest.mark.gpu
def test_graphs_run_without_python():
    engine = Engine("cuda", graphs=True)
    engine.generate(*(greedy(prompt(20, seed), 9) for seed in range(5)))
    assert engine.steps_run == []
    assert all(step.used_graph for step in engine.executor.get_latest_iteration_stats())


def test_more_biases_than_the_staging_buffers_hold(device):
    vocab, count = 50 * VOCAB, 140
    pool = torch.zeros(count, 1, 2, 1, 4, 2, device=device)
    config = ex.ExecutorConfig(count, overlap_depth=2)
    with ex.Executor(ModelConfig(vocab, 1, 1, 1, 2, 2), config, pool) as executor:
        bias = dict.fromkeys(range(4096), -1.0)
        ids = executor.enqueue_requests(
            [
                sampled([index], 3, {"temperature": 0, "logit_bias": bias | {index: 1.0}})
                for index in range(count)
            ]
        )
        while (step := executor.next_step(0)) is not None:
            kernels.sample(torch.zeros(count, vocab, device=device), step.sampling)
            executor.finish_step(step)
        outputs = [response.result.output_token_ids for response in executor.await_responses(ids)]
    assert outputs == [[[index] * 3] for index in range(count)]
