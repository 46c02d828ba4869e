"""Penalties count the token that is still in flight when the next step is planned."""

import pytest
import torch
from toy_engine import VOCAB, Engine, prompt, toy

from twinllm.bindings import executor as ex

# Two tokens lead by so much that only their penalties decide between them and the rest.
BIAS = {5: 30.0, 70: 29.0}


def penalized_reference(tokens, count, config):
    output = []
    for _ in range(count):
        logits = toy("cpu").reference_logits(tokens + output)[-1]
        for token, bias in BIAS.items():
            logits[token] += bias
        for token in {*tokens, *output}:
            logits[token] /= config.repetition_penalty ** logits[token].sign()
        uses = torch.tensor(output, dtype=torch.long).bincount(minlength=VOCAB)
        logits -= config.frequency_penalty * uses + config.presence_penalty * (uses > 0)
        output.append(int(logits.argmax()))
    return output


@pytest.mark.parametrize("graphs", [False, True])
def test_penalties_with_overlapped_steps_match_torch(device, graphs):
    penalties = [{"repetition_penalty": 50}, {"presence_penalty": 40}, {"frequency_penalty": 8}, {}]
    configs = [ex.SamplingConfig(temperature=0, logit_bias=BIAS, **each) for each in penalties]
    tokens = [token for token in prompt(6) if token not in BIAS]
    outputs = Engine(device, graphs, overlap_depth=2).tokens(
        *(ex.Request(tokens, 12, sampling_config=config) for config in configs)
    )
    assert outputs == [penalized_reference(tokens, 12, config) for config in configs]
