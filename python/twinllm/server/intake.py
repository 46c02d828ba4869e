"""Takes a request in: reads it, holds it to the limits, tokenizes it and queues it."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from twinllm.engine.prompts import naming_prompt
from twinllm.llm import LLM
from twinllm.server.errors import ApiError
from twinllm.server.metrics import Metrics
from twinllm.server.protocol import (
    ChatRequest,
    CompletionRequest,
    GenerationRequest,
    OutputLimits,
    refusal,
)
from twinllm.server.replies import ChatReply, CompletionReply, Reply
from twinllm.server.responses import GenerationResponse
from twinllm.server.settings import BODY_SECONDS, MAX_CHOICES, ServerSettings

_LARGE_BODY_BYTES = 64 * 2**10
_HELLO = b'{"messages": [{"role": "user", "content": "Hello"}]}'
# The ends of the errors for a prompt that is too long, on which clients shorten a conversation.
_TOO_LONG = ("or raise max_model_len", "or shorten it")
# The core's words for some fields.
_FIELD_NAMES = {
    "top_log_probs": "logprobs",
    "top_prompt_log_probs": "prompt_logprobs",
    "stop_words": "stop_token_ids",
}

_Result = TypeVar("_Result")


class Intake:
    def __init__(self, llm: LLM, settings: ServerSettings, metrics: Metrics) -> None:
        self._llm = llm
        self._settings = settings
        self._metrics = metrics
        self._num_tokenizing = 0
        overrides = llm.config.args.json_object("override_generation_config")
        self._limits = OutputLimits(llm.max_new_tokens, overrides.get("max_new_tokens") or None)
        # Large bodies take turns on threads of their own, so short prompts never wait behind them.
        self._small_lane = ThreadPoolExecutor(2, "twinllm-intake")
        self._large_lane = ThreadPoolExecutor(2, "twinllm-intake-large")

    def warm_up(self) -> None:
        """Pays for importing and compiling the chat template, which would stall every stream."""
        from jinja2 import TemplateSyntaxError

        try:
            self._tokenize(ChatRequest.parse(_HELLO))
        except ValueError as error:
            # A model without a template still serves completions, and one may want more than this.
            cause = error.__context__
            if self._settings.chat_template and isinstance(cause, TemplateSyntaxError):
                raise ValueError(f"line {cause.lineno} of the chat template: {cause}") from None

    async def completion(self, http: Request) -> Response:
        return await self._take(http, CompletionRequest)

    async def chat(self, http: Request) -> Response:
        return await self._take(http, ChatRequest)

    def check_model(self, name: str | None) -> None:
        names = self._settings.served_model_names
        if name and name not in names:
            raise ApiError(
                404,
                f"the model {name!r:.200} does not exist; this server has {', '.join(names)}",
                param="model",
                code="model_not_found",
            )

    async def _take(self, http: Request, kind: type[CompletionRequest | ChatRequest]) -> Response:
        arrival = time.monotonic()
        body = await self._read_body(http)
        is_large = len(body) > _LARGE_BODY_BYTES
        lane = self._large_lane if is_large else self._small_lane
        request: CompletionRequest | ChatRequest
        request = (
            await self._aside(lane, 1, partial(kind.parse, body)) if is_large else kind.parse(body)
        )
        self.check_model(request.model)
        self._check_size(request)
        with _refusing(request):
            params = request.sampling_params(self._limits)
            if isinstance(request, CompletionRequest) and isinstance(request.prompt[0], list):
                prompts = self._tokenize(request)
            else:
                tokenize = partial(self._tokenize, request)
                prompts = await self._aside(lane, request.num_prompts, tokenize)
            self._check_room(len(prompts))
            stream = self._llm.stream_async(prompts, params)
        name = self._settings.served_model_names[0]
        reply: Reply[Any]
        if isinstance(request, ChatRequest):
            reply = ChatReply(self._llm, request, name, prompts, params.logprobs)
        else:
            reply = CompletionReply(self._llm, request, name, prompts, params.logprobs)
        record = self._metrics.recorder(arrival)
        return GenerationResponse(stream, reply, record, is_streamed=request.stream)

    async def _read_body(self, http: Request) -> bytes:
        # A browser sends other types from any page, without asking the server first.
        media_type = http.headers.get("content-type", "").partition(";")[0]
        if media_type.strip().lower() != "application/json":
            raise ApiError(415, "send the body with the header Content-Type: application/json")
        self._check_body_size(int(http.headers.get("content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for piece in http.stream():
                    body += piece
                    self._check_body_size(len(body))
        except (TimeoutError, ClientDisconnect):
            message = f"the body did not arrive within {BODY_SECONDS} seconds"
            raise ApiError(408, message, headers={"connection": "close"}) from None
        return bytes(body)

    def _check_body_size(self, size: int) -> None:
        if size > (limit := self._settings.max_body_bytes):
            raise ApiError(
                413, f"the body has over {limit} bytes; shorten it or raise --max-body-bytes"
            )

    def _check_size(self, request: GenerationRequest) -> None:
        limit = min(MAX_CHOICES // request.n, self._settings.max_num_queued_reqs)
        if request.num_prompts > limit:
            raise refusal(
                "prompt",
                f"has {request.num_prompts} prompts, and the limit at n={request.n} is {limit}; "
                "split the request",
            )

    def _check_room(self, num_prompts: int) -> None:
        queued = self._llm.num_unfinished_requests + self._num_tokenizing
        if queued + num_prompts > (limit := self._settings.max_num_queued_reqs):
            raise ApiError(
                429,
                f"the server holds {queued} prompts, and its limit is {limit}; try again soon or "
                "raise --max-num-queued-reqs",
                code="rate_limit_exceeded",
                headers={"retry-after": "1"},
            )

    async def _aside(
        self, lane: ThreadPoolExecutor, num_prompts: int, work: Callable[[], _Result]
    ) -> _Result:
        """Works on a thread, and holds the prompts' places in the queue meanwhile."""
        self._check_room(num_prompts)
        self._num_tokenizing += num_prompts
        try:
            return await asyncio.get_running_loop().run_in_executor(lane, work)
        finally:
            self._num_tokenizing -= num_prompts

    def _tokenize(self, request: CompletionRequest | ChatRequest) -> list[list[int]]:
        encode = partial(self._llm.encode, add_special_tokens=request.add_special_tokens)
        if isinstance(request, ChatRequest):
            text = self._llm.render_chat(
                [message.for_template() for message in request.messages],
                chat_template=self._settings.chat_template,
                add_generation_prompt=request.add_generation_prompt,
                continue_final_message=request.continue_final_message,
                chat_template_kwargs={
                    **self._settings.default_chat_template_kwargs,
                    **(request.chat_template_kwargs or {}),
                },
            )
            return [encode(text)]
        given: Sequence[str | list[int]] = request.prompt
        prompts = []
        for index, prompt in enumerate(given):
            with naming_prompt(index):
                prompts.append(encode(prompt) if isinstance(prompt, str) else prompt)
        return prompts


@contextmanager
def _refusing(request: GenerationRequest) -> Iterator[None]:
    """Gives the errors of `LLM` a status, and the field that they name."""
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        names = dict(_FIELD_NAMES)
        whole = "prompt"
        if isinstance(request, ChatRequest):
            names["top_log_probs"], whole = "top_logprobs", "messages"
        message = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(error))
        message = message.replace(" (stop_token_ids)", "")
        message = message.replace("pass chat_template", "start the server with --chat-template")
        if message.endswith(_TOO_LONG):
            raise ApiError(400, message, param=whole, code="context_length_exceeded") from None
        given = request.model_fields_set - {"model", "stream", "user", whole}
        named = (word for word in re.findall(r"\w+", message) if word in given)
        raise ApiError(400, message, param=next(named, whole)) from None
    except RuntimeError as error:
        raise ApiError(503, str(error)) from None
