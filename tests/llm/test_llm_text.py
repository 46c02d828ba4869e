"""Tokenizing, chat templates, streamed text and stop strings."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import pre_tokenizers
from transformers import AutoTokenizer

from tiny_models import (
    BOS,
    SPEC,
    byte_level_tokenizer,
    gathered,
    greedy,
    scripted,
    sentencepiece_tokenizer,
    write_model,
)
from twinllm import SamplingParams
from twinllm.engine.detokenizer import Detokenizer
from twinllm.engine.stop_strings import StopStrings
from twinllm.engine.tokenizer import Tokenizer
from twinllm.models.source import ModelSource

TEXTS = ["hello world", " the  12 other\n\n34", "a 聪 🙂 b", "<s>one</s> two", "é e\u0301"]


@pytest.fixture(scope="module", params=[byte_level_tokenizer, sentencepiece_tokenizer])
def folder(request, tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("text"), request.param())


@pytest.fixture(scope="module")
def tokenizer(folder):
    return Tokenizer(ModelSource(folder))


def say(llm, text, prompt=(BOS,), **settings):
    """Makes the model say `text`; streamed or not, the result must be the same."""
    params = scripted(llm.encode(text, add_special_tokens=False), **settings)
    (output,) = llm.generate([prompt], params)
    assert gathered(llm.stream([prompt], params))[0].outputs == output.outputs
    return output.outputs[0]


@pytest.mark.parametrize(
    ("stop", "text", "reason"),
    [
        ("lo wo", "hel", "lo wo"),
        (["world", "o w"], "hell", "o w"),
        ("\n", "hello world", "\n"),
        ("聪", "hello world\nthe ", "聪"),
        ("there!", "hello world\nthe 聪 there", None),
    ],
)
def test_stop_strings(stop, text, reason, folder, make_llm):
    llm = make_llm(folder)
    sample = say(llm, "hello world\nthe 聪 there", stop=stop)
    assert (sample.text, sample.stop_reason) == (text, reason)
    assert sample.finish_reason == ("stop" if reason else "length")
    kept = say(llm, "hello world\nthe 聪 there", stop=stop, include_stop_str_in_output=True)
    assert kept.text == text + (reason or "")


def test_a_stop_string_ends_the_ids_and_logprobs_too(llm):
    sample = say(llm, "hello world says hello", stop="wor", logprobs=0)
    assert sample.token_ids == llm.encode("hello world", add_special_tokens=False)
    assert [
        entry[t].decoded_token for t, entry in zip(sample.token_ids, sample.logprobs, strict=True)
    ] == [
        "hello",
        " world",
    ]


def test_a_stop_string_waits_for_min_tokens(llm):
    assert (
        say(llm, "hello world hello world", stop="world", min_tokens=2).text == "hello world hello "
    )


def test_a_stop_string_ends_one_sample_and_not_the_others(llm):
    settings = {"n": 3, "seed": 2, "max_tokens": 30, "ignore_eos": True}
    texts = [sample.text for sample in llm.generate("a", SamplingParams(**settings))[0].outputs]
    stop = next(c for c in texts[1] if c.isalpha() and c not in texts[0] + texts[2])
    (output,) = gathered(llm.stream("a", SamplingParams(stop=stop, **settings)))
    assert [sample.text for sample in output.outputs] == [text.split(stop)[0] for text in texts]
    assert [sample.finish_reason for sample in output.outputs] == ["length", "stop", "length"]


def test_characters_split_over_tokens_stream_whole(folder, make_llm):
    assert say(make_llm(folder), "a 聪 🙂 b").text == "a 聪 🙂 b"


def test_the_first_word_keeps_its_space_after_a_prompt(make_llm, tmp_path):
    llm = make_llm(write_model(tmp_path, sentencepiece_tokenizer()))
    assert say(llm, "the end", prompt="hello").text == " the end"


def test_special_tokens_show_only_on_request(llm):
    assert say(llm, "a<s>b").text == "ab"
    assert say(llm, "a<s>b", skip_special_tokens=False).text == "a<s>b"
    assert say(llm, "ab", detokenize=False).text == ""


def test_an_id_past_the_tokenizer_gives_no_text(llm):
    params = scripted([70, SPEC.vocab_size - 1, 71], logprobs=1)
    assert gathered(llm.stream("a", params))[0].outputs[0].text == "de"
    assert llm.generate("a", params)[0].outputs[0].text == "de"


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    ids=st.lists(st.integers(0, SPEC.vocab_size - 1) | st.integers(255, 295), max_size=24),
    prompt=st.sampled_from([[BOS], [BOS, 270]]),
    skip=st.booleans(),
    stop=st.none() | st.text("aehlo ", min_size=1, max_size=3),
)
def test_any_tokens_stream_to_the_text_of_one_decode(tokenizer, ids, prompt, skip, stop):
    def decode(tokens):
        return tokenizer.backend.decode(tokens, skip_special_tokens=skip)

    whole = decode(prompt + ids)[len(decode(prompt)) :]
    params = SamplingParams(skip_special_tokens=skip, stop=stop)
    detokenizer, text = Detokenizer(tokenizer, prompt, params, stop and StopStrings([stop])), ""
    assert detokenizer.decode(ids) == whole
    for token in ids:
        text += detokenizer.step(token)
        if detokenizer.stop_string:
            assert stop not in text
            return
    assert text + detokenizer.finish() == whole
    assert not stop or stop not in whole


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    stops=st.lists(st.text("abc", min_size=1, max_size=4), min_size=1, max_size=6),
    text=st.text("abc", max_size=10),
    searched=st.integers(0, 4),
)
def test_stop_strings_agree_with_a_plain_search(stops, text, searched):
    ends = range(searched + 1, len(text) + 1)
    longest_first = sorted(stops, key=len, reverse=True)
    found = ((end, stop) for end in ends for stop in longest_first if text[:end].endswith(stop))
    assert StopStrings(stops).first(text, searched) == next(found, None)
    proper_starts = {stop[:length] for stop in stops for length in range(len(stop))}
    partial = next(start for start in range(len(text) + 1) if text[start:] in proper_starts)
    assert StopStrings(stops).start_of_partial(text) == partial


def test_a_long_run_of_bytes_is_not_held_to_its_end(tokenizer):
    (ids,) = tokenizer.encode(["聪🙂" * 200], add_special_tokens=False)
    detokenizer = Detokenizer(tokenizer, [270], SamplingParams(), None)
    text = "".join(map(detokenizer.step, ids))
    assert len(text) > 300
    assert (text + detokenizer.finish()).strip() == "聪🙂" * 200


def digits_apart():
    tokenizer = byte_level_tokenizer()
    steps = [pre_tokenizers.Digits(individual_digits=True), tokenizer.pre_tokenizer]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.enable_truncation(3)
    return tokenizer


@pytest.mark.parametrize(
    ("build", "config"),
    [
        (digits_apart, {}),
        (digits_apart, {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}),
        (byte_level_tokenizer, {"additional_special_tokens": ["one"], "pad_token": "聪"}),
        (byte_level_tokenizer, {"split_special_tokens": True}),
        (sentencepiece_tokenizer, {"tokenizer_class": "LlamaTokenizerFast", "legacy": True}),
    ],
)
def test_ids_equal_those_of_transformers(build, config, tmp_path):
    write_model(tmp_path, build(), **config)
    expected = [AutoTokenizer.from_pretrained(tmp_path).encode(text) for text in TEXTS]
    assert list(Tokenizer(ModelSource(tmp_path)).encode(TEXTS)) == expected


def test_chat_adds_bos_once(folder, make_llm):
    llm, messages = make_llm(folder), [{"role": "user", "content": "hello\nthere"}]
    expected = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, add_generation_prompt=True
    )["input_ids"]
    parts = [{"type": "text", "text": "hello"}, {"type": "text", "text": "there"}]
    outputs = llm.chat(messages, greedy()) + llm.chat(
        [messages, [{"role": "user", "content": parts}]]
    )
    assert [output.prompt_token_ids for output in outputs] == [expected] * 3
    assert expected.count(BOS) == 1


TOKENS = "{{ bos_token }}|{{ eos_token }}|{{ unk_token }}|{{ messages | tojson }}\r\né"
NAMED = [{"name": "default", "template": "a" + TOKENS}, {"name": "other", "template": "b"}]
TOKEN_OBJECT = {"__type": "AddedToken", "content": "</s>"}


@pytest.mark.parametrize(
    ("given", "files", "options", "loads_tokenizer"),
    [
        ({}, {}, {"add_generation_prompt": True}, False),
        ({}, {}, {"continue_final_message": True}, False),
        ({}, {}, {"chat_template": TOKENS, "eos_token": "mine"}, False),
        (
            {"bos_token": TOKEN_OBJECT, "unk_token": None},
            {"chat_template.jinja": TOKENS},
            {},
            False,
        ),
        (
            {"chat_template": TOKENS},
            {"special_tokens_map.json": '{"bos_token": "</s>"}'},
            {},
            False,
        ),
        ({"chat_template": "{{ pad_token }}."}, {}, {}, True),
        ({"image_token": "<s>"}, {}, {"chat_template": "{{ image_token }}"}, True),
        ({"extra_special_tokens": {"image": "<s>"}}, {}, {"chat_template": "{{ image }}."}, True),
        ({"chat_template": NAMED}, {}, {"chat_template": "other"}, True),
        ({}, {"additional_chat_templates/other.jinja": "b"}, {"chat_template": "other"}, True),
    ],
)
def test_chats_equal_those_of_transformers(given, files, options, loads_tokenizer, tmp_path):
    write_model(tmp_path, **given)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    messages = [{"role": "user", "content": "<é>"}, {"role": "assistant", "content": "one"}]
    theirs, ours = AutoTokenizer.from_pretrained(tmp_path), Tokenizer(ModelSource(tmp_path))
    expected = theirs.apply_chat_template(messages, tokenize=False, **options)
    assert ours.render_chat(messages, **options) == expected
    assert (ours._pretrained is not None) == loads_tokenizer
    ours.pretrained().chat_template = "changed"
    assert ours.render_chat(messages) == "changed"


@pytest.mark.parametrize(
    ("messages", "options", "message"),
    [
        ([], {}, "at least one message"),
        ([{"content": "a"}], {}, "role"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], {}, "image_url"),
        ([{"role": "user"}], {"chat_template": "{{ raise_exception('no way') }}"}, "no way"),
    ],
)
def test_bad_conversations_are_refused(messages, options, message, llm):
    with pytest.raises(ValueError, match=f"prompt 0.*{message}"):
        llm.chat(messages, **options)


def test_without_a_tokenizer_only_ids_pass(make_llm):
    llm = make_llm(skip_tokenizer_init=True)
    (sample,) = llm.generate([4, 5], greedy(3))[0].outputs
    assert (sample.text, len(sample.token_ids)) == ("", 3)
    for prompt, params in [("hello", greedy()), ([4], greedy(stop="a"))]:
        with pytest.raises(ValueError, match="skip_tokenizer_init"):
            llm.generate(prompt, params)
