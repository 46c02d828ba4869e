"""`allowed_token_ids` and `bad_words`, as logits processors."""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence

import torch

from twinllm.engine.tokenizer import Tokenizer

MAX_BAD_WORDS = 4096


class AllowedTokens:
    def __init__(self, ids: Sequence[int], vocab_size: int) -> None:
        allowed = [operator.index(token) for token in ids]
        if not allowed:
            raise ValueError("allowed_token_ids is empty; None allows every token")
        for token in allowed:
            if not 0 <= token < vocab_size:
                raise ValueError(
                    f"allowed_token_ids holds {token}, but ids are from 0 to {vocab_size - 1}"
                )
        self._ids = torch.tensor(allowed)

    def __call__(self, _output_ids: list[int], logits: torch.Tensor) -> torch.Tensor:
        self._ids = ids = self._ids.to(logits.device)
        return torch.full_like(logits, -math.inf).index_copy_(0, ids, logits[ids])


class BadWords:
    """Rules out the token that would complete a word, with or without a space before it."""

    def __init__(self, words: Sequence[str], tokenizer: Tokenizer, max_tokens: int) -> None:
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
        for ids in filter(None, tokenizer.encode(spellings, add_special_tokens=False)):
            self._last_tokens[tuple(ids[:-1])].append(ids[-1])
        self._lengths = {len(start) for start in self._last_tokens}

    def __call__(self, output_ids: list[int], logits: torch.Tensor) -> torch.Tensor:
        ends = (tuple(output_ids[-length:]) if length else () for length in self._lengths)
        banned = (token for end in ends for token in self._last_tokens.get(end, ()))
        logits[[token for token in banned if token < len(logits)]] = -math.inf
        return logits
