"""`LLM`: a model, its tokenizer and a running engine."""

import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, cast

from twinllm.bindings.batch_manager import CacheTransceiver
from twinllm.bindings.executor import (
    ContextPhaseParams,
    Executor,
    IterationStats,
    KVCacheEventManager,
    RequestType,
)
from twinllm.engine import vllm_options
from twinllm.engine.args import EngineArgs
from twinllm.engine.collector import collector_off
from twinllm.engine.hand_over import check_room
from twinllm.engine.messages import Message
from twinllm.engine.outputs import RequestOutput
from twinllm.engine.progress import progress
from twinllm.engine.prompts import Params, Prompts, naming_prompt
from twinllm.engine.queue_order import short_last
from twinllm.engine.request_state import RequestState
from twinllm.engine.sampling_params import SamplingParams
from twinllm.engine.streams import AsyncOutputStream, LoopInbox, OutputStream, ThreadInbox
from twinllm.start_up import start
from twinllm.transfer.config import KVTransferConfig


class LLM:
    """Generates text with a model from the hub or a folder. Threads may share one.

    `options` are the fields of `twinllm.engine.args.EngineArgs`. `close`, the end of a `with`
    block, dropping the last reference or the end of the process stops it and frees its memory.
    On the ranks other than 0 that torchrun starts, the call serves rank 0 and then ends the script.
    With `kv_transfer`, it hands prompts to other engines or takes them over; see `prefill`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        kv_transfer: KVTransferConfig | None = None,
        **options: Any,
    ) -> None:
        args = EngineArgs.from_options(options)
        self.config, self._builder, self._engine = start(model, args, kv_transfer)
        self._finalizer = weakref.finalize(self, self._engine.close)

    def generate(
        self,
        prompts: Prompts,
        sampling_params: Params = None,
        *,
        use_tqdm: bool = True,
        priority: Sequence[int] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        **unsupported: Any,
    ) -> list[RequestOutput]:
        """Completes one prompt or several, and returns their outputs in the same order.

        `sampling_params` is one for all the prompts or one for each. A bad prompt raises
        ValueError with its index before any is queued. `tokenization_kwargs` may hold
        `add_special_tokens`.
        """
        encoding = tokenization_kwargs or {}
        vllm_options.check_unknown("generate", unsupported, vllm_options.OF_CALLS, [])
        vllm_options.check_unknown("tokenization_kwargs", encoding, {}, ["add_special_tokens"])
        # A collection walks every id in the caller's new lists, so it waits until they are queued.
        with collector_off():
            states = self._builder.build(
                prompts, sampling_params, streamed=False, priority=priority, **encoding
            )
            stream = OutputStream(self._engine, self._short_last(states), ThreadInbox(), self)
        outputs = []
        with stream, progress("Generating", len(states), "prompt", enabled=use_tqdm) as advance:
            for output in stream:
                outputs.append(output)
                advance()
        return _in_order(outputs)

    async def generate_async(
        self, prompts: Prompts, sampling_params: Params = None
    ) -> list[RequestOutput]:
        """`generate` for an event loop. Cancelling the task aborts the requests."""
        states = self._short_last(self._builder.build(prompts, sampling_params, streamed=False))
        async with AsyncOutputStream(self._engine, states, LoopInbox(), self) as stream:
            return _in_order([output async for output in stream])

    def _short_last(self, states: list[RequestState]) -> list[RequestState]:
        pool_tokens = (
            self.get_current_stats().kv_cache_stats.max_num_blocks * self.config.block_size
        )
        return short_last(states, self.config.executor.max_batch_size, pool_tokens)

    def stream(self, prompts: Prompts, sampling_params: Params = None) -> OutputStream:
        """Checks and queues the prompts now. Each output of the stream holds only what is new."""
        states = self._builder.build(prompts, sampling_params, streamed=True)
        return OutputStream(self._engine, states, ThreadInbox(), self)

    def stream_async(self, prompts: Prompts, sampling_params: Params = None) -> AsyncOutputStream:
        """`stream` for the running event loop."""
        states = self._builder.build(prompts, sampling_params, streamed=True)
        return AsyncOutputStream(self._engine, states, LoopInbox(), self)

    def prefill(self, prompts: Prompts, sampling_params: Params = None) -> list[RequestOutput]:
        """Computes each prompt and its first token, and holds its KV blocks for another engine.

        That engine generates from `{"ticket": output.ticket}`, with the same `sampling_params`.
        """
        states = self._prefill_states(prompts, sampling_params)
        with OutputStream(self._engine, states, ThreadInbox(), self) as stream:
            return _in_order(stream)

    async def prefill_async(
        self, prompts: Prompts, sampling_params: Params = None
    ) -> list[RequestOutput]:
        """`prefill` for an event loop."""
        states = self._prefill_states(prompts, sampling_params)
        async with AsyncOutputStream(self._engine, states, LoopInbox(), self) as stream:
            return _in_order([output async for output in stream])

    def cancel_ticket(self, ticket: bytes) -> bool:
        """Frees the blocks of a ticket from `prefill`. False if they are free, or being pulled."""
        return self.get_cache_transceiver().cancel(ContextPhaseParams.from_bytes(ticket).ticket)

    def get_cache_transceiver(self) -> CacheTransceiver:
        """Tells which hand-overs are open, and waits for them."""
        if (transceiver := self._executor.get_cache_transceiver()) is None:
            raise ValueError("this LLM takes no part in hand-overs; give it kv_transfer")
        return transceiver

    def _prefill_states(self, prompts: Prompts, sampling_params: Params) -> list[RequestState]:
        states = self._builder.build(prompts, sampling_params, streamed=False)
        check_room(states, self.config, self.get_current_stats().kv_cache_stats.max_num_blocks)
        for state in states:
            state.request.request_type = RequestType.CONTEXT_ONLY
        return states

    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        sampling_params: Params = None,
        use_tqdm: bool = True,
        *,
        priority: Sequence[int] | None = None,
        **template_options: Any,
    ) -> list[RequestOutput]:
        """Answers one conversation or several. `template_options` are those of `render_chat`."""
        fixed = {name: template_options.pop(name, None) for name in vllm_options.OF_CALLS}
        vllm_options.check_unknown("chat", fixed, vllm_options.OF_CALLS, [])
        is_one = (
            isinstance(messages, str | Mapping) or not messages or isinstance(messages[0], Mapping)
        )
        prompts = []
        for index, conversation in enumerate([messages] if is_one else messages):
            with naming_prompt(index):
                text = self.render_chat(cast("Sequence[Message]", conversation), **template_options)
                ids = self.encode(text, add_special_tokens=False)
            prompts.append({"prompt": text, "prompt_token_ids": ids})
        return self.generate(prompts, sampling_params, use_tqdm=use_tqdm, priority=priority)

    def render_chat(
        self,
        messages: Sequence[Message],
        *,
        chat_template: str | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> str:
        """The text of a conversation under the model's chat template, or under `chat_template`."""
        options = {
            "chat_template": chat_template,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "tools": tools,
        }
        extra = dict(chat_template_kwargs or {})
        for name in sorted(extra.keys() & {"chat_template", "messages", "tokenize"}):
            raise ValueError(f"chat_template_kwargs cannot set {name!r}")
        return self._builder.tokenizer.render_chat(messages, **options | extra)

    def encode_chat(self, messages: Sequence[Message], **template_options: Any) -> list[int]:
        """The token ids of `render_chat`. The template alone decides on special tokens."""
        return self.encode(self.render_chat(messages, **template_options), add_special_tokens=False)

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """The token ids of a text prompt."""
        return self._builder.encode(text, add_special_tokens=add_special_tokens)

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        """The text of token ids."""
        tokenizer = self._builder.tokenizer
        return tokenizer.decode(ids, mid_text=False, skip_special_tokens=skip_special_tokens)

    def token_bytes(self, token: int, *, skip_special_tokens: bool = False) -> bytes:
        """What a token adds to a text's UTF-8, which may be a part of a character."""
        return self._builder.tokenizer.token_bytes(token, skip_special_tokens)

    def get_tokenizer(self) -> Any:
        """The model's tokenizer from transformers, which the first call imports."""
        return self._builder.tokenizer.pretrained()

    def get_default_sampling_params(self) -> SamplingParams:
        """What a call without `sampling_params` uses."""
        return self._builder.default_params

    def reset_prefix_cache(self) -> bool:
        """Keeps later requests from reusing what is cached now. It always succeeds."""
        self._builder.forget_prefixes()
        return True

    def get_latest_iteration_stats(self) -> list[IterationStats]:
        """The statistics of the steps since the last call."""
        return self._executor.get_latest_iteration_stats()

    def get_current_stats(self) -> IterationStats:
        """The last step, with the numbers of requests and of blocks in use as they are now."""
        return self._executor.get_current_stats()

    def get_kv_cache_event_manager(self) -> KVCacheEventManager | None:
        """The cache's events, when `event_buffer_max_size` is set."""
        return self._executor.get_kv_cache_event_manager()

    @property
    def max_model_len(self) -> int:
        return self.config.model.max_seq_len

    @property
    def max_new_tokens(self) -> int | None:
        """That of the model's generation config, if it has one."""
        return self._builder.max_new_tokens

    @property
    def num_unfinished_requests(self) -> int:
        return len(self._engine.router)

    @property
    def _executor(self) -> Executor:
        return self._engine.router.executor

    def check_health(self) -> None:
        """Raises RuntimeError with the cause if the engine has stopped."""
        _ = self._executor

    def close(self) -> None:
        """Stops the engine and frees its memory. Calls that are waiting raise RuntimeError."""
        self._engine.close()
        self._finalizer.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _in_order(outputs: Iterable[RequestOutput]) -> list[RequestOutput]:
    return sorted(outputs, key=lambda output: output.prompt_index)
