"""The decoder's logits against transformers', and the loading of its files."""

import json
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tiny_models import SPEC, prompt_of
from twinllm.bindings import DataType, kernels
from twinllm.bindings.testing import Architecture
from twinllm.models.definition import define_model
from twinllm.models.random_checkpoint import write_checkpoint, write_config
from twinllm.models.source import ModelSource

MISTRAL = SPEC.use_architecture(Architecture.MISTRAL)
QWEN2 = SPEC.use_architecture(Architecture.QWEN2)
QWEN3 = SPEC.use_architecture(Architecture.QWEN3)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
IDS = prompt_of(150)
TOLERANCES = {torch.float32: 2e-4, torch.float16: 0.03, torch.bfloat16: 0.2}


def our_logits(folder, device="cpu", dtype=torch.float32, dummy=False):
    """In a long chunk, a short one and single tokens, which take different kernels."""
    definition = define_model(ModelSource(folder), dummy=dummy)
    model = definition.load(dtype, torch.device(device), 256, lambda: None)
    shape = definition.shape
    pool = torch.full(
        (16, shape.num_layers, 2, shape.num_kv_heads, 16, shape.head_size), torch.nan
    ).to(device, dtype)
    logits = []
    for start, end in [(0, 143), (143, 148), (148, 149), (149, 150)]:
        batch = SimpleNamespace(
            input_ids=torch.tensor(IDS[start:end], dtype=torch.int32, device=device),
            logit_rows=torch.arange(end - start, dtype=torch.int32, device=device),
            attention=kernels.AttentionPlan(
                pool[:, 0], shape.num_heads, [end - start], [end], [list(range(15, 5, -1))]
            ),
        )
        logits.append(model(batch, pool.unbind(1)).float().cpu())
    return torch.cat(logits)


def assert_matches_transformers(folder, device="cpu", dtype=torch.float32):
    model, loading = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not loading["missing_keys"]
    assert not loading["unexpected_keys"]
    with torch.inference_mode():
        expected = model(torch.tensor([IDS])).logits[0]
    ours = our_logits(folder, device, dtype)
    torch.testing.assert_close(ours, expected, rtol=0, atol=TOLERANCES[dtype])


def edit_weights(folder, edit):
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    edit(tensors)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def shard(folder):
    tensors = load_file(folder / "model.safetensors")
    places = {name: f"part-{index % 3}.safetensors" for index, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file({name: tensors[name] for name in places if places[name] == file}, folder / file)
    index = {"metadata": {}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(
    "spec",
    [
        SPEC.use_heads(4, 4, 64),
        MISTRAL.use_sliding_window(20),
        QWEN2.use_sizes(2, 112, 200).use_heads(7, 1, 64).use_tied_embeddings(),
        QWEN3.use_heads(4, 2, 128).use_data_type(DataType.BF16),
    ],
    ids=lambda spec: spec.architecture.name,
)
def test_each_architecture_matches_transformers(spec, dtype, tmp_path, device):
    assert_matches_transformers(write_checkpoint(spec, tmp_path), device, dtype)


@pytest.mark.parametrize(
    ("spec", "overrides"),
    [
        (SPEC, {"attention_bias": True, "mlp_bias": True}),
        (SPEC, {"sliding_window": 8, "rope_theta": 500, "rms_norm_eps": 0.1}),
        (QWEN3, {"attention_bias": True}),
        (QWEN2, {"sliding_window": 8}),
        (QWEN2.use_sliding_window(8), {"max_window_layers": 1}),
        (QWEN3.use_sliding_window(8), {"layer_types": ["sliding_attention", "full_attention"]}),
        (SPEC, {"rope_scaling": LLAMA3_ROPE, "rope_theta": 500.0}),
        (SPEC, {"rope_parameters": LLAMA3_ROPE | {"rope_theta": 500.0}}),
        (SPEC, {"rope_scaling": {"type": "linear", "factor": 2.0}}),
        (SPEC, {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 99.0}}),
        (SPEC, {"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
        (QWEN2, {"rope_scaling": YARN}),
        (QWEN3, {"rope_parameters": YARN | {"attention_factor": 1.3, "truncate": False}}),
        (SPEC, {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 1.0, "beta_fast": 4}}),
    ],
)
def test_config_options_match_transformers(spec, overrides, tmp_path, device):
    assert_matches_transformers(write_checkpoint(spec, tmp_path, **overrides), device)


@pytest.mark.parametrize("gain", [1e-4, 3e4])
def test_extreme_norm_gains_stay_right_in_float16(gain, tmp_path, device):
    """Small gains would fold into subnormal weights, and large ones into infinite weights."""

    def rescale(tensors):
        norm, mlp = "model.layers.0.post_attention_layernorm", "model.layers.0.mlp"
        if gain < 1:
            tensors[f"{norm}.weight"] *= gain
            tensors[f"{mlp}.gate_proj.weight"] *= 1 / gain
            tensors[f"{mlp}.up_proj.weight"] *= 0.2
            tensors[f"{mlp}.down_proj.weight"] *= 5 / gain
        else:  # The input of the large weight is always 0.
            tensors["model.embed_tokens.weight"][:, 0] = 0
            tensors["model.layers.0.self_attn.o_proj.weight"][0] = 0
            tensors[f"{norm}.weight"][0] = gain
            tensors[f"{mlp}.up_proj.weight"][:, 0] = 10

    edit_weights(write_checkpoint(SPEC, tmp_path), rescale)
    assert_matches_transformers(tmp_path, device, torch.float16)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_dummy_weights_keep_a_deep_model_finite(dtype, tmp_path, device):
    write_config(QWEN2.use_sizes(80, 64, 96), tmp_path)
    assert 0.3 < our_logits(tmp_path, device, dtype, dummy=True).std() < 3


@pytest.mark.parametrize("head", ["same", "other", "only"])
def test_tied_embeddings_with_a_saved_head(head, tmp_path):
    def add_head(tensors):
        table = tensors["model.embed_tokens.weight"]
        tensors["lm_head.weight"] = table.flip(0) if head == "other" else table.clone()
        if head == "only":
            del tensors["model.embed_tokens.weight"]

    edit_weights(write_checkpoint(SPEC.use_tied_embeddings(), tmp_path), add_head)
    assert_matches_transformers(tmp_path)


def test_untied_embeddings_need_a_head(tmp_path):
    edit_weights(write_checkpoint(SPEC, tmp_path), lambda tensors: tensors.pop("lm_head.weight"))
    with pytest.raises(ValueError, match=r"lm_head\.weight is missing"):
        our_logits(tmp_path)


def test_shards_load_like_one_file(tmp_path):
    whole = our_logits(write_checkpoint(SPEC, tmp_path))
    shard(tmp_path)
    assert torch.equal(our_logits(tmp_path), whole)


@pytest.mark.parametrize("kept_bytes", [None, 0, 100, -1])
def test_a_missing_or_truncated_shard_is_named(kept_bytes, tmp_path):
    shard(write_checkpoint(SPEC, tmp_path))
    path = tmp_path / "part-1.safetensors"
    if kept_bytes is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises((FileNotFoundError, ValueError), match=r"part-1\.safetensors"):
        our_logits(tmp_path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model_type": "t5"}, "model_type 't5'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "ForSequenceClassification"),
        ({"rope_scaling": {"rope_type": "spiral"}}, "rope_type 'spiral'"),
        ({"rope_scaling": {"rope_type": "linear"}}, "needs a positive factor"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "awq"}}, "awq"),
        ({"hidden_size": "64"}, "hidden_size"),
        ({"intermediate_size": 128}, r"gate_proj.weight in .*model.safetensors has shape \[96, 64"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(overrides, message, tmp_path):
    write_config(SPEC, write_checkpoint(SPEC, tmp_path), **overrides)
    with pytest.raises(ValueError, match=message):
        our_logits(tmp_path)


def test_absent_or_broken_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        our_logits(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"config\.json"):
        our_logits(tmp_path)
    write_config(SPEC, tmp_path)
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        our_logits(tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(ValueError, match=r"config\.json is not valid JSON"):
        our_logits(tmp_path)
