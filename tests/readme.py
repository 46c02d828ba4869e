"""The README's code, as its tests run it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
COMMANDS = [
    line
    for language, code in BLOCKS
    if language != "python"
    for line in code.replace("\\\n", "").splitlines()
]


def commands(start):
    found = [command for command in COMMANDS if command.startswith(start)]
    assert found, f"the README has no command that starts with {start!r}"
    return found
