"""Compares two builds of a module, from the arguments to the report."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from twinllm.parity.behaviour import Behaviour
from twinllm.parity.confirm import confirm
from twinllm.parity.errors import ParityError
from twinllm.parity.experiments import Experiment
from twinllm.parity.findings import Difference, group
from twinllm.parity.inputs import Allowance, Source, read_allowances, read_calls
from twinllm.parity.probe_process import Side
from twinllm.parity.report import Report, listing
from twinllm.parity.sides import Limits, start_sides
from twinllm.parity.surface import Surface

MAX_TIMEOUT = 86_400
MEMORY_LIMITS = range(64, 1 << 30)
NOTE_WIDTH = 60
# Faults of the interpreter or the binding library, which a list of class names would obscure.
WHOLE_MODULE_FAULTS = {"exit": "the exit", "pickle-protocol-0": "pickling with protocol 0"}


def compare(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    module: str,
    *,
    calls: Source | None = None,
    allow: Source | None = None,
    timeout: float = 5.0,
    memory_limit: int = 2048,
) -> Report:
    """Compares the surface and the behaviour of two builds of a module.

    Args:
        old: A wheel, a folder to import from, or a Python interpreter.
        new: The same, for the other build.
        module: The name to import, or `"OLD_NAME:NEW_NAME"`.
        calls: A Python file of known-good calls, or a list of its lines.
        allow: A file of differences to accept, or a list of its lines.
        timeout: Seconds after which one line of Python counts as hanging.
        memory_limit: MiB that each process may allocate.

    Raises:
        ParityError: The comparison could not run.
    """
    old_module, new_module = split_module_names(module)
    limits = checked_limits(timeout, memory_limit)
    script = None if calls is None else read_calls(calls)
    allowances = [] if allow is None else read_allowances(allow)
    with contextlib.ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(prefix="parity-", ignore_cleanup_errors=True)
        scratch = Path(stack.enter_context(folder)).resolve()
        old_side = Side("OLD", os.fspath(old), old_module, scratch)
        new_side = Side("NEW", os.fspath(new), new_module, scratch)
        sides = stack.enter_context(start_sides(old_side, new_side, limits, {}))
        before, after = sides.surfaces()
        surface = Surface(old_module, before["nodes"], after["nodes"])
        if not surface.top_level_names:
            raise ParityError(f"{old_module} has no public names on either side; name a submodule")
        behaviour = Behaviour(surface, sides, has_numpy=before["has_numpy"] and after["has_numpy"])
        behaviour.examine(script)
        confirmed, unstable = confirm(behaviour.trials, sides)
    kept, allowed, unused = sort_out(
        [*surface.differences, *confirmed], allowances, (old_module, new_module)
    )
    notes = [*coverage_notes(before, after, behaviour, unstable)]
    if script and not behaviour.calls_varied:
        notes.append(
            f"no argument was varied: {script.origin} has no top-level call that works on both"
        )
    notes += [
        f"{allowance.where} ({allowance.pattern}) allows nothing that differs"
        for allowance in unused
    ]
    mentions = surface.class_mentions()
    return Report(
        old=os.fspath(old),
        new=os.fspath(new),
        old_module=old_module,
        new_module=new_module,
        findings=group(kept, mentions),
        allowed=group(allowed, mentions),
        notes=tuple(notes),
        names_compared=len(surface.shared) - 1,
        lines_run=len(behaviour.trials),
    )


def split_module_names(module: str) -> tuple[str, str]:
    names = [name.strip() for name in re.split("[:=,]", module)]
    if len(names) > 2 or not all(part.isidentifier() for name in names for part in name.split(".")):
        raise ParityError(
            f"{module!r} is not a module name; give what `import` takes, or OLD_NAME:NEW_NAME"
        )
    return names[0], names[-1]


def checked_limits(timeout: float, memory_limit: int) -> Limits:
    if not 0 < timeout <= MAX_TIMEOUT:
        raise ParityError(
            f"the timeout must be above 0 and at most {MAX_TIMEOUT} seconds, not {timeout}"
        )
    if memory_limit not in MEMORY_LIMITS:
        raise ParityError(
            f"the memory limit must be {MEMORY_LIMITS[0]} to {MEMORY_LIMITS[-1]} MiB, "
            f"not {memory_limit}"
        )
    return Limits(timeout, int(memory_limit))


def sort_out(
    differences: list[Difference], allowances: list[Allowance], modules: tuple[str, str]
) -> tuple[list[Difference], list[Difference], list[Allowance]]:
    """Returns the differences to report, those allowed, and the allowances that matched none."""
    kept: list[Difference] = []
    allowed: list[Difference] = []
    used: set[Allowance] = set()
    for difference in differences:
        covering = [allowance for allowance in allowances if allowance.covers(difference, modules)]
        used.update(covering)
        (allowed if covering else kept).append(difference)
    return kept, allowed, [allowance for allowance in allowances if allowance not in used]


def coverage_notes(
    before: dict[str, Any], after: dict[str, Any], behaviour: Behaviour, unstable: list[Experiment]
) -> Iterator[str]:
    fatal = [
        trial.experiment for trial in behaviour.trials if trial.old.fatal and not trial.differs
    ]
    for text, names in (
        (
            "not compared, since the import does not load them",
            [*before["unimported"], *after["unimported"]],
        ),
        ("not compared, since they change from run to run", [one.name for one in unstable]),
        (
            "crash or hang on both sides",
            [WHOLE_MODULE_FAULTS.get(one.kind, one.name) for one in fatal],
        ),
        ("no object to try; make one in a calls file", behaviour.classes_without_instance()),
    ):
        if names:
            yield f"{text}: {listing(sorted(set(names)), NOTE_WIDTH)}"
    if not (before["has_numpy"] and after["has_numpy"]):
        yield "no NumPy values were tried, since a side has no NumPy"
