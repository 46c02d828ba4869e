"""Many requests through `LLM` with a tight pool, aborts and timeouts."""

import asyncio
from collections import Counter
from dataclasses import replace

from soak import CHECKED_SHARE, TIE, patient, random_prompt, soak, wait_until
from tiny_models import SPEC, gathered
from twinllm import SamplingParams

NUM_BLOCKS = 20


def shun_seven(_, logits):
    logits[7] = -100
    return logits


FEATURES = [
    {},
    {"temperature": 1.0, "top_k": 3},
    {"temperature": 1.0, "top_k": 3, "n": 2},
    {"repetition_penalty": 1.3},
    {"logprobs": 2, "prompt_logprobs": 1},
    {"stop": ["e", "o "]},
    {"cache_salt": "apart"},
    {"logits_processors": [shun_seven]},
]


def random_params(rng):
    return SamplingParams(
        **{"temperature": 0, **rng.choice(FEATURES)},
        max_tokens=rng.randint(1, 10),
        seed=rng.getrandbits(32),
        priority=rng.randint(-1, 1),
        allotted_time=rng.uniform(1e-6, 0.003) if rng.random() < 0.1 else None,
    )


def generate(llm, prompts, params):
    return llm.generate(prompts, params, use_tqdm=False)


def stream(llm, prompts, params):
    return list(llm.stream(prompts, params))


def abort(llm, prompts, params):
    outputs = llm.stream(prompts, params)
    first = next(outputs)
    outputs.abort()
    return [first, *outputs]


def stream_async(llm, prompts, params):
    async def read():
        return [output async for output in llm.stream_async(prompts, params)]

    return asyncio.run(read())


def assert_agrees(sample, expected):
    """One that was cut short agrees as far as it goes."""
    for token, wanted, logprobs in zip(
        sample.token_ids, expected.token_ids, expected.logprobs, strict=False
    ):
        if token != wanted:
            assert abs(logprobs[token].logprob - logprobs[wanted].logprob) < TIE
            return
    if sample.finish_reason not in ("abort", "timeout"):
        assert (sample.token_ids, sample.text) == (expected.token_ids, expected.text)
        assert sample.finish_reason == expected.finish_reason


@patient
def test_each_request_ends_once_and_nothing_is_kept(make_llm, reference, device):
    llm = make_llm(num_kv_blocks=NUM_BLOCKS, host_cache_size=2**15, iter_stats_max_iterations=16)

    def call(rng, count):
        prompts = [random_prompt(rng, SPEC.vocab_size) for _ in range(count)]
        params = [random_params(rng) for _ in range(count)]
        if rng.random() < 0.05:
            llm.stream(prompts, params)  # Nobody reads this one.
        pieces = rng.choice([generate, stream, abort, stream_async])(llm, prompts, params)
        assert sorted(one.prompt_index for one in pieces if one.finished) == list(range(count))
        seen = Counter()
        for prompt, own, output in zip(prompts, params, gathered(pieces), strict=True):
            assert output.finished
            assert len(output.outputs) == own.n
            seen.update(sample.finish_reason for sample in output.outputs)
            seen.update(paused=output.metrics.num_pauses, reused=output.num_cached_tokens > 0)
            if rng.random() < CHECKED_SHARE:
                alone = reference(prompt, replace(own, allotted_time=None, logprobs=5))
                for sample, expected in zip(output.outputs, alone.outputs, strict=True):
                    assert_agrees(sample, expected)
                seen["checked"] += 1
        return seen

    def after_round():
        wait_until(lambda: not llm.num_unfinished_requests)
        assert llm.get_current_stats().kv_cache_stats.free_num_blocks == NUM_BLOCKS

    seen = soak(call, after_round)
    kinds = {"length", "stop", "abort", "timeout", "paused", "reused", "checked", "requests"}
    assert set(seen) == kinds
