"""Good arguments for any parameter, worked out from its type."""

import collections.abc
import copy
import datetime
import enum
import typing
from types import NoneType

import numpy as np
from surface import VALUES, Integers, alternatives, constructor, fields

from twinllm.bindings import (
    ModelConfig,
    Tensor,
    WorldConfig,
    _probes,
    batch_manager,
    executor,
    kernels,
    runtime,
    userbuffers,
)
from twinllm.protocols import SupportsDLPack

SIMPLE = {
    NoneType: [None],
    object: [None],
    typing.Any: [None],
    bool: [True, False],
    int: [1, 2, 4, 64, 0],
    float: [0.5, 1.0, 0.0],
    str: ["text"],
    bytes: [b"\0\xff"],
    datetime.timedelta: [datetime.timedelta(milliseconds=2)],
    Integers: [[1, 2, 3], [4]],
    SupportsDLPack: [np.zeros(2, np.float32)],
}


def model_and_pool(num_blocks=8, block_size=4):
    model = ModelConfig(
        vocab_size=64, num_layers=1, num_heads=2, num_kv_heads=1, hidden_size=4, head_size=2
    )
    model.max_seq_len = 32
    return model, np.zeros((num_blocks, 1, 2, 1, block_size, 2), np.float32)


def make_cache():
    config = executor.KvCacheConfig(event_buffer_max_size=64)
    return batch_manager.KVCacheManager(8, 4, 4, 32, kv_cache_config=config)


def make_batch():
    capacity = instance(batch_manager.CapacityScheduler)
    capacity.add_request(instance(batch_manager.LlmRequest))
    capacity.schedule()
    return batch_manager.MicroBatchScheduler(capacity, 8).schedule()


def make_executor():
    model, pool = model_and_pool()
    return executor.Executor(model, executor.ExecutorConfig(4, 8), pool)


def make_step():
    engine = make_executor()
    engine.enqueue_request(instance(executor.Request))
    return engine.next_step()


def make_user_buffers():
    return userbuffers.UserBuffersManager(WorldConfig(), 1024)


# The classes that cannot be made from the first candidates for their required parameters.
FACTORIES = {
    Tensor: lambda: _probes.echo_tensor(np.zeros(2, np.float32)),
    batch_manager.KVCacheManager: make_cache,
    batch_manager.RuntimeBuffers: lambda: batch_manager.RuntimeBuffers(
        *model_and_pool(), make_cache(), 8
    ),
    batch_manager.ScheduledBatch: make_batch,
    batch_manager.ScheduledSequence: lambda: make_batch().sequences[0],
    executor.Executor: make_executor,
    executor.KVCacheEventManager: lambda: make_cache().get_kv_cache_event_manager(),
    executor.Step: make_step,
    kernels.AttentionPlan: lambda: kernels.AttentionPlan(
        model_and_pool()[1][:, 0], 2, [1], [1], [[0]]
    ),
    kernels.SamplingPlan: lambda: kernels.SamplingPlan(np.zeros((1, 8), np.float32), [None]),
    runtime.MemoryCounters: runtime.MemoryCounters.instance,
    userbuffers.UBBuffer: lambda: make_user_buffers().allocate_userbuffers(16),
    userbuffers.UserBuffersManager: make_user_buffers,
}


def candidates(annotation):
    """Values of this type, some of which are likely to pass any range check."""
    if len(options := alternatives(annotation)) > 1:
        return [value for option in options for value in candidates(option)]
    if annotation in SIMPLE:
        return copy.deepcopy(SIMPLE[annotation])
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is collections.abc.Sequence:
        return [[item] for item in candidates(parts[0])]
    if origin is dict:
        return [{candidates(parts[0])[0]: value} for value in candidates(parts[1])]
    if origin is tuple:
        return [tuple(candidates(part)[0] for part in parts if part is not ...)]
    if issubclass(annotation, enum.Enum):
        return list(annotation)
    return [varied(annotation) if annotation in VALUES else instance(annotation)]


def required_arguments(routine):
    return {p.name: candidates(p.type)[0] for p in routine.parameters if p.required}


def instance(cls):
    if cls in FACTORIES:
        return FACTORIES[cls]()
    assert constructor(cls), f"add {cls.__name__} to FACTORIES in {__file__}"
    return cls(**required_arguments(constructor(cls)))


def change(value, field):
    """Gives the field another valid value, and tells whether there was one."""
    before = getattr(copy.copy(value), field.name)
    for candidate in candidates(field.type):
        if candidate != before:
            try:
                setattr(value, field.name, candidate)
            except ValueError:
                continue
            return True
    return False


def varied(cls):
    """A value with as few fields as possible at their defaults."""
    value = instance(cls)
    unchanged = [field for field in fields(cls) if not change(value, field)]
    for field in unchanged:  # Its range may have depended on a later field.
        change(value, field)
    return value
