"""Queues requests and carries their responses to readers, on a thread of its own.

Text is decoded here, while the device runs the next step.
"""

import threading
from asyncio import AbstractEventLoop
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import NoReturn, Protocol

from twinllm.bindings.executor import Executor, Response
from twinllm.engine.collector import collector_off
from twinllm.engine.outputs import RequestOutput
from twinllm.engine.request_state import RequestState

Delivery = RequestOutput | Exception

_LOOP_PATIENCE_SECONDS = 0.02


class Inbox(Protocol):
    @property
    def loop(self) -> AbstractEventLoop | None:
        """The event loop on which `put` must run, if any."""

    def put(self, delivery: Delivery) -> None: ...


class EngineStoppedError(RuntimeError):
    """The `LLM` was closed, or a step failed."""


def raise_failure(error: Exception) -> NoReturn:
    if isinstance(error, EngineStoppedError):
        if threading.current_thread().daemon and not threading.main_thread().is_alive():
            raise SystemExit  # The process is exiting; this ends the thread without a traceback.
        raise EngineStoppedError(*error.args)
    raise error


@dataclass(slots=True)
class _Route:
    state: RequestState
    inbox: Inbox


_Mail = list[tuple[Inbox, Delivery]]


class Router:
    def __init__(self, executor: Executor) -> None:
        self._executor: Executor | None = executor  # Dropped at the end, with the pool it holds.
        self._routes: dict[int, _Route] = {}
        # Held from queueing requests until their routes exist. Cancelling takes no lock, since the
        # garbage collector may do it on any thread.
        self._lock = threading.Lock()
        self._stop_cause: str | None = None

    @property
    def executor(self) -> Executor:
        """Raises the cause once the engine has stopped."""
        executor = self._executor
        if executor is None or self._stop_cause is not None:
            raise_failure(EngineStoppedError(self._stop_cause))
        return executor

    def __len__(self) -> int:
        return len(self._routes)

    def submit(self, states: Sequence[RequestState], inbox: Inbox) -> list[int]:
        """Queues all the requests or none."""
        with suppress(ValueError):
            return self._enqueue(states, inbox)
        # The executor names a bad prompt by its place in the list, which must then be the caller's.
        return self._enqueue(sorted(states, key=lambda state: state.prompt_index), inbox)

    def _enqueue(self, states: Sequence[RequestState], inbox: Inbox) -> list[int]:
        with self._lock:
            try:
                ids = self.executor.enqueue_requests([state.request for state in states])
            except RuntimeError as error:
                raise_failure(EngineStoppedError(self._stop_cause or str(error)))
            for request_id, state in zip(ids, states, strict=True):
                self._routes[request_id] = _Route(state, inbox)
        return ids

    def cancel(self, ids: Sequence[int], sample: int | None = None) -> None:
        """Never raises: whatever has ended needs no cancelling."""
        if (executor := self._executor) is not None:
            with suppress(RuntimeError):
                for request_id in ids:
                    executor.cancel_request(request_id, sample)

    def state_of(self, request_id: int) -> RequestState | None:
        with self._lock:
            route = self._routes.get(request_id)
        return None if route is None else route.state

    def fail_request(self, request_id: int, error: Exception) -> None:
        """Ends one request; its reader raises `error`."""
        with self._lock:
            route = self._routes.pop(request_id, None)
        self.cancel([request_id])
        if route is not None:
            _deliver([(route.inbox, error)])

    def stop(self, cause: str) -> None:
        """Makes waiting and new calls raise with the first cause given."""
        self._stop_cause = self._stop_cause or cause
        if (executor := self._executor) is not None:
            executor.shutdown()

    def run(self, check_results: Callable[[], None]) -> None:
        """Routes responses until the executor stops, or `check_results` raises against them."""
        try:
            while self._executor is not None:
                responses = self._executor.await_responses()
                check_results()
                self._route(responses)
        except Exception as error:  # No reader may be left waiting.
            self.stop(str(error))
        with self._lock:
            inboxes = {route.inbox for route in self._routes.values()}
            self._routes.clear()
            self._executor = None
        _deliver([(inbox, EngineStoppedError(self._stop_cause)) for inbox in inboxes])

    def _route(self, responses: Sequence[Response]) -> None:
        ids = [response.request_id for response in responses]
        with self._lock:
            routes = [self._routes.get(request_id) for request_id in ids]
        mail: _Mail = []
        # Logprobs are many small objects, which cost the collector more than they cost to make.
        has_logprobs = any(route and route.state.prepared.params.wants_logprobs for route in routes)
        with collector_off() if has_logprobs else nullcontext():
            for request_id, route, response in zip(ids, routes, responses, strict=True):
                if route is None:  # It failed, or Ctrl-C came before it had a route.
                    self.cancel([request_id])
                elif output := self._update(request_id, route.state, response):
                    mail.append((route.inbox, output))
        _deliver(mail)
        for loop in {inbox.loop for inbox, _ in mail}:
            if loop is not None and loop.is_running():
                _let_catch_up(loop)

    def _update(
        self, request_id: int, state: RequestState, response: Response
    ) -> RequestOutput | None:
        try:
            output, stopped_samples = state.update(request_id, response.result)
        except Exception as error:  # One request's text must not end the others.
            self.fail_request(request_id, error)
            return None
        for sample in stopped_samples:
            self.cancel([request_id], sample)
        if output is not None and output.finished:
            self._routes.pop(request_id, None)
        return output


def _deliver(mail: _Mail) -> None:
    """Wakes each event loop once, however many of its streams have news."""
    by_loop: defaultdict[AbstractEventLoop | None, _Mail] = defaultdict(list)
    for letter in mail:
        by_loop[letter[0].loop].append(letter)
    for loop, letters in by_loop.items():
        if loop is None:
            _put_all(letters)
        else:
            with suppress(RuntimeError):  # The loop is closed, and its readers are gone.
                loop.call_soon_threadsafe(_put_all, letters)


def _let_catch_up(loop: AbstractEventLoop) -> None:
    """Waits a while for the loop's readers to take their mail.

    Otherwise fast steps keep this thread on the GIL, and the loop has to win it back for each
    socket. The executor merges responses meanwhile, which makes each token cheaper too.
    """
    is_read = threading.Event()
    with suppress(RuntimeError):
        # Two turns: one wakes the readers, and the next runs them.
        loop.call_soon_threadsafe(loop.call_soon, is_read.set)
        is_read.wait(_LOOP_PATIENCE_SECONDS)


def _put_all(mail: _Mail) -> None:
    for inbox, delivery in mail:
        inbox.put(delivery)
