"""The text of one sample: decoded at once, or token by token with stop strings."""

from collections.abc import Iterable, Sequence

from twinllm.engine.sampling_params import SamplingParams
from twinllm.engine.stop_strings import StopStrings
from twinllm.engine.tokenizer import Tokenizer

# A run of bytes is held back for about this many tokens at most, which bounds each token's cost.
_MAX_HELD_TOKENS = 256
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Detokenizer:
    """Releases text once no later token can change it or make it part of a stop string."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt_ids: Iterable[int],
        params: SamplingParams,
        stops: StopStrings | None,
    ) -> None:
        self.stop_string: str | None = None
        self._tokenizer = tokenizer
        self._params = params
        self._stops = stops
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
        if self._stops is None:
            return settled or ""
        unsettled = self.decode(self._held_ids).rstrip(_UNFINISHED) if self._held_ids else ""
        return self._match_stops(self._stops, settled or "", unsettled)

    def hold(self, ids: Sequence[int]) -> None:
        """In place of `step`: leaves the tokens for `finish`, which decodes them in one call."""
        self._held_ids += ids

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

    def _match_stops(self, stops: StopStrings, settled: str, unsettled: str) -> str:
        text = self._held_text + settled
        if self._num_tokens > self._params.min_tokens and (
            found := stops.first(text + unsettled, len(self._held_text))
        ):
            end, self.stop_string = found
            if not self._params.include_stop_str_in_output:
                end -= len(self.stop_string)
            return (text + unsettled)[:end]
        released = stops.start_of_partial(text)
        self._held_text = text[released:]
        return text[:released]
