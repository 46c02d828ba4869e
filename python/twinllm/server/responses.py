"""Carries the outputs of a queued request to its client."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from twinllm.engine.outputs import RequestOutput
from twinllm.engine.streams import AsyncOutputStream
from twinllm.server.errors import ApiError
from twinllm.server.replies import DONE, Reply

_EVENT_HEADERS = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # Or nginx holds the events back.
)
_LAST_WORD_SECONDS = 1  # For an error to reach a client that may not be reading.


class GenerationResponse(Response):
    """Aborts the request when its client goes.

    A slow client makes only its own task wait. The engine goes on, frees the blocks at the end, and
    the stream merges what has not been read.
    """

    def __init__(
        self,
        stream: AsyncOutputStream,
        reply: Reply[Any],
        record: Callable[[RequestOutput], None],
        *,
        is_streamed: bool,
    ) -> None:
        super().__init__()
        self._stream = stream
        self._reply = reply
        self._record = record
        self._is_streamed = is_streamed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(self._abort_on_disconnect(receive))
        try:
            if self._is_streamed:
                await self._send_events(send)
            else:
                await (await self._whole())(scope, receive, send)
        except RuntimeError as error:
            await self._fail(str(error), scope, receive, send)
        except asyncio.CancelledError:  # uvicorn's way to end what outlasts a shutdown.
            await self._fail("the server is shutting down", scope, receive, send)
        finally:
            watcher.cancel()
            self._stream.abort()

    async def _fail(self, cause: str, scope: Scope, receive: Receive, send: Send) -> None:
        error = ApiError(503, cause)
        with suppress(TimeoutError, asyncio.CancelledError):
            async with asyncio.timeout(_LAST_WORD_SECONDS):
                if self._is_streamed:
                    text = f"data: {error.to_json()}\n\n{DONE}"
                    await send({"type": "http.response.body", "body": text.encode()})
                else:
                    await error.response()(scope, receive, send)

    async def _abort_on_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._stream.abort()

    async def _send_events(self, send: Send) -> None:
        reply, record = self._reply, self._record
        await send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
        async for output in self._stream:
            record(output)
            if reply.is_detailed and reply.is_slow(output):
                text = await asyncio.to_thread(reply.events, output)
            else:
                text = reply.events(output)
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
        await send({"type": "http.response.body", "body": reply.last_events().encode()})

    async def _whole(self) -> Response:
        gathered: dict[int, RequestOutput] = {}
        async for output in self._stream:
            self._record(output)
            if (earlier := gathered.setdefault(output.prompt_index, output)) is not output:
                earlier.add(output)
        outputs = [gathered[index] for index in sorted(gathered)]
        if self._reply.is_detailed:
            text = await asyncio.to_thread(self._reply.whole, outputs)
        else:
            text = self._reply.whole(outputs)
        return Response(text, media_type="application/json")
