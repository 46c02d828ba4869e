"""Applies a model's usual chat template without loading transformers' tokenizer.

Rendering stays with transformers, which keeps the sandbox for templates. It needs only the template
and a few special tokens, and imports far less for that than for `AutoTokenizer`.
"""

import re
from functools import cached_property
from typing import Any

from twinllm.engine.tokenizer_files import read_settings, token_content
from twinllm.models.source import TRANSFORMERS_LOCK, ModelSource

_SPECIAL_TOKENS = ("bos_token", "eos_token", "unk_token", "pad_token")


class ChatTemplate:
    def __init__(self, source: ModelSource) -> None:
        settings = read_settings(source)
        path = source.folder / "chat_template.jinja"
        self._text = path.read_text("utf-8") if path.is_file() else settings.get("chat_template")
        self._tokens = {
            name: token_content(settings[name]) for name in _SPECIAL_TOKENS if name in settings
        }
        extra_tokens = settings.get("extra_special_tokens")
        self._is_usual = not (
            isinstance(self._text, list | dict)
            or any(source.folder.glob("additional_chat_templates/*.jinja"))
            or (extra_tokens and isinstance(extra_tokens, dict))
        )
        self._names_known_tokens = self._knows_tokens_of(self._text)

    def suffices(self, other_text: object) -> bool:
        """Whether `renderer` gives what the tokenizer would, for its template or another."""
        return self._is_usual and (
            self._names_known_tokens if other_text is None else self._knows_tokens_of(other_text)
        )

    @cached_property
    def renderer(self) -> Any:
        """A tokenizer of transformers that has no vocabulary."""
        with TRANSFORMERS_LOCK:
            from transformers import PreTrainedTokenizerBase

        untyped: Any = PreTrainedTokenizerBase
        return untyped(chat_template=self._text, **self._tokens)

    def _knows_tokens_of(self, text: object) -> bool:
        # A token that the files leave out may have a default in the tokenizer's class.
        return self._tokens.keys() >= set(re.findall(r"\b\w+_token\b", str(text)))
