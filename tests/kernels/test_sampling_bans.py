"""Allowed ids and bad words against transformers' own processors."""

import math
import random

import pytest
import torch
from kernel_testing import every_dtype
from test_sampling import assert_follows, draw_many, exact_probabilities, random_logits, tokens_of
from transformers import NoBadWordsLogitsProcessor

from twinllm.bindings import kernels
from twinllm.bindings.executor import SamplingConfig


def without_bans(row, config, output=()):
    logits = row.cpu().float().clone()
    if allowed := config.allowed_token_ids:
        logits[~torch.isin(torch.arange(len(logits)), torch.tensor(allowed))] = -math.inf
    if words := config.bad_words:
        # transformers passes over a word that is longer than its whole input.
        logits = NoBadWordsLogitsProcessor(words)(torch.tensor([[-1, *output]]), logits[None])[0]
    return logits


@every_dtype
@pytest.mark.parametrize("vocab_size", [17, 256, 523, 9001])
def test_greedy_tokens_match_transformers(device, dtype, vocab_size):
    """Words and outputs are made of the likeliest tokens, so that most rows meet a ban."""
    rng = random.Random(vocab_size)
    likely = [0, vocab_size - 1, *rng.sample(range(1, vocab_size - 1), 3)]
    logits = random_logits(48, vocab_size, spread=1).to(dtype)
    logits[:, likely] += 9
    configs = [
        SamplingConfig(
            temperature=0,
            allowed_token_ids=[*rng.sample(range(vocab_size), vocab_size // 2), *likely[1:]]
            if kind % 2
            else [],
            bad_words=[rng.choices(likely, k=length) for length in lengths],
        )
        for kind, lengths in enumerate([[1, 2, 2, 2], [], [3, 4] * 40, [1, *[2, 3, 4] * 9], []])
    ]
    configs = [configs[row % len(configs)] for row in range(len(logits))]
    outputs = [rng.choices(likely, k=row % 7) for row in range(len(logits))]
    cases = zip(logits, configs, outputs, strict=True)
    expected = [int(without_bans(*case).argmax()) for case in cases]
    assert expected != logits.argmax(1).tolist()
    assert tokens_of(logits.to(device), configs, outputs=outputs) == expected


@pytest.mark.parametrize("settings", [{}, {"top_p": 0.7}, {"top_k": 9}, {"top_k": 600}], ids=str)
def test_draws_follow_what_is_left(device, settings):
    row = random_logits(1500)
    allowed = [*range(3, 300, 7), *range(1024, 1056), 1499]
    likely = [allowed[place] for place in row[allowed].topk(3).indices]
    words = [[likely[0]], [6, likely[1]], [5, 6, likely[2]]]
    settings = settings | {"allowed_token_ids": allowed, "bad_words": words}
    settings["logit_bias"] = {0: 100.0, likely[0]: 100.0, 1499: 2.0}
    config = SamplingConfig(**settings)
    probabilities = exact_probabilities(without_bans(row, config, [5, 6]), config)
    assert_follows(draw_many(row.to(device), 2000, output=[5, 6], **settings), probabilities)


def test_bad_words_do_not_start_in_the_prompt(device):
    logits, config = torch.eye(4, device=device)[2:3], SamplingConfig(0, bad_words=[[1, 2]])
    assert tokens_of(logits, [config], prompts=[[1]]) == [2]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("allowed_token_ids", [3, -1]),
        ("allowed_token_ids", [3, 8]),
        ("allowed_token_ids", [2**31 - 1]),
        ("allowed_token_ids", range(2**20 + 1)),
        ("bad_words", [[1], []]),
        ("bad_words", [[-1, 2]]),
        ("bad_words", [[8, 1, 2]]),
        ("bad_words", [[1] * 2**16] * 2 + [[1]]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_list_is_refused_by_name(field, value):
    with pytest.raises(ValueError, match=field):
        kernels.SamplingPlan(torch.zeros(1, 8), [SamplingConfig(**{field: value})])
