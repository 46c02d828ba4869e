"""Shards of the decoder, with threads for ranks."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from tiny_models import SPEC, prompt_of
from twinllm.bindings import WorldConfig, kernels
from twinllm.bindings.testing import Architecture
from twinllm.models.definition import define_model
from twinllm.models.random_checkpoint import write_checkpoint
from twinllm.models.source import ModelSource
from twinllm.models.world import World

UNEVEN = SPEC.use_heads(9, 3, 8).use_sizes(2, 48, 100)


class ThreadWorld(World):
    def __init__(self, rank, parts, barrier):
        super().__init__(WorldConfig(len(parts), rank))
        self.parts, self.barrier = parts, barrier

    def all_reduce(self, tensor):
        self.parts[self.rank] = tensor.clone()
        self.barrier.wait()
        tensor.copy_(sum(self.parts))
        self.barrier.wait()


def load(definition, world):
    return definition.load(torch.float32, torch.device("cpu"), 32, lambda: None, world)


def logits_of(definition, size):
    parts, barrier = [None] * size, threading.Barrier(size, timeout=30)
    ids = torch.tensor(prompt_of(7), dtype=torch.int32)

    # In turn, since a checkpoint has one reader: real ranks are processes.
    models = [load(definition, ThreadWorld(rank, parts, barrier)) for rank in range(size)]

    def run(rank):
        world, shape = models[rank].world, definition.shape
        heads = world.heads(shape.num_heads, shape.num_kv_heads)
        caches = torch.zeros(shape.num_layers, 1, 2, len(heads.kv), 8, shape.head_size)
        batch = SimpleNamespace(
            input_ids=ids if rank == 0 else torch.zeros_like(ids),
            logit_rows=torch.arange(7, dtype=torch.int32),
            attention=kernels.AttentionPlan(caches[0], len(heads.query), [7], [7], [[0]]),
        )
        return models[rank](batch, caches)

    with ThreadPoolExecutor(size) as threads:
        first, *_ = threads.map(run, range(size))
    return first


@pytest.mark.parametrize(("num_heads", "num_kv_heads"), [(9, 3), (8, 8), (14, 2), (6, 1), (32, 8)])
def test_every_head_has_one_rank_which_has_its_kv_head(num_heads, num_kv_heads):
    for size in range(1, num_heads + 1):
        shards = [World(WorldConfig(size, r)).heads(num_heads, num_kv_heads) for r in range(size)]
        assert [head for shard in shards for head in shard.query] == list(range(num_heads))
        for shard in shards:
            group = len(shard.query) // len(shard.kv)
            read = [kv for kv in shard.kv for _ in range(group)]
            assert group
            assert read == [head * num_kv_heads // num_heads for head in shard.query]


@pytest.mark.parametrize("count", [5, 47, 100, 1536, 14336, 18949])
def test_every_column_has_one_rank(count):
    for size in range(1, 6):
        shards = [World(WorldConfig(size, rank)).columns(count) for rank in range(size)]
        assert all(shards)
        assert [column for shard in shards for column in shard] == list(range(count))


@pytest.mark.parametrize(
    ("architecture", "overrides", "dummy"),
    [
        (Architecture.LLAMA, {"attention_bias": True, "mlp_bias": True}, False),
        (Architecture.QWEN2, {"tie_word_embeddings": True}, False),
        (Architecture.QWEN3, {}, False),
        (Architecture.LLAMA, {}, True),
    ],
)
def test_shards_give_the_whole_model_s_logits(architecture, overrides, dummy, tmp_path):
    write_checkpoint(UNEVEN.use_architecture(architecture), tmp_path, **overrides)
    definition = define_model(ModelSource(tmp_path), dummy=dummy)
    whole = logits_of(definition, 1)
    for size in (2, 3, 4, 9):
        torch.testing.assert_close(logits_of(definition, size), whole, atol=1e-4, rtol=1e-4)


def test_a_rank_holds_only_its_shard(tmp_path):
    definition = define_model(ModelSource(write_checkpoint(UNEVEN, tmp_path)))

    def bytes_of(size, rank):
        model = load(definition, World(WorldConfig(size, rank)))
        linears = [x for y in model.layers for x in (y.qkv, y.output, y.mlp.gate_up, y.mlp.down)]
        weights = [model.embedding, model.head.weight, *(linear.weight for linear in linears)]
        return sum(weight.untyped_storage().nbytes() for weight in weights)

    assert bytes_of(2, 0) + bytes_of(2, 1) == bytes_of(1, 0)
