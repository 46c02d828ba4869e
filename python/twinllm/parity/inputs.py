"""Reads the calls file and the allow file."""

import ast
import fnmatch
import os
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from twinllm.parity.errors import ParityError
from twinllm.parity.findings import Difference
from twinllm.parity.kinds import KINDS

Source = str | os.PathLike[str] | Iterable[str]  # A file, or its lines.
MAX_FILE_BYTES = 1 << 20
MAX_STATEMENTS = 2000
NAME_PATTERN = re.compile(r"[\w.*?]+")


@dataclass(frozen=True)
class Text:
    origin: str  # How messages name it.
    content: str
    path: Path | None = None


def read_text(source: Source, role: str) -> Text:
    if not isinstance(source, str | os.PathLike):
        return Text(f"the {role} list", "\n".join(source))
    path = Path(source)
    try:
        with path.open(encoding="utf-8-sig") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ParityError(f"the {role} file {path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ParityError(f"the {role} file {path} is not UTF-8 text; save it as UTF-8") from error
    if len(content) > MAX_FILE_BYTES:
        raise ParityError(
            f"the {role} file {path} is larger than {MAX_FILE_BYTES >> 20} MiB; split it"
        )
    return Text(str(path), content, path.absolute())


@dataclass(frozen=True)
class Script:
    origin: str
    statements: list[ast.stmt]
    path: Path | None


def read_calls(source: Source) -> Script:
    text = read_text(source, "calls")
    try:
        tree = ast.parse(textwrap.dedent(text.content))
        ast.unparse(tree)  # Finds nesting that is too deep while the file can still be blamed.
    except SyntaxError as error:
        raise ParityError(
            f"{text.origin}, line {error.lineno or 1}: {error.msg}; "
            "a calls file is Python, such as `mymodule.f(1, 2)`"
        ) from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise ParityError(
            f"{text.origin} cannot be read as Python: {error or 'it is nested too deeply'}"
        ) from error
    if not any(isinstance(node, ast.Call | ast.Attribute) for node in ast.walk(tree)):
        raise ParityError(
            f"{text.origin} holds no call; write one on each line, such as `mymodule.f(1, 2)`"
        )
    if len(tree.body) > MAX_STATEMENTS:
        raise ParityError(
            f"{text.origin} has {len(tree.body)} statements "
            f"but the limit is {MAX_STATEMENTS}; split it"
        )
    return Script(text.origin, tree.body, text.path)


@dataclass(frozen=True)
class Allowance:
    where: str
    pattern: str
    kinds: frozenset[str]  # Empty for every kind.

    def covers(self, difference: Difference, modules: Iterable[str]) -> bool:
        if self.kinds and difference.kind not in self.kinds:
            return False
        names = [
            difference.name,
            *(f"{module}.{difference.name}".rstrip(".") for module in modules),
        ]
        patterns = (self.pattern, f"{self.pattern}.*")
        return any(fnmatch.fnmatchcase(name, pattern) for name in names for pattern in patterns)


def read_allowances(source: Source) -> list[Allowance]:
    text = read_text(source, "allow")
    allowances = []
    for number, line in enumerate(text.content.splitlines(), 1):
        words = re.findall(r"""[^\s,;:"']+""", line.partition("#")[0])
        if not words:
            continue
        where = f"{text.origin}, line {number}"
        pattern = words[0].removesuffix("()")
        kinds = [word.lower().replace("_", "-").strip("[]") for word in words[1:]]
        if not NAME_PATTERN.fullmatch(pattern):
            raise ParityError(
                f"{where}: {words[0]!r} is not a name; write `NAME [KIND ...]`, such as `Cell hash`"
            )
        if unknown := [kind for kind in kinds if kind not in KINDS]:
            raise ParityError(
                f"{where}: {unknown[0]!r} is not a kind of difference; "
                "write one name on each line, "
                f"start a comment with #, and use these kinds: {', '.join(sorted(KINDS))}"
            )
        allowances.append(Allowance(where, pattern, frozenset(kinds)))
    return allowances
