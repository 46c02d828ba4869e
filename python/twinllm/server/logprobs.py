"""Logprobs in the forms of OpenAI's two endpoints."""

import codecs
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any

from twinllm.engine.outputs import Logprob, Logprobs
from twinllm.llm import LLM

# What OpenAI gives for a token too unlikely to count. JSON has no infinity.
_LEAST_LOGPROB = -9999.0
_PART = "\N{REPLACEMENT CHARACTER}"  # In the text of a token that holds a part of a character.
_RANK = attrgetter("rank")


class LogprobWriter:
    """Writes the logprobs of one choice, whole or piece by piece."""

    def __init__(
        self, llm: LLM, num_top: int, *, names_by_id: bool, skip_special_tokens: bool
    ) -> None:
        self._llm = llm
        self._num_top = num_top
        self._has_text = not llm.config.args.skip_tokenizer_init
        self._names_by_id = names_by_id or not self._has_text
        self._skip_special_tokens = skip_special_tokens
        self._offset = 0  # Characters of the choice's text so far.
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def for_chat(self, ids: Sequence[int], logprobs: Sequence[Logprobs]) -> dict[str, Any]:
        content = [
            self._chat_entry(token, found[token]) | {"top_logprobs": self._likeliest(found)}
            for token, found in zip(ids, logprobs, strict=True)
        ]
        return {"content": content, "refusal": None}

    def for_completion(
        self, ids: Sequence[int], logprobs: Sequence[Logprobs]
    ) -> dict[str, list[Any]]:
        return self._columns(ids, logprobs, list(self._offsets(ids)))

    def for_echo(
        self, ids: Sequence[int], logprobs: Sequence[Logprobs | None], text: str
    ) -> dict[str, list[Any]]:
        """The prompt's part. A token that the tokenizer added takes up none of `text`."""
        offsets = []
        for token in ids:
            offsets.append(self._offset)
            piece = self._decoder.decode(self._bytes(token))
            # SentencePiece puts a space before the first word.
            pieces = (piece, piece.removeprefix(" "), "")
            self._offset += len(next(one for one in pieces if text.startswith(one, self._offset)))
        self._offset = len(text)
        self._decoder.reset()
        return self._columns(ids, logprobs, offsets)

    def _columns(
        self, ids: Sequence[int], logprobs: Sequence[Logprobs | None], offsets: list[int]
    ) -> dict[str, list[Any]]:
        pairs = list(zip(ids, logprobs, strict=True))
        return {
            "text_offset": offsets,
            "tokens": [self._name(token, (found or {}).get(token)) for token, found in pairs],
            "token_logprobs": [found and _finite(found[token]) for token, found in pairs],
            "top_logprobs": [found and self._by_name(found) for _, found in pairs],
        }

    def _offsets(self, ids: Sequence[int]) -> Iterator[int]:
        for token in ids:
            yield self._offset
            self._offset += len(self._decoder.decode(self._bytes(token, self._skip_special_tokens)))

    def _by_name(self, found: Logprobs) -> dict[str, float]:
        """The token itself and its alternatives. Of two with one text, the likelier stays."""
        if (plain := self._by_plain_text(found)) is not None:
            return plain
        named: dict[str, float] = {}
        for token, entry in _by_rank(found):
            named.setdefault(self._name(token, entry), _finite(entry))
        return named

    def _by_plain_text(self, found: Logprobs) -> dict[str, float] | None:
        """The usual case, likeliest first: whole texts that differ, and no value too low."""
        if self._names_by_id:
            return None
        entries = sorted(found.values(), key=_RANK)
        plain = {entry.decoded_token or "": entry.logprob for entry in entries}
        is_plain = len(plain) == len(entries) and entries[-1].logprob > _LEAST_LOGPROB
        return plain if is_plain and _PART not in "".join(plain) else None

    def _likeliest(self, found: Logprobs) -> list[dict[str, Any]]:
        if not self._num_top:
            return []
        if (plain := self._by_plain_text(found)) is None:
            return [self._chat_entry(*pair) for pair in _by_rank(found)[: self._num_top]]
        return [
            {"token": text, "logprob": logprob, "bytes": [*text.encode()] or None}
            for text, logprob in islice(plain.items(), self._num_top)
        ]

    def _chat_entry(self, token: int, entry: Logprob) -> dict[str, Any]:
        text = _whole_text(entry)
        encoded = self._bytes(token) if text is None else text.encode()
        return {
            "token": self._name(token, entry),
            "logprob": _finite(entry),
            "bytes": list(encoded) or None,
        }

    def _name(self, token: int, entry: Logprob | None) -> str:
        if self._names_by_id:
            return f"token_id:{token}"
        if entry is not None and (text := _whole_text(entry)) is not None:
            return text
        encoded = self._bytes(token)
        try:
            return encoded.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in encoded)

    def _bytes(self, token: int, skip_special_tokens: bool = False) -> bytes:
        if not self._has_text:
            return b""
        return self._llm.token_bytes(token, skip_special_tokens=skip_special_tokens)


def by_token_id(logprobs: Sequence[Logprobs | None]) -> list[dict[int, Any] | None]:
    """The form of vLLM's `prompt_logprobs`."""

    def plain(entry: Logprob) -> dict[str, Any]:
        return {"logprob": _finite(entry), "rank": entry.rank, "decoded_token": entry.decoded_token}

    return [found and {token: plain(found[token]) for token in found} for found in logprobs]


def _by_rank(found: Logprobs) -> list[tuple[int, Logprob]]:
    return sorted(found.items(), key=lambda pair: pair[1].rank)


def _whole_text(entry: Logprob) -> str | None:
    """None for a token that may hold only a part of a character."""
    text = entry.decoded_token
    return None if text is None or _PART in text else text


def _finite(entry: Logprob) -> float:
    return entry.logprob if entry.logprob > _LEAST_LOGPROB else _LEAST_LOGPROB
