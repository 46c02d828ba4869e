"""An executor's description of a step, and its replay on another rank."""

import random
from contextlib import suppress

import numpy as np
import pytest

from twinllm.bindings import ModelConfig, WorldConfig
from twinllm.bindings.executor import Executor, ExecutorConfig, Request


def executor_of(rank, blocks=8):
    model = ModelConfig(
        vocab_size=64, num_layers=1, num_heads=2, num_kv_heads=1, hidden_size=4, head_size=2
    )
    model.max_seq_len = 32
    config = ExecutorConfig(4, 16, world_config=WorldConfig(2, rank))
    return Executor(model, config, np.zeros((blocks, 1, 2, 1, 4, 2), np.float32))


@pytest.fixture
def description():
    first = executor_of(0)
    first.enqueue_requests([Request([1, 2, 3, 4, 5, 6], 2), Request([7, 8, 9], 2)])
    return np.from_dlpack(first.next_step().description).tolist()


def test_a_replayed_step_has_the_positions_and_no_tokens(description):
    other = executor_of(1)
    step = other.replay_step(description)
    assert np.from_dlpack(step.positions).tolist() == [0, 1, 2, 3, 4, 5, 0, 1, 2]
    assert not np.from_dlpack(step.input_ids).any()
    with pytest.raises(RuntimeError, match="requests go to rank 0"):
        other.enqueue_request(Request([1], 1))
    with pytest.raises(ValueError, match="does not suit this rank's 1 blocks"):
        executor_of(1, blocks=1).replay_step(description)


def test_a_damaged_description_is_refused_or_harmless(description):
    generator, other = random.Random(0), executor_of(1)
    for _ in range(3000):
        words = description[: generator.choice([len(description), generator.randint(1, 20)])]
        for _ in range(generator.randint(1, 3)):
            words[generator.randrange(len(words))] = generator.choice(
                [-(2**31), -1, 0, 1, 2, 3, 8, 16, 33, 2**31 - 1]
            )
        with suppress(ValueError):
            other.finish_step(other.replay_step(words))
    assert other.replay_step(description).bucket.num_tokens == 9
