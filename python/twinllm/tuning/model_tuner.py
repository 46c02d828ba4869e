"""Tunes a model bucket by bucket: each linear layer alone, and then the best of them together."""

import math
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from twinllm.autotune.cache import TuningCache, TuningEntry, TuningKey
from twinllm.autotune.effort import Effort, Strategy
from twinllm.autotune.result import StopReason
from twinllm.autotune.space import Config, Space
from twinllm.autotune.tuner import Tuned, TuningInterrupted, tune
from twinllm.autotune.worker import FaultError
from twinllm.models.linear_choice import DEFAULT, Choice, bucket_key
from twinllm.tuning.plan import LAYERS, Plan
from twinllm.tuning.spaces import ChoiceSpace

_GPU_BUDGET_SECONDS = 40.0  # With start-up, under a minute.
_CPU_BUDGET_SECONDS = 240.0
_THOROUGH_BUDGETS = 4
_PATIENT_SECONDS = 600.0
# A candidate has hung once it takes this long, and this many times as long as its reference did.
_HANG_SECONDS = 5.0
_HANG_FACTOR = 30
# A search may take this many equal shares of the time left, since most need less than one.
_SHARES = 2
# A GPU's launches overlap, so there the fastest few alone are each tried among their neighbours.
_RIVALS = 2
_RIVAL_MARGIN = 1.1


class Bench(Protocol):
    """A `Workbench`, as a `Worker` holds it."""

    def call(self, method: str, *arguments: object, timeout: float) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Settings:
    effort: Effort = Effort.NORMAL
    strategy: Strategy = Strategy.GUIDED
    seed: int = 0
    time_budget: float | None = None  # Seconds for the whole model; by default by the device.
    retune: bool = False


@dataclass(frozen=True)
class Outcome:
    """The choices for whole layers or for the head, and the milliseconds of one of those."""

    choices: Mapping[str, Choice]
    time: float
    default_time: float


@dataclass(frozen=True)
class BucketResult:
    bucket: range
    runs: Mapping[str, Tuned]  # By role, and for `LAYERS`.
    outcomes: Mapping[str, Outcome]  # For `LAYERS` and the head.
    entry: TuningEntry  # Its times are those of a whole step.


@dataclass
class _Searches:
    """Those of one bucket, so far."""

    bucket: range
    spaces: dict[str, ChoiceSpace] = field(default_factory=dict)
    runs: dict[str, Tuned] = field(default_factory=dict)

    def winner(self, role: str) -> Choice:
        return self.spaces[role].choice(self.runs[role].entry.config)


@dataclass(frozen=True)
class _Job:
    """One search, of a role or of `LAYERS`."""

    part: str
    rows: int
    key: TuningKey
    space: Space
    choices_of: Callable[[Config], Mapping[str, Choice]]
    first: Sequence[Config] = ()


class ModelTuner:
    """`results` holds the buckets that are stored so far, also after Ctrl-C."""

    def __init__(self, bench: Bench, settings: Settings, cache: TuningCache | None = None) -> None:
        self.plan: Plan = bench.call("plan", timeout=_PATIENT_SECONDS)
        self.cache = cache or TuningCache()
        self.results: list[BucketResult] = []
        self.searches = sum(len(self._roles(bucket)) + 1 for bucket in self.plan.buckets)
        self._searches_left = self.searches
        self._bench = bench
        self._settings = settings
        self._key: TuningKey = replace(self.plan.key, effort=settings.effort)
        if (budget := settings.time_budget) is None:
            budget = _GPU_BUDGET_SECONDS if self.plan.is_gpu else _CPU_BUDGET_SECONDS
            budget *= _THOROUGH_BUDGETS if settings.effort == Effort.THOROUGH else 1
        self._deadline = time.monotonic() + budget

    def run(self, on_search: Callable[[range, str], None] = lambda *_: None) -> None:
        """`on_search` is told the bucket and the part before each of the `searches`."""
        for bucket in self.plan.buckets:
            done = _Searches(bucket)
            try:
                for role in self._roles(bucket):
                    if self._searches_left < self.searches and time.monotonic() > self._deadline:
                        break
                    on_search(bucket, role)
                    self._search(role, done)
                if not done.runs:
                    return
                on_search(bucket, LAYERS)
                result = self._conclude(done, StopReason.TIME_BUDGET, self._share())
            except KeyboardInterrupt:
                if done.runs:
                    self.results.append(self._conclude(done, StopReason.INTERRUPTED, time_budget=0))
                raise
            self.results.append(result)

    def _roles(self, bucket: range) -> list[str]:
        return [name for name, role in self.plan.roles.items() if bucket[-1] <= role.max_rows]

    def _share(self) -> float | None:
        """The seconds for the next search."""
        left = max(self._deadline - time.monotonic(), 0)
        share = left * min(_SHARES / self._searches_left, 1)
        self._searches_left -= 1
        return share if math.isfinite(share) else None

    def _search(self, role: str, done: _Searches) -> None:
        rows = done.bucket[-1]
        ways = self._bench.call("choices", role, rows, timeout=_PATIENT_SECONDS)
        space = done.spaces[role] = ChoiceSpace(ways)
        key = self._step_key("search", self.plan.roles[role].shape, rows, ways)
        job = _Job(role, rows, key, space, lambda one: {role: space.choice(one)}, space.untuned)
        self._tune(job, done.runs, self._share())

    def _conclude(
        self, done: _Searches, reason_if_short: str, time_budget: float | None
    ) -> BucketResult:
        """Confirms what the searches found, and stores it where `LLM` looks."""
        searched = [role for role in self.plan.roles if role in done.runs]
        in_layer = [role for role in searched if self.plan.roles[role].is_in_layer]
        self._combine(in_layer, done, time_budget)
        outcomes = {}
        for part in (LAYERS, *(role for role in searched if role not in in_layer)):
            entry = done.runs[part].entry
            choices = entry.config if part == LAYERS else {part: done.winner(part)}
            changed = {role: choice for role, choice in choices.items() if choice != DEFAULT}
            if changed and self._holds_for_fewest_rows(part, changed, done.bucket):
                outcomes[part] = Outcome(changed, entry.time, entry.default_time)
            else:
                outcomes[part] = Outcome({}, entry.default_time, entry.default_time)
        entry = self._store(done, outcomes, reason_if_short)
        return BucketResult(done.bucket, done.runs, outcomes, entry)

    def _offers(self, space: ChoiceSpace, run: Tuned) -> list[Choice]:
        """The default, the winner, and where neighbours matter the closest of the others."""
        configs = [run.entry.config]
        if self.plan.is_gpu:
            failed = [taken.config for taken in run.failures]
            close = [taken for taken in run.history if taken.time < _RIVAL_MARGIN * run.entry.time]
            close.sort(key=lambda taken: taken.time)
            configs += [taken.config for taken in close if taken.config not in failed]
        return list(dict.fromkeys([DEFAULT, *map(space.choice, configs)]))[: 1 + _RIVALS]

    def _combine(self, roles: list[str], done: _Searches, time_budget: float | None) -> None:
        """Times whole layers with each combination of the offers, first that of the winners."""
        rows = done.bucket[-1]
        offers = {role: self._offers(done.spaces[role], done.runs[role]) for role in roles}
        space = Space(offers, default=dict.fromkeys(roles, DEFAULT), choices=roles)
        winners = {role: done.winner(role) for role in roles}
        key = self._step_key(LAYERS, self._key.shape, rows, offers)
        self._tune(_Job(LAYERS, rows, key, space, dict, [winners]), done.runs, time_budget)

    def _holds_for_fewest_rows(
        self, part: str, choices: Mapping[str, Choice], bucket: range
    ) -> bool:
        """Whether what won at the end of a bucket does not lose to the defaults at its start."""
        if len(bucket) == 1:
            return True
        space = Space({"tuned": [True, False]}, default={"tuned": True})
        key = self._step_key("bucket", self._key.shape, bucket[0], choices)
        job = _Job(part, bucket[0], key, space, lambda config: choices if config["tuned"] else {})
        runs: dict[str, Tuned] = {}
        self._tune(job, runs, None)
        return bool(runs[part].entry.config["tuned"])

    def _store(
        self, done: _Searches, outcomes: Mapping[str, Outcome], reason_if_short: str
    ) -> TuningEntry:
        counted = [
            (self.plan.num_layers if part == LAYERS else 1, one) for part, one in outcomes.items()
        ]
        has_all = len(done.runs) > len(self._roles(done.bucket))
        complete = has_all and all(run.entry.complete for run in done.runs.values())
        entry = TuningEntry(
            {role: choice for _, one in counted for role, choice in one.choices.items()},
            time=sum(count * one.time for count, one in counted),
            default_time=sum(count * one.default_time for count, one in counted),
            evaluations=sum(run.entry.evaluations for run in done.runs.values()),
            stop_reason=done.runs[LAYERS].entry.stop_reason if complete else reason_if_short,
            complete=complete,
        )
        key = bucket_key(self._key, done.bucket)
        stored = None if complete or self._settings.retune else self.cache.load(key)
        if stored is None or not stored.complete:  # A rerun that is cut short loses nothing.
            self.cache.store(key, entry)
        return entry

    def _step_key(
        self, step: str, shape: Mapping[str, int], rows: int, on_offer: object
    ) -> TuningKey:
        """Measurements are recalled only where the same candidates were on offer."""
        digest = zlib.crc32(repr(on_offer).encode())
        shape = {**shape, "rows": rows, "candidates": digest}
        return replace(self._key, kernel=f"{self._key.kernel} {step}", shape=shape)

    def _tune(self, job: _Job, runs: dict[str, Tuned], time_budget: float | None) -> None:
        """Leaves the result in `runs[job.part]`, also on Ctrl-C."""
        settings = self._settings
        entry = None if settings.retune else self.cache.load(job.key, job.space)
        # Not in `measure`, where a failure would be put down to a candidate.
        timeout = _HANG_SECONDS if entry and entry.complete else self._set_up(job)

        def measure(config: Config) -> float:
            choices = job.choices_of(config)
            try:
                return float(
                    self._bench.call("measure", job.part, job.rows, choices, timeout=timeout)
                )
            except (TimeoutError, FaultError):
                self._set_up(job)  # In a new worker.
                raise

        try:
            runs[job.part] = tune(
                job.key,
                job.space,
                measure,
                cache=self.cache,
                strategy=settings.strategy,
                seed=settings.seed,
                time_budget=time_budget,
                retune=settings.retune,
                first=job.first,
            )
        except TuningInterrupted as interrupt:
            runs[job.part] = interrupt.tuned
            raise

    def _set_up(self, job: _Job) -> float:
        """Returns the seconds after which a candidate counts as hung."""
        start = time.monotonic()
        self._bench.call("set_up", job.part, job.rows, timeout=_PATIENT_SECONDS)
        return _HANG_SECONDS + _HANG_FACTOR * (time.monotonic() - start)
