"""Seeded random calls, sensible or not, on the stateful objects. Each gives a line of text."""

import collections.abc
import datetime
import enum
import random
import typing

import numpy as np
from examples import (
    SIMPLE,
    candidates,
    make_cache,
    make_executor,
    make_user_buffers,
    model_and_pool,
)
from surface import HANDLES, ROUTINES, VALUES, Integers, alternatives, fields

from twinllm.bindings import Tensor, WorldConfig, batch_manager, executor, kernels, moe, userbuffers
from twinllm.bindings.batch_manager import LlmRequest

MODULES = [module.__name__ for module in (batch_manager, executor, moe, userbuffers)]
STATEFUL = [cls for cls in HANDLES if cls.__module__ in MODULES]
METHODS = [r for r in ROUTINES if r.owner in STATEFUL and "._" not in r.label]
# Calls that move things forward are made more often, and those that end everything less.
WEIGHTS = {
    "add_request": 6,
    "add_new_token": 2,
    "add_sequence": 4,
    "add_token": 4,
    "store_context_blocks": 4,
    "schedule": 12,
    "commit": 20,
    "enqueue_request": 4,
    "await_responses": 4,
    "next_step": 8,
    "finish_step": 8,
    "shutdown": 0.05,
    "fail": 0.05,
    "close": 0.05,
}
WRONG = [None, -1, 2**31, 0.5, "text", [], np.True_]
NUM_EXPERTS = 3
SEEDS = range(105)
NUM_CALLS = 600


def cache_alone(_):
    cache = make_cache()
    buffers = batch_manager.RuntimeBuffers(*model_and_pool(), cache, 8)
    return [cache, cache.get_kv_cache_event_manager(), buffers, LlmRequest(0, [1], 1)]


def schedulers(rng):
    cache, *rest = cache_alone(rng)
    policy = rng.choice(list(executor.CapacitySchedulerPolicy))
    capacity = batch_manager.CapacityScheduler(cache, policy)
    return [cache, *rest, capacity, batch_manager.MicroBatchScheduler(capacity, 8)]


def hand_over(_):
    """One executor takes its own tickets. With no reuse, it has to pull every block."""
    model, pool = model_and_pool(num_blocks=64)
    config = executor.ExecutorConfig(8, 32, kv_cache_config=executor.KvCacheConfig(False))
    transceiver = batch_manager.CacheTransceiver("model", "here", hold_time=3600)
    return [executor.Executor(model, config, pool, transceiver), transceiver]


def two_ranks(_):
    model, pool = model_and_pool()
    configs = [executor.ExecutorConfig(4, 8, world_config=WorldConfig(2, rank)) for rank in (0, 1)]
    return [executor.Executor(model, config, pool) for config in configs]


# Each gives the objects that a session starts with.
SCENES = [
    cache_alone,
    schedulers,
    lambda _: [make_executor()],
    hand_over,
    two_ranks,
    lambda _: [moe.MoeLoadBalancer(moe.MoeLoadBalanceMetaInfo(NUM_EXPERTS, 2, 2))],
    lambda _: [make_user_buffers(), userbuffers.SharedPool(64)],
]


class Session:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.handles = SCENES[seed % len(SCENES)](self.random)
        self.context = None
        # Arguments that chance would not find, by name: from earlier results, where there are any.
        self.known = {}

    def handle(self, cls):
        """One of the latest objects of the class, or None if there is none yet."""
        if cls is LlmRequest and self.random.random() < 0.1:
            self.handles.append(cls(len(self.handles), self.tokens(12), self.random.randint(1, 9)))
        known = [handle for handle in self.handles if type(handle) is cls]
        return self.random.choice(known[-3:]) if known else None

    def tokens(self, most):
        # Two distinct tokens make shared prefixes common.
        return self.random.choices([1, 2], [9, 1], k=self.random.randint(1, most))

    def request(self):
        sampling = executor.SamplingConfig(seed=self.random.randrange(4))
        request = executor.Request(self.tokens(12), self.random.randint(1, 4), False, sampling)
        if self.context and self.random.random() < 0.5:
            return executor.Request(
                self.context.prompt_token_ids(),
                3,
                sampling_config=sampling,
                request_type=executor.RequestType.GENERATION_ONLY,
                context_phase_params=self.context,
            )
        if self.random.random() < 0.3:
            request.request_type = executor.RequestType.CONTEXT_ONLY
        return request

    def argument(self, annotation, name=None):
        if name in self.known and self.random.random() < 0.8:
            return self.known[name]
        if name == "counts":
            return self.random.choices(range(100), k=NUM_EXPERTS)
        annotation = self.random.choice(alternatives(annotation))
        if annotation is Integers:
            return self.tokens(4)[1:]
        if annotation is executor.Request:
            return self.request()
        if annotation in STATEFUL:
            return self.handle(annotation)
        if typing.get_origin(annotation) is collections.abc.Sequence:
            return [self.argument(typing.get_args(annotation)[0])]
        return self.random.choice(candidates(annotation))

    def learn(self, value):
        """Does with a new result what its real caller would."""
        if isinstance(value, executor.Step):
            if len(description := np.from_dlpack(value.description)):
                self.known["description"] = description
            logits = np.zeros((value.bucket.num_logit_rows, 64), np.float32)
            kernels.sample(logits, value.sampling)
        elif isinstance(value, executor.ContextPhaseParams):
            self.context, self.known["ticket"] = value, value.ticket
        elif isinstance(value, batch_manager.CachePull):
            self.known["request_id"] = value.request_id
        elif isinstance(value, userbuffers.UBBuffer) and value.size % 4 == 0:
            self.known["tensor"] = np.from_dlpack(value.tensor()).view(np.float32)
            self.known["handles"] = [self.handles[0].handle]

    def show(self, value):
        """Text that leaves out addresses, secrets and measured times."""
        if isinstance(value, list | tuple):
            return [self.show(item) for item in value]
        if type(value) in VALUES:
            self.learn(value)
            return {f.name: self.show(getattr(value, f.name)) for f in fields(type(value))}
        if type(value) in STATEFUL:
            if value not in self.handles:
                self.handles.append(value)
                self.learn(value)
            return f"{type(value).__name__} {self.handles.index(value)}"
        if isinstance(value, Tensor):
            return repr(value)
        if isinstance(value, float | bytes | datetime.timedelta) or type(value) in HANDLES:
            return type(value).__name__
        assert isinstance(value, enum.Enum) or type(value) in SIMPLE, value
        return value

    def call(self):
        present = set(map(type, self.handles))
        methods = [method for method in METHODS if method.owner in present]
        weights = [WEIGHTS.get(method.label.partition(".")[2], 1) for method in methods]
        (method,) = self.random.choices(methods, weights)
        arguments = {p.name: self.argument(p.type, p.name) for p in method.parameters}
        if arguments and self.random.random() < 0.05:
            arguments[self.random.choice(list(arguments))] = self.random.choice(WRONG)
        if "timeout" in arguments:
            arguments["timeout"] = 0
        try:
            result = method.function(self.handle(method.owner), **arguments)
        except (TypeError, ValueError, IndexError, RuntimeError, MemoryError) as error:
            return f"{method} raises {error!r}"
        return f"{method} -> {self.show(result)}"


def transcript(seed):
    session = Session(seed)
    return [session.call() for _ in range(NUM_CALLS)]
