"""Reads and compares signatures. Both libraries write theirs into the docstring."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from twinllm.parity.kinds import Effect

TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|->|.""", re.DOTALL)
UNNAMED = re.compile(r"arg\d*")  # What both libraries print for a parameter that takes no keyword.
ENUM_DEFAULT = re.compile(r"<?(?:\w+\.)+(\w+)(?:: -?\d+)?>?")
ENUM_REPR = re.compile(r"<(\w+\.\w+): -?\d+>")
NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d*)?(?:e[-+]?\d+)?(?![\w.])")
# Each library names the parameters of a bound vector's methods in its own way, and nobody passes
# them by keyword. This matches pybind11's.
LIST_METHOD = re.compile(r"(?:append|count|extend|insert|pop|remove)\(self: [^,]*, [xLi]: ")
TYPE_SYNONYMS = {
    "supportsint": "int",
    "supportsindex": "int",
    "supportsfloat": "float",
    "sequence": "list",
}


@dataclass(frozen=True)
class Parameter:
    name: str  # With its stars, for *args and **kwargs.
    annotation: str
    default: str | None
    positional: bool
    keyword: bool

    @property
    def required(self) -> bool:
        return self.default is None and (self.positional or self.keyword)

    def __str__(self) -> str:
        name = self.name if self.keyword or not self.positional else "_"
        return name if self.default is None else name + "=" + ENUM_REPR.sub(r"\1", self.default)


Signature = tuple[Parameter, ...]


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Splits at `separator`, and stops at a bracket that closes what `text` began inside."""
    parts, depth = [""], 0
    for token in TOKEN.findall(text):
        depth += (token in "([{<") - (token in ")]}>")
        if depth < 0:
            break
        if depth == 0 and token == separator:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def parse_signature(text: str) -> Signature:
    """`text` begins after the opening parenthesis."""
    parts = [part for part in split_outside_brackets(text, ",") if part]
    last_positional_only = parts.index("/") if "/" in parts else -1
    positional = True
    parameters = []
    for index, part in enumerate(parts):
        head, *default = split_outside_brackets(part, "=")
        name, _, annotation = (piece.strip() for piece in head.partition(":"))
        starred = name.startswith("*")
        positional = positional and not starred
        keyword = not starred and index > last_positional_only and not UNNAMED.fullmatch(name)
        if name not in ("/", "*"):
            name = (
                name[: name.rfind("*") + 1] + ("kwargs" if "**" in name else "args")
                if starred
                else name
            )
            parameters.append(
                Parameter(name, annotation, "=".join(default) or None, positional, keyword)
            )
    return tuple(parameters)


def read_signatures(node: dict[str, Any], *, in_class: bool) -> list[Signature]:
    """One for each overload, without `self`; none if the function does not say what it takes."""
    doc = node["doc"] or ""
    if LIST_METHOD.search(doc):
        return []
    if node["signature"] is not None:
        texts = [node["signature"][1:]]
    elif doc.partition("\n")[2].startswith("Overloaded function."):
        texts = re.findall(rf"^\d+\. {re.escape(doc.partition('(')[0])}\((.*)", doc, re.MULTILINE)
    else:
        name = re.match(r"\w+\(", doc)
        texts = (
            re.findall(rf"^{re.escape(name[0])}(.*)", doc.partition("\n\n")[0], re.MULTILINE)
            if name
            else []
        )
    signatures = [parse_signature(text) for text in texts]
    if in_class and (node["takes_class"] or not node["static"]):
        signatures = [found[1:] if found and found[0].positional else found for found in signatures]
    return (
        []
        if [[one.name for one in found] for found in signatures] == [["*args", "**kwargs"]]
        else signatures
    )


def show(signature: Signature) -> str:
    parts = [str(parameter) for parameter in signature]
    keyword_only = [
        index for index, one in enumerate(signature) if one.keyword and not one.positional
    ]
    if keyword_only and "*args" not in parts:
        parts.insert(keyword_only[0], "*")
    return f"({', '.join(parts)})"


def literal(text: str) -> tuple[object] | None:
    try:
        return (ast.literal_eval(text),)
    except (ValueError, SyntaxError, TypeError):
        return None


def same_default(old: str, new: str) -> bool:
    """Each library prints objects in its own way, so only text that proves a change counts."""
    if (before := literal(old)) and (after := literal(new)):
        return before == after or (isinstance(before[0], list | tuple) and old[1:-1] == new[1:-1])
    if "None" in (old, new):
        return bool({"nullptr", "std::nullopt", "..."} & {old, new})
    if (old_member := ENUM_DEFAULT.fullmatch(old)) and (new_member := ENUM_DEFAULT.fullmatch(new)):
        return old_member[1] == new_member[1]
    if old[0] + old[-1] == new[0] + new[-1] == "[]" and "..." not in old + new:
        items = [split_outside_brackets(text[1:], ",") for text in (old, new)]
        items = [[item for item in side if item] for side in items]
        return len(items[0]) == len(items[1]) and all(map(same_default, *items))
    if NUMBER.sub("", old) == NUMBER.sub("", new):
        return list(map(float, NUMBER.findall(old))) == list(map(float, NUMBER.findall(new)))
    return True


def counterparts(old: Signature, new: Signature) -> Iterator[tuple[Parameter, Parameter | None]]:
    by_name = {parameter.name: parameter for parameter in new}
    for index, parameter in enumerate(old):
        at_index = new[index] if index < len(new) and new[index].positional else None
        yield parameter, at_index if parameter.positional else by_name.get(parameter.name)


def accepts_all_calls(old: Signature, new: Signature) -> bool:
    pairs = list(counterparts(old, new))
    for before, after in pairs:
        if after is None or (before.keyword and not (after.keyword and after.name == before.name)):
            return False
        if after.required and not before.required:
            return False
    return not any(one.required for one in new if not any(one is after for _, after in pairs))


def changes(old: Signature, new: Signature) -> list[tuple[str, Effect, str, str]]:
    found = []
    defaults = [
        (str(before), str(after))
        for before, after in counterparts(old, new)
        if after is not None
        and (before.name == after.name or not before.keyword)
        and before.default is not None
        and after.default is not None
        and not same_default(before.default, after.default)
    ]
    if defaults:
        # Only these are shown: the libraries' ways to spell the others would hide the change.
        old_text, new_text = (", ".join(side) for side in zip(*defaults, strict=True))
        found.append(("default", Effect.SILENT, old_text, new_text))
    if not accepts_all_calls(old, new):
        found.append(("parameter", Effect.REFUSED, show(old), show(new)))
    elif not accepts_all_calls(new, old):
        found.append(("parameter", Effect.ACCEPTED, show(old), show(new)))
    return found


def type_words(signature: Signature) -> set[tuple[int, str]]:
    return {
        (index, TYPE_SYNONYMS.get(word, word))
        for index, parameter in enumerate(signature)
        for word in re.findall(r"\w+(?![\w.])", parameter.annotation.lower())
    }


def closest(old: Signature, candidates: list[Signature]) -> Signature:
    """The overload that took the place of `old`. Annotations only break ties."""
    words = type_words(old)
    names = {parameter.name for parameter in old if parameter.keyword}

    def distance(new: Signature) -> tuple[int, ...]:
        shared_names = len(names.intersection(parameter.name for parameter in new))
        return (
            not accepts_all_calls(old, new),
            -shared_names,
            -len(words & type_words(new)),
            len(changes(old, new)),
        )

    return min(candidates, key=lambda new: (bool(changes(old, new)), distance(new)))


def compare_signatures(
    old: list[Signature], new: list[Signature]
) -> list[tuple[str, Effect, str, str]]:
    """Returns the kind, the effect and both sides' text for each difference."""
    if not old or not new:
        return []
    found = [change for before in old for change in changes(before, closest(before, new))]
    if len(old) != len(new) and not found:
        effect = Effect.REFUSED if len(new) < len(old) else Effect.ACCEPTED
        found.append(("overload", effect, f"overloads: {len(old)}", f"overloads: {len(new)}"))
    return found
