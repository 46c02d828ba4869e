import asyncio

import pytest

from tiny_models import gathered, greedy, prompt_of, tokens_of
from twinllm import LLM

PROMPTS = [prompt_of(3 + seed, seed) for seed in range(8)]


async def read(stream):
    async with stream:
        return gathered([output async for output in stream])[0]


def test_concurrent_streams_and_calls_equal_the_reference(llm, reference):
    async def main():
        streams = [read(llm.stream_async(prompt, greedy(logprobs=0))) for prompt in PROMPTS]
        return await asyncio.gather(llm.generate_async(PROMPTS, greedy()), *streams)

    whole, *streamed = asyncio.run(main())
    expected = [reference(prompt, greedy()) for prompt in PROMPTS]
    assert [output.outputs for output in whole] == [output.outputs for output in expected]
    for output, alone in zip(streamed, expected, strict=True):
        (sample,) = output.outputs
        assert (sample.text, len(sample.logprobs)) == (alone.outputs[0].text, 8)


def test_the_loop_is_woken_by_the_step_and_not_by_the_stream(llm, monkeypatch):
    wake_ups = []

    async def main():
        loop = asyncio.get_running_loop()
        wake = loop.call_soon_threadsafe
        monkeypatch.setattr(loop, "call_soon_threadsafe", lambda *a: wake_ups.append(wake(*a)))
        await asyncio.gather(*(read(llm.stream_async(p, greedy(40))) for p in PROMPTS))
        monkeypatch.undo()

    asyncio.run(main())
    # Once with the outputs, and once to learn that they were read.
    assert 0 < len(wake_ups) <= 2 * len(llm.get_latest_iteration_stats()) < len(PROMPTS) * 40


def test_a_reader_that_lags_gets_its_outputs_merged(llm, reference):
    async def main():
        stream = llm.stream_async(PROMPTS[0], greedy(20))
        await llm.generate_async(PROMPTS[1], greedy(30))
        return [output async for output in stream]

    assert tokens_of(asyncio.run(main())) == tokens_of([reference(PROMPTS[0], greedy(20))])


def test_cancelling_a_task_aborts_its_requests(make_llm):
    llm = make_llm(max_num_seqs=1)

    async def main():
        task = asyncio.create_task(llm.generate_async(PROMPTS * 100, greedy(200)))
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await llm.generate_async(PROMPTS[0], greedy(1))

    asyncio.run(main())
    assert llm.get_current_stats().iter < 800 * 200 / 10


def test_a_stream_may_outlive_its_loop(llm):
    async def main():
        return llm.stream_async(PROMPTS[0], greedy(50))

    stream = asyncio.run(main())
    assert llm.generate(PROMPTS[1], greedy(60))[0].finished
    stream.abort()


def test_closing_wakes_a_waiting_task(model_folder, device):
    async def main():
        llm = LLM(model_folder, device=device, max_num_seqs=1, enforce_eager=True)
        asyncio.get_running_loop().call_soon(llm.close)
        with pytest.raises(RuntimeError, match="closed"):
            await llm.generate_async(PROMPTS * 100, greedy(200))

    asyncio.run(main())
