"""Prints a model's text."""

import re
from typing import TextIO

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def write_text(text: str, out: TextIO) -> None:
    """Writes at once. On a terminal, characters that would steer it are spelled out."""
    if out.isatty():
        text = _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)
    out.write(text)
    out.flush()
