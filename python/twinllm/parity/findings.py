"""Single differences, and their grouping into findings."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from twinllm.parity.experiments import Trial
from twinllm.parity.kinds import KINDS, Effect, title_of

FAULTS = {"crash": "crashes", "hang": "hangs", "noise": "prints something"}
LONG_LINE = 400  # Characters; a longer line is the example only if no other will do.
IDENTITY_HASH = "(True, False)"  # The outcome of the hash experiment: equal, with different hashes.


@dataclass(frozen=True)
class Difference:
    kind: str
    effect: Effect
    name: str  # A path inside the module; "" is the module itself.
    python: str  # A line that shows it.
    old: str
    new: str
    variant: str = ""
    argument: str = ""
    title: str = ""  # Set where the kind and the effect do not say enough.


@dataclass(frozen=True)
class Finding:
    """All differences of one kind and effect. The first is the example."""

    kind: str
    effect: Effect
    title: str
    differences: tuple[Difference, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(difference.name for difference in self.differences))


def effect_of(trial: Trial) -> Effect:
    old, new, kind = trial.old, trial.new, trial.experiment.kind
    if new.status in FAULTS:
        return Effect.FATAL
    if old.status in FAULTS:
        return Effect.ACCEPTED
    if kind == "hash" and new.text == IDENTITY_HASH:
        return Effect.SILENT
    if kind == "weakref" and trial.ok:  # Asked of the class, for want of an object.
        return Effect.ACCEPTED if new.text == "True" else Effect.REFUSED
    if trial.ok:
        return Effect.TEXT if kind == "repr" else Effect.SILENT
    return Effect.REFUSED if old.ok else Effect.ACCEPTED if new.ok else Effect.EXCEPTION


def special_title(trial: Trial, effect: Effect) -> str:
    old, new, kind = trial.old, trial.new, trial.experiment.kind
    if new.status in FAULTS:
        return f"{KINDS[kind]}: NEW {FAULTS[new.status]}"
    if old.status in FAULTS and kind != "new-pickle":
        return f"{KINDS[kind]}: only OLD {FAULTS[old.status]}"
    if effect is Effect.EXCEPTION:
        return f"{KINDS[kind]}: " * (kind != "argument") + f"{old.text} became {new.text}"
    if kind == "argument" and effect is Effect.REFUSED:
        return f"Now refused: {trial.experiment.variant}"
    if kind == "hash" and effect is Effect.SILENT and new.text != IDENTITY_HASH:
        return "Hashing: another result"
    return ""


def difference_of(trial: Trial, accessor: str) -> Difference:
    experiment = trial.experiment
    effect = effect_of(trial)
    old, new = (
        f"raises {outcome.text}" if outcome.status == "raises" else str(outcome.at(accessor))
        for outcome in (trial.old, trial.new)
    )
    return Difference(
        experiment.kind,
        effect,
        experiment.name,
        experiment.line + accessor,
        old,
        new,
        experiment.variant,
        experiment.argument,
        special_title(trial, effect),
    )


def group(differences: Iterable[Difference], mentions: Counter[str]) -> tuple[Finding, ...]:
    """Within a finding, the classes that the module's signatures mention most come first."""

    def rank(one: Difference) -> tuple[bool, bool, int]:
        innermost = [part for part in one.name.split(".") if part in mentions][-1:]
        return (
            len(one.python) > LONG_LINE,
            one.name.endswith("__"),
            -sum(mentions[part] for part in innermost),
        )

    groups: dict[tuple[str, Effect, str], list[Difference]] = {}
    for one in sorted(dict.fromkeys(differences), key=rank):
        groups.setdefault(
            (one.kind, one.effect, one.title or title_of(one.kind, one.effect)), []
        ).append(one)
    findings = [
        Finding(kind, effect, title, tuple(members))
        for (kind, effect, title), members in groups.items()
    ]
    return tuple(
        sorted(
            findings, key=lambda one: (list(Effect).index(one.effect), list(KINDS).index(one.kind))
        )
    )
