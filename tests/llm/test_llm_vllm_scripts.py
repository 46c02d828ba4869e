"""What scripts that were written for vLLM do, and the slips that their authors make."""

import itertools
import json
import pickle
import sys

import numpy as np
import pytest

from tiny_models import BOS, EOS, SPEC, greedy, prompt_of, scripted, tokens_of, write_model
from twinllm import LLM, SamplingParams, TextPrompt
from twinllm.inputs import TokensPrompt
from twinllm.outputs import RequestOutput

PROMPT = prompt_of(9)
HELLO = [{"role": "user", "content": "hello"}]


def test_defaults_may_be_spelled_out(make_llm):
    llm = make_llm(
        tokenizer_mode="auto",
        dtype="float",
        quantization=None,
        swap_space=0,
        enable_chunked_prefill=True,
        enable_prefix_caching=None,
        disable_log_stats=True,
        max_model_len=-1,
    )
    params = SamplingParams.from_optional(n=None, max_tokens=2, presence_penalty=None)
    prompts = [TextPrompt(prompt="hello"), TokensPrompt(prompt_token_ids=PROMPT)]
    outputs = llm.generate(prompts=prompts, sampling_params=params, lora_request=None)
    outputs += llm.chat(HELLO, params, False, chat_template_content_format="auto")
    assert all(isinstance(output, RequestOutput) and output.finished for output in outputs)
    assert llm.max_model_len == SPEC.max_seq_len
    assert llm.generate(PROMPT)[0].num_cached_tokens


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kv_cache_dtype": "fp8"}, "'kv_cache_dtype' as 'fp8', only as 'auto'"),
        ({"swap_space": 4}, "did you mean host_cache_size"),
        ({"trust_remote_code": "false"}, "trust_remote_code must be True or False"),
        ({"max_model_len": "4k"}, "max_model_len must be an integer"),
        ({"max_model_len": 0}, "max_model_len must be at least 1"),
        ({"hf_overrides": "{"}, "hf_overrides is not valid JSON"),
        ({"hf_overrides": "[" * 10**5}, "hf_overrides is not valid JSON"),
        ({"hf_overrides": print}, "hf_overrides must be a dict"),
        ({"model_impl": "jax"}, "model_impl 'jax'"),
        ({"override_generation_config": {"num_beams": 2}}, "num_beams"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_other_options_are_refused_by_name(options, message, model_folder):
    with pytest.raises((TypeError, ValueError), match=message):
        LLM(model_folder, **options)


def test_options_of_a_call(make_llm):
    llm = make_llm(max_num_seqs=1)
    plain = {"add_special_tokens": False}
    first, second = llm.generate(["a", "b"], greedy(2), priority=[1, 0], tokenization_kwargs=plain)
    assert second.metrics.first_iter < first.metrics.first_iter
    assert BOS not in first.prompt_token_ids
    for options, message in [
        ({"lora_request": "adapter"}, "lora_request"),
        ({"tokenization_kwargs": {"truncation": True}}, "truncation"),
        ({"priority": [1, 2]}, "1 prompts but 2 priorities"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            llm.generate("a", **options)


def test_outputs_can_be_saved(llm):
    (output,) = llm.generate("hello", greedy(2, logprobs=1, prompt_logprobs=1))
    assert pickle.loads(pickle.dumps(output)) == output
    saved = json.loads(json.dumps(output.outputs, default=vars))
    assert saved[0]["logprobs"][0][str(saved[0]["token_ids"][0])]["rank"] == 1
    assert output.lora_request is output.encoder_prompt is None


def test_a_reset_forgets_prefixes_and_keeps_salts_apart(llm):
    def cached(salt=None):
        return llm.generate(PROMPT, greedy(1, cache_salt=salt))[0].num_cached_tokens

    for _ in range(2):
        assert [cached(), cached(), cached("a"), cached("a")] == [0, 8, 0, 8]
        assert llm.reset_prefix_cache()


def test_changing_the_arguments_does_not_reach_running_requests(llm, reference):
    prompt, params = list(PROMPT), greedy(100, stop_token_ids=[])
    stream = llm.stream(prompt, params)
    prompt.clear()
    params.clone().stop_token_ids.append(3)
    assert params.stop_token_ids == []
    assert all(output.prompt_token_ids == PROMPT for output in stream)


def test_only_allowed_tokens_are_sampled(llm):
    params = SamplingParams(allowed_token_ids=np.array([7, 8]), max_tokens=30, seed=0)
    assert set(tokens_of(llm.generate(PROMPT, params))[0]) == {7, 8}


def test_bad_words_are_never_completed(llm):
    def say(text, bad_words):
        ids = llm.encode(text, add_special_tokens=False)
        return llm.generate(PROMPT, scripted(ids, bad_words=bad_words))[0].outputs[0].text

    assert say("world hello", ["hello world", "stop"]) == "world hello"
    assert "hello world" not in say("one hello world", ["hello world"])
    assert "hello" not in say("hello hello", ["hello"])


def test_bans_reach_their_own_rows_of_a_batch(llm, reference):
    def varied(**settings):
        return SamplingParams(max_tokens=12, seed=1, ignore_eos=True, **settings)

    hello, world = llm.encode(" hello world", add_special_tokens=False)
    kinds = [
        varied(allowed_token_ids=[7, 8, 8]),
        varied(),
        varied(allowed_token_ids=[hello, world, 9], bad_words=["hello world"]),
        varied(allowed_token_ids=[hello, world, 9], bad_words=["world"]),
    ]
    prompts, params = [[token] for token in range(3, 11)], kinds * 2
    said = tokens_of(llm.generate(prompts, params))
    assert said == tokens_of(map(reference, prompts, params))
    assert (hello, world) not in itertools.pairwise(said[2] + [9] + said[6])
    assert world in said[2] + said[6]
    assert set(said[3] + said[7]) == {hello, 9}


def test_bans_that_leave_no_token_are_refused(llm):
    hello, world = llm.encode(" hello world", add_special_tokens=False)
    for settings in (
        {"bad_words": ["hello", "world"]},
        {"bad_words": ["hello"], "stop_token_ids": [world], "min_tokens": 1},
    ):
        with pytest.raises(ValueError, match="allowed_token_ids leaves nothing"):
            llm.generate(PROMPT, SamplingParams(allowed_token_ids=[hello, world], **settings))


def test_bans_keep_the_graphs_and_leave_the_logprobs_raw(llm, device):
    (plain,) = llm.generate(PROMPT, greedy(1, logprobs=1))[0].outputs
    params = greedy(8, allowed_token_ids=[7, 8], bad_words=["hello world"], logprobs=1)
    (banned,) = llm.generate(PROMPT, params)[0].outputs
    (likeliest,) = plain.token_ids
    assert likeliest not in banned.token_ids
    assert banned.logprobs[0][likeliest].rank == 1
    assert {step.used_graph for step in llm.get_latest_iteration_stats()} == {device == "cuda"}


def test_any_iterable_serves_as_a_list(llm):
    ids = llm.encode("hello world", add_special_tokens=False)
    for settings in ({"stop": iter([" w"])}, {"stop_token_ids": np.array([ids[-1], 9])}):
        assert llm.generate(PROMPT, scripted(ids, **settings))[0].outputs[0].text == "hello"


@pytest.mark.parametrize(
    "settings",
    [
        {"stop": 5},
        {"stop_token_ids": 5},
        {"logits_processors": print},
        {"ignore_eos": "false"},
        {"detokenize": None},
        {"priority": "high"},
        {"priority": 10**400},
        {"min_tokens": 17},
        {"allowed_token_ids": []},
        {"allowed_token_ids": [SPEC.vocab_size]},
        {"allowed_token_ids": [EOS], "min_tokens": 1},
        {"bad_words": "hello"},
        {"bad_words": [" "]},
        {"spaces_between_special_tokens": True},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_slips_in_the_settings_are_named(settings, llm):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        llm.generate(PROMPT, SamplingParams(**settings))


@pytest.mark.parametrize("prompts", [None, [None, "a"], {"prompt_token_ids": "abc"}])
def test_what_is_no_prompt_is_named(prompts, llm):
    with pytest.raises(TypeError, match=r"prompt.* (must be|is) .*, not (None|'abc')"):
        llm.generate(prompts)


def test_a_processor_that_exits_ends_only_its_call(llm):
    with pytest.raises(RuntimeError, match="SystemExit"):
        llm.generate(PROMPT, greedy(logits_processors=[lambda ids, logits, **_: sys.exit()]))


def test_tool_calls_reach_the_template_as_it_expects_them(llm):
    template = (
        "{% for m in messages if 'tool_calls' in m %}"
        "{{ m.tool_calls[0].function.arguments | tojson }}{% endfor %}{{ mark }}"
    )
    call = {"type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    messages = [{"role": "assistant", "content": None, "tool_calls": c} for c in ([call], [], None)]
    extra = {"mark": "!", "add_generation_prompt": False}
    text = llm.render_chat(messages, chat_template=template, chat_template_kwargs=extra)
    assert text == '{"a": 1}!'


@pytest.mark.parametrize(
    ("messages", "options", "message"),
    [
        (HELLO[0], {}, "list of messages"),
        ("hello", {}, "list of messages"),
        ([{"role": None, "content": "a"}], {}, "role"),
        ([{"role": "user", "content": {"text": "a"}}], {}, "only text content"),
        ([{"role": "a", "tool_calls": [{"function": {"arguments": "{"}}]}], {}, "not JSON"),
        (HELLO, {"chat_template": "chatml.jinja"}, "text or name"),
        (HELLO, {"chat_template": "{{ 1 / 0 }}"}, "division by zero"),
        (HELLO, {"chat_template_kwargs": {"tokenize": True}}, "cannot set 'tokenize'"),
    ],
)
def test_slips_in_a_chat_are_named(messages, options, message, llm):
    with pytest.raises((TypeError, ValueError), match=f"prompt 0.*{message}"):
        llm.chat(messages, **options)


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_sampling_defaults_equal_those_of_transformers(file, make_llm, tmp_path):
    from transformers import GenerationConfig

    settings = {"do_sample": True, "temperature": 0.6, "top_k": 7, "top_p": 0.8}
    path = write_model(tmp_path) / file
    content = (json.loads(path.read_text()) if path.exists() else {}) | settings
    path.write_text(json.dumps(content))
    theirs = GenerationConfig.from_pretrained(tmp_path, config_file_name=file)
    ours = make_llm(tmp_path).get_default_sampling_params()
    for name in ("temperature", "top_k", "top_p"):
        assert getattr(ours, name) == getattr(theirs, name) == settings[name]


def test_a_greedy_model_samples_only_when_asked(make_llm, reference, tmp_path):
    config = '{"do_sample": false, "temperature": 0.7}'
    (write_model(tmp_path) / "generation_config.json").write_text(config)
    params = SamplingParams(max_tokens=8, ignore_eos=True)
    expected = reference(PROMPT, greedy()).outputs
    assert make_llm(tmp_path).generate(PROMPT, params)[0].outputs == expected
    warmer = make_llm(tmp_path, override_generation_config={"temperature": 0.5})
    assert warmer.get_default_sampling_params().temperature == 0.5
