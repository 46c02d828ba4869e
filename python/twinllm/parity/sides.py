"""Runs experiments on both sides at the same time."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from twinllm.parity.experiments import Experiment, Outcome, Trial
from twinllm.parity.probe_process import ProbeProcess, Side

MIN_IMPORT_TIMEOUT = 60.0  # Seconds; large packages take longer to import than any one call should.
MEMORY_FILLS = (0x5A, 0xFF, 0xA5, 0xFE)  # glibc fills new blocks with the complement.


@dataclass(frozen=True)
class Limits:
    timeout: float  # Seconds for one line.
    memory_mib: int

    @property
    def import_timeout(self) -> float:
        return max(MIN_IMPORT_TIMEOUT, self.timeout)


def batched(
    experiments: Sequence[Experiment], key: Callable[[Experiment], str]
) -> list[list[Experiment]]:
    """Experiments with the same key share a batch; one whose key is empty has its own."""
    batches: dict[str | int, list[Experiment]] = {}
    for index, experiment in enumerate(dict.fromkeys(experiments)):
        batches.setdefault(key(experiment) or index, []).append(experiment)
    return list(batches.values())


class Sides:
    """A running probe on each side."""

    def __init__(self, old: Side, new: Side, limits: Limits, probes: list[ProbeProcess]) -> None:
        self.old = old
        self.new = new
        self.limits = limits
        self.unread_getters: set[str] = set()  # "Class.name": left out of the fields of a value.
        self._probes = probes

    def surfaces(self) -> tuple[dict[str, Any], dict[str, Any]]:
        old, new = self._ask({}, self.limits.import_timeout)
        return old[0], new[0]

    def run(self, experiments: Sequence[Experiment]) -> list[Trial]:
        trials = self._run(batched(experiments, lambda one: one.batch), shared=False)
        return [trials[experiment] for experiment in experiments]

    def run_script(self, experiments: Sequence[Experiment]) -> list[Trial]:
        """Runs the lines in one namespace. They must be distinct, if only in name."""
        return list(self._run([experiments], shared=True).values())

    def repeat(self, experiments: Sequence[Experiment], number: int, *, alone: bool) -> list[Trial]:
        """Runs lines after a new import, with other neighbours or none, and with twice the time.

        Memory that was never written holds other bytes for each `number`.
        """
        if not experiments:
            return []
        environment = {
            "PYTHONMALLOC": "malloc",
            "MALLOC_PERTURB_": str(MEMORY_FILLS[number % len(MEMORY_FILLS)]),
            "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",  # Cached blocks are not filled.
        }
        limits = Limits(2 * self.limits.timeout, self.limits.memory_mib)
        batches = batched(experiments, lambda one: one.kind if one.batch and not alone else "")
        with start_sides(self.old, self.new, limits, environment) as fresh:
            fresh.unread_getters = self.unread_getters
            trials = fresh._run(batches, shared=False)
        return [trials[experiment] for experiment in experiments]

    def _run(
        self, batches: Sequence[Sequence[Experiment]], *, shared: bool
    ) -> dict[Experiment, Trial]:
        lines = [[(one.line, one.mode) for one in batch] for batch in batches]
        request = {
            "batches": lines,
            "shared": shared,
            "unread_getters": sorted(self.unread_getters),
            "preload_numpy": sum("numpy" in str(batch) for batch in lines) > 1,
        }
        old, new = self._ask(request, 2 * (self.limits.import_timeout + self.limits.timeout))
        experiments = (experiment for batch in batches for experiment in batch)
        return {
            one: Trial(one, Outcome(**before), Outcome(**after))
            for one, before, after in zip(experiments, old, new, strict=True)
        }

    def _ask(self, request: dict[str, Any], patience: float) -> list[list[dict[str, Any]]]:
        for probe in self._probes:
            probe.send(request)
        return [probe.receive(patience) for probe in self._probes]


@contextlib.contextmanager
def start_sides(
    old: Side, new: Side, limits: Limits, environment: dict[str, str]
) -> Iterator[Sides]:
    job = {
        "timeout": limits.timeout,
        "import_timeout": limits.import_timeout,
        "memory_bytes": limits.memory_mib << 20,
        "shown_module": old.module,
    }
    with contextlib.ExitStack() as stack:
        probes = []
        for side, other in ((old, new), (new, old)):
            probes.append(ProbeProcess(side, {**job, "other_module": other.module}, environment))
            stack.callback(probes[-1].close)
        yield Sides(old, new, limits, probes)
