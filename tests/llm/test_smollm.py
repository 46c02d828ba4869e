"""A real model against transformers."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tiny_models import tokens_of
from twinllm import LLM, SamplingParams

pytestmark = pytest.mark.network

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = "Once upon a time, in a village by the sea, there lived"
PROMPTS = [
    "The capital of France is",
    "The capital of Japan is",
    "def fibonacci(n):\n    ",
    "1, 1, 2, 3,  5,  8,",
    STORY,
    STORY + " an old fisherman who",
    STORY + " two sisters. The elder",
    "A",
    "Übermorgen fährt der Zug",
    "聪明的猫 🙂",
    "SELECT name FROM users WHERE",
    '{"name": "Ada", "born":',
    "Q: What is 12 * 12?\nA:",
    "   spaces\tand tabs",
    "<|im_start|>user\nSay hi<|im_end|>\n<|im_start|>assistant\n",
    "Water boils at",
]
PARAMS = SamplingParams(temperature=0, max_tokens=6)


@pytest.fixture(scope="module")
def expected():
    """Each prompt's ids and its greedy tokens."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    batch = tokenizer(PROMPTS, padding=True, return_tensors="pt")
    rows = model.generate(**batch, do_sample=False, max_new_tokens=PARAMS.max_tokens)
    new, end = rows[:, batch.input_ids.shape[1] :].tolist(), tokenizer.eos_token_id
    outputs = [row[: row.index(end) + 1] if end in row else row for row in new]
    return tokenizer(PROMPTS).input_ids, outputs


@pytest.mark.parametrize("reuse", [False, True])
def test_greedy_tokens_equal_those_of_transformers(reuse, expected, device):
    prompt_ids, tokens = expected
    options = {"block_size": 4, "num_kv_blocks": 256, "enable_prefix_caching": reuse}
    with LLM(MODEL, dtype="float32", device=device, **options) as llm:
        batched = llm.generate(PROMPTS, PARAMS)
        alone = [llm.generate(prompt, PARAMS)[0] for prompt in PROMPTS]
    assert [output.prompt_token_ids for output in batched] == prompt_ids
    assert tokens_of(batched) == tokens_of(alone) == tokens
    assert any(output.num_cached_tokens for output in alone) == reuse
    assert batched[0].outputs[0].text.startswith(" Paris")
