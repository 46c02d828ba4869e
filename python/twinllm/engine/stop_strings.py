"""Finds stop strings in a text that grows, at a cost that hardly depends on their number."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable


class StopStrings:
    """Holds nothing of a text, so all the samples of a call share one."""

    def __init__(self, stops: Iterable[str]) -> None:
        self._sorted = sorted(stops)
        self._first_characters = {stop[0] for stop in self._sorted}
        groups = defaultdict(list)
        for stop in sorted(self._sorted, key=len, reverse=True):
            groups[stop[-1]].append(stop)
        self._by_last_character = {last: tuple(group) for last, group in groups.items()}

    def first(self, text: str, searched: int) -> tuple[int, str] | None:
        """The end and text of the stop that ends first after `searched`; of two, the longer."""
        groups = self._by_last_character
        for end, character in enumerate(text[searched:], searched + 1):
            if character in groups and text.endswith(group := groups[character], 0, end):
                return end, next(stop for stop in group if text.endswith(stop, 0, end))
        return None

    def start_of_partial(self, text: str) -> int:
        """Where the longest end of `text` that could grow into a stop starts."""
        stops = self._sorted
        for start, character in enumerate(text):
            if character in self._first_characters:
                # The stops that extend a text come right after it in sorted order.
                after = bisect_right(stops, tail := text[start:])
                if after < len(stops) and stops[after].startswith(tail):
                    return start
        return len(text)
