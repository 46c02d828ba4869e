"""Reads a recorded space: a CSV file with a column for each parameter and one for the time."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from twinllm.autotune.space import Config, Space
from twinllm.tables import Table, column_name, read_table

Value = int | float | str

TIME_COLUMN = "time_ms"

_FAILED = frozenset(
    ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "infinity", "failed", "error")
)
_NOTES = frozenset(("note", "notes", "remark", "remarks", "comment", "comments", "status"))
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?")
_NUMBER_WITH_MARKS = re.compile(r"[+-]?\d[\d.,'\s]*")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# The naming habits of Kernel Tuner, Triton and CLBlast.
_BLOCK_NAME = re.compile(r"(block|tile)_(size.*|[mnkxyz])|[mnk]wg")
_CHOICE_NAME = re.compile(r"(.*_)?(method|algorithm|variant|layout)")


@dataclass(frozen=True)
class RecordedSpace:
    """A space with every time known. `times` is infinite for a config that failed."""

    name: str
    space: Space
    times: dict[tuple[Value, ...], float]

    @cached_property
    def best_time(self) -> float:
        """The time that a perfect search would find."""
        return min(self.times.values())

    def measure(self, config: Config) -> float:
        """Looks up what measuring `config` gave."""
        return self.times[tuple(config[name] for name in self.space.parameters)]


def read_recorded_space(
    path: Path, choices: Sequence[str] | None = None, blocks: Sequence[str] | None = None
) -> RecordedSpace:
    """Reads `path`. An empty time is a failure, and a combination with no row is not allowed.

    `choices` and `blocks` are told from the column names unless given; names that this file lacks
    are left out. Columns of text are always choices. Raises ValueError for a file it cannot use.
    """
    try:
        table = read_table(path, _is_header, f"the parameters and {TIME_COLUMN}")
        names, times = _read_times(table)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    columns = zip(names, zip(*times, strict=True), strict=True)
    values = {name: sorted(set(column), key=_numbers_first) for name, column in columns}
    texts = [name for name in names if isinstance(values[name][-1], str)]
    space = Space(
        values,
        constraint=lambda config: tuple(config.values()) in times,
        choices=sorted({*texts, *_select(names, choices, _CHOICE_NAME)}),
        blocks=_select(names, blocks, _BLOCK_NAME),
    )
    return RecordedSpace(path.stem, space, times)


def _select(names: list[str], given: Sequence[str] | None, habit: re.Pattern[str]) -> list[str]:
    if given is None:
        return [name for name in names if habit.fullmatch(name)]
    return [name for name in names if name in map(column_name, given)]


def _numbers_first(value: Value) -> tuple[bool, Value]:
    return isinstance(value, str), value


def _is_header(names: list[str]) -> bool:
    return TIME_COLUMN in names and sum(map(bool, names)) > 1


def _read_times(table: Table) -> tuple[list[str], dict[tuple[Value, ...], float]]:
    columns, lines = table
    cells = _with_decimal_points(columns.pop(TIME_COLUMN))
    row_times = [_time(cell, line) for cell, line in zip(cells, lines, strict=True)]
    # Sorted, so that a seed's run does not depend on the order of the columns.
    names = sorted(name for name in columns if any(columns[name]) and name not in _NOTES)
    if not names or not any(map(math.isfinite, row_times)):
        raise ValueError("has no row with both parameters and a time")
    configs = zip(*(_values(name, columns[name], lines) for name in names), strict=True)
    times: dict[tuple[Value, ...], float] = {}
    for line, config, time in zip(lines, configs, row_times, strict=True):
        if times.setdefault(config, time) != time:
            raise ValueError(f"line {line} repeats a config with another time; keep one of them")
    return names, times


def _with_decimal_points(cells: list[str]) -> list[str]:
    """Turns commas into points if the column shows that they cannot separate thousands."""
    if any("." in cell for cell in cells):
        return cells
    if all(_COULD_BE_THOUSANDS.fullmatch(cell) for cell in cells if "," in cell):
        return cells
    pointed = ((cell, cell.replace(",", ".")) for cell in cells)
    return [number if _NUMBER.fullmatch(number) else cell for cell, number in pointed]


def _time(cell: str, line: int) -> float:
    if cell in _FAILED:
        return math.inf
    if not _NUMBER.fullmatch(cell) or float(cell) <= 0:
        raise ValueError(
            f"line {line}: {TIME_COLUMN} is {cell!r}; write a plain number above 0 such as 1234.5, "
            "or nothing for a config that failed"
        )
    return float(cell)


def _values(name: str, column: list[str], lines: list[int]) -> list[Value]:
    cells = _with_decimal_points(column)
    parsed: dict[str, Value] = {}
    for cell, line in zip(cells, lines, strict=True):
        if cell not in parsed:
            parsed[cell] = _value(name, cell, line)
    return [parsed[cell] for cell in cells]


def _value(name: str, cell: str, line: int) -> Value:
    if _NUMBER.fullmatch(cell):
        number = float(cell)
        return int(number) if number.is_integer() else number
    if not cell:
        raise ValueError(
            f"line {line} has no value for {name}; every column but the time needs one"
        )
    if _NUMBER_WITH_MARKS.fullmatch(cell):
        raise ValueError(f"line {line}: {name} is {cell!r}; write a plain number such as 1024")
    return cell
