"""The kinds of difference: what each is called, and where it stands in a report."""

from enum import Enum


class Effect(Enum):
    """What a difference does to a caller, worst first. The value heads the report's section."""

    SILENT = "Silent changes"
    FATAL = "Crashes, hangs and noise"
    REFUSED = "Now refused or gone"
    EXCEPTION = "Another exception"
    TEXT = "Other text"
    ACCEPTED = "Now accepted or new"


# The keys are what an allow file and the JSON use. Within a section, findings keep this order.
KINDS = {
    "call": "Known-good calls",
    "argument": "Varied arguments",
    "getter": "Getters",
    "constant": "Constants",
    "default": "Default arguments",
    "constructor": "Constructors without arguments",
    "enum-value": "Enum values",
    "enum-truth": "Truth of enum members",
    "enum-equality": "Comparing an enum with its number",
    "equality": "Equality",
    "hash": "Hashing",
    "old-pickle": "Loading OLD's pickles",
    "enum-int": "int() of enums",
    "enum-lookup": "Making an enum from a number",
    "enum-unknown": "Making an enum from an unlisted number",
    "enum-name": "Making an enum from a name",
    "enum-operator": "Ordering and combining enums",
    "weakref": "Weak references",
    "copy": "copy and deepcopy",
    "pickle": "Pickling",
    "pickle-protocol-0": "Pickling with protocol 0",
    "new-pickle": "Loading NEW's pickles",
    "buffer": "The buffer protocol",
    "with": "with blocks",
    "truth": "bool() and len()",
    "attribute": "Setting new attributes",
    "subclass": "Subclassing",
    "base": "Base classes",
    "removed": "Names removed",
    "replaced": "Names that are now another kind of thing",
    "setter": "Setting properties",
    "parameter": "Parameters",
    "overload": "Overloads",
    "repr": "repr() and str()",
    "added": "Names added",
    "exit": "Exit of the interpreter",
}

VERDICTS = {
    Effect.SILENT: "another result",
    Effect.FATAL: "crash, hang or noise",
    Effect.REFUSED: "now refused",
    Effect.EXCEPTION: "another exception",
    Effect.TEXT: "other text",
    Effect.ACCEPTED: "now accepted",
}

TITLES = {
    ("hash", Effect.SILENT): "Equal objects now hash by identity, so sets and dicts miss them",
    ("old-pickle", Effect.REFUSED): "Pickles written by OLD no longer load",
    ("old-pickle", Effect.SILENT): "Pickles written by OLD load as something else",
    ("new-pickle", Effect.ACCEPTED): "Pickles written by NEW do not load in OLD",
    ("new-pickle", Effect.SILENT): "Pickles written by NEW load as something else in OLD",
    ("weakref", Effect.REFUSED): "Weak references are now refused",
    ("argument", Effect.SILENT): "Another result",
    ("argument", Effect.ACCEPTED): "Now accepted",
    ("removed", Effect.REFUSED): "Names removed",
    ("added", Effect.ACCEPTED): "Names added",
    ("replaced", Effect.REFUSED): "Names that are now another kind of thing",
    ("default", Effect.SILENT): "Default arguments changed",
    ("parameter", Effect.REFUSED): "Parameters renamed, removed or now required",
    ("parameter", Effect.ACCEPTED): "Parameters added, named or now optional",
    ("overload", Effect.REFUSED): "Fewer overloads",
    ("overload", Effect.ACCEPTED): "More overloads",
    ("base", Effect.SILENT): "Base classes changed, which isinstance and except see",
    ("setter", Effect.REFUSED): "Properties now read-only",
    ("setter", Effect.ACCEPTED): "Properties now writable",
}


def title_of(kind: str, effect: Effect) -> str:
    return TITLES.get((kind, effect), f"{KINDS[kind]}: {VERDICTS[effect]}")
