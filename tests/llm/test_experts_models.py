"""Mixtral and Qwen3-MoE against transformers."""

import pytest
import torch
from safetensors.torch import load_file
from test_decoder import (
    IDS,
    MISTRAL,
    QWEN3,
    TOLERANCES,
    assert_matches_transformers,
    edit_weights,
    our_logits,
)
from transformers import AutoModelForCausalLM

from tiny_models import greedy, prompt_of, tokens_of
from twinllm.bench.limit import Rates, least_seconds
from twinllm.bench.shapes import shape_config
from twinllm.bench.workloads import uniform_workload
from twinllm.models.config import DecoderConfig
from twinllm.models.random_checkpoint import write_checkpoint, write_config

MIXTRAL = MISTRAL.use_experts(4, 2)
QWEN3_MOE = QWEN3.use_experts(12, 3)
both_families = pytest.mark.parametrize("spec", [MIXTRAL, QWEN3_MOE], ids=["mixtral", "qwen3_moe"])


def transformers_model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.mark.parametrize(
    ("spec", "overrides"),
    [
        (MIXTRAL, {}),
        (MIXTRAL.use_sliding_window(8), {}),
        (QWEN3_MOE, {}),
        (QWEN3_MOE.use_sliding_window(8), {"max_window_layers": 1, "attention_bias": True}),
        (QWEN3_MOE, {"norm_topk_prob": False, "moe_intermediate_size": 20}),
        (QWEN3_MOE.use_sizes(4, 64, 32), {"decoder_sparse_step": 2, "mlp_only_layers": [3]}),
    ],
)
def test_config_options_match_transformers(spec, overrides, tmp_path, device):
    assert_matches_transformers(write_checkpoint(spec, tmp_path, **overrides), device)


@both_families
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_types_match_transformers(spec, dtype, tmp_path, device):
    """Rounding tips a near tie between two experts for a few tokens, as it does in transformers."""
    folder = write_checkpoint(spec, tmp_path)
    with torch.inference_mode():
        expected = transformers_model(folder)(torch.tensor([IDS])).logits[0]
    errors = (our_logits(folder, device, dtype) - expected).abs().amax(1)
    assert errors.quantile(0.85) < TOLERANCES[dtype]
    assert errors[-7:].median() < TOLERANCES[dtype]


@both_families
@pytest.mark.parametrize("original", [True, False])
def test_both_formats_that_transformers_saves(spec, original, tmp_path):
    folder, saved = write_checkpoint(spec, tmp_path), tmp_path / "saved"
    transformers_model(folder).save_pretrained(saved, save_original_format=original)
    names = load_file(saved / "model.safetensors")
    assert original != any(name.endswith("experts.gate_up_proj") for name in names)
    assert torch.equal(our_logits(saved), our_logits(folder))


@both_families
def test_llm_gives_the_greedy_tokens_of_transformers(spec, tmp_path, make_llm, device):
    folder = write_checkpoint(spec, tmp_path)
    prompts = [prompt_of(length, seed=length) for length in (3, 45, 10)]
    model = transformers_model(folder)
    llm = make_llm(folder, skip_tokenizer_init=True)
    outputs = llm.generate(prompts, [greedy(length) for length in (4, 12, 7)])
    for prompt, tokens in zip(prompts, tokens_of(outputs), strict=True):
        logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        assert logits.argmax(1).tolist() == tokens
    assert {step.used_graph for step in llm.get_latest_iteration_stats()} == {device == "cuda"}


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_dummy_weights_keep_a_deep_model_finite(dtype, tmp_path, device):
    write_config(QWEN3_MOE.use_sizes(24, 64, 16), tmp_path)
    assert 0.3 < our_logits(tmp_path, device, dtype, dummy=True).std() < 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"num_experts_per_tok": 13}, "num_experts_per_tok 13 of num_experts 12"),
        ({"num_experts": 257}, "at most 256"),
        ({"num_experts": 11}, r"gate\.weight .* has shape \[12, 64\]"),
        ({"decoder_sparse_step": 0}, "decoder_sparse_step"),
        ({"mlp_only_layers": "0"}, "mlp_only_layers"),
        ({"moe_intermediate_size": 8}, r"experts\.0\.gate_proj\.weight .* has shape \[96, 64\]"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(overrides, message, tmp_path):
    write_config(QWEN3_MOE, write_checkpoint(QWEN3_MOE, tmp_path), **overrides)
    with pytest.raises(ValueError, match=message):
        our_logits(tmp_path)


def test_a_missing_expert_is_named(tmp_path):
    name = "model.layers.1.block_sparse_moe.experts.3.w2.weight"
    edit_weights(write_checkpoint(MIXTRAL, tmp_path), lambda tensors: tensors.pop(name))
    with pytest.raises(ValueError, match=r"experts\.3\.w2\.weight is missing"):
        our_logits(tmp_path)


def test_the_limit_counts_active_experts():
    config = DecoderConfig.from_dict(shape_config("qwen3-30b-a3b"))
    free_products = Rates(bytes_per_second=1, flops=1e30)

    def weights_read(batch):
        return least_seconds(config, 1, uniform_workload(batch, 1, 2, 0), free_products)

    embedding = config.vocab_size * config.hidden_size
    assert weights_read(1) + embedding == pytest.approx(3.35e9, rel=0.01)
    assert weights_read(256) + embedding == pytest.approx(30.5e9, rel=0.01)
