import pytest

from tiny_models import greedy, tokens_of
from twinllm.bindings import DataType, KVCacheType
from twinllm.bindings.testing import Architecture, ModelSpec
from twinllm.models.random_checkpoint import llm_options, write_checkpoint


def test_setters_chain_and_leave_the_original_alone():
    plain = ModelSpec()
    spec = plain.use_architecture(Architecture.QWEN3).use_heads(8, 4, 32).use_tensor_parallelism(2)
    assert plain == ModelSpec()
    assert spec.name == "qwen3-float32-l2-d64-f96-h8x4x32-v320-p256-w0-untied-paged-tp2-s0"
    assert (spec.model_config.num_heads, spec.model_config.num_kv_heads) == (4, 2)


def test_every_setting_changes_the_name():
    base = ModelSpec().use_architecture(Architecture.MISTRAL)
    specs = [
        base,
        base.use_architecture(Architecture.QWEN2),
        base.use_data_type(DataType.HALF),
        base.use_sizes(3, 64, 96),
        base.use_heads(4, 4, 16),
        base.use_vocab_size(99),
        base.use_max_seq_len(99),
        base.use_sliding_window(9),
        base.use_tied_embeddings(),
        base.use_kv_cache_type(KVCacheType.DISABLED),
        base.use_tensor_parallelism(2),
        base.use_seed(1),
    ]
    assert len({spec.name for spec in specs}) == len(specs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda spec: spec.use_tensor_parallelism(3), "must divide"),
        (lambda spec: spec.use_tensor_parallelism(0), "tensor_parallelism"),
        (lambda spec: spec.use_heads(4, 3, 16), "num_kv_heads"),
        (lambda spec: spec.use_sliding_window(4), "sliding_window"),
        (lambda spec: spec.use_data_type(DataType.INT32), "int32"),
    ],
)
def test_impossible_specs_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        change(ModelSpec())


def test_the_seed_decides_the_weights(tmp_path):
    first, again, other = (
        (write_checkpoint(ModelSpec(seed=seed), tmp_path) / "model.safetensors").read_bytes()
        for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("kind", "max_tokens"), [(KVCacheType.CONTINUOUS, 8), (KVCacheType.DISABLED, 1)]
)
def test_a_spec_chooses_the_cache(kind, max_tokens, make_llm, reference):
    llm = make_llm(**llm_options(ModelSpec().use_kv_cache_type(kind)))
    assert llm.config.model.kv_cache_type == kind
    expected = tokens_of([reference("hello world", greedy(max_tokens))])
    assert tokens_of(llm.generate(["hello world"] * 2, greedy(max_tokens))) == expected * 2
