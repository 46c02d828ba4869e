"""What a request returns. Names and meanings are vLLM's."""

from bisect import bisect_left
from dataclasses import dataclass, field
from operator import attrgetter
from typing import ClassVar

from twinllm.bindings.executor import RequestPerfMetrics
from twinllm.engine.prompt_ids import ListedOnRead


@dataclass
class Logprob:
    logprob: float
    rank: int
    """1 for the likeliest token."""
    decoded_token: str | None


# By token id: the token at one position, then its likeliest alternatives.
Logprobs = dict[int, Logprob]

_index_of = attrgetter("index")


@dataclass
class CompletionOutput:
    """One of a request's `n` samples. In a stream, its text, ids and logprobs are the new ones."""

    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float | None = None
    logprobs: list[Logprobs] | None = None
    finish_reason: str | None = None
    """`stop`, `length`, `abort`, `timeout` or `error`; None until the sample ends."""
    stop_reason: int | str | None = None
    """The stop string or the one of `stop_token_ids` that ended it."""
    lora_request: ClassVar[None] = None

    def finished(self) -> bool:
        return self.finish_reason is not None

    def add(self, later: "CompletionOutput") -> None:
        """Appends what a stream gave next for the same sample."""
        self.text += later.text
        self.token_ids += later.token_ids
        if self.logprobs is not None:
            self.logprobs += later.logprobs or ()
        self.cumulative_logprob = later.cumulative_logprob
        self.finish_reason, self.stop_reason = later.finish_reason, later.stop_reason


@dataclass(kw_only=True)
class RequestOutput:
    """The result for one prompt. In a stream, `outputs` holds only the samples with news."""

    request_id: str
    prompt_index: int
    """The prompt's place in the call."""
    prompt: str | None
    prompt_token_ids: ListedOnRead = ListedOnRead()  # noqa: RUF009
    prompt_logprobs: list[Logprobs | None] | None
    outputs: list[CompletionOutput]
    finished: bool
    num_cached_tokens: int
    metrics: RequestPerfMetrics | None
    """Set once the request is finished."""
    ticket: bytes | None = field(default=None, repr=False)
    """From `LLM.prefill`: lets another engine go on. Whoever has it can read the prompt."""
    error: str | None = None
    """Why a request with a ticket did not get its KV blocks."""
    lora_request: ClassVar[None] = None
    encoder_prompt: ClassVar[None] = None
    encoder_prompt_token_ids: ClassVar[None] = None

    def add(self, later: "RequestOutput") -> None:
        """Appends what a stream gave next for the same request."""
        samples = self.outputs
        for sample in later.outputs:
            place = bisect_left(samples, sample.index, key=_index_of)
            if place < len(samples) and samples[place].index == sample.index:
                samples[place].add(sample)
            else:
                samples.insert(place, sample)
        self.prompt_logprobs = self.prompt_logprobs or later.prompt_logprobs
        self.finished, self.metrics = later.finished, later.metrics
        self.num_cached_tokens = later.num_cached_tokens
        self.ticket, self.error = later.ticket, later.error
