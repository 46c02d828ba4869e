"""The two figures that the benchmarks give of a set of times."""

from typing import Any

import numpy as np


def spread(name: str, values: Any) -> dict[str, float | None]:
    median, p99 = np.percentile(values, [50, 99]).tolist() if len(values) else (None, None)
    return {f"{name}_median": median, f"{name}_p99": p99}
