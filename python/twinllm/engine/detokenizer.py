"""The text of one sample: decoded at once, or token by token with stop strings."""

from collections.abc import Iterable, Sequence

from twinllm.engine.sampling_params import SamplingParams
from twinllm.engine.tokenizer import Tokenizer

# A run of bytes is held back for about this many tokens at most, which bounds each token's cost.
_MAX_HELD_TOKENS = 256
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Detokenizer:
    """Releases text once no later token can change it or make it part of a stop string."""

    def __init__(
        self, tokenizer: Tokenizer, prompt_ids: Iterable[int], params: SamplingParams
    ) -> None:
        self.stop_string: str | None = None
        self._tokenizer = tokenizer
        self._params = params
        self._stops = params.stop_strings
        self._mid_text = not all(map(self._is_silent, prompt_ids))
        self._stream = tokenizer.decode_stream(mid_text=self._mid_text)
        self._num_tokens = 0
        self._held_ids: list[int] = []  # Tokens whose text is not settled yet.
        self._num_fed = 0  # How many of those the stream has seen.
        self._held_text = ""  # Settled, but it may be the start of a stop string.

    def decode(self, ids: Sequence[int]) -> str:
        """The text of tokens that follow the settled ones, in one call."""
        return self._tokenizer.decode(
            ids, mid_text=self._mid_text, skip_special_tokens=self._params.skip_special_tokens
        )

    def step(self, token: int) -> str:
        """Returns the text that the token releases. No call may follow once a stop is found."""
        self._num_tokens += 1
        if self._is_silent(token):
            return ""
        self._held_ids.append(token)
        if (settled := self._settle()) is not None:
            self._held_ids, self._num_fed, self._mid_text = [], 0, True
        if not self._stops:
            return settled or ""
        unsettled = self.decode(self._held_ids).rstrip(_UNFINISHED) if self._held_ids else ""
        return self._match_stops(settled or "", unsettled)

    def finish(self) -> str:
        """Returns all that is still held."""
        return self._held_text + self.decode(self._held_ids)

    def _is_silent(self, token: int) -> bool:
        return self._tokenizer.is_silent(token, self._params.skip_special_tokens)

    def _settle(self) -> str | None:
        """The text of the held tokens, if it is final."""
        held = self._held_ids
        if len(held) >= _MAX_HELD_TOKENS:
            text = self.decode(held)
            if text.endswith(_UNFINISHED) and len(held) < 2 * _MAX_HELD_TOKENS:
                return None
            self._stream = self._tokenizer.decode_stream(mid_text=True)
            return text
        # SentencePiece turns a whole run of byte tokens to replacement characters for one bad byte.
        if held[-1] in self._tokenizer.byte_fallback_ids:
            return None
        unfed, self._num_fed = held[self._num_fed :], len(held)
        return self._stream.step(self._tokenizer.backend, unfed)

    def _match_stops(self, settled: str, unsettled: str) -> str:
        text = self._held_text + settled
        if self._num_tokens > self._params.min_tokens and (
            found := _first_stop(text + unsettled, len(self._held_text), self._stops)
        ):
            end, start, self.stop_string = found
            return (text + unsettled)[: end if self._params.include_stop_str_in_output else start]
        released = min(_start_of_partial_stop(text, stop) for stop in self._stops)
        self._held_text = text[released:]
        return text[:released]


def _first_stop(text: str, searched: int, stops: Sequence[str]) -> tuple[int, int, str] | None:
    """The end, start and text of the stop that ends first after the `searched` characters."""
    starts = ((text.find(stop, max(0, searched - len(stop) + 1)), stop) for stop in stops)
    return min(((at + len(stop), at, stop) for at, stop in starts if at >= 0), default=None)


def _start_of_partial_stop(text: str, stop: str) -> int:
    """Where the longest end of `text` that could grow into `stop` starts."""
    start = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return len(text) if start < 0 else start
