import gc
import json
import math
import pickle

import numpy as np
import pytest
import torch

from tiny_models import EOS, SPEC, gathered, greedy, prompt_of, scripted, tokens_of, write_model
from twinllm import SamplingParams
from twinllm.outputs import Logprob

PROMPT = prompt_of(6)
FLOAT_FIELDS = [
    "temperature",
    "top_p",
    "min_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
    "priority",
]


def sampled(**settings):
    return SamplingParams(max_tokens=12, ignore_eos=True, **settings)


@pytest.mark.parametrize("seed", [30, 0])
def test_a_seed_gives_the_same_tokens_in_every_row(seed, llm, reference):
    expected = reference(PROMPT, sampled(seed=seed)).outputs[0].token_ids
    params = [sampled(seed=seed), sampled(), sampled(seed=seed), sampled(), sampled(seed=seed)]
    rows = tokens_of(llm.generate([PROMPT] * 5, params))
    assert [row == expected for row in rows] == [True, False, True, False, True]


def test_only_an_engine_with_a_seed_repeats_itself(make_llm):
    runs = [
        tokens_of(make_llm(seed=seed).generate([PROMPT] * 2, sampled()))
        for seed in (None, None, 0, 0)
    ]
    assert runs[0] != runs[1]
    assert runs[2] == runs[3]
    assert runs[2][0] != runs[2][1]


def test_streamed_samples_are_distinct_repeatable_and_end_apart(llm):
    plain = tokens_of(llm.generate(PROMPT, sampled(n=3, seed=1)))
    assert len(set(map(tuple, plain))) == 3
    stop = next(token for token in plain[1] if token not in plain[0] + plain[2])
    params = sampled(n=3, seed=1, stop_token_ids=[stop])
    (output,) = gathered(llm.stream(PROMPT, params))
    assert output.outputs == llm.generate(PROMPT, params)[0].outputs
    assert [(sample.finish_reason, sample.stop_reason) for sample in output.outputs] == [
        ("length", None),
        ("stop", stop),
        ("length", None),
    ]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("field", [*FLOAT_FIELDS, "logit_bias"])
def test_values_that_are_not_finite_are_refused_by_field(field, value):
    with pytest.raises(ValueError, match=field):
        SamplingParams(**{field: {1: value} if field == "logit_bias" else value})


@pytest.mark.parametrize(
    ("field", "value", "error"),
    [
        ("repetition_penalty", 0, ValueError),
        ("seed", 2**64, ValueError),
        ("seed", -1, ValueError),
        ("top_k", 0.01, TypeError),
        ("top_k", -2, ValueError),
        ("max_tokens", 0, ValueError),
        ("logprobs", 21, ValueError),
        ("stop", [""], ValueError),
        ("stop", [3], TypeError),
        ("best_of", 2, TypeError),
    ],
)
def test_bad_settings_are_refused_by_field(field, value, error):
    with pytest.raises(error, match=field):
        SamplingParams(**{field: value})


def test_settings_changed_after_construction_are_checked(llm):
    params = SamplingParams()
    params.top_p = 2
    with pytest.raises(ValueError, match="top_p"):
        llm.generate(PROMPT, params)


def test_a_top_k_past_the_vocabulary_keeps_everything(llm):
    params = [sampled(seed=3, top_k=k) for k in (0, -1, SPEC.vocab_size + 1)]
    first, *others = tokens_of(llm.generate([PROMPT] * 3, params))
    assert others == [first, first]


@pytest.mark.parametrize("token", [-1, SPEC.vocab_size, 2**31])
def test_ids_outside_the_vocabulary_are_refused_and_others_go_on(token, llm, reference):
    running = llm.stream(PROMPT, greedy(100))
    with pytest.raises(ValueError, match=f"prompt 1.*{token}"):
        llm.generate([PROMPT, [4, token]])
    for settings in ({"logit_bias": {token: 1}}, {"stop_token_ids": [token]}):
        with pytest.raises(ValueError, match=str(token)):
            llm.generate(PROMPT, SamplingParams(**settings))
    assert gathered(running)[0].outputs == reference(PROMPT, greedy(100)).outputs


def test_an_empty_prompt_is_refused(make_llm, tmp_path):
    llm = make_llm(write_model(tmp_path, adds_bos=False))
    for prompt in ("", []):
        with pytest.raises(ValueError, match=r"prompt 1.*empty"):
            llm.generate(["hello", prompt])
    assert llm.generate([]) == []


def test_prompts_come_in_many_forms(llm):
    ids = llm.encode("hello")
    forms = ["hello", ids, tuple(ids), np.array(ids), torch.tensor(ids), {"prompt": "hello"}]
    outputs = [llm.generate(form, greedy())[0] for form in forms] + llm.generate(forms, greedy())
    assert all(output.prompt_token_ids == ids for output in outputs)
    assert all(output.outputs == outputs[0].outputs for output in outputs)


@pytest.mark.parametrize(
    ("prompt", "error", "message"),
    [
        (b"hello", TypeError, "string or a list"),
        (None, TypeError, "string or a list"),
        ([1.5], TypeError, "float"),
        ("a\ud800", ValueError, "surrogate"),
        ({"prompt": "a", "multi_modal_data": {}}, ValueError, "multi_modal_data"),
    ],
)
def test_other_forms_are_refused(prompt, error, message, llm):
    with pytest.raises(error, match=f"prompt 1.*{message}"):
        llm.generate(["hello", prompt])


def test_the_numbers_of_prompts_and_params_must_agree(llm):
    with pytest.raises(ValueError, match="2 prompts but 1 SamplingParams"):
        llm.generate(["a", "b"], [greedy()])


def test_logprobs_are_the_models_own(llm):
    """`top_k=1` must not turn the alternatives into minus infinity."""
    seen = []

    def record(output_ids, logits):
        seen.append(logits.log_softmax(0).cpu())
        return logits

    llm.generate(PROMPT, greedy(4, logits_processors=[record]))
    params = SamplingParams(top_k=1, logprobs=5, max_tokens=4, ignore_eos=True)
    (sample,) = gathered(llm.stream(PROMPT, params))[0].outputs
    for entry, expected in zip(sample.logprobs, seen, strict=True):
        values, ids = expected.topk(5)
        assert list(entry) == ids.tolist()
        assert [one.rank for one in entry.values()] == [1, 2, 3, 4, 5]
        assert [one.logprob for one in entry.values()] == pytest.approx(values.tolist(), abs=1e-4)
    assert sample.cumulative_logprob == pytest.approx(sum(float(e.max()) for e in seen), abs=1e-3)


@pytest.mark.parametrize("detokenize", [True, False])
def test_logprobs_are_plain_dataclasses_that_the_collector_passes_over(llm, detokenize):
    params = SamplingParams(seed=0, logprobs=20, prompt_logprobs=3, detokenize=detokenize)
    (output,) = llm.generate(PROMPT, params)
    (sample,) = output.outputs
    positions = [*output.prompt_logprobs[1:], *sample.logprobs]
    assert [next(iter(found)) for found in positions] == PROMPT[1:] + sample.token_ids
    assert pickle.loads(pickle.dumps(positions)) == positions
    for token, entry in sample.logprobs[0].items():
        text = llm.token_bytes(token, skip_special_tokens=False).decode(errors="replace")
        assert not gc.is_tracked(entry)
        assert vars(entry) == vars(Logprob(entry.logprob, entry.rank, text if detokenize else None))


def test_logprobs_are_the_same_whether_they_come_step_by_step_or_at_once(make_llm):
    llm = make_llm(enable_prefix_caching=False)
    params = SamplingParams(n=2, seed=0, logprobs=2, prompt_logprobs=1, logit_bias={EOS: 4})

    def generate(step_by_step):
        llm._builder._streams_logprobs = step_by_step
        (output,) = llm.generate(PROMPT, params)
        return output.outputs, output.prompt_logprobs

    assert generate(True) == generate(False)


def test_a_logits_processor_may_see_the_prompt_and_touches_only_its_request(llm, reference):
    def echo(prompt_ids, output_ids, logits):
        logits[prompt_ids[len(output_ids)]] += 1000
        return logits

    outputs = llm.generate([PROMPT] * 2, [greedy(6), greedy(6, logits_processors=[echo])])
    assert tokens_of(outputs) == [reference(PROMPT, greedy(6)).outputs[0].token_ids, PROMPT]


def test_a_logits_processor_keeps_the_graphs_and_what_it_was_shown(llm, reference, device):
    """It joins and leaves a batch whose penalties count tokens that are still in flight."""
    shown = []

    def keep(output_ids, logits):
        shown.append(logits)
        return logits

    penalized = greedy(40, frequency_penalty=2, logit_bias={5: 30, 9: 29})
    running = llm.stream([7], penalized)
    (output,) = llm.generate(PROMPT, greedy(5, logits_processors=[keep]))
    assert gathered(running)[0].outputs == reference([7], penalized).outputs
    assert output.outputs == reference(PROMPT, greedy(5)).outputs
    assert [int(logits.argmax()) for logits in shown] == output.outputs[0].token_ids
    assert {step.used_graph for step in llm.get_latest_iteration_stats()} == {device == "cuda"}


def test_a_logits_processor_gets_each_samples_output_in_a_list_of_its_own(llm):
    shown = []

    def keep_and_clear(output_ids, logits):
        shown.append(tuple(output_ids))
        output_ids.clear()
        return logits

    params = SamplingParams(n=2, max_tokens=5, ignore_eos=True, logits_processors=[keep_and_clear])
    said = tokens_of(llm.generate(PROMPT, params))
    assert sorted(shown) == sorted(tuple(ids[:length]) for ids in said for length in range(5))


@pytest.mark.parametrize(
    ("processor", "error"),
    [(lambda ids, logits: 1 / 0, ZeroDivisionError), (lambda ids, logits: None, ValueError)],
)
def test_a_failing_logits_processor_ends_only_its_call(processor, error, llm, reference):
    running = llm.stream(PROMPT, greedy(100))
    with pytest.raises(error):
        llm.generate(PROMPT, greedy(logits_processors=[processor]))
    assert gathered(running)[0].outputs == reference(PROMPT, greedy(100)).outputs


def test_every_end_id_stops_unless_told_otherwise(make_llm, tmp_path):
    (write_model(tmp_path) / "generation_config.json").write_text('{"eos_token_id": [2, 77]}')
    llm = make_llm(tmp_path)
    for end in (EOS, 77):
        (sample,) = llm.generate(PROMPT, scripted([70, end, 71]))[0].outputs
        assert (sample.token_ids, sample.finish_reason) == ([70, end], "stop")
        assert (sample.text, sample.stop_reason) == ("d", None)
    assert tokens_of(llm.generate(PROMPT, scripted([77, 5], ignore_eos=True))) == [[77, 5]]
    (ids,) = tokens_of(llm.generate(PROMPT, SamplingParams(logit_bias={77: 100}, min_tokens=3)))
    assert ids.index(77) == len(ids) - 1 == 3


def test_generation_config_fills_what_is_left_unset(make_llm, reference, tmp_path):
    defaults = {"temperature": 0.5, "top_k": 5, "repetition_penalty": 1.5}
    config = json.dumps(defaults | {"do_sample": True, "max_new_tokens": 3})
    (write_model(tmp_path) / "generation_config.json").write_text(config)
    llm, ignoring = make_llm(tmp_path), make_llm(tmp_path, generation_config="vllm")

    def tokens(llm, **settings):
        return llm.generate(PROMPT, sampled(seed=1, **settings))[0].outputs

    assert llm.get_default_sampling_params() == SamplingParams(max_tokens=3, **defaults)
    assert tokens(llm) == tokens(ignoring, **defaults) != tokens(ignoring)
    assert tokens(llm, top_k=0) == tokens(ignoring, **defaults | {"top_k": 0})
    assert tokens(ignoring) == reference(PROMPT, sampled(seed=1)).outputs
