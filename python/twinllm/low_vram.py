"""Low-VRAM mode, for development on a small GPU. It is only ever asked for, never detected."""

import os

VARIABLE = "TWINLLM_DEV_LOW_VRAM"
BUDGET_BYTES = 4 * 2**30
"""What benchmarks, tuning runs and tests stay within, the CUDA context included."""

_MEANINGS = {"1": True, "true": True, "0": False, "false": False, "": False}


def is_low_vram(explicit: bool | None = None) -> bool:
    """`explicit` when it is given, and otherwise what the environment variable says now."""
    if explicit is not None:
        return explicit
    value = os.environ.get(VARIABLE, "")
    if (meaning := _MEANINGS.get(value.strip().lower())) is None:
        raise ValueError(f"{VARIABLE} must be 1, true, 0, false or empty, not {value!r}")
    return meaning


def describe(shrunk: list[str]) -> str:
    """The line that a command prints when it ran in this mode."""
    return f"Low-VRAM mode ({VARIABLE}): {'; '.join(shrunk) or 'nothing had to shrink'}"


def report(is_on: bool, shrunk: list[str]) -> dict[str, object]:
    """The same for a command's JSON. Each entry of `shrunk` reads like `layers: 32 -> 2`."""
    return {"low_vram": is_on, "shrunk": shrunk}
