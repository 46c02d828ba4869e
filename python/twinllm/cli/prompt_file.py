"""Reads a file of prompts: one on each line, as plain text or as JSON."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, TextIO

from twinllm.cli.sampling_options import FLAGS
from twinllm.tables import column_name

MAX_LINE_CHARACTERS = 2**24

_PROMPT_KEYS = ("prompt", "prompt_token_ids", "messages")
_SAMPLING_TYPES = {name: kind for name, (kind, _) in FLAGS.items()}
_SAMPLING_TYPES |= {"seed": int, "stop": str | list[str], "stop_token_ids": list[int]}
_SAMPLING_TYPES |= {"logit_bias": dict[int, float], "skip_special_tokens": bool}
_SAMPLING_TYPES |= {"allowed_token_ids": list[int], "bad_words": list[str]}
_SAMPLING_TYPES |= {"include_stop_str_in_output": bool}
# Copying one of these to the result would pass for having done it.
_UNSUPPORTED = ("logprobs", "top_logprobs", "prompt_logprobs", "response_format", "tools")
_ROLES = {role: role for role in ("system", "user", "assistant", "tool")} | {"developer": "system"}
_KEYS = {key.replace("_", ""): key for key in (*_PROMPT_KEYS, *_SAMPLING_TYPES, *_UNSUPPORTED)}
_KEYS |= {"maxcompletiontokens": "max_tokens", "maxnewtokens": "max_tokens"}
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_JSON_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:')
# The first line of JSON that is one document, and not a value on each line.
_JSON_DOCUMENT = re.compile(r'\s*(\{\s*$|\[\s*(["{\[]|$))')
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")  # UTF-16 shows as zero bytes.


class PromptFormat(StrEnum):
    AUTO = "auto"
    TEXT = "text"
    JSONL = "jsonl"


@dataclass(frozen=True)
class PromptLine:
    """Has a prompt, messages or an error."""

    number: int
    prompt: str | list[int] | None = None
    messages: list[Any] | None = None
    sampling: dict[str, Any] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)  # The user's own keys, such as an id.
    error: str | None = None


def read_prompts(path: Path, kind: PromptFormat) -> Iterator[PromptLine]:
    """Yields each line that is not blank, as it is read. The path `-` is standard input."""
    if kind is PromptFormat.AUTO and path.suffix.lower() in _JSON_SUFFIXES:
        kind = PromptFormat.JSONL
    is_stdin, is_first = str(path) == "-", True
    source = 0 if is_stdin else path
    with open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=not is_stdin) as file:
        for number, line in enumerate(_lines(file), start=1):
            if line == "":
                continue
            if is_first and line is not None:
                kind, is_first = _format_of(path, line, kind), False
            try:
                yield _parse(number, line, kind)
            except ValueError as error:
                yield PromptLine(number, error=str(error))
    if is_first:
        raise ValueError(f"{path} has no prompts")


def _lines(file: TextIO) -> Iterator[str | None]:
    """Without the space at their ends. None stands for one past the limit, which is not kept."""
    while line := file.readline(MAX_LINE_CHARACTERS + 1):
        if len(line) <= MAX_LINE_CHARACTERS or line.endswith("\n"):
            # Joining two files from Windows leaves the second one's byte order mark.
            yield line.removeprefix("\ufeff").rstrip()
            continue
        while line and not line.endswith("\n"):
            line = file.readline(MAX_LINE_CHARACTERS)
        yield None


def _format_of(path: Path, first_line: str, kind: PromptFormat) -> PromptFormat:
    if kind is not PromptFormat.TEXT and _JSON_DOCUMENT.match(first_line):
        raise ValueError(
            f"{path} looks like one JSON document; put each prompt's JSON on a line of its own, "
            "or pass --input-format text"
        )
    if kind is PromptFormat.AUTO:
        return PromptFormat.JSONL if _JSON_OBJECT.match(first_line) else PromptFormat.TEXT
    return kind


def _parse(number: int, line: str | None, kind: PromptFormat) -> PromptLine:
    if line is None:
        raise ValueError(f"it has over {MAX_LINE_CHARACTERS} characters, which is the limit")
    if _NOT_UTF8.search(line):
        raise ValueError("it is not UTF-8 text; save the file in UTF-8")
    if kind is PromptFormat.TEXT:
        return PromptLine(number, prompt=line)
    try:
        text = line.removesuffix(",")
        value = json.loads(text, parse_constant=_refuse_constant, parse_float=_finite)
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error.msg} (column {error.colno})") from None
    return _from_object(number, value if isinstance(value, dict) else {"prompt": value})


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"it is not valid JSON, which has no {name}; write null")


def _finite(text: str) -> float:
    """A result that held infinity would not be JSON."""
    if math.isinf(number := float(text)):
        raise ValueError(f"the number {text:.40} is too large; write it as a string")
    return number


def _from_object(number: int, given: dict[str, Any]) -> PromptLine:
    known: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    for name, value in given.items():
        plain = column_name(name).replace("_", "")
        if (key := _KEYS.get(plain)) is None:
            for near in get_close_matches(plain[:40], _KEYS, 1, cutoff=0.9):
                raise ValueError(f"the key {name!r} is not known; did you mean {_KEYS[near]}?")
            extra[name] = value
        elif key in _UNSUPPORTED:
            if value is not False and value not in (None, []):
                raise ValueError(f"{key} is not supported in a file of prompts")
        elif value is not None and known.setdefault(key, value) is not value:
            raise ValueError(f"it gives {key} twice")
    prompts = {key: known.pop(key) for key in _PROMPT_KEYS if key in known}
    known = {key: _setting(key, value) for key, value in known.items()}
    match list(prompts.items()):
        case [("messages", list(messages))]:
            messages = list(map(_with_known_role, messages))
            return PromptLine(number, messages=messages, sampling=known, extra=extra)
        case [("prompt", str(text))]:
            return PromptLine(number, prompt=text, sampling=known, extra=extra)
        case [(_, list(ids))] if all(type(token) is int for token in ids):
            return PromptLine(number, prompt=ids, sampling=known, extra=extra)
    message = 'it needs one of "prompt" (a string), "prompt_token_ids" or "messages" (lists)'
    return PromptLine(number, extra=extra, error=message)


def _setting(key: str, value: object) -> Any:
    """Reads 12.0, "12" and "false", which exports from tables hold, as what they mean."""
    try:
        return _reader_of(key)(value)
    except ValueError:
        raise ValueError(f"{key} cannot be {json.dumps(value):.80}") from None


@cache
def _reader_of(key: str) -> Callable[[object], Any]:
    from pydantic import TypeAdapter

    return TypeAdapter(_SAMPLING_TYPES[key]).validate_python


def _with_known_role(message: object) -> dict[str, Any]:
    """A chat template may pass over a role that it does not know, and say nothing."""
    if isinstance(message, dict):
        plain = {column_name(name): value for name, value in message.items()}
        if (role := column_name(str(plain.get("role")))) in _ROLES:
            return plain | {"role": _ROLES[role]}
    raise ValueError(f"each message needs one of the roles {', '.join(_ROLES)}")
