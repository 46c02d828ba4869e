"""Recorded requests: a CSV file like Azure's LLM traces, or JSON Lines like Mooncake's."""

import json
import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from twinllm.tables import read_table

BLOCK_TOKENS = 512  # What one of Mooncake's `hash_ids` stands for.
MAX_TOKENS = 2**24
MAX_LINE_CHARACTERS = 2**24

# Azure's names, then BurstGPT's, without spaces or underscores.
_TIME = ("timestamp",)
_INPUT = ("contexttokens", "requesttokens")
_OUTPUT = ("generatedtokens", "responsetokens")
_WHOLE_NUMBER = re.compile(r"\+?(\d{1,9})([.,]0{1,2})?")
_EXPONENT = re.compile(r"\d(\.\d+)?e\+?0*\d")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,'\s]\d{3}){1,2}")
_SECONDS = re.compile(r"\d{1,12}([.,]\d*)?")


class Call(NamedTuple):
    """One request to a server."""

    at: float  # Seconds after the first.
    input_len: int
    output_len: int
    hash_ids: tuple[int, ...] = ()  # Prompts share the blocks that have the same id.


def read_calls(path: Path) -> list[Call]:
    """The trace's requests in order of time. One with no output asks for a single token."""
    try:
        is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
        calls = sorted(_json_calls(path) if is_json else _csv_calls(path), key=lambda call: call.at)
    except UnicodeDecodeError:
        raise ValueError(f"{path}: is not UTF-8 text; save it in UTF-8") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if not calls:
        raise ValueError(f"{path}: has no requests")
    return [
        Call(call.at - calls[0].at, max(call.input_len, 1), max(call.output_len, 1), call.hash_ids)
        for call in calls
    ]


def read_records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """The number and the object of each line of a JSON Lines trace."""
    with path.open(encoding="utf-8-sig") as lines:
        bounded = iter(lambda: lines.readline(MAX_LINE_CHARACTERS + 1), "")
        for number, line in enumerate(bounded, start=1):
            if len(line.removesuffix("\n")) > MAX_LINE_CHARACTERS:
                raise ValueError(
                    f"line {number} is past the limit of {MAX_LINE_CHARACTERS} characters"
                )
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise ValueError(f"line {number} is not one JSON object: {error}") from None
            yield number, record if isinstance(record, dict) else {}


def hash_ids(number: int, ids: object) -> list[int]:
    if not isinstance(ids, list) or not all(type(block) is int for block in ids):
        raise ValueError(f'line {number} needs "hash_ids", a list of integers')
    return ids


def _json_calls(path: Path) -> Iterator[Call]:
    for number, record in read_records(path):
        milliseconds = record.get("timestamp")
        if not isinstance(milliseconds, int | float) or not 0 <= milliseconds < 1e15:
            raise ValueError(f'line {number} needs "timestamp", a number of milliseconds')
        input_len, output_len = (
            _count(str(record.get(name, "")), name, number)
            for name in ("input_length", "output_length")
        )
        ids = hash_ids(number, record.get("hash_ids", []))
        yield Call(milliseconds / 1e3, input_len, output_len, tuple(ids))


def _csv_calls(path: Path) -> Iterator[Call]:
    def find(names: Any, spellings: tuple[str, ...]) -> str:
        return next((name for name in names if name.replace("_", "") in spellings), "")

    roles = (_TIME, _INPUT, _OUTPUT)
    columns, lines = read_table(
        path,
        lambda header: all(find(header, role) for role in roles),
        "TIMESTAMP, ContextTokens and GeneratedTokens",
    )
    times, inputs, outputs = (columns[find(columns, role)] for role in roles)
    are_numbers = bool(times and _SECONDS.fullmatch(times[0]))
    for line, time, input_len, output_len in zip(lines, times, inputs, outputs, strict=True):
        yield Call(
            _seconds(time, line, is_number=are_numbers),
            _count(input_len, "ContextTokens", line),
            _count(output_len, "GeneratedTokens", line),
        )


def _seconds(cell: str, line: int, *, is_number: bool) -> float:
    try:
        if is_number:
            seconds = float(cell.replace(",", "."))
        else:
            moment = datetime.fromisoformat(cell.upper().replace("/", "-"))
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise ValueError(
            f"line {line}: TIMESTAMP is {cell!r:.80}; write all times like 2023-11-16 18:15:46.68, "
            "or all as seconds"
        )
    return seconds


def _count(cell: str, name: str, line: int) -> int:
    count = None
    if whole := _WHOLE_NUMBER.fullmatch(cell):
        count = int(whole[1])
    elif _EXPONENT.fullmatch(cell) and float(cell).is_integer():
        count = int(float(cell))
    # A count has no fraction, so 1.313 is 1313. Only 1.000 could be either.
    elif _THOUSANDS.fullmatch(cell) and not re.fullmatch(r"\d+[.,]000", cell):
        count = int(re.sub(r"\D", "", cell))
    if count is None or count > MAX_TOKENS:
        raise ValueError(
            f"line {line}: {name} is {cell!r:.80}; write a plain whole number such as 1000, "
            f"up to {MAX_TOKENS}"
        )
    return count
