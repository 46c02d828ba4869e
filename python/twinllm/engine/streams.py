"""The reading end of a call's requests, for threads and for event loops."""

import asyncio
import weakref
from collections.abc import Sequence
from queue import Empty, SimpleQueue
from typing import Generic, Self, TypeVar

from twinllm.engine.engine import Engine
from twinllm.engine.outputs import RequestOutput
from twinllm.engine.request_state import RequestState
from twinllm.engine.router import Delivery, raise_failure

# A blocked wait misses a signal that lands on another thread.
_SIGNAL_POLL_SECONDS = 0.05


class ThreadInbox:
    loop = None

    def __init__(self) -> None:
        self._queue: SimpleQueue[Delivery] = SimpleQueue()

    def put(self, delivery: Delivery) -> None:
        self._queue.put(delivery)

    def take(self) -> Delivery:
        while True:
            try:
                return self._queue.get(timeout=_SIGNAL_POLL_SECONDS)
            except Empty:
                continue


class LoopInbox:
    """Merges what its reader has not taken yet, so a reader that lags has less to do."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._order: asyncio.Queue[Delivery] = asyncio.Queue()
        self._unread: dict[int, RequestOutput] = {}

    def put(self, delivery: Delivery) -> None:
        if isinstance(delivery, RequestOutput):
            earlier = self._unread.setdefault(delivery.prompt_index, delivery)
            if earlier is not delivery:
                earlier.add(delivery)
                return
        self._order.put_nowait(delivery)

    async def take(self) -> Delivery:
        delivery = await self._order.get()
        if isinstance(delivery, RequestOutput):
            del self._unread[delivery.prompt_index]
        return delivery


_Inbox = TypeVar("_Inbox", ThreadInbox, LoopInbox)


class _Stream(Generic[_Inbox]):
    def __init__(
        self, engine: Engine, states: Sequence[RequestState], inbox: _Inbox, owner: object
    ) -> None:
        """Queues the requests. `owner` is kept alive, since dropping it would stop the engine."""
        self._engine = engine
        self._inbox: _Inbox = inbox
        self._owner = owner
        self._unfinished = len(states)
        ids = engine.router.submit(states, inbox)
        self._cancel: weakref.finalize[..., object] = weakref.finalize(self, engine.cancel, ids)

    def abort(self) -> None:
        """Cancels what is unfinished. Reading on gives each request's last output."""
        self._cancel()

    def _accept(self, delivery: Delivery) -> RequestOutput:
        if isinstance(delivery, BaseException):
            self._unfinished = 0
            self._owner = None
            self.abort()
            raise_failure(delivery)
        self._unfinished -= delivery.finished
        if not self._unfinished:
            self._owner = None
            self._cancel.detach()
        return delivery


class OutputStream(_Stream[ThreadInbox]):
    """Yields outputs as they come. Leaving a `with` block or dropping it aborts the rest."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> RequestOutput:
        if not self._unfinished:
            raise StopIteration
        self._engine.check_process()
        return self._accept(self._inbox.take())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abort()


class AsyncOutputStream(_Stream[LoopInbox]):
    """An `OutputStream` for the event loop that made it."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> RequestOutput:
        if not self._unfinished:
            raise StopAsyncIteration
        self._engine.check_process()
        return self._accept(await self._inbox.take())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.abort()
