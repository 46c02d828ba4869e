"""Reads a table from a CSV file as people save it: any separator, case, title or empty rows."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

MAX_FILE_BYTES = 256 << 20

_Row = tuple[int, list[str]]  # A line number and its cells.
_SEPARATORS = ",;\t|"
_MAX_ROWS_ABOVE_HEADER = 100


class Table(NamedTuple):
    columns: dict[str, list[str]]
    """By `column_name`. The cells are stripped and in lower case."""
    lines: list[int]
    """The line of each row in the file."""


def read_table(path: Path, is_header: Callable[[list[str]], bool], wanted: str) -> Table:
    """The table under the first row whose names pass `is_header`; `wanted` says what it asks for.

    Raises ValueError with a message that reads on from the file's name.
    """
    try:
        found = _find_rows(read_text(path), is_header)
    except csv.Error as error:
        raise ValueError(str(error)) from None
    if found is None:
        raise ValueError(f"has no header row that names {wanted}")
    header, rows = found
    return Table(_columns(header, rows), [line for line, _ in rows])


def column_name(heading: str) -> str:
    """One spelling for a heading: `Time (ms)` and `TIME_MS` are both `time_ms`."""
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def read_text(path: Path) -> str:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"has {size >> 20} MiB, and the limit is {MAX_FILE_BYTES >> 20} MiB")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text; save it as CSV in UTF-8") from None


def _rows(text: str, separator: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip().casefold() for cell in row]
        if any(cells):
            yield reader.line_num, cells


def _find_rows(
    text: str, is_header: Callable[[list[str]], bool]
) -> tuple[list[str], list[_Row]] | None:
    """The column names and the rows below them. The header also gives the separator away."""
    for separator in _SEPARATORS:
        rows = _rows(text, separator)
        for _, (_, cells) in zip(range(_MAX_ROWS_ABOVE_HEADER), rows, strict=False):
            if is_header(header := [column_name(cell) for cell in cells]):
                return header, [
                    (line, row) for line, row in rows if row != cells and not row[0].startswith("#")
                ]
    return None


def _columns(header: list[str], rows: list[_Row]) -> dict[str, list[str]]:
    """The named columns. A leading one without a name is a row index, as pandas writes it."""
    first = next(index for index, name in enumerate(header) if name)
    named = {index for index, name in enumerate(header) if name}
    for line, cells in rows:
        if any(cell for index, cell in enumerate(cells) if index > first and index not in named):
            raise ValueError(f"line {line} has a value in a column that the header does not name")
    columns: dict[str, list[str]] = {}
    for index in sorted(named):
        if header[index] in columns:
            raise ValueError(f"has two columns named {header[index]}")
        columns[header[index]] = [cells[index] if index < len(cells) else "" for _, cells in rows]
    return columns
