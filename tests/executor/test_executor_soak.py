"""Many requests on an executor with two steps in flight, a tight pool, cancels and timeouts."""

from collections import Counter

from toy_engine import VOCAB, Engine, greedy, toy

from soak import CHECKED_SHARE, PATIENCE_SECONDS, TIE, patient, random_prompt, soak, wait_until
from twinllm.bindings import executor as ex

NUM_BLOCKS = 20


def random_request(rng):
    return greedy(
        random_prompt(rng, VOCAB),
        rng.randint(1, 10),
        streaming=rng.random() < 0.5,
        priority=rng.choice([0.3, 0.5, 0.7]),
        allotted_time=rng.uniform(1e-6, 0.003) if rng.random() < 0.1 else None,
        output_config=ex.OutputConfig(return_perf_metrics=True),
    )


def assert_greedy(prompt, output):
    logits = toy("cpu").reference_logits(prompt + output)[len(prompt) - 1 :]
    assert all(row.max() - row[token] < TIE for row, token in zip(logits, output, strict=False))


@patient
def test_each_request_ends_once_and_nothing_is_kept(device):
    engine = Engine(
        device,
        graphs=device == "cuda",
        blocks=NUM_BLOCKS,
        overlap_depth=2,
        iter_stats_max_iterations=16,
        scheduler_config=ex.SchedulerConfig(ex.CapacitySchedulerPolicy.MAX_UTILIZATION),
        kv_cache_config=ex.KvCacheConfig(host_cache_size=2**16, event_buffer_max_size=16),
    )

    def call(rng, count):
        requests = [random_request(rng) for _ in range(count)]
        waiting = dict(zip(executor.enqueue_requests(requests), requests, strict=True))
        tokens = {request_id: [] for request_id in waiting}
        doomed = [request_id for request_id in waiting if rng.random() < 0.2]
        checked = {request_id for request_id in waiting if rng.random() < CHECKED_SHARE}
        if rng.random() < 0.05:
            executor.cancel_request(executor.enqueue_request(requests[0]), discard=True)
        seen = Counter(checked=len(checked))
        while waiting:
            responses = executor.await_responses(list(waiting), PATIENCE_SECONDS)
            assert responses
            if doomed:
                executor.cancel_request(doomed.pop())
            for response in responses:
                result, output = response.result, tokens[response.request_id]
                output += result.output_token_ids[0]
                if result.is_final:
                    request, (reason,) = waiting.pop(response.request_id), result.finish_reasons
                    assert (len(output) == request.max_tokens) == (reason == ex.FinishReason.LENGTH)
                    seen.update([reason.name], paused=result.request_perf_metrics.num_pauses)
                    if response.request_id in checked:
                        assert_greedy(request.input_token_ids, output)
        executor.get_latest_iteration_stats()
        executor.get_kv_cache_event_manager().get_latest_events(0)
        engine.steps_run.clear()
        return seen

    def is_idle():
        stats = executor.get_current_stats()
        return not (stats.num_active_requests or stats.num_queued_requests)

    def after_round():
        # Orders are taken in turn, so the discarded requests are gone once a later one has ended.
        executor.await_responses(executor.enqueue_request(greedy([1], 1)), PATIENCE_SECONDS)
        wait_until(is_idle)
        assert executor.get_current_stats().kv_cache_stats.free_num_blocks == NUM_BLOCKS
        assert executor.get_num_responses_ready() == 0  # Nothing follows a final response.

    with engine.in_background() as executor:
        seen = soak(call, after_round)
    assert set(seen) == {"LENGTH", "CANCELLED", "TIMED_OUT", "paused", "checked", "requests"}
