"""Spells `bad_words` as the lists of token ids that the sampler never completes."""

from collections.abc import Sequence

from twinllm.engine.tokenizer import Tokenizer

MAX_BAD_WORDS = 4096
MAX_CHARACTERS = 2**16  # In all, so that too many tokens are not found out by making them.


def spell_bad_words(
    words: Sequence[str], tokenizer: Tokenizer, max_tokens: int, vocab_size: int
) -> list[list[int]]:
    """Each word with and without a space before it, if the model can write it."""
    if isinstance(words, str) or not all(isinstance(word, str) for word in words):
        raise TypeError(f"bad_words must be a list of strings, not {words!r:.80}")
    if len(words) > MAX_BAD_WORDS:
        raise ValueError(f"bad_words has {len(words)} words; the limit is {MAX_BAD_WORDS}")
    if (length := sum(map(len, words))) > MAX_CHARACTERS:
        raise ValueError(f"bad_words has {length} characters in all; the limit is {MAX_CHARACTERS}")
    for word in words:
        if not word.strip():
            raise ValueError(f"bad_words holds the blank word {word!r:.80}")
        tokenizer.check_text(word, max_tokens)
    texts = [space + word.lstrip() for word in words for space in ("", " ")]
    spellings = tokenizer.encode(texts, add_special_tokens=False)
    return [ids for ids in spellings if ids and max(ids) < vocab_size]
