"""Seeded damage to bytes and to parsed values. `TWINLLM_FUZZ_SCALE` multiplies the attempts."""

import math
import os
import random

SCALE = int(os.environ.get("TWINLLM_FUZZ_SCALE", "1"))
ODD_VALUES = [None, True, False, -1, 0, 1, 3, 2**31, 2**70, 10**400, 0.5, 1e300, math.nan, math.inf]
ODD_VALUES += ["", "a", "1", "\ud800", [], [1], [None], [[]], {}, {"a": 1}, {"a": {}}]
_ODD_BYTES = [b"", b"\0", b"\xff", b"\n", b"\r", b"9" * 400, b"1e999", b"[" * 2000]
_ODD_BYTES += [bytes([character]) for character in b'09e.,;:-"{}[]()#\\ ']


def damaged_bytes(data, count):
    rng = random.Random(0)
    for _ in range(count * SCALE):
        changed = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(changed) + 1)
            copied = data[rng.randrange(len(data)) :][:20]
            new = rng.choice([*_ODD_BYTES, copied, rng.randbytes(2)])
            changed[at : at + rng.choice([0, 1, 1, 4, 20])] = new
        yield bytes(changed)


def damaged_values(value, count):
    """Copies of `value` in which a part or two, at any depth, are replaced or missing."""
    rng = random.Random(0)
    for _ in range(count * SCALE):
        changed = _damaged(value, rng)
        yield _damaged(changed, rng) if rng.random() < 0.3 else changed


def _damaged(value, rng):
    if not isinstance(value, dict | list | tuple) or not value or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    parts = dict(value) if isinstance(value, dict) else list(value)
    key = rng.choice(list(parts) if isinstance(parts, dict) else range(len(parts)))
    if rng.random() < 0.15:
        del parts[key]
    else:
        parts[key] = _damaged(parts[key], rng)
    return type(value)(parts)
