"""Brings a chat's messages into the form that templates expect."""

import json
from collections.abc import Mapping
from typing import Any

Message = Mapping[str, Any]


def with_plain_content(message: Message) -> Message:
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
