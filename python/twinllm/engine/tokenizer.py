"""Text to token ids and back, with the ids that transformers gives.

Importing transformers takes seconds, so it waits for a chat template or for a tokenizer that
transformers does not take from `tokenizer.json` as it stands.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import tokenizers
from tokenizers.decoders import DecodeStream

from twinllm.engine.chat_template import ChatTemplate
from twinllm.engine.messages import Message, with_plain_content
from twinllm.engine.tokenizer_files import fetch_files, load_directly
from twinllm.models.source import TRANSFORMERS_LOCK, ModelSource

# Few tokenizers average more characters to a token; only longer texts are worth a closer look.
_USUAL_TOKEN_LENGTH = 8
# Byte-level BPE writes a printable byte as itself, and the others, in order, from U+0100 on.
_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_BYTE_LEVEL = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + index): byte for index, byte in enumerate(sorted(set(range(256)) - _PRINTABLE))
}


class Tokenizer:
    """Safe to use from any thread."""

    def __init__(self, source: ModelSource, *, trust_remote_code: bool = False) -> None:
        self._source = source
        self._trust_remote_code = trust_remote_code
        self._pretrained: Any = None
        fetch_files(source, trust_remote_code)
        loaded = load_directly(source)
        backend, end_token = loaded or (self._copy_backend(), self.pretrained().eos_token)
        backend.no_padding()
        backend.no_truncation()
        self.backend = backend
        self.end_id: int | None = backend.token_to_id(end_token) if end_token else None
        added = backend.get_added_tokens_decoder()
        self._special_ids = frozenset(index for index, token in added.items() if token.special)
        byte_ids = (backend.token_to_id(f"<0x{byte:02X}>") for byte in range(256))
        self.byte_fallback_ids = frozenset(index for index in byte_ids if index is not None)
        # By id, what `token_text` has given. Logprobs look up so many that a dict is too slow.
        self.known_texts: list[str | None] = []

    def pretrained(self) -> Any:
        """transformers' tokenizer."""
        if self._pretrained is not None:  # Another model's loading may hold the lock for long.
            return self._pretrained
        with TRANSFORMERS_LOCK:
            if self._pretrained is None:
                from transformers import AutoTokenizer

                # By name, since transformers mends the tokenizers of some models by their hub id.
                self._pretrained = AutoTokenizer.from_pretrained(
                    self._source.location,
                    revision=self._source.revision,
                    trust_remote_code=self._trust_remote_code,
                    **self._source.hub_options,
                )
            return self._pretrained

    def check_text(self, text: str, max_tokens: int) -> None:
        """Refuses a text that cannot be encoded, or that no encoding could bring to the limit."""
        is_long = len(text) > max_tokens * _USUAL_TOKEN_LENGTH
        if is_long and len(text) > max_tokens * self._longest_token:
            raise ValueError(
                f"a text of {len(text)} characters cannot fit the model's limit of {max_tokens} "
                "tokens; shorten it or raise max_model_len"
            )
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"character {error.start} is half of a surrogate pair") from None

    def encode(
        self, texts: Sequence[str], *, add_special_tokens: bool = True
    ) -> Iterator[list[int]]:
        """Encodes all the texts now. Each list is made in turn, so one's memory serves the next."""
        encodings = self.backend.encode_batch_fast(texts, add_special_tokens=add_special_tokens)
        return (encoding.ids for encoding in encodings)

    def decode(self, ids: Sequence[int], *, mid_text: bool, skip_special_tokens: bool) -> str:
        """In `mid_text` a first word keeps its space. An id past the vocabulary gives no text."""
        anchor, length = self._anchor if mid_text else ([], 0)
        text: str = self.backend.decode([*anchor, *ids], skip_special_tokens=skip_special_tokens)
        return text[length:]

    def decode_stream(self, *, mid_text: bool) -> DecodeStream:
        return DecodeStream(self._anchor[0] if mid_text else [])

    def token_text(self, token: int) -> str:
        """The text of a token in the middle of others."""
        known = self.known_texts
        if token >= len(known):
            known += [None] * (token + 1 - len(known))
        if (text := known[token]) is None:
            text = known[token] = self.decode([token], mid_text=True, skip_special_tokens=False)
        return text

    def token_bytes(self, token: int, skip_special_tokens: bool) -> bytes:
        """What the token adds to a text's UTF-8, which may be a part of a character."""
        text = "" if self.is_silent(token, skip_special_tokens) else self.token_text(token)
        if "\N{REPLACEMENT CHARACTER}" in text and (piece := self.backend.id_to_token(token)):
            if token in self.byte_fallback_ids:
                return bytes.fromhex(piece[3:5])
            if _BYTE_LEVEL.keys() >= set(piece):
                return bytes(map(_BYTE_LEVEL.__getitem__, piece))
        return text.encode()

    def is_silent(self, token: int, skip_special_tokens: bool) -> bool:
        """Whether decoding passes over the token."""
        is_skipped = skip_special_tokens and token in self._special_ids
        return is_skipped or self.backend.id_to_token(token) is None

    def render_chat(self, messages: Sequence[Message], **options: Any) -> str:
        """Applies the chat template. `options` are those of `apply_chat_template`."""
        if isinstance(messages, str | Mapping):
            raise TypeError(f"a conversation is a list of messages, not {messages!r:.80}")
        if not messages:
            raise ValueError("a conversation needs at least one message")
        plain = [with_plain_content(message) for message in messages]
        # Once transformers' tokenizer is loaded, its holder may have given it another template.
        if self._pretrained is None and self._chat_template.suffices(options.get("chat_template")):
            renderer = self._chat_template.renderer
        else:
            renderer = self.pretrained()
        if not options.get("chat_template") and not renderer.chat_template:
            raise ValueError(f"{self._source.name} has no chat template; pass chat_template")
        try:
            text: str = renderer.apply_chat_template(plain, tokenize=False, **options)
        except Exception as error:  # A template is a program, and may raise anything.
            raise ValueError(f"the chat template refused the conversation: {error}") from None
        if text == options.get("chat_template"):
            raise ValueError(f"chat_template must be a template's text or name, not {text!r:.80}")
        return text

    @cached_property
    def _chat_template(self) -> ChatTemplate:
        return ChatTemplate(self._source)

    @cached_property
    def _anchor(self) -> tuple[list[int], int]:
        """An ordinary token to stand for the text so far, and the length of its own text."""
        for token in range(self.backend.get_vocab_size()):
            if (
                token not in self.byte_fallback_ids
                and (text := self.backend.decode([token])).isalnum()
            ):
                return [token], len(text)
        return [], 0

    @cached_property
    def _longest_token(self) -> int:
        return max(map(len, self.backend.get_vocab()))

    def _copy_backend(self) -> tokenizers.Tokenizer:
        """A copy, because calls to transformers' tokenizer change its truncation and padding."""
        pretrained = self.pretrained()
        if not hasattr(pretrained, "backend_tokenizer"):
            raise ValueError(
                f"the tokenizer {type(pretrained).__name__} is not supported: "
                "it must be one of the tokenizers library"
            )
        backend = tokenizers.Tokenizer.from_str(pretrained.backend_tokenizer.to_str())
        backend.encode_special_tokens = pretrained.split_special_tokens
        return backend
