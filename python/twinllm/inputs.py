"""The forms of a prompt, at vLLM's path."""

from typing import NotRequired, TypedDict


class TextPrompt(TypedDict):
    prompt: str
    cache_salt: NotRequired[str]


class TokensPrompt(TypedDict):
    prompt_token_ids: list[int]
    prompt: NotRequired[str]
    """Only handed back in the output."""
    cache_salt: NotRequired[str]


class TicketPrompt(TypedDict):
    ticket: bytes
    """What another engine's `prefill` returned."""
    prompt: NotRequired[str]
    """Only handed back in the output."""
    cache_salt: NotRequired[str]


PromptType = str | list[int] | TextPrompt | TokensPrompt | TicketPrompt
