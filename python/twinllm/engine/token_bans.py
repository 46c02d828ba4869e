"""`allowed_token_ids` and `bad_words`. Each edits all the rows that share it at once."""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence

import torch

from twinllm.bindings.executor import LogitsRow
from twinllm.engine.tokenizer import Tokenizer

MAX_BAD_WORDS = 4096


class AllowedTokens:
    def __init__(self, ids: Sequence[int], vocab_size: int) -> None:
        if not ids:
            raise ValueError("allowed_token_ids is empty; None allows every token")
        for token in map(operator.index, ids):
            if not 0 <= token < vocab_size:
                raise ValueError(
                    f"allowed_token_ids holds {token}, but ids are from 0 to {vocab_size - 1}"
                )
        self._ids = torch.tensor(sorted(set(map(operator.index, ids))))

    def apply(self, logits: torch.Tensor, rows: Sequence[LogitsRow]) -> None:
        self._ids = ids = self._ids.to(logits.device)
        indices = _indices(rows, logits.device)
        kept = logits[indices[:, None], ids]
        logits.index_fill_(0, indices, -math.inf)
        logits[indices[:, None], ids] = kept


class BadWords:
    """Rules out the token that would complete a word, with or without a space before it."""

    def __init__(
        self, words: Sequence[str], tokenizer: Tokenizer, max_tokens: int, vocab_size: int
    ) -> None:
        if isinstance(words, str) or not all(isinstance(word, str) for word in words):
            raise TypeError(f"bad_words must be a list of strings, not {words!r:.80}")
        if len(words) > MAX_BAD_WORDS:
            raise ValueError(f"bad_words has {len(words)} words; the limit is {MAX_BAD_WORDS}")
        for word in words:
            if not word.strip():
                raise ValueError(f"bad_words holds the blank word {word!r:.80}")
            tokenizer.check_text(word, max_tokens)
        spellings = [space + word.lstrip() for word in words for space in ("", " ")]
        self._last_tokens: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for ids in tokenizer.encode(spellings, add_special_tokens=False):
            if ids and ids[-1] < vocab_size:
                self._last_tokens[tuple(ids[:-1])].append(ids[-1])
        self._whole_words = torch.tensor(self._last_tokens.pop((), []), dtype=torch.int64)
        self._lengths = {len(start) for start in self._last_tokens}
        self._longest = max(self._lengths, default=0)

    def apply(self, logits: torch.Tensor, rows: Sequence[LogitsRow]) -> None:
        if len(self._whole_words):
            self._whole_words = self._whole_words.to(logits.device)
            logits[_indices(rows, logits.device)[:, None], self._whole_words] = -math.inf
        if not self._lengths:
            return
        banned = [(row.row, token) for row in rows for token in self._completing(row)]
        if banned:
            logits[torch.tensor(banned, device=logits.device).unbind(1)] = -math.inf

    def _completing(self, row: LogitsRow) -> list[int]:
        output_ids = row.output_since(-self._longest)
        ends = (tuple(output_ids[-length:]) for length in self._lengths)
        return [token for end in ends for token in self._last_tokens.get(end, ())]


def _indices(rows: Sequence[LogitsRow], device: torch.device) -> torch.Tensor:
    return torch.tensor([row.row for row in rows], device=device)
