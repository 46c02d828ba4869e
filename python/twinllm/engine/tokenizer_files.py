"""Fetches a tokenizer's files, and reads the usual ones without importing transformers."""

from collections.abc import Mapping
from typing import Any

import tokenizers
from tokenizers import pre_tokenizers

from twinllm.models.source import ModelSource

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


def fetch_files(source: ModelSource, with_code: bool) -> None:
    source.fetch([*_FILES, "*.py"] if with_code else _FILES)
    if (source.folder / "tokenizer.json").is_file():
        return
    source.fetch(_OLDER_FILES)
    if not any((source.folder / name).is_file() for name in _OLDER_FILES):
        raise FileNotFoundError(
            f"{source.name} has no tokenizer.json; name another model's with `tokenizer`, "
            "or set skip_tokenizer_init and pass token ids"
        )


def read_settings(source: ModelSource) -> dict[str, Any]:
    settings = source.read_json("tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= source.read_json("special_tokens_map.json")
    return settings


def load_directly(source: ModelSource) -> tuple[tokenizers.Tokenizer, str | None] | None:
    """The tokenizer as transformers would build it, and its end token.

    None when only transformers can tell.
    """
    settings = read_settings(source)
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
    if not _named_tokens(settings) <= added:
        return None
    return backend, token_content(settings.get("eos_token"))


def _named_tokens(settings: Mapping[str, Any]) -> set[str]:
    """The tokens that transformers would add if the file lacked them."""
    tokens = [value for name, value in settings.items() if name.endswith("_token")]
    for name in ("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"):
        group = settings.get(name) or ()
        tokens += group.values() if isinstance(group, dict) else group
    return {content for token in tokens if (content := token_content(token))}


def token_content(token: object) -> str | None:
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else None
