"""The text of one sample: decoded at once, or token by token with stop strings."""

from collections.abc import Sequence

from tokenizers.decoders import DecodeStream

from twinllm.engine.sampling_params import SamplingParams
from twinllm.engine.tokenizer import Tokenizer

# Text is held back for no more tokens than this, which bounds the work for each token.
_MAX_HELD_TOKENS = 256


class Continuation:
    """Decodes tokens as they read after a prompt, so that a first word keeps its space."""

    def __init__(
        self, tokenizer: Tokenizer, prompt_ids: Sequence[int], skip_special_tokens: bool
    ) -> None:
        self.tokenizer = tokenizer
        self._skip_special_tokens = skip_special_tokens
        self._anchor = next(([token] for token in reversed(prompt_ids) if self._is_whole(token)), [])
        self._anchor_length = len(tokenizer.decode(self._anchor))

    def decode(self, ids: Sequence[int]) -> str:
        text = self.tokenizer.decode(
            [*self._anchor, *ids], skip_special_tokens=self._skip_special_tokens
        )
        return text[self._anchor_length :]

    def new_stream(self) -> DecodeStream:
        return DecodeStream(self._anchor)

    def is_silent(self, token: int) -> bool:
        if self._skip_special_tokens and token in self.tokenizer.special_ids:
            return True
        return self.tokenizer.backend.id_to_token(token) is None

    def _is_whole(self, token: int) -> bool:
        if self.is_silent(token) or token in self.tokenizer.byte_fallback_ids:
            return False
        return "\N{REPLACEMENT CHARACTER}" not in self.tokenizer.decode([token])


class Detokenizer:
    """Releases text once no later token can change it or make it part of a stop string."""

    def __init__(self, continuation: Continuation, params: SamplingParams) -> None:
        self.stop_string: str | None = None
        self._continuation = continuation
        self._stream = continuation.new_stream()
        self._stops = params.stop_strings
        self._min_tokens = params.min_tokens
        self._includes_stop = params.include_stop_str_in_output
        self._num_tokens = 0
        self._held_ids: list[int] = []  # Tokens whose text is not settled yet.
        self._num_fed = 0  # How many of those the stream has seen.
        self._held_text = ""  # Settled, but it may be the start of a stop string.

    def step(self, token: int) -> str:
        """Returns the text that the token releases. No call may follow once a stop is found."""
        self._num_tokens += 1
        if self._continuation.is_silent(token):
            return ""
        self._held_ids.append(token)
        settled = self._settle()
        if not self._stops:
            return settled
        unsettled = self._continuation.decode(self._held_ids) if self._held_ids else ""
        return self._match_stops(settled, unsettled.rstrip("\N{REPLACEMENT CHARACTER}"))

    def finish(self) -> str:
        """Returns all that is still held."""
        if self.stop_string is not None:
            return ""
        return self._held_text + self._continuation.decode(self._held_ids)

    def _settle(self) -> str:
        tokenizer, held = self._continuation.tokenizer, self._held_ids
        text: str | None
        if len(held) >= _MAX_HELD_TOKENS:
            if len(held) < 2 * _MAX_HELD_TOKENS and not self._ends_a_character():
                return ""
            text, self._stream = self._continuation.decode(held), self._continuation.new_stream()
        elif held[-1] in tokenizer.byte_fallback_ids:
            # One bad byte turns a whole run of these into replacement characters.
            return ""
        else:
            text = self._stream.step(tokenizer.backend, held[self._num_fed :])
        if text is None:
            self._num_fed = len(held)
            return ""
        self._held_ids, self._num_fed = [], 0
        return text

    def _ends_a_character(self) -> bool:
        return not self._continuation.decode(self._held_ids).endswith("\N{REPLACEMENT CHARACTER}")

    def _match_stops(self, settled: str, unsettled: str) -> str:
        text = self._held_text + settled
        if self._num_tokens > self._min_tokens and (
            found := _first_stop(text + unsettled, len(self._held_text), self._stops)
        ):
            end, start, self.stop_string = found
            return (text + unsettled)[: end if self._includes_stop else start]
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
