"""Low-VRAM mode, for development on a small GPU. It is only ever asked for, never detected."""

import os
from collections.abc import Iterable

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


class LowVramMode:
    """Whether one run is in the mode, and what has shrunk for it, as in `layers: 32 -> 2`."""

    def __init__(self, explicit: bool | None = None, shrunk: Iterable[str] = ()) -> None:
        self.is_on = is_low_vram(explicit)
        self.shrunk = list(shrunk)

    def copy(self) -> "LowVramMode":
        return LowVramMode(self.is_on, self.shrunk)

    def at_most(self, name: str, value: int, most: int) -> int:
        """`value`, which the mode lowers to `most`."""
        if not self.is_on or value <= most:
            return value
        self.note(name, value, most)
        return most

    def note(self, name: str, before: object, after: object) -> None:
        if (change := f"{name}: {before} -> {after}") not in self.shrunk:
            self.shrunk.append(change)

    def announce(self) -> None:
        """Prints one line if the mode is on."""
        if self.is_on:
            changes = "; ".join(self.shrunk) or "nothing had to shrink"
            print(f"Low-VRAM mode ({VARIABLE}): {changes}", flush=True)

    def report(self) -> dict[str, object]:
        """The same for a command's JSON."""
        return {"low_vram": self.is_on, "shrunk": list(self.shrunk)}
