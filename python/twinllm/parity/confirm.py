"""Keeps the differences that recur. Clocks, random numbers and unwritten memory do not."""

from twinllm.parity.experiments import Experiment, Outcome, Trial, differing_accessors
from twinllm.parity.findings import Difference, difference_of
from twinllm.parity.sides import Sides

# A value drawn afresh each time, even a coin's toss, survives this many repeats less than once in
# 5,000 runs.
VALUE_REPEATS = 6
VOLATILE_KINDS = (
    "call",
    "argument",
    "getter",
    "constant",
    "repr",
    "buffer",
    "copy",
    "pickle",
    "truth",
    "equality",
)


def is_repeat(first: Outcome, again: Outcome, accessor: str) -> bool:
    has_stable_text = first.status in ("value", "raises")
    return first.status == again.status and (
        not has_stable_text or first.at(accessor) == again.at(accessor)
    )


def repeats_for(trial: Trial) -> int:
    """Many for what chance can produce, and few for what a binding library decides."""
    kind, statuses = trial.experiment.kind, {trial.old.status, trial.new.status}
    if "hang" in statuses or kind == "pickle-protocol-0":
        return 1
    if statuses & {"crash", "noise"} or (trial.ok and kind in VOLATILE_KINDS):
        return VALUE_REPEATS
    return 3 if kind in ("call", "constructor") else 1


def steady_accessors(trials: list[Trial], sides: Sides, *, alone: bool) -> dict[Trial, list[str]]:
    """For each trial, the places where it differs in the same way in every repeat."""
    accessors = {trial: differing_accessors(trial.old, trial.new) for trial in trials}
    for number in range(VALUE_REPEATS):
        pending = [trial for trial in trials if accessors[trial] and number < repeats_for(trial)]
        repeated = sides.repeat([trial.experiment for trial in pending], number, alone=alone)
        for first, again in zip(pending, repeated, strict=True):
            accessors[first] = [
                accessor
                for accessor in accessors[first]
                if is_repeat(first.old, again.old, accessor)
                and is_repeat(first.new, again.new, accessor)
            ]
    return accessors


def confirm(trials: list[Trial], sides: Sides) -> tuple[list[Difference], list[Experiment]]:
    """Returns the differences, and the experiments whose outcome changes from run to run."""
    suspects = [trial for trial in trials if trial.differs]
    accessors = steady_accessors(suspects, sides, alone=False)
    # A line that shared its process may have been upset by a neighbour, so it gets a second chance
    # alone.
    upset = [
        trial.experiment for trial in suspects if trial.experiment.batch and not accessors[trial]
    ]
    accessors |= steady_accessors(sides.repeat(upset, VALUE_REPEATS, alone=True), sides, alone=True)
    differences = {
        trial.experiment: difference_of(trial, found[0])
        for trial, found in accessors.items()
        if found
    }
    return list(differences.values()), [
        trial.experiment for trial in suspects if trial.experiment not in differences
    ]
