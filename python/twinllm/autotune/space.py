"""The configurations that a search may try, and which of them are neighbours."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

Config = dict[str, Any]
Point = tuple[int, ...]
"""A configuration, as the position of each parameter's value."""

MAX_VALUES = 100_000


class Space:
    """Parameters, the values of each, and a rule for which combinations are allowed.

    Args:
        parameters: The values of each parameter, in order.
        constraint: Takes a config and says whether it may be measured.
        default: The config to beat. It is measured first.
        choices: Names whose values have no order.
        blocks: Names of block sizes, which also move in pairs.
    """

    def __init__(
        self,
        parameters: Mapping[str, Iterable[Any]],
        constraint: Callable[[Config], bool] | None = None,
        default: Mapping[str, Any] | None = None,
        choices: Iterable[str] = (),
        blocks: Iterable[str] = (),
    ) -> None:
        if not parameters:
            raise ValueError("a space needs at least one parameter")
        if constraint is not None and not callable(constraint):
            raise TypeError(f"constraint must be a function of a config, not {constraint!r}")
        self.parameters = {name: _values(name, values) for name, values in parameters.items()}
        self.constraint = constraint
        self.choices = self._known_names("choices", choices)
        self.blocks = self._known_names("blocks", blocks)
        self.shape = tuple(len(values) for values in self.parameters.values())
        self._is_choice = [name in self.choices for name in self.parameters]
        self._block_axes = [axis for axis, name in enumerate(parameters) if name in self.blocks]
        self.default = None if default is None else self.config(self.point(default, "default"))

    @property
    def combinations(self) -> int:
        """The number of configurations before the constraint is applied."""
        return math.prod(self.shape)

    def config(self, point: Point) -> Config:
        """A new config with the values at `point`."""
        pairs = zip(self.parameters.items(), point, strict=True)
        return {name: values[position] for (name, values), position in pairs}

    def point(self, config: Mapping[str, Any], what: str = "config") -> Point:
        """Where `config` lies. Raises ValueError, calling it `what`, if it is not in the space."""
        self._known_names(what, config)
        for name, values in self.parameters.items():
            if name not in config:
                raise ValueError(f"{what} has no value for {name!r}")
            if config[name] not in values:
                raise ValueError(f"{what} has {name}={config[name]!r}, not one of its values")
        point = tuple(values.index(config[name]) for name, values in self.parameters.items())
        if not self.allows(point):
            raise ValueError(f"{what} {dict(config)} breaks the constraint")
        return point

    def allows(self, point: Point) -> bool:
        """Whether `point` meets the constraint."""
        return self.constraint is None or bool(self.constraint(self.config(point)))

    def __contains__(self, config: Mapping[str, Any]) -> bool:
        try:
            self.point(config)
        except ValueError:
            return False
        return True

    def neighbours(self, point: Point) -> Iterator[Point]:
        """The allowed points one step away in one parameter, or in two block sizes."""
        singles = (
            moved(point, axis, position)
            for axis in range(len(point))
            for position in self._steps(point, axis)
        )
        pairs = (
            moved(moved(point, first, position), second, other)
            for first, second in itertools.combinations(self._block_axes, 2)
            for position in self._steps(point, first)
            for other in self._steps(point, second)
        )
        return filter(self.allows, itertools.chain(singles, pairs))

    def _steps(self, point: Point, axis: int) -> list[int]:
        here, count = point[axis], self.shape[axis]
        reach = range(count) if self._is_choice[axis] else (here - 1, here + 1)
        return [position for position in reach if position != here and 0 <= position < count]

    def _known_names(self, what: str, names: Iterable[str]) -> tuple[str, ...]:
        listed = (names,) if isinstance(names, str) else tuple(names)
        for name in listed:
            if name not in self.parameters:
                known = ", ".join(self.parameters)
                raise ValueError(f"{what} names {name!r}, but the parameters are {known}")
        return listed


def moved(point: Point, axis: int, position: int) -> Point:
    """`point` with one parameter changed."""
    return (*point[:axis], position, *point[axis + 1 :])


def _values(name: str, values: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"parameter {name!r} needs a list of values, not {values!r}")
    listed = tuple(itertools.islice(values, MAX_VALUES + 1))
    if not listed:
        raise ValueError(f"parameter {name!r} has no values")
    if len(listed) > MAX_VALUES:
        raise ValueError(f"parameter {name!r} has over {MAX_VALUES} values; use a coarser step")
    if isinstance(values, set | frozenset):  # Its own order means nothing, and may vary by run.
        try:
            listed = tuple(sorted(listed))
        except TypeError:
            raise TypeError(f"parameter {name!r} is a set with no order; give a list") from None
    return tuple({_identity(value): value for value in listed}.values())


def _identity(value: object) -> Hashable:
    try:
        hash(value)
    except TypeError:
        return repr(value)
    return value
