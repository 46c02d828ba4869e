"""Prometheus metrics under vLLM's names, which dashboards and load balancers look for."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, generate_latest

from twinllm.bindings.executor import RequestPerfMetrics
from twinllm.engine.outputs import RequestOutput
from twinllm.llm import LLM


def _steps(low: int, high: int, leads: Sequence[float]) -> list[float]:
    return [float(f"{lead}e{power}") for power in range(low, high) for lead in leads]


_SECONDS = _steps(-3, 4, (1, 2.5, 5, 7.5))
_TOKENS = _steps(0, 6, (1, 2, 5))


class Metrics:
    def __init__(self, llm: LLM, model_name: str) -> None:
        self._llm = llm
        self._registry = CollectorRegistry()
        self._labels = {"model_name": model_name, "engine": "0"}
        gauge, counter, histogram = self._gauge, self._counter, self._histogram

        self._running = gauge("num_requests_running", "Sequences in the batch.")
        self._waiting = gauge("num_requests_waiting", "Sequences that wait for a place in it.")
        self._cache_usage = gauge("kv_cache_usage_perc", "The share of KV blocks held, 0 to 1.")
        cache = {
            "block_size": str(llm.config.block_size),
            "num_gpu_blocks": str(llm.get_current_stats().kv_cache_stats.max_num_blocks),
            "enable_prefix_caching": str(llm.config.args.enable_prefix_caching),
        }
        Info("vllm:cache_config", "The KV pool.", registry=self._registry).info(
            self._labels | cache
        )

        self.prompt_tokens = counter("prompt_tokens", "Prompt tokens, cached or computed.")
        self.generation_tokens = counter("generation_tokens", "Generated tokens.")
        self.cache_queries = counter("prefix_cache_queries", "Tokens looked up in the cache.")
        self.cache_hits = counter("prefix_cache_hits", "Tokens found in the cache.")
        self.preemptions = counter("num_preemptions", "Times that a sequence gave up its blocks.")
        ends = Counter(
            "vllm:request_success",
            "Ended choices.",
            [*self._labels, "finished_reason"],
            registry=self._registry,
        )
        self.ends = {
            reason: ends.labels(**self._labels, finished_reason=reason)
            for reason in ("stop", "length", "abort")
        }

        self.first_token = histogram("time_to_first_token_seconds", "Arrival to first token.")
        self.token_gap = histogram("inter_token_latency_seconds", "Between a stream's outputs.")
        self.per_token = histogram(
            "request_time_per_output_token_seconds", "A request's mean, after its first token."
        )
        self.end_to_end = histogram("e2e_request_latency_seconds", "Arrival to last token.")
        self.queue_time = histogram("request_queue_time_seconds", "Queued to first step.")
        self.prefill_time = histogram("request_prefill_time_seconds", "First step to first token.")
        self.decode_time = histogram("request_decode_time_seconds", "First to last token.")
        self.inference_time = histogram("request_inference_time_seconds", "First to last step.")
        self.prompt_lengths = histogram("request_prompt_tokens", "A prompt's tokens.", _TOKENS)
        self.output_lengths = histogram("request_generation_tokens", "A choice's tokens.", _TOKENS)
        self.longest_outputs = histogram(
            "request_max_num_generation_tokens", "The tokens of a prompt's longest choice.", _TOKENS
        )

    def text(self) -> bytes:
        with suppress(RuntimeError):  # After a failed step the counters are still worth reading.
            stats = self._llm.get_current_stats()
            cache = stats.kv_cache_stats
            self._running.set(stats.num_active_requests)
            self._waiting.set(stats.num_queued_requests)
            self._cache_usage.set(cache.used_num_blocks / max(cache.max_num_blocks, 1))
        return generate_latest(self._registry)

    def recorder(self, arrival: float) -> Callable[[RequestOutput], None]:
        """A function for each output of a request that came at `arrival`, by `time.monotonic`."""
        return _Recorder(self, arrival, self._llm.config.args.enable_prefix_caching).record

    def _gauge(self, name: str, meaning: str) -> Gauge:
        gauge = Gauge(f"vllm:{name}", meaning, self._labels, registry=self._registry)
        return gauge.labels(**self._labels)

    def _counter(self, name: str, meaning: str) -> Counter:
        counter = Counter(f"vllm:{name}", meaning, self._labels, registry=self._registry)
        return counter.labels(**self._labels)

    def _histogram(self, name: str, meaning: str, buckets: list[float] = _SECONDS) -> Histogram:
        histogram = Histogram(
            f"vllm:{name}", meaning, self._labels, registry=self._registry, buckets=buckets
        )
        return histogram.labels(**self._labels)


class _Recorder:
    def __init__(self, metrics: Metrics, arrival: float, is_caching: bool) -> None:
        self._metrics = metrics
        self._arrival = arrival
        self._is_caching = is_caching
        # By prompt, from its first token on.
        self._last_times: dict[int, float] = {}
        self._lengths: defaultdict[int, dict[int, int]] = defaultdict(dict)  # Then by sample.

    def record(self, output: RequestOutput) -> None:
        metrics, prompt, now = self._metrics, output.prompt_index, time.monotonic()
        count, lengths = 0, self._lengths[prompt]
        for sample in output.outputs:
            count += len(sample.token_ids)
            lengths[sample.index] = lengths.get(sample.index, 0) + len(sample.token_ids)
            if sample.finish_reason is not None:
                metrics.ends[sample.finish_reason].inc()
        if count:
            metrics.generation_tokens.inc(count)
            if prompt in self._last_times:
                metrics.token_gap.observe(now - self._last_times[prompt])
            else:
                self._record_start(output, now)
            self._last_times[prompt] = now
        if output.metrics is not None and prompt in self._last_times:
            self._record_end(output.metrics, [*lengths.values()], now)

    def _record_start(self, output: RequestOutput, now: float) -> None:
        metrics, length = self._metrics, len(output.prompt_token_ids)
        metrics.first_token.observe(now - self._arrival)
        metrics.prompt_tokens.inc(length)
        metrics.prompt_lengths.observe(length)
        if self._is_caching:
            metrics.cache_queries.inc(length)
            metrics.cache_hits.inc(output.num_cached_tokens)

    def _record_end(self, times: RequestPerfMetrics, lengths: list[int], now: float) -> None:
        metrics, longest = self._metrics, max(lengths)
        metrics.end_to_end.observe(now - self._arrival)
        for length in lengths:
            metrics.output_lengths.observe(length)
        metrics.longest_outputs.observe(longest)
        metrics.preemptions.inc(times.num_pauses)
        queued, first_token = times.queue_time, times.time_to_first_token
        if queued is None or first_token is None:
            return
        decode_seconds = (times.total_time - first_token).total_seconds()
        metrics.queue_time.observe(queued.total_seconds())
        metrics.prefill_time.observe((first_token - queued).total_seconds())
        metrics.decode_time.observe(decode_seconds)
        metrics.inference_time.observe((times.total_time - queued).total_seconds())
        if longest > 1:
            metrics.per_token.observe(decode_seconds / (longest - 1))
