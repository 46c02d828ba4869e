"""Compares what `LLM` says with what transformers says."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from tiny_models import greedy, prompt_of
from twinllm.models.fallback.threads import torch_on_one_thread

# The second is longer than a step and than the tests' windows; the third shares its start.
PROMPTS = [prompt_of(3, 1), prompt_of(41), prompt_of(30) + prompt_of(5, 2)]


def assert_matches_transformers(llm, folder, tolerance=2e-3, **options):
    """Batched and chunked, then alone from the cache: the same greedy tokens and logprobs."""
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", **options
    )
    outputs = llm.generate(PROMPTS, greedy(4, logprobs=0))
    outputs += llm.generate(PROMPTS[1], greedy(2, logprobs=0))
    assert outputs[-1].num_cached_tokens == len(PROMPTS[1]) - 1
    for output in outputs:
        (sample,), prompt = output.outputs, output.prompt_token_ids
        with torch.no_grad(), torch_on_one_thread():
            logits = model(torch.tensor([prompt + sample.token_ids[:-1]]), use_cache=False).logits
        rows = logits[0, len(prompt) - 1 :].log_softmax(1)
        expected = rows[range(len(rows)), sample.token_ids].tolist()
        ours = [next(iter(entry.values())).logprob for entry in sample.logprobs]
        assert ours == pytest.approx(expected, abs=tolerance)
        assert expected == pytest.approx(rows.amax(1).tolist(), abs=tolerance)
