"""Queueing, streaming, cancelling and measuring requests, one step at a time."""

import datetime
import functools
import math
import pickle
import time

import numpy as np
import pytest
import torch
from toy_engine import VOCAB, Engine, greedy, model_config, prompt, reference

from twinllm.bindings import executor as ex

REASON = ex.FinishReason
PAUSING = ex.SchedulerConfig(ex.CapacitySchedulerPolicy.MAX_UTILIZATION)


@pytest.fixture(params=[1, 2], ids=["depth1", "depth2"])
def make(request, device):
    return functools.partial(Engine, device, overlap_depth=request.param)


def stream(engine):
    """Steps until idle, reading after each step."""
    responses = []
    while engine.step():
        responses += engine.executor.await_responses(timeout=0)
    return responses + engine.executor.await_responses(timeout=0)


def test_streaming_gives_new_tokens_and_one_final_response(make):
    engine = make()
    streamed, whole = engine.executor.enqueue_requests(
        [greedy(prompt(5), 6, streaming=True, client_id=77), greedy(prompt(5), 6)]
    )
    responses = stream(engine)
    expected = reference(prompt(5), 6)
    [final] = [response for response in responses if response.request_id == whole]
    assert (final.client_id, final.result.output_token_ids) == (None, [expected])
    parts = [response for response in responses if response.request_id == streamed]
    assert len(parts) >= 5
    assert [token for part in parts for token in part.result.output_token_ids[0]] == expected
    assert [part.result.is_final for part in parts] == [False] * (len(parts) - 1) + [True]
    assert {part.result.finish_reasons[0] for part in parts[:-1]} == {REASON.NOT_FINISHED}
    assert {part.client_id for part in parts} == {77}


@pytest.mark.parametrize("steps_between_reads", [1, 7, 1000])
def test_a_stream_lists_only_the_samples_with_news(make, steps_between_reads):
    engine = make(max_batch_size=4)
    request = ex.Request(
        prompt(5),
        3,
        sampling_config=ex.SamplingConfig(num_return_sequences=40, seed=1),
        output_config=ex.OutputConfig(return_log_probs=True),
    )
    [whole] = engine.generate(request)
    request.streaming = True
    request_id = engine.executor.enqueue_request(request)
    engine.executor.cancel_request(request_id, 30)  # Its news comes before that of earlier samples.
    parts = []
    while not (parts and parts[-1].is_final):
        for _ in range(steps_between_reads):
            engine.step()
        parts += [response.result for response in engine.executor.await_responses(timeout=0)]
    assert sum(len(part.sample_indices) for part in parts[:-1]) <= 40 * 3
    assert parts[-1].sample_indices == whole.sample_indices == list(range(40))
    tokens, sums = [[] for _ in range(40)], [0] * 40
    for part in parts:
        assert part.sample_indices == sorted(set(part.sample_indices))
        for entry, sample in enumerate(part.sample_indices):
            tokens[sample] += part.output_token_ids[entry]
            sums[sample] += sum(token.log_prob for token in part.log_probs[entry])
            assert part.cum_log_probs[entry] == pytest.approx(sums[sample], abs=1e-4)
    assert tokens == [[] if n == 30 else ids for n, ids in enumerate(whole.output_token_ids)]


def test_a_copy_with_another_prompt():
    settings = {
        "stop_words": [[3, 1], [2]],
        "sampling_config": ex.SamplingConfig(logit_bias={1: 2}),
    }
    first = ex.Request([1], 4, **settings)
    second = first.with_prompt([5, 6])
    assert second == ex.Request([5, 6], 4, **settings)
    second.stop_words, second.sampling_config.logit_bias = [[7]], {7: 1}
    assert first == ex.Request([1], 4, **settings)


def test_prompt_logprobs_arrive_whole_in_the_first_response(make):
    engine = make(max_num_tokens=8)
    engine.generate(greedy(prompt(30), 1))  # The second sample finds this cached and runs ahead.
    request = greedy(prompt(30), 8, streaming=True)
    request.output_config.return_prompt_log_probs = True
    request.sampling_config.num_return_sequences = 2
    engine.executor.enqueue_request(request)
    lengths = [len(response.result.prompt_log_probs) for response in stream(engine)]
    assert lengths == [30] + [0] * (len(lengths) - 1)


def test_readers_get_only_the_requests_they_name():
    engine = Engine("cpu")
    executor = engine.executor
    first, second, third = executor.enqueue_requests([greedy([1], 2, streaming=True)] * 3)
    assert executor.await_responses(timeout=datetime.timedelta(milliseconds=1)) == []
    assert executor.await_responses([]) == []
    engine.run()
    assert (executor.get_num_responses_ready(), executor.get_num_responses_ready(first)) == (3, 1)
    assert [r.request_id for r in executor.await_responses([third, first, third])] == [first, third]
    assert executor.get_num_responses_ready(first) == 0
    for unknown in (first, 999):
        with pytest.raises(ValueError, match=f"request {unknown} is unknown"):
            executor.await_responses([second, unknown])
    assert [response.request_id for response in executor.await_responses()] == [second]
    executor.cancel_request(first)
    for never_issued in (0, third + 1):
        with pytest.raises(ValueError, match=f"request {never_issued} is unknown"):
            executor.get_num_responses_ready(never_issued)


@pytest.mark.parametrize(
    "spell", [np.int64, np.array, torch.tensor, lambda id: torch.tensor([id, id]), lambda id: (id,)]
)
def test_an_id_may_come_from_an_array(spell):
    engine = Engine("cpu")
    request_id = engine.executor.enqueue_request(greedy([1], 1))
    engine.run()
    assert engine.final(spell(request_id)).is_final


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (greedy([], 1), "empty"),
        (greedy([0] * 17, 1), "needs 5 KV blocks but the pool holds 4"),
        (greedy([0] * 20, 1), "20 tokens but the context limit is 20"),
        (greedy([1, -1], 1), "token id -1"),
        (greedy([1, VOCAB], 1), f"token id {VOCAB}, outside the vocabulary of {VOCAB}"),
        (greedy([1], 1, end_id=VOCAB), f"end_id.*{VOCAB}"),
        (greedy([1], 1, stop_words=[[2, VOCAB]]), f"stop_words.*{VOCAB}"),
        (
            ex.Request([1], 1, sampling_config=ex.SamplingConfig(logit_bias={VOCAB: 1})),
            "logit_bias",
        ),
    ],
)
def test_a_bad_request_is_refused_by_index_and_nothing_else_changes(bad, message):
    engine = Engine("cpu", blocks=4, model=model_config(20))
    running = engine.executor.enqueue_request(greedy(prompt(3), 4))
    engine.step()
    with pytest.raises(ValueError, match=f"prompt 1: .*{message}"):
        engine.executor.enqueue_requests([greedy([1], 1), bad])
    [response] = stream(engine)
    assert response.request_id == running
    assert response.result.output_token_ids == [reference(prompt(3), 4)]


def test_too_many_copies_of_a_prompt_are_refused():
    engine = Engine("cpu", model=model_config(1 << 20))
    sampling = ex.SamplingConfig(num_return_sequences=16384)
    with pytest.raises(ValueError, match="16384 samples of 10000 token ids"):
        engine.executor.enqueue_request(ex.Request([0] * 10000, 1, sampling_config=sampling))


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: ex.Request([1], 0), "max_tokens"),
        (lambda: ex.Request([1], 1, priority=math.nan), "priority"),
        (lambda: ex.Request([1], 1, allotted_time=-1), "allotted_time"),
        (lambda: ex.Request([1], 1, stop_words=[[]]), "stop_words"),
        (lambda: ex.OutputConfig(True, 21), "top_log_probs"),
        (lambda: ex.OutputConfig(top_prompt_log_probs=1), "return_prompt_log_probs"),
        (lambda: ex.ExecutorConfig(max_batch_size=0), "max_batch_size"),
        (lambda: ex.ExecutorConfig(max_num_tokens=1 << 30), "max_num_tokens"),
        (lambda: ex.ExecutorConfig(overlap_depth=3), "overlap_depth"),
        (lambda: ex.ExecutorConfig(iter_stats_max_iterations=-1), "iter_stats_max_iterations"),
    ],
)
def test_values_out_of_range_are_named(build, name):
    with pytest.raises(ValueError, match=name):
        build()


@pytest.mark.parametrize("steps", range(0, 22, 2))
def test_cancelling_at_any_moment_gives_one_final_result_and_spoils_nothing(make, steps):
    """The second request passes through queued, in prefill, decoding, paused and finished."""
    engine = make(blocks=9, max_num_tokens=6, scheduler_config=PAUSING)
    work = [(prompt(7), 12), (prompt(16, 1), 7)]
    kept, cancelled = engine.executor.enqueue_requests([greedy(*item) for item in work])
    for _ in range(steps):
        engine.step()
    engine.executor.cancel_request(cancelled)
    engine.executor.cancel_request(cancelled)
    with pytest.raises(ValueError, match="request 999 is unknown"):
        engine.executor.cancel_request(999)
    engine.run()
    engine.assert_idle()
    result = engine.final(cancelled)
    [tokens], [reason] = result.output_token_ids, result.finish_reasons
    expected = [reference(*item) for item in work]
    assert tokens == expected[1][: len(tokens)]
    assert reason == (REASON.LENGTH if len(tokens) == 7 else REASON.CANCELLED)
    assert engine.final(kept).output_token_ids == [expected[0]]
    assert engine.executor.get_num_responses_ready() == 0
    assert engine.tokens(greedy(*work[1])) == [expected[1]]


def test_one_sample_can_be_cancelled_and_a_request_discarded(make):
    engine = make()
    request = ex.Request(prompt(3), 9, sampling_config=ex.SamplingConfig(num_return_sequences=2))
    partly, discarded = engine.executor.enqueue_requests([request, request])
    for _ in range(4):
        engine.step()
    with pytest.raises(ValueError, match="no sample 2"):
        engine.executor.cancel_request(partly, sample=2)
    engine.executor.cancel_request(partly, sample=0)
    engine.executor.cancel_request(discarded, discard=True)
    [response] = stream(engine)
    assert response.request_id == partly
    assert response.result.finish_reasons == [REASON.CANCELLED, REASON.LENGTH]
    engine.assert_idle()


def test_time_allowances_end_queued_and_running_requests(make):
    engine = make(max_batch_size=1)
    running, queued, patient = engine.executor.enqueue_requests(
        [greedy([1], 40, allotted_time=seconds) for seconds in (0.05, 0, math.inf)]
    )
    engine.step()
    assert engine.final(queued).finish_reasons == [REASON.TIMED_OUT]
    time.sleep(0.06)
    engine.run()
    assert engine.final(running).finish_reasons == [REASON.TIMED_OUT]
    assert engine.final(patient).finish_reasons == [REASON.LENGTH]
    engine.assert_idle()


def test_higher_priority_runs_first_and_metrics_show_it(make):
    output = ex.OutputConfig(return_perf_metrics=True)
    results = make(max_batch_size=1).generate(
        *(greedy([1], 3, priority=priority, output_config=output) for priority in (0.1, 0.9, 0.5))
    )
    metrics = [result.request_perf_metrics for result in results]
    assert [(m.first_iter, m.last_iter) for m in metrics] == [(6, 8), (0, 2), (3, 5)]
    assert all(m.queue_time <= m.time_to_first_token <= m.total_time for m in metrics)
    assert pickle.loads(pickle.dumps(results)) == results


def test_statistics_tell_of_each_step_and_are_bounded(make):
    engine = make(iter_stats_max_iterations=3)
    engine.generate(greedy(prompt(5), 2), greedy(prompt(6, 1), 3))
    steps = engine.executor.get_latest_iteration_stats()
    assert [
        (s.iter, s.num_context_requests, s.num_ctx_tokens, s.num_gen_requests) for s in steps
    ] == [(0, 2, 11, 0), (1, 0, 0, 2), (2, 0, 0, 1)]
    assert [step.num_completed_requests for step in steps] == [0, 1, 1]
    assert [step.num_active_requests for step in steps] == [2, 1, 0]
    assert steps[0].kv_cache_stats.used_num_blocks == 4
    assert engine.executor.get_latest_iteration_stats() == []
    engine.generate(greedy([1], 10))
    assert [step.iter for step in engine.executor.get_latest_iteration_stats()] == [10, 11, 12]


def test_depth_two_plans_a_step_before_it_reads_the_last(device):
    unread = {}
    for depth in (1, 2):
        engine = Engine(device, overlap_depth=depth)
        engine.executor.enqueue_request(greedy([1], 9, streaming=True))
        for _ in range(4):
            engine.step()
        [response] = engine.executor.await_responses(timeout=0)
        unread[depth] = 4 - len(response.result.output_token_ids[0])
    assert unread == {1: 1, 2: 2}


def test_cache_events_reach_the_caller():
    assert Engine("cpu").executor.get_kv_cache_event_manager() is None
    engine = Engine("cpu", kv_cache_config=ex.KvCacheConfig(event_buffer_max_size=16))
    manager = engine.executor.get_kv_cache_event_manager()
    engine.generate(greedy(prompt(9), 1))
    engine.executor.shutdown()
    created, stored, *_ = manager.get_latest_events(datetime.timedelta(0))
    assert isinstance(created.data, ex.KVCacheCreatedData)
    assert stored.data.blocks[0].tokens == prompt(9)[:4]
