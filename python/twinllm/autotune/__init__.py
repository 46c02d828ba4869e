"""Searches for the fastest configuration of a kernel. See docs/tuning.md."""

from typing import TYPE_CHECKING

from twinllm.autotune.pattern import PatternSearch
from twinllm.autotune.result import Measurement, Progress, SearchResult, StopReason
from twinllm.autotune.search import NoWorkingConfigError, Search, SearchInterrupted
from twinllm.autotune.space import Config, Space

if TYPE_CHECKING:
    from twinllm.autotune.guided import GuidedSearch

__all__ = [
    "Config",
    "GuidedSearch",
    "Measurement",
    "NoWorkingConfigError",
    "PatternSearch",
    "Progress",
    "Search",
    "SearchInterrupted",
    "SearchResult",
    "Space",
    "StopReason",
]


def __getattr__(name: str) -> "type[GuidedSearch]":
    # scikit-learn takes a second to import, which a reader of the tuning cache must not pay.
    if name == "GuidedSearch":
        from twinllm.autotune.guided import GuidedSearch

        return GuidedSearch
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
