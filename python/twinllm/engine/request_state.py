"""Turns the executor's results for one request into outputs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

from twinllm.bindings.executor import FinishReason, Request, Result, TokenLogProbs, _logprob_dicts
from twinllm.engine.detokenizer import Detokenizer
from twinllm.engine.outputs import CompletionOutput, Logprob, Logprobs, RequestOutput
from twinllm.engine.prepared_params import PreparedParams
from twinllm.engine.prompt_ids import PromptIds
from twinllm.engine.tokenizer import Tokenizer

_logger = logging.getLogger("twinllm")
_FINISH_REASONS = {
    FinishReason.NOT_FINISHED: None,
    FinishReason.END_ID: "stop",
    FinishReason.STOP_WORDS: "stop",
    FinishReason.LENGTH: "length",
    FinishReason.TIMED_OUT: "timeout",
    FinishReason.CANCELLED: "abort",
}


@dataclass(kw_only=True, slots=True)
class RequestState:
    """Once the request is queued, only the router's thread changes this, `shown_ids` aside."""

    request: Request
    prepared: PreparedParams  # Shared with other prompts of the call.
    prompt_index: int
    prompt: str | None
    prompt_ids: PromptIds
    tokenizer: Tokenizer | None  # None when no text is wanted.
    is_streamed: bool

    # The engine's thread keeps here each sample's output, as its logits processors last saw it.
    shown_ids: dict[int, list[int]] = field(default_factory=dict)
    _detokenizers: dict[int, Detokenizer] = field(default_factory=dict)
    _logprob_sums: dict[int, float] = field(default_factory=dict)
    _ended: set[int] = field(default_factory=set)
    # Stop strings and logprobs make the executor stream, so what is not streamed gathers here.
    _gathered: RequestOutput | None = None

    def update(self, request_id: int, result: Result) -> tuple[RequestOutput | None, list[int]]:
        """Returns what the reader gets, if anything, and the samples that met a stop string."""
        indices, params = result.sample_indices, self.prepared.params
        logprobs = result.log_probs if params.logprobs is not None else [()] * len(indices)
        samples = [
            self._sample(index, ids, _FINISH_REASONS[reason], entries)
            for index, ids, reason, entries in zip(
                indices, result.output_token_ids, result.finish_reasons, logprobs, strict=True
            )
            if index not in self._ended
        ]
        finished = result.is_final
        output = RequestOutput(
            request_id=str(request_id),
            prompt_index=self.prompt_index,
            prompt=self.prompt,
            prompt_token_ids=self.prompt_ids,
            prompt_logprobs=self._prompt_logprobs(result),
            outputs=samples,
            finished=finished,
            num_cached_tokens=result.num_cached_tokens,
            metrics=result.request_perf_metrics if finished else None,
        )
        if finished:
            _add_hand_over(output, result)
        stopped = [sample.index for sample in samples if isinstance(sample.stop_reason, str)]
        return self._for_reader(output), stopped

    def _for_reader(self, output: RequestOutput) -> RequestOutput | None:
        # The last sample to meet a stop string waits for the executor's final response, so that a
        # finished output always has a sample and the request's blocks are free by then.
        if self._gathered is not None:
            self._gathered.add(output)
            output = self._gathered
        has_news = self.is_streamed and output.outputs and len(self._ended) < self.prepared.params.n
        if output.finished or has_news:
            self._gathered = None
            return output
        self._gathered = output
        return None

    def _sample(
        self, index: int, ids: list[int], reason: str | None, logprobs: Sequence[TokenLogProbs]
    ) -> CompletionOutput:
        sample, params = (
            CompletionOutput(index, "", ids, finish_reason=reason),
            self.prepared.params,
        )
        if reason == "stop" and ids[-1] in (params.stop_token_ids or ()):
            sample.stop_reason = ids[-1]
        if self.tokenizer is not None:
            self._write_text(sample, self.tokenizer)
        if params.logprobs is not None:
            sample.logprobs = self._logprobs(sample.token_ids, logprobs)
            total = self._logprob_sums.get(index, 0.0)
            for token, found in zip(sample.token_ids, sample.logprobs, strict=True):
                total += found[token].logprob
            sample.cumulative_logprob = self._logprob_sums[index] = total
        if sample.finish_reason is not None:
            self._ended.add(index)
        return sample

    def _write_text(self, sample: CompletionOutput, tokenizer: Tokenizer) -> None:
        """Also ends the sample at the token that completes a stop string."""
        params, ids = self.prepared.params, sample.token_ids
        if sample.finish_reason == "stop" and not params.include_stop_str_in_output:
            ids = ids[:-1]
        if (detokenizer := self._detokenizers.get(sample.index)) is None:
            detokenizer = Detokenizer(tokenizer, self.prompt_ids, params, self.prepared.stops)
            self._detokenizers[sample.index] = detokenizer
        if not (self.is_streamed or params.stop):
            detokenizer.hold(ids)
            sample.text = "" if sample.finish_reason is None else detokenizer.finish()
            return
        for num_read, token in enumerate(ids, 1):
            sample.text += detokenizer.step(token)
            if detokenizer.stop_string is not None:
                sample.token_ids = ids[:num_read]
                sample.finish_reason, sample.stop_reason = "stop", detokenizer.stop_string
                return
        if sample.finish_reason is not None:
            sample.text += detokenizer.finish()

    def _prompt_logprobs(self, result: Result) -> list[Logprobs | None] | None:
        if self.prepared.params.prompt_logprobs is None or not (entries := result.prompt_log_probs):
            return None
        scores = [entry for entry in entries if entry is not None]  # All but the first.
        return [None, *self._logprobs(self.prompt_ids.listed[1 : len(entries)], scores)]

    def _logprobs(self, ids: list[int], entries: Sequence[TokenLogProbs]) -> list[Logprobs]:
        return cast("list[Logprobs]", _logprob_dicts(ids, entries, Logprob, self.tokenizer))


def _add_hand_over(output: RequestOutput, result: Result) -> None:
    if (params := result.context_phase_params) is not None:
        output.ticket = params.to_bytes()
    output.error = result.error_msg
    if output.error is not None:
        _logger.warning("request %s failed: %s", output.request_id, output.error)
        for sample in output.outputs:
            if sample.finish_reason == "abort":
                sample.finish_reason = "error"
