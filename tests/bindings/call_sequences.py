"""Seeded random calls, sensible or not, on the stateful objects. Each gives a line of text."""

import collections.abc
import datetime
import enum
import random
import typing

import numpy as np
from examples import SIMPLE, candidates, make_cache, make_executor, model_and_pool
from surface import HANDLES, ROUTINES, VALUES, Integers, alternatives, fields

from twinllm.bindings import Tensor, batch_manager, executor

MODULES = (batch_manager.__name__, executor.__name__)
STATEFUL = [cls for cls in HANDLES if cls.__module__ in MODULES]
METHODS = [r for r in ROUTINES if r.owner in STATEFUL and "._" not in r.label]
# Calls that move things forward are made more often, and those that end everything less.
WEIGHTS = {
    "add_request": 6,
    "add_new_token": 4,
    "add_sequence": 2,
    "add_token": 4,
    "store_context_blocks": 4,
    "schedule": 12,
    "commit": 20,
    "enqueue_request": 4,
    "next_step": 8,
    "finish_step": 8,
    "shutdown": 0.05,
    "fail": 0.05,
}
WRONG = [None, -1, 2**31, 0.5, "text", [], np.True_]


class Session:
    def __init__(self, seed):
        self.random = random.Random(seed)
        cache = make_cache()
        policy = self.random.choice(list(executor.CapacitySchedulerPolicy))
        capacity = batch_manager.CapacityScheduler(cache, policy)
        self.handles = [
            cache,
            cache.get_kv_cache_event_manager(),
            capacity,
            batch_manager.MicroBatchScheduler(capacity, 8),
            batch_manager.RuntimeBuffers(*model_and_pool(), cache, 8),
            make_executor(),
        ]

    def handle(self, cls):
        """One of the latest objects of the class, or None if there is none yet."""
        if cls is batch_manager.LlmRequest and self.random.random() < 0.3:
            self.handles.append(cls(len(self.handles), self.tokens(12), self.random.randint(1, 9)))
        known = [handle for handle in self.handles if type(handle) is cls]
        return self.random.choice(known[-3:]) if known else None

    def tokens(self, most):
        # Two distinct tokens make shared prefixes common.
        return self.random.choices([1, 2], [9, 1], k=self.random.randint(1, most))

    def argument(self, annotation):
        annotation = self.random.choice(alternatives(annotation))
        if annotation is Integers:
            return self.tokens(4)[1:]
        if annotation is executor.Request:
            return executor.Request(self.tokens(12), self.random.randint(1, 4))
        if annotation in STATEFUL:
            return self.handle(annotation)
        if typing.get_origin(annotation) is collections.abc.Sequence:
            return [self.argument(typing.get_args(annotation)[0])]
        return self.random.choice(candidates(annotation))

    def show(self, value):
        """Text that leaves out addresses and measured times."""
        if isinstance(value, list | tuple):
            return [self.show(item) for item in value]
        if type(value) in VALUES:
            return {f.name: self.show(getattr(value, f.name)) for f in fields(type(value))}
        if type(value) in STATEFUL:
            if value not in self.handles:
                self.handles.append(value)
            return f"{type(value).__name__} {self.handles.index(value)}"
        if isinstance(value, Tensor):
            return repr(value)
        if isinstance(value, float | datetime.timedelta) or type(value) in HANDLES:
            return type(value).__name__
        assert isinstance(value, enum.Enum) or type(value) in SIMPLE, value
        return value

    def call(self):
        weights = [WEIGHTS.get(method.label.partition(".")[2], 1) for method in METHODS]
        (method,) = self.random.choices(METHODS, weights)
        arguments = {p.name: self.argument(p.type) for p in method.parameters}
        if arguments and self.random.random() < 0.05:
            arguments[self.random.choice(list(arguments))] = self.random.choice(WRONG)
        if "timeout" in arguments:
            arguments["timeout"] = 0
        if (receiver := self.handle(method.owner)) is None:
            return f"{method}: no object yet"
        try:
            return f"{method} -> {self.show(method.function(receiver, **arguments))}"
        except (TypeError, ValueError, IndexError, RuntimeError, MemoryError) as error:
            return f"{method} raises {error!r}"


def transcript(seed, num_calls):
    session = Session(seed)
    return [session.call() for _ in range(num_calls)]
