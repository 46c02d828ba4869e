"""What SamplingConfig, SamplingPlan and sample refuse."""

import math
import pickle

import pytest
import torch

from twinllm.bindings import kernels
from twinllm.bindings.executor import SamplingConfig

FLOAT_FIELDS = [
    "temperature",
    "top_p",
    "min_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
]
NOT_FINITE = [math.nan, math.inf, -math.inf]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *((field, value) for field in FLOAT_FIELDS for value in NOT_FINITE),
        *(("logit_bias", {0: value}) for value in NOT_FINITE),
        ("logit_bias", {-1: 1.0}),
        ("logit_bias", dict.fromkeys(range(4097), 1.0)),
        ("temperature", -0.1),
        ("top_k", -1),
        ("top_p", 0),
        ("top_p", 1.01),
        ("min_p", -0.01),
        ("min_p", 1.01),
        ("min_tokens", -1),
        ("repetition_penalty", 0),
        ("num_return_sequences", 0),
        ("num_return_sequences", 16385),
    ],
)
def test_a_value_out_of_range_is_refused_by_name(field, value):
    with pytest.raises(ValueError, match=field):
        SamplingConfig(**{field: value})
    config = SamplingConfig()
    with pytest.raises(ValueError, match=field):
        setattr(config, field, value)
    assert config == SamplingConfig()


@pytest.mark.parametrize("seed", [-1, 2**64])
def test_a_seed_outside_64_bits_is_refused(seed):
    with pytest.raises(ValueError, match=str(seed)):
        SamplingConfig(seed=seed)


def test_a_fractional_top_k_is_refused():
    with pytest.raises(TypeError):
        SamplingConfig(top_k=0.01)


def test_a_config_keeps_its_values_through_a_pickle():
    config = pickle.loads(
        pickle.dumps(SamplingConfig(top_p=0.9, seed=2**64 - 1, logit_bias={7: 0.1}))
    )
    assert (config.top_p, config.seed, config.logit_bias) == (0.9, 2**64 - 1, {7: 0.1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"configs": []}, "logits must be"),
        ({"configs": [SamplingConfig(logit_bias={10: 1})]}, "logit_bias holds the token id 10"),
        ({"configs": [SamplingConfig(min_tokens=1)], "end_ids": [10]}, "stop id 10"),
        ({"configs": [None], "scored_tokens": [10]}, "token id 10"),
        ({"prompts": [[-1]]}, r"prompts\[0\] holds the token id -1"),
        ({"outputs": [[10]]}, r"outputs\[0\] holds the token id 10"),
        ({"outputs": [[1], [2]]}, "outputs has 2 entries"),
        ({"sample_indices": [1]}, "num_return_sequences is 1"),
        ({"logprobs": 21}, "from 0 to 20"),
        ({"logprobs": -1}, "from 0 to 20"),
    ],
)
def test_a_bad_plan_is_refused(device, options, message):
    logits = torch.zeros(1, 10, device=device)
    with pytest.raises(ValueError, match=message):
        kernels.SamplingPlan(logits, **{"configs": [SamplingConfig()], **options})


@pytest.mark.parametrize("vocab_size", [0, 2**20 + 1])
def test_a_vocabulary_out_of_range_is_refused(vocab_size):
    with pytest.raises(ValueError, match="vocab_size"):
        kernels.SamplingPlan(torch.empty(1, vocab_size), [SamplingConfig()])


def test_logits_that_do_not_fit_the_plan_are_refused(device):
    logits = torch.zeros(2, 10, device=device)
    plan = kernels.SamplingPlan(logits, [SamplingConfig()] * 2)
    for wrong in (logits[:1], logits[:, :9], logits[0], logits.int(), logits.T.contiguous().T):
        with pytest.raises(ValueError, match="sample: logits"):
            kernels.sample(wrong, plan)
