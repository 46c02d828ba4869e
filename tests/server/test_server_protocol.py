"""The official client against a real server. The reference is `LLM` itself."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from serving import HELLO, SMALL, events_of, serving, strict_json

import twinllm
from tiny_models import EOS, greedy, prompt_of, sentencepiece_tokenizer, write_model
from twinllm import LLM, SamplingParams
from twinllm.server.protocol import ChatRequest, CompletionRequest

# The client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

ENDLESS = {"ignore_eos": True}
GREEDY = {"model": "tiny", "temperature": 0, "extra_body": ENDLESS}


def joined(chunks, text_of):
    texts, reasons = defaultdict(str), defaultdict(list)
    for choice in (choice for chunk in chunks for choice in chunk.choices):
        assert not reasons[choice.index], "text came after the finish reason"
        texts[choice.index] += text_of(choice)
        reasons[choice.index] += [choice.finish_reason] if choice.finish_reason else []
    return [(texts[index], *reasons[index]) for index in range(len(texts))]


def test_models_version_and_health(server, client):
    assert [model.id for model in client.models.list()] == ["tiny", "a/b"]
    assert client.models.retrieve("a/b").max_model_len == 256
    assert server.call("/health").status == 200
    version = {"version": twinllm.__version__, "binding_type": twinllm.binding_type}
    assert strict_json(server.call("/version").text) == version


@pytest.mark.parametrize("prompt", ["hello", ["hello", "one two"], [5, 6, 7], [[5, 6], [7]]])
def test_completions_of_every_kind_of_prompt(client, llm, prompt):
    outputs = llm.generate(prompt, SamplingParams(n=2, seed=3, ignore_eos=True))
    reply = client.completions.create(model="a/b", prompt=prompt, n=2, seed=3, extra_body=ENDLESS)
    texts = [sample.text for output in outputs for sample in output.outputs]
    assert [(choice.index, choice.text) for choice in reply.choices] == list(enumerate(texts))
    assert reply.usage.prompt_tokens == sum(len(output.prompt_token_ids) for output in outputs)
    assert reply.usage.completion_tokens == 16 * len(texts)
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + 16 * len(texts)


def test_sampling_fields_reach_the_engine(client, llm):
    standard = {"temperature": 0.8, "top_p": 0.9, "seed": 2**63, "max_tokens": 30}
    standard |= {"presence_penalty": 0.5, "frequency_penalty": -0.5}
    extra = {"top_k": 40, "min_p": 0.05, "repetition_penalty": 1.3, "min_tokens": 12}
    (output,) = llm.generate("hello", SamplingParams(logit_bias={EOS: 30}, **standard, **extra))
    (choice,) = client.completions.create(
        model="tiny",
        prompt="hello",
        logit_bias={str(EOS): 30},
        extra_body=extra | {"return_token_ids": True},
        **standard,
    ).choices
    assert (choice.token_ids, choice.finish_reason) == (output.outputs[0].token_ids, "stop")
    assert (len(choice.token_ids), choice.prompt_token_ids) == (13, output.prompt_token_ids)


def test_bans_reach_the_engine(client, llm):
    allowed = llm.encode(" hello world", add_special_tokens=False)
    bans = {"allowed_token_ids": allowed, "bad_words": ["hello"]}
    shared = {"model": "tiny", "max_tokens": 8, "extra_body": bans}
    assert client.completions.create(prompt="hello", **shared).choices[0].text == " world" * 8
    (choice,) = client.chat.completions.create(messages=HELLO, **shared).choices
    assert choice.message.content == " world" * 8


def test_streamed_chat_choices_are_distinct_repeatable_and_equal_the_whole(client):
    request = {"model": "tiny", "messages": HELLO, "n": 3, "seed": 30, "max_completion_tokens": 40}
    whole = client.chat.completions.create(**request)
    *chunks, last = client.chat.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )
    expected = [(choice.message.content, choice.finish_reason) for choice in whole.choices]
    assert joined(chunks, lambda choice: choice.delta.content) == expected
    assert len(set(expected)) == 3
    assert [chunk.choices[0].delta.role for chunk in chunks].count("assistant") == 3
    assert {(chunk.id, chunk.usage) for chunk in chunks} == {(last.id, None)}
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


def test_the_clients_stream_helper_and_its_message_go_round(client):
    with client.chat.completions.stream(messages=HELLO, max_tokens=6, **GREEDY) as stream:
        stream.until_done()
        message = stream.current_completion_snapshot.choices[0].message
    whole = client.chat.completions.create(messages=HELLO, max_tokens=6, **GREEDY)
    assert whole.choices[0].message.content == message.content
    conversation = [*HELLO, whole.choices[0].message.model_dump(), *HELLO]
    usage = client.chat.completions.create(messages=conversation, max_tokens=1, **GREEDY).usage
    assert whole.usage.prompt_tokens <= usage.prompt_tokens_details.cached_tokens
    assert usage.prompt_tokens_details.cached_tokens < usage.prompt_tokens


def test_chat_takes_parts_and_runs_to_the_end_of_the_context(client, llm):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "聪 " * 45}]
    plain = [
        {"role": "system", "content": "two"},
        {"role": "user", "content": "one\n" + "聪 " * 45},
    ]
    (output,) = llm.chat(plain, greedy(None))
    messages = [{"role": "developer", "content": "two"}, {"role": "user", "content": parts}]
    reply = client.chat.completions.create(messages=messages, **GREEDY)
    assert reply.choices[0].message.content == output.outputs[0].text
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("length", 256)


def test_a_stop_string_streamed_and_whole(server, client, llm):
    text = llm.generate("hello", greedy(60))[0].outputs[0].text
    stop = next(text[i : i + 2] for i in range(8, len(text)) if "\ufffd" not in text[i : i + 2])
    request = {"prompt": "hello", "max_tokens": 60, "stop": stop}
    (choice,) = client.completions.create(**request, **GREEDY).choices
    assert (choice.text, choice.stop_reason) == (text.partition(stop)[0], stop)
    # The client's type for these chunks forbids the null finish reason that OpenAI itself sends.
    options = {"stream": True, "temperature": 0, "ignore_eos": True}
    events = events_of(server.call("/v1/completions", request | options).text)
    assert "".join(event["choices"][0]["text"] for event in events) == choice.text
    assert events[-1]["choices"][0]["finish_reason"] == "stop"


def test_continuous_usage_counts_up(server):
    options = {"include_usage": True, "continuous_usage_stats": True}
    body = {"prompt": [5], "stream": True, "stream_options": options, "return_token_ids": True}
    *events, last = events_of(server.call("/v1/completions", body | ENDLESS).text)
    count = 0
    for event in events:
        count += len(event["choices"][0]["token_ids"])
        assert event["usage"]["completion_tokens"] == count
    assert last["usage"]["completion_tokens"] == count == 16


def test_chat_logprobs_streamed_and_whole(client, llm):
    (sample,) = llm.chat(HELLO, greedy(40, logprobs=3, skip_special_tokens=False))[0].outputs
    request = {"messages": HELLO, "max_tokens": 40, "logprobs": True, "top_logprobs": 3, **GREEDY}
    whole = client.chat.completions.create(**request).choices[0].logprobs.content
    chunks = list(client.chat.completions.create(**request, stream=True))[1:]
    streamed = [entry for chunk in chunks for entry in chunk.choices[0].logprobs.content]
    for entries in (whole, streamed):
        assert sum(entry.logprob for entry in entries) == pytest.approx(
            sample.cumulative_logprob, abs=0.01
        )
        encoded = b"".join(bytes(entry.bytes or ()) for entry in entries)
        assert encoded.decode(errors="replace") == sample.text
        for entry in entries:
            top = [other.logprob for other in entry.top_logprobs]
            assert (len(top), top[0], top) == (3, entry.logprob, sorted(top, reverse=True))


def test_echo_scores_a_prompt(client, llm):
    prompt = "hello 聪 world"
    (output,) = llm.generate(prompt, greedy(1, prompt_logprobs=0))
    pairs = zip(output.prompt_token_ids[1:], output.prompt_logprobs[1:], strict=True)
    expected = [found[token].logprob for token, found in pairs]
    # The client's type forbids the null that OpenAI itself gives for the first token.
    create = client.completions.with_raw_response.create
    reply = strict_json(create(prompt=prompt, echo=True, max_tokens=0, logprobs=1, **GREEDY).text)
    (choice,) = reply["choices"]
    assert (choice["text"], reply["usage"]["completion_tokens"]) == (prompt, 0)
    logprobs = choice["logprobs"]
    assert logprobs["token_logprobs"] == pytest.approx([None, *expected], abs=1e-3)
    character = [r"bytes:\xe8", r"bytes:\x81", r"bytes:\xaa"]
    assert logprobs["tokens"] == ["<s>", "hello", " ", *character, " world"]
    assert logprobs["text_offset"] == [0, 0, 5, 6, 6, 6, 7]


def test_echo_comes_once_for_each_streamed_choice(server, llm):
    body = {"prompt": llm.encode("one two"), "echo": True, "logprobs": 0, "n": 2, "stream": True}
    events = events_of(server.call("/v1/completions", body | ENDLESS).text)
    for index in range(2):
        own = [event["choices"][0] for event in events if event["choices"][0]["index"] == index]
        assert own[0]["text"].startswith("one two")
        count = sum(len(choice["logprobs"]["tokens"]) for choice in own)
        assert count == len(body["prompt"]) + 16


def test_prompt_logprobs(server):
    body = {"prompt": prompt_of(9), "prompt_logprobs": 1, "max_tokens": 1}
    (choice,) = strict_json(server.call("/v1/completions", body).text)["choices"]
    first, *rest = choice["prompt_logprobs"]
    assert first is None
    assert all(str(token) in found for token, found in zip(body["prompt"][1:], rest, strict=True))


def test_a_chat_tells_of_its_prompt_once_and_outside_the_choices(server, llm):
    body = {"messages": HELLO, "n": 2, "max_tokens": 2, "return_token_ids": True}
    ids = llm.encode_chat(HELLO)
    whole = strict_json(server.call("/v1/chat/completions", body | {"prompt_logprobs": 0}).text)
    assert (whole["prompt_token_ids"], len(whole["prompt_logprobs"])) == (ids, len(ids))
    first, *rest = events_of(server.call("/v1/chat/completions", body | {"stream": True}).text)
    assert (first["prompt_token_ids"], "prompt_token_ids" in str(rest)) == (ids, False)


def test_a_negative_seed_is_one_of_its_own_and_minus_1_is_none(client):
    def text(seed):
        reply = client.completions.create(model="tiny", prompt="a", seed=seed, extra_body=ENDLESS)
        return reply.choices[0].text

    assert text(-2) == text(-2) != text(2)
    assert text(-1) != text(-1)


def test_completions_take_a_chat_clients_spelling(server):
    body = {"prompt": "a", "max_completion_tokens": 3, "logprobs": False, **ENDLESS}
    reply = strict_json(server.call("/v1/completions", body).text)
    assert (reply["usage"]["completion_tokens"], reply["choices"][0]["logprobs"]) == (3, None)


def test_an_overridden_max_new_tokens_bounds_every_request(served_folder, device):
    options = SMALL | {"override_generation_config": {"max_new_tokens": 16}, "enforce_eager": True}
    with LLM(served_folder, device=device, **options) as llm, serving(llm) as server:
        for wanted, count in [(None, 16), (3, 3), (40, 16)]:
            body = {"messages": HELLO, "max_tokens": wanted, **ENDLESS}
            usage = strict_json(server.call("/v1/chat/completions", body).text)["usage"]
            assert usage["completion_tokens"] == count


@pytest.mark.parametrize("stream", [False, True])
def test_top_k_1_with_logprobs_is_strict_json(server, stream):
    shared = {"top_k": 1, "stream": stream, "max_tokens": 3, "logit_bias": {"7": -1e38}, **ENDLESS}
    for path, own in [
        ("/v1/completions", {"prompt": "hello", "logprobs": 5}),
        ("/v1/chat/completions", {"messages": HELLO, "logprobs": True, "top_logprobs": 5}),
    ]:
        text = server.call(path, shared | own).text
        last = events_of(text)[-1] if stream else strict_json(text)
        assert last["choices"][0]["logprobs"]


def test_many_streams_at_once_equal_the_engine(server, llm):
    prompts = [prompt_of(3 + seed, seed) for seed in range(20)]

    def stream(prompt):
        body = {"prompt": prompt, "stream": True, "temperature": 0, **ENDLESS}
        events = events_of(server.call("/v1/completions", body).text)
        return "".join(event["choices"][0]["text"] for event in events)

    with ThreadPoolExecutor(len(prompts)) as threads:
        texts = list(threads.map(stream, prompts))
    assert texts == [output.outputs[0].text for output in llm.generate(prompts, greedy(16))]


def test_a_models_own_defaults_and_a_given_template(tmp_path, device):
    folder = write_model(tmp_path, sentencepiece_tokenizer())
    (folder / "generation_config.json").write_text('{"max_new_tokens": 16, "do_sample": false}')
    template = "{{ messages[0].content }} {{ word }}{{ end }}"
    defaults = {"word": "unused", "end": " one"}
    with (
        LLM(folder, device=device, enforce_eager=True, **SMALL) as llm,
        serving(llm, chat_template=template, default_chat_template_kwargs=defaults) as server,
    ):
        body = {"messages": HELLO, "chat_template_kwargs": {"word": "聪"}, "return_token_ids": True}
        reply = strict_json(server.call("/v1/chat/completions", body | ENDLESS).text)
        (choice,) = reply["choices"]
        ids = llm.encode("hello 聪 one", add_special_tokens=False)
        assert reply["prompt_token_ids"] == ids
        assert choice["token_ids"] == llm.generate(ids, greedy(16))[0].outputs[0].token_ids
        assert b"".join(map(llm.token_bytes, ids)).decode() == " hello 聪 one"


def test_metrics_count_what_was_served(server, client):
    names = ["prompt_tokens_total", "generation_tokens_total", "prefix_cache_hits_total"]
    names += ["time_to_first_token_seconds_count", "request_decode_time_seconds_count"]
    before = [server.metric(name) for name in names]
    ended = server.metric("request_success_total", finished_reason="length", model_name="tiny")
    usages = [
        client.completions.create(prompt=prompt_of(9, 77), max_tokens=5, **GREEDY).usage
        for _ in range(2)
    ]
    cached = sum(usage.prompt_tokens_details.cached_tokens for usage in usages)
    growth = [server.metric(name) - old for name, old in zip(names, before, strict=True)]
    assert growth == [18, 10, cached, 2, 2]
    assert cached >= 8
    assert server.metric("request_success_total", finished_reason="length") == ended + 2


def test_metrics_give_the_pool_and_the_length_of_each_choice(server, client):
    assert server.metric("cache_config_info", block_size="4", num_gpu_blocks="1024") == 1
    names = ["request_generation_tokens_count", "request_max_num_generation_tokens_sum"]
    before = [server.metric(name) for name in names]
    client.completions.create(model="tiny", prompt="a", n=3, max_tokens=5, extra_body=ENDLESS)
    assert [server.metric(name) - old for name, old in zip(names, before, strict=True)] == [3, 5]


@pytest.mark.parametrize(
    ("ours", "theirs", "base"),
    [
        (CompletionRequest, openai.types.completion_create_params, {"prompt": "a"}),
        (ChatRequest, openai.types.chat.completion_create_params, {"messages": HELLO}),
    ],
)
def test_each_field_of_the_client_is_supported_or_refused_by_name(server, ours, theirs, base):
    path = "/v1/completions" if ours is CompletionRequest else "/v1/chat/completions"
    unsupported = (
        theirs.CompletionCreateParamsBase.__annotations__.keys() - ours.model_fields.keys()
    )
    assert len(unsupported) >= 2
    for name in [*unsupported, *ours.neutral, "guided_json"]:
        error = server.call(path, base | {name: "odd"}).error
        assert (error["param"], f"{name} is not supported" in error["message"]) == (name, True)
    neutral = dict.fromkeys(unsupported) | {name: one[0] for name, one in ours.neutral.items()}
    assert server.call(path, base | neutral | {"max_tokens": 1}).status == 200
