"""Configs and weight files as `LLM` meets them, with our decoder and with transformers' code."""

import pytest
import torch
from against_transformers import assert_matches_transformers
from safetensors.torch import load_file
from test_decoder import LLAMA3_ROPE, MISTRAL, QWEN2, QWEN3, YARN, edit_weights, shard

from tiny_models import SPEC, greedy
from twinllm.models.random_checkpoint import write_checkpoint, write_config

LINEAR = {"rope_type": "linear", "factor": 3.0}


@pytest.fixture(params=["native", "transformers"])
def load(request, make_llm):
    def load(folder, **options):
        return make_llm(folder, skip_tokenizer_init=True, model_impl=request.param, **options)

    return load


@pytest.mark.parametrize(
    ("spec", "overrides"),
    [
        (MISTRAL.use_sliding_window(7), {}),
        (MISTRAL.use_sliding_window(7), {"layer_types": ["full_attention", "sliding_attention"]}),
        (QWEN2.use_sliding_window(20), {"max_window_layers": 1}),
        (QWEN3.use_sliding_window(4), {"layer_types": ["sliding_attention", "full_attention"]}),
    ],
)
def test_sliding_windows_match_in_chunks_and_from_the_cache(spec, overrides, load, tmp_path):
    assert_matches_transformers(load(write_checkpoint(spec, tmp_path, **overrides)), tmp_path)


@pytest.mark.parametrize("key", ["rope_scaling", "rope_parameters"])
@pytest.mark.parametrize("rope", [LLAMA3_ROPE, LINEAR, YARN], ids=lambda rope: rope["rope_type"])
def test_rope_variants_match(key, rope, make_llm, tmp_path):
    write_checkpoint(SPEC, tmp_path, **{key: rope})
    assert_matches_transformers(make_llm(tmp_path, skip_tokenizer_init=True), tmp_path)


def test_an_unknown_rope_is_refused(load, tmp_path):
    write_config(SPEC, tmp_path, rope_parameters={"rope_type": "spiral"})
    with pytest.raises(ValueError, match="spiral"):
        load(tmp_path, load_format="dummy")


@pytest.mark.parametrize(
    ("overrides", "result"),
    [
        ({"rope_scaling": LINEAR}, LINEAR | {"rope_theta": 50.0}),
        ('{"rope_theta": 7.0}', {"rope_type": "default", "rope_theta": 7.0}),
    ],
)
def test_overrides_of_rope_keep_the_rest_of_it(overrides, result, load, tmp_path):
    write_checkpoint(SPEC, tmp_path, rope_parameters={"rope_type": "default", "rope_theta": 50.0})
    llm = load(tmp_path, hf_overrides=overrides)
    write_config(SPEC, tmp_path, rope_parameters=result)
    assert_matches_transformers(llm, tmp_path)


@pytest.mark.parametrize("saved_head", [False, True])
@pytest.mark.parametrize("tied", [False, True])
def test_only_untied_embeddings_need_a_head(tied, saved_head, load, tmp_path):
    write_checkpoint(SPEC if saved_head else SPEC.use_tied_embeddings(), tmp_path)
    write_config(SPEC, tmp_path, tie_word_embeddings=tied)
    if tied or saved_head:
        assert_matches_transformers(load(tmp_path), tmp_path)
    else:
        with pytest.raises(ValueError, match=r"lm_head\.weight is missing"):
            load(tmp_path)


def test_shards_load_and_a_bad_one_is_named(load, tmp_path):
    shard(write_checkpoint(SPEC, tmp_path))
    llm, path = load(tmp_path), tmp_path / "part-1.safetensors"
    assert_matches_transformers(llm, tmp_path)
    before = llm.generate([4], greedy(logprobs=0))[0].outputs
    path.write_bytes(path.read_bytes()[:100])
    assert llm.generate([4], greedy(logprobs=0))[0].outputs == before
    with pytest.raises(ValueError, match=r"part-1\.safetensors is cut short"):
        load(tmp_path)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=r"part-1\.safetensors"):
        load(tmp_path)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickled_weights_load_but_run_no_code(load, tmp_path):
    original, path = tmp_path / "model.safetensors", tmp_path / "pytorch_model.bin"
    write_checkpoint(SPEC, tmp_path)
    torch.save(load_file(original), path)
    original.unlink()
    assert_matches_transformers(load(tmp_path), tmp_path)
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        load(tmp_path, load_format="safetensors")
    whole = path.read_bytes()
    torch.save({"weight": Touch(tmp_path / "ran")}, path)
    for content in (path.read_bytes(), whole[:-100], whole[:10], b"", b"version https"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"pytorch_model\.bin is cut short"):
            load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_quantized_weights_are_refused_even_if_the_config_is_silent(load, tmp_path):
    def quantize(tensors):
        name = "model.layers.0.mlp.up_proj.weight"
        tensors[name] = tensors[name].mul(100).to(torch.int8)

    edit_weights(write_checkpoint(SPEC, tmp_path), quantize)
    with pytest.raises(ValueError, match=r"up_proj.*quantization is not supported"):
        load(tmp_path)


def test_an_absurd_number_of_layers_is_refused_before_any_is_built(load, tmp_path):
    write_config(SPEC, tmp_path, num_hidden_layers=10**6)
    with pytest.raises(ValueError, match="num_hidden_layers"):
        load(tmp_path, load_format="dummy")
