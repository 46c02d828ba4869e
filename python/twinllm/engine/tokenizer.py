"""Text to token ids and back, with the ids that transformers gives.

Importing transformers takes seconds, so it waits for a chat template or for a tokenizer that
transformers does not take from `tokenizer.json` as it stands.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import tokenizers
from tokenizers import pre_tokenizers
from tokenizers.decoders import DecodeStream

from twinllm.models.source import TRANSFORMERS_LOCK, ModelSource

Message = Mapping[str, Any]

_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
)
_OLDER_FILES = ("tokenizer.model", "vocab.json", "merges.txt")
_GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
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
        _fetch_files(source, trust_remote_code)
        settings = source.read_json("tokenizer_config.json")
        if "added_tokens_decoder" not in settings:
            settings |= source.read_json("special_tokens_map.json")
        if (backend := _load_directly(source, settings)) is not None:
            end_token = _content(settings.get("eos_token"))
        else:
            backend, end_token = self._copy_backend(), self.pretrained().eos_token
        backend.no_padding()
        backend.no_truncation()
        self.backend = backend
        self.end_id: int | None = backend.token_to_id(end_token) if end_token else None
        added = backend.get_added_tokens_decoder()
        self._special_ids = frozenset(index for index, token in added.items() if token.special)
        byte_ids = (backend.token_to_id(f"<0x{byte:02X}>") for byte in range(256))
        self.byte_fallback_ids = frozenset(index for index in byte_ids if index is not None)
        self._token_texts: dict[int, str] = {}  # Logprobs ask for the same tokens over and over.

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
        if (text := self._token_texts.get(token)) is None:
            text = self.decode([token], mid_text=True, skip_special_tokens=False)
            self._token_texts[token] = text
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
        plain = [_with_plain_content(message) for message in messages]
        pretrained = self.pretrained()
        if not options.get("chat_template") and not pretrained.chat_template:
            raise ValueError(f"{self._source.name} has no chat template; pass chat_template")
        try:
            text: str = pretrained.apply_chat_template(plain, tokenize=False, **options)
        except Exception as error:  # A template is a program, and may raise anything.
            raise ValueError(f"the chat template refused the conversation: {error}") from None
        if text == options.get("chat_template"):
            raise ValueError(f"chat_template must be a template's text or name, not {text!r:.80}")
        return text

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


def _fetch_files(source: ModelSource, with_code: bool) -> None:
    source.fetch([*_FILES, "*.py"] if with_code else _FILES)
    if (source.folder / "tokenizer.json").is_file():
        return
    source.fetch(_OLDER_FILES)
    if not any((source.folder / name).is_file() for name in _OLDER_FILES):
        raise FileNotFoundError(
            f"{source.name} has no tokenizer.json; name another model's with `tokenizer`, "
            "or set skip_tokenizer_init and pass token ids"
        )


def _load_directly(source: ModelSource, settings: Mapping[str, Any]) -> tokenizers.Tokenizer | None:
    """The tokenizer as transformers would build it; None when only transformers can tell."""
    path, model_type = source.folder / "tokenizer.json", source.config.get("model_type")
    default_class = {"gpt2": "GPT2Tokenizer"}.get(str(model_type), "")
    kind = (settings.get("tokenizer_class") or default_class).removesuffix("Fast")
    is_known = {
        "llama": kind in (*_GENERIC_CLASSES, "GPT2Tokenizer"),
        "gpt2": kind in (*_GENERIC_CLASSES, "GPT2Tokenizer"),
        "mistral": kind in _GENERIC_CLASSES,
        "qwen2": kind == "Qwen2Tokenizer",
        "qwen3": kind in (*_GENERIC_CLASSES, "Qwen2Tokenizer"),
    }.get(str(model_type))
    if not is_known or not path.is_file() or settings.get("split_special_tokens"):
        return None
    try:
        backend = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise ValueError(f"{path} is damaged: {error}") from None
    if kind == "GPT2Tokenizer":  # This class keeps the file's vocabulary but not its pipeline.
        backend.normalizer = None
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(bool(settings.get("add_prefix_space")))
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    return backend if _named_tokens(settings) <= added else None


def _named_tokens(settings: Mapping[str, Any]) -> set[str]:
    """The tokens that transformers would add if the file lacked them."""
    tokens = [value for name, value in settings.items() if name.endswith("_token")]
    for name in ("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"):
        group = settings.get(name) or ()
        tokens += group.values() if isinstance(group, dict) else group
    return {content for token in tokens if (content := _content(token))}


def _content(token: object) -> str | None:
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else None


def _with_plain_content(message: Message) -> Message:
    """Joins OpenAI's content parts, which the templates of text models do not know."""
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise ValueError(f"a message must be a dict with a role and a content, not {message!r:.80}")
    content = message.get("content")
    parts = content if isinstance(content, list | tuple) else [] if content is None else [content]
    plain = {**message, "content": "\n".join(map(_text_of_part, parts))}
    # Templates take the mere presence of the key for a call.
    if calls := plain.pop("tool_calls", None):
        plain["tool_calls"] = [_with_parsed_arguments(call) for call in calls]
    return plain


def _with_parsed_arguments(call: object) -> object:
    """OpenAI gives a call's arguments as JSON text, which a template would quote once more."""
    match call:
        case {"function": {"arguments": str(text), **function}, **rest}:
            try:
                arguments = json.loads(text or "{}")
            except (ValueError, RecursionError):
                raise ValueError(f"a tool call's arguments are not JSON: {text!r:.80}") from None
            return {**rest, "function": {**function, "arguments": arguments}}
    return call


def _text_of_part(part: object) -> str:
    match part:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
    raise ValueError(f"only text content is supported, not {part!r:.80}")
