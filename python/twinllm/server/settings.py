"""The options and limits of a server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

MAX_N = 128
MAX_CHOICES = 4096  # Prompts times n, in one request.
MAX_MESSAGES = 16384
# Bans are indexed on the event loop, where those at `LLM`'s limits would hold up every stream.
MAX_ALLOWED_IDS = 2**17
MAX_BAD_WORDS = 256
MAX_BAD_WORD_LENGTH = 64
MAX_HEAD_BYTES = 64 * 2**10  # A request's URL and headers.
BODY_SECONDS = 60  # For a request's body to arrive.


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    served_model_names: Sequence[str]
    """Requests may use any of them; replies give the first."""
    api_keys: Sequence[str] = field(default=(), repr=False)
    chat_template: str | None = None
    default_chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    allowed_origins: Sequence[str] = ()
    max_body_bytes: int = 8 * 2**20
    max_num_queued_reqs: int = 4096
    """Prompts that are being tokenized, wait or run."""

    def __post_init__(self) -> None:
        for name in ("served_model_names", "api_keys", "allowed_origins"):
            # Each letter of a text would count as a key.
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, [value])
        if not self.served_model_names:
            raise ValueError("a server needs a model name")
        if not all(key.strip() for key in self.api_keys):
            raise ValueError("an API key is empty; give a key, or leave the option out")
