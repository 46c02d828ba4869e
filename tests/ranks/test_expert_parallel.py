"""Mixtures of experts on several ranks."""

import logging
from dataclasses import replace

import pytest
import torch
from rank_testing import SMALL
from safetensors.torch import load_file, save_file
from test_shards import load, logits_of

from tiny_models import SPEC, greedy, prompt_of, tokens_of
from twinllm import LLM
from twinllm.bindings import WorldConfig
from twinllm.bindings.testing import Architecture
from twinllm.models.definition import define_model
from twinllm.models.expert_parallel import ExpertParallel
from twinllm.models.random_checkpoint import write_checkpoint, write_config
from twinllm.models.source import ModelSource
from twinllm.models.world import World

QWEN3_MOE = SPEC.use_architecture(Architecture.QWEN3).use_sizes(2, 64, 32).use_experts(8, 2)
OPTIONS = SMALL | {"skip_tokenizer_init": True}
BALANCED = {"tensor_parallel_size": 2, "enable_expert_parallel": True, "enable_eplb": True}


def edit_weights(folder, edit):
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


def stack_experts(tensors):
    for layer in range(2):
        block = f"model.layers.{layer}.mlp.experts"
        gate, up, down = (
            torch.stack([tensors.pop(f"{block}.{e}.{name}_proj.weight") for e in range(8)])
            for name in ("gate", "up", "down")
        )
        tensors |= {f"{block}.gate_up_proj": torch.cat([gate, up], 1), f"{block}.down_proj": down}


@pytest.mark.parametrize("weights", ["one by one", "stacked", "dummy"])
@pytest.mark.parametrize("parallel", [None, ExpertParallel(), ExpertParallel(5)], ids=str)
def test_shards_give_the_whole_model_s_logits(parallel, weights, tmp_path):
    write_checkpoint(QWEN3_MOE, tmp_path)
    if weights == "stacked":
        edit_weights(tmp_path, stack_experts)
    definition = define_model(ModelSource(tmp_path), dummy=weights == "dummy")
    whole, split = logits_of(definition, 1), replace(definition, expert_parallel=parallel)
    for size in (2, 3):
        torch.testing.assert_close(logits_of(split, size), whole, atol=1e-4, rtol=1e-4)


def test_a_rank_holds_only_its_experts(tmp_path):
    definition = define_model(ModelSource(write_checkpoint(QWEN3_MOE, tmp_path)))
    model = load(replace(definition, expert_parallel=ExpertParallel(2)), World(WorldConfig(2, 1)))
    assert model.layers[0].mlp.down.shape == (5, 64, 32)


def test_rebalancing_relieves_the_busiest_rank_and_keeps_the_tokens(tmp_path, caplog, device):
    def favour_two_experts_of_one_rank(tensors):
        tensors["model.embed_tokens.weight"][:, 0] = 4
        for layer, hot in enumerate([[2, 4], [5, 7]]):
            tensors[f"model.layers.{layer}.mlp.gate.weight"][hot, 0] = 1
            tensors[f"model.layers.{layer}.self_attn.o_proj.weight"][0] = 0

    edit_weights(write_checkpoint(QWEN3_MOE, tmp_path), favour_two_experts_of_one_rank)
    options = OPTIONS | {"device": "cuda:0" if device == "cuda" else device}
    prompts = [prompt_of(length, seed=length) for length in (3, 9, 14, 5)]
    with LLM(tmp_path, **options) as llm:
        expected = tokens_of(llm.generate(prompts, greedy(40)))
    with (
        caplog.at_level(logging.INFO, "twinllm"),
        LLM(tmp_path, num_redundant_experts=2, eplb_step_interval=8, **BALANCED | options) as llm,
    ):
        assert tokens_of(llm.generate(prompts, greedy(40))) == expected

    reports = [record.args[1:] for record in caplog.records if "busiest rank" in record.msg]
    (first, moves), *later = reports
    assert first > 1.8
    assert moves >= 2
    assert max(imbalance for imbalance, _ in later) < 1.25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enable_eplb": True}, "enable_eplb needs enable_expert_parallel"),
        (BALANCED | {"tensor_parallel_size": 1}, "tensor_parallel_size above 1"),
        ({"num_redundant_experts": 2}, "num_redundant_experts needs enable_eplb"),
        ({"eplb_step_interval": 9}, "eplb_step_interval needs enable_eplb"),
        (BALANCED | {"eplb_step_interval": 0}, "eplb_step_interval must be"),
        (BALANCED | {"eplb_step_interval": 1.5}, "eplb_step_interval must be"),
        (BALANCED | {"num_redundant_experts": -1}, "num_redundant_experts must be"),
        (BALANCED | {"num_redundant_experts": 9}, "8 already put all 8 experts"),
        (BALANCED | {"hf_overrides": {"mlp_only_layers": [0, 1]}}, "needs a Mixtral or Qwen3-MoE"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message, tmp_path):
    write_config(QWEN3_MOE, tmp_path)
    with pytest.raises((TypeError, ValueError), match=message):
        LLM(tmp_path, load_format="dummy", device="cpu", **OPTIONS | options)
