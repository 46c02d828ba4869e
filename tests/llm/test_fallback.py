"""Models that run through transformers' code: each matches transformers or is refused by name."""

import gc
import json
import sys
import weakref

import pytest
import torch
from against_transformers import PROMPTS, assert_matches_transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from tiny_models import greedy, tokens_of
from twinllm import LLM
from twinllm.models.fallback import definition, threads
from twinllm.models.source import ModelSource

SIZES = {
    "vocab_size": 256,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
MLP = {"intermediate_size": 96}
GROUPED = MLP | {"num_key_value_heads": 2}
MIXED = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 20}
GEMMA = GROUPED | {"head_dim": 32}
LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 16}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.5] * 8, "long_factor": [4.0] * 8}
IDS_ONLY = {"skip_tokenizer_init": True, "dtype": "float32"}


def write_config(folder, kind, **settings):
    config = AutoConfig.for_model(kind, **SIZES | settings)
    config.save_pretrained(folder)
    return config


def write_checkpoint(folder, kind, **settings):
    """With weights large enough for a wrong position or window to show."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(write_config(folder, kind, **settings))
    with torch.no_grad():
        for weight in model.parameters():
            if weight.dim() > 1:
                weight.normal_(0, weight.shape[-1] ** -0.5)
            else:
                weight.add_(torch.randn_like(weight), alpha=0.2)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("gpt2"), "gpt2")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
        ("gpt_bigcode", {"multi_query": True}),
        ("gpt_neox", MLP),
        ("opt", {"ffn_dim": 96, "word_embed_proj_dim": 32}),
        ("phi", MLP | {"qk_layernorm": True}),
        ("phi3", GROUPED | {"sliding_window": 20}),
        ("gemma", GEMMA),
        (
            "gemma2",
            GEMMA | MIXED | {"attn_logit_softcapping": None, "final_logit_softcapping": 2.0},
        ),
        ("gemma3_text", GEMMA | MIXED),
        ("stablelm", GROUPED),
        ("olmo2", GROUPED),
        ("granite", GROUPED | {"attention_multiplier": 0.1, "logits_scaling": 0.5}),
        ("starcoder2", GROUPED | {"sliding_window": 20}),
        ("cohere2", GROUPED | MIXED | {"logit_scale": 1.0}),
        ("diffllama", GROUPED),  # Two calls of attention in a layer.
        ("olmoe", GROUPED | {"num_experts": 4, "num_experts_per_tok": 2}),
        ("deepseek_v3", MLP | LATENT | {"v_head_dim": 12, "num_key_value_heads": 4}),
        ("llama", GROUPED | {"hidden_act": "gelu"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_family_matches_transformers(kind, settings, make_llm, tmp_path):
    write_checkpoint(tmp_path, kind, **settings)
    assert_matches_transformers(make_llm(tmp_path, **IDS_ONLY), tmp_path)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.04), ("bfloat16", 0.3)])
def test_16_bit_steps_match_and_run_in_graphs(dtype, tolerance, make_llm, device, tmp_path):
    """A GPU pads these heads of 32 to a size that its fast kernels take."""
    write_checkpoint(tmp_path, "gemma3_text", **GEMMA | MIXED)
    llm = make_llm(tmp_path, **IDS_ONLY | {"dtype": dtype})
    assert_matches_transformers(llm, tmp_path, tolerance)
    assert {step.used_graph for step in llm.get_latest_iteration_stats()} == {device == "cuda"}


def test_heads_are_padded_for_a_gpus_fast_kernels(tmp_path):
    write_config(tmp_path, "phi", hidden_size=320)
    options = {"dummy": True, "trust_remote_code": False}
    sizes = [
        definition.FallbackDefinition(ModelSource(tmp_path), on_tensor_cores=on, **options).shape
        for on in (False, True)
    ]
    assert [shape.head_size for shape in sizes] == [80, 128]


@pytest.mark.parametrize(
    ("kind", "settings", "limit"),
    [
        ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": 48}, 48),
        ("olmo", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, 64),
    ],
    ids=["longrope", "dynamic"],
)
def test_a_growing_rope_runs_as_far_as_it_stays_fixed(kind, settings, limit, make_llm, tmp_path):
    llm = make_llm(write_checkpoint(tmp_path, kind, **GROUPED | settings), **IDS_ONLY)
    assert llm.max_model_len == limit
    assert_matches_transformers(llm, tmp_path)


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("gemma2", {}, "soft-capping"),
        ("gpt_oss", {"num_local_experts": 4, "num_key_value_heads": 2}, "sinks"),
        ("falcon", {"alibi": True}, "ALiBi"),
        ("bloom", {}, "attention interface"),
        ("mamba", {}, "recurrent state|layers of the types"),
        ("llama4_text", {}, "chunked"),
        ("bert", {"architectures": ["BertForMaskedLM"]}, "only BertLMHeadModel"),
        ("bert", {}, "bidirectional"),
        ("roberta", MLP | {"is_decoder": True}, "position_ids"),
        ("t5", {}, "encoder"),
        ("distilbert", {}, "not a causal language model"),
        ("gpt2", {"architectures": ["GPT2ForSequenceClassification"]}, "only GPT2LMHeadModel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_wrong_is_refused_by_name(kind, settings, cause, make_llm, tmp_path):
    write_config(tmp_path, kind, **settings)
    with pytest.raises(ValueError, match=f"'{kind}'.* is not supported: .*({cause})"):
        make_llm(tmp_path, load_format="dummy", **IDS_ONLY)


def test_several_ranks_are_refused_before_any_starts(gpt2):
    with pytest.raises(ValueError, match=r"tensor_parallel_size is 2.*'gpt2'"):
        LLM(gpt2, device="cpu", tensor_parallel_size=2)


OWN_CODE = """
import pathlib
import torch
from transformers import GPT2Config, GPT2LMHeadModel

pathlib.Path({witness!r}).touch()

class OwnConfig(GPT2Config):
    model_type = {kind!r}

class OwnForCausalLM(GPT2LMHeadModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.transformer.h[0].mlp.register_forward_hook(lambda module, inputs, x: {change})
"""


@pytest.fixture
def with_own_code(tmp_path, monkeypatch):
    """Makes a GPT-2 whose repository has code that changes the output `x` of a layer."""
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "hf"))
    monkeypatch.syspath_prepend(tmp_path)  # Restores the path, to which transformers adds.

    def make(kind, change):
        folder = write_checkpoint(tmp_path / kind, "gpt2")
        code = OWN_CODE.format(witness=str(tmp_path / "ran"), kind=kind, change=change)
        (folder / "own.py").write_text(code)
        classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnForCausalLM"}
        config = json.loads((folder / "config.json").read_text())
        config |= {"model_type": kind, "auto_map": classes, "architectures": ["OwnForCausalLM"]}
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    yield make
    for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
        del sys.modules[name]


def test_a_repositorys_code_runs_only_when_trusted(with_own_code, make_llm, device, tmp_path):
    folder = with_own_code(f"negating_{device}", "-x")
    with pytest.raises(ValueError, match="trust_remote_code"):
        make_llm(folder, **IDS_ONLY)
    assert not (tmp_path / "ran").exists()
    llm = make_llm(folder, trust_remote_code=True, **IDS_ONLY)
    assert_matches_transformers(llm, folder, trust_remote_code=True)


def test_tokens_that_meet_outside_attention_fail_the_check(with_own_code, make_llm, device):
    folder = with_own_code(f"summing_{device}", "x.cumsum(1)")
    with pytest.raises(ValueError, match="state outside attention"):
        make_llm(folder, trust_remote_code=True, **IDS_ONLY)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 MiB"),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_shortage_in_the_check_is_not_blamed_on_the_model(gpt2, monkeypatch, error):
    def fail(*_):
        raise type(error)(*error.args)

    monkeypatch.setattr(definition, "SelfCheck", fail)
    with pytest.raises(MemoryError, match="not enough memory"):
        LLM(gpt2, device="cpu", **IDS_ONLY)


@pytest.mark.gpu
def test_a_model_that_waits_for_the_gpu_runs_eagerly(with_own_code):
    folder = with_own_code("waiting", "x if x.is_meta or x.isfinite().any() else -x")
    with LLM(folder, trust_remote_code=True, num_kv_blocks=64, **IDS_ONLY) as llm:
        assert_matches_transformers(llm, folder, trust_remote_code=True)
        assert not any(step.used_graph for step in llm.get_latest_iteration_stats())


def test_a_config_cannot_pick_a_kernel_from_the_hub(gpt2, make_llm):
    names = ("attn_implementation", "_attn_implementation", "experts_implementation")
    llm = make_llm(gpt2, hf_overrides=dict.fromkeys(names, "nobody/nothing"), **IDS_ONLY)
    assert_matches_transformers(llm, gpt2)


def test_weights_that_transformers_would_make_up_are_named(make_llm, tmp_path):
    path = write_checkpoint(tmp_path, "gpt2") / "model.safetensors"
    with pytest.raises(ValueError, match=r"c_fc\.bias .* has shape \[256\].*implies \[32\]"):
        make_llm(tmp_path, hf_overrides={"n_inner": 32}, **IDS_ONLY)
    save_file({name: t.clone() for name, t in load_file(path).items() if "ln_f" not in name}, path)
    with pytest.raises(ValueError, match=r"ln_f\.bias is missing"):
        make_llm(tmp_path, **IDS_ONLY)


def test_dummy_weights_repeat_and_leave_torchs_seed_alone(gpt2, make_llm):
    state = torch.get_rng_state()
    first, second = (make_llm(gpt2, load_format="dummy", **IDS_ONLY) for _ in range(2))
    params = greedy(2, logprobs=1)
    assert first.generate([5], params)[0].outputs == second.generate([5], params)[0].outputs
    assert torch.equal(state, torch.get_rng_state())


def test_loading_is_quiet_and_closing_frees_the_weights(gpt2, device, monkeypatch, capfd):
    weights, speed_up = [], definition.speed_up

    def recording(network):
        speed_up(network)
        weights.extend(map(weakref.ref, network.parameters()))

    monkeypatch.setattr(definition, "speed_up", recording)
    gc.disable()
    try:
        with LLM(gpt2, device=device, enforce_eager=True, num_kv_blocks=8, **IDS_ONLY) as llm:
            llm.generate(PROMPTS[0])
        assert weights
        assert all(weight() is None for weight in weights)
    finally:
        gc.enable()
    assert capfd.readouterr().err == ""


def test_kernels_keep_the_threads_that_torch_gives_up():
    count, seen = torch.get_num_threads(), []
    with threads.torch_on_one_thread():
        threads.on_all_threads(lambda: seen.append(torch.get_num_threads()))
        seen.append(torch.get_num_threads())
    assert [*seen, torch.get_num_threads()] == [count, 1, count]


@pytest.mark.network
def test_gpt2_gives_the_greedy_tokens_of_transformers(make_llm):
    name, story = "openai-community/gpt2", "Once upon a time, in a village by the sea, there lived"
    prompts = ["The capital of France is", story, story + " two sisters.", "聪 🙂"]
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left", pad_token="<|endoftext|>")
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    rows = AutoModelForCausalLM.from_pretrained(name).generate(**batch, max_new_tokens=5)
    expected = rows[:, batch.input_ids.shape[1] :].tolist()
    llm = make_llm(name, max_num_batched_tokens=8)
    batched = llm.generate(prompts, greedy(5))
    alone = [llm.generate(prompt, greedy(5))[0] for prompt in prompts]
    assert tokens_of(batched) == tokens_of(alone) == expected
    assert all(output.num_cached_tokens for output in alone)
