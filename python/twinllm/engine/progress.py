"""Progress bars that appear only on a terminal, and only when the work takes a while."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DELAY_SECONDS = 1.0


@contextmanager
def progress(
    description: str, total: int, unit: str, *, enabled: bool = True
) -> Iterator[Callable[[], object]]:
    """Gives a function to call after each of `total` units of work."""
    if not (enabled and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda: None
        return
    from tqdm import tqdm  # type: ignore[import-untyped]

    with tqdm(desc=description, total=total, unit=unit, delay=_DELAY_SECONDS, leave=False) as bar:
        yield bar.update
