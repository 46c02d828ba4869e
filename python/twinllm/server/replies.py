"""The JSON of a reply: one object, or server-sent events."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

import pydantic_core

from twinllm.engine.outputs import CompletionOutput, Logprobs, RequestOutput
from twinllm.llm import LLM
from twinllm.server.logprobs import LogprobWriter, by_token_id
from twinllm.server.protocol import (
    ChatRequest,
    CompletionRequest,
    GenerationRequest,
    StreamOptions,
)

DONE = "data: [DONE]\n\n"

_NO_OPTIONS = StreamOptions()
_FEW_TOKENS = 32

_Request = TypeVar("_Request", bound=GenerationRequest)
Choice = dict[str, Any]


def _to_json(value: object) -> str:
    """Escapes all but ASCII, since some clients also end a line at U+0085 and U+2028."""
    return pydantic_core.to_json(value, ensure_ascii=True).decode()


class Reply(ABC, Generic[_Request]):
    """Turns the outputs of one request into text for its client."""

    _ID_PREFIX: ClassVar[str]
    _WHOLE_KIND: ClassVar[str]
    _CHUNK_KIND: ClassVar[str]
    _HAS_ONE_PROMPT: ClassVar[bool] = False
    # What stands before and after the text in a chunk's choice.
    _AROUND_TEXT: ClassVar[tuple[str, str]]

    def __init__(
        self,
        llm: LLM,
        request: _Request,
        model_name: str,
        prompts: Sequence[Sequence[int]],
        num_top_logprobs: int | None,
    ) -> None:
        self._llm = llm
        self._request = request
        self._n = request.n
        self._num_top_logprobs = num_top_logprobs
        self._options = request.stream_options or _NO_OPTIONS
        # Without a tokenizer the ids are all that there is to give.
        self._gives_ids = request.return_token_ids or llm.config.args.skip_tokenizer_init
        self._prompt_tokens = sum(map(len, prompts))
        self._completion_tokens = 0
        self._cached_tokens = 0
        self._cached_by_prompt = [0] * len(prompts)
        self._begun: set[int] = set()
        self._logprob_writers: dict[int, LogprobWriter] = {}
        # Each prompt's echo, from its first output, which alone has its logprobs.
        self._echoes: dict[int, tuple[str, Sequence[Logprobs | None] | None]] = {}

        has_logprobs = num_top_logprobs is not None or request.prompt_logprobs is not None
        self.is_detailed = has_logprobs or request.echoes
        self._is_plain = not (has_logprobs or self._options.continuous_usage_stats)
        header = {
            "id": f"{self._ID_PREFIX}-{uuid.uuid4().hex}",
            "object": self._CHUNK_KIND if request.stream else self._WHOLE_KIND,
            "created": int(time.time()),
            "model": model_name,
        }
        self._head = _to_json(header).removesuffix("}") + ',"choices":['
        self._tail = '],"usage":null}' if self._options.include_usage else "]}"

    def is_slow(self, output: RequestOutput) -> bool:
        """Whether the `events` of a detailed reply may be slow enough to hold up others."""
        first = output.prompt_index * self._n
        is_new = any(first + sample.index not in self._begun for sample in output.outputs)
        return is_new or sum(len(sample.token_ids) for sample in output.outputs) > _FEW_TOKENS

    def events(self, output: RequestOutput) -> str:
        """An event for each sample. Most are text set between fixed pieces, which is quick."""
        events = ""
        for sample in output.outputs:
            index = output.prompt_index * self._n + sample.index
            if self._is_plain and sample.finish_reason is None and index in self._begun:
                self._completion_tokens += len(sample.token_ids)
                before, after = self._AROUND_TEXT
                ids = f',"token_ids":{sample.token_ids}' if self._gives_ids else ""
                events += (
                    f'data: {self._head}{{"index":{index},{before}{_to_json(sample.text)}{after},'
                    f'"logprobs":null,"finish_reason":null{ids}}}{self._tail}\n\n'
                )
            else:
                events += self._full_events(index, output, sample)
        return events

    def last_events(self) -> str:
        usage = f"data: {self._head}{self._usage_tail()}\n\n" if self._options.include_usage else ""
        return usage + DONE

    def whole(self, outputs: Sequence[RequestOutput]) -> str:
        """The reply that is not streamed, from the finished outputs in their prompts' order."""
        choices = [
            _to_json(self._choice(output.prompt_index * self._n + sample.index, output, sample))
            for output in outputs
            for sample in output.outputs
        ]
        return self._head + ",".join(choices) + self._with_prompt(self._usage_tail(), outputs[0])

    @abstractmethod
    def _content(self, index: int, output: RequestOutput, sample: CompletionOutput) -> Choice:
        """The text and the logprobs of a choice."""

    def _opening(self, index: int) -> list[Choice]:
        """The choices of the events that come before a choice's first text."""
        return []

    def _full_events(self, index: int, output: RequestOutput, sample: CompletionOutput) -> str:
        is_first = not self._begun
        choices = [] if index in self._begun else self._opening(index)
        choices.append(self._choice(index, output, sample))
        tail = self._usage_tail() if self._options.continuous_usage_stats else self._tail
        events = [f"data: {self._head}{_to_json(choice)}{tail}" for choice in choices]
        if is_first:
            events[0] = self._with_prompt(events[0], output)
        return "\n\n".join(events) + "\n\n"

    def _about_prompt(self, output: RequestOutput) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if self._request.return_token_ids:
            fields["prompt_token_ids"] = output.prompt_token_ids
        if self._request.prompt_logprobs is not None:
            fields["prompt_logprobs"] = by_token_id(output.prompt_logprobs or ())
        return fields

    def _with_prompt(self, text: str, output: RequestOutput) -> str:
        """`text` ends the reply's object. A chat has one prompt, so vLLM tells of it there."""
        if self._HAS_ONE_PROMPT and (fields := self._about_prompt(output)):
            return f"{text.removesuffix('}')},{_to_json(fields).removeprefix('{')}"
        return text

    def _choice(self, index: int, output: RequestOutput, sample: CompletionOutput) -> Choice:
        choice = {"index": index, **self._content(index, output, sample)}
        choice |= {"finish_reason": sample.finish_reason, "stop_reason": sample.stop_reason}
        if self._gives_ids:
            choice["token_ids"] = sample.token_ids
        if not self._HAS_ONE_PROMPT and index not in self._begun:
            choice |= self._about_prompt(output)
        self._begun.add(index)
        self._completion_tokens += len(sample.token_ids)
        self._cached_tokens += (
            output.num_cached_tokens - self._cached_by_prompt[output.prompt_index]
        )
        self._cached_by_prompt[output.prompt_index] = output.num_cached_tokens
        return choice

    def _usage_tail(self) -> str:
        usage = {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._completion_tokens,
            "total_tokens": self._prompt_tokens + self._completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
        }
        return f'],"usage":{_to_json(usage)}}}'

    def _logprob_writer(self, index: int) -> LogprobWriter | None:
        if self._num_top_logprobs is not None and index not in self._logprob_writers:
            self._logprob_writers[index] = LogprobWriter(
                self._llm,
                self._num_top_logprobs,
                names_by_id=self._request.return_tokens_as_token_ids,
                skip_special_tokens=self._request.skip_special_tokens,
            )
        return self._logprob_writers.get(index)


class ChatReply(Reply[ChatRequest]):
    _ID_PREFIX = "chatcmpl"
    _WHOLE_KIND = "chat.completion"
    _CHUNK_KIND = "chat.completion.chunk"
    _HAS_ONE_PROMPT = True
    _AROUND_TEXT = ('"delta":{"content":', "}")

    def _opening(self, index: int) -> list[Choice]:
        delta = {"role": "assistant", "content": ""}
        return [{"index": index, "delta": delta, "logprobs": None, "finish_reason": None}]

    def _content(self, index: int, output: RequestOutput, sample: CompletionOutput) -> Choice:
        writer = self._logprob_writer(index)
        logprobs = writer and writer.for_chat(sample.token_ids, sample.logprobs or ())
        if self._request.stream:
            return {"delta": {"content": sample.text}, "logprobs": logprobs}
        message = {"role": "assistant", "content": sample.text, "refusal": None}
        return {"message": message, "logprobs": logprobs}


class CompletionReply(Reply[CompletionRequest]):
    _ID_PREFIX = "cmpl"
    _WHOLE_KIND = _CHUNK_KIND = "text_completion"
    _AROUND_TEXT = ('"text":', "")

    def _choice(self, index: int, output: RequestOutput, sample: CompletionOutput) -> Choice:
        if self._request.only_echoes:
            sample = CompletionOutput(sample.index, "", [], finish_reason="length")
        return super()._choice(index, output, sample)

    def _content(self, index: int, output: RequestOutput, sample: CompletionOutput) -> Choice:
        writer = self._logprob_writer(index)
        text, echoed = "", None
        if self._request.echo and index not in self._begun:
            if output.prompt_index not in self._echoes:
                self._echoes[output.prompt_index] = (
                    self._prompt_text(output),
                    output.prompt_logprobs,
                )
            text, scored = self._echoes[output.prompt_index]
            if writer is not None and scored is not None:
                echoed = writer.for_echo(output.prompt_token_ids, scored, text)
        logprobs = writer and writer.for_completion(sample.token_ids, sample.logprobs or ())
        if echoed and logprobs:
            logprobs = {column: echoed[column] + logprobs[column] for column in echoed}
        return {"text": text + sample.text, "logprobs": logprobs}

    def _prompt_text(self, output: RequestOutput) -> str:
        if isinstance(prompt := self._request.prompt[output.prompt_index], str):
            return prompt
        if self._llm.config.args.skip_tokenizer_init:
            return ""
        return self._llm.decode(prompt, skip_special_tokens=self._request.skip_special_tokens)
