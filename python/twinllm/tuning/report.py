"""What `twinllm tune MODEL` prints."""

import statistics
from collections import Counter
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from twinllm.autotune.result import finite_or_none
from twinllm.tuning.model_tuner import BucketResult, ModelTuner, Outcome
from twinllm.tuning.plan import LAYERS

_SHOWN_FAILURES = 5


def as_json(model: str, tuner: ModelTuner, seconds: float) -> dict[str, Any]:
    return {
        "model": model,
        "device": tuner.plan.key.device,
        "dtype": tuner.plan.key.dtype,
        "seconds": seconds,
        "complete": _is_complete(tuner),
        "cache": str(tuner.cache.directory),
        "buckets": [_bucket_json(result) for result in tuner.results],
        **tuner.plan.mode.report(),
    }


def print_report(model: str, tuner: ModelTuner, seconds: float) -> None:
    key, results = tuner.plan.key, tuner.results
    print(f"{model}, {key.dtype} on {key.device}")
    tuner.plan.mode.announce()
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("rows", "a layer, us", "the head, us", "step speed-up", "changed"):
        table.add_column(heading, justify="left" if heading == "changed" else "right")
    for result in results:
        head = next((one for part, one in result.outcomes.items() if part != LAYERS), None)
        cells = (_change(result.outcomes[LAYERS]), _change(head), f"{_speedup(result):.2f}x")
        table.add_row(bucket_name(result.bucket), *cells, " ".join(result.entry.config) or "-")
    Console(markup=False, highlight=False).print(table)

    failures = Counter(f"{part}: {error}" for r in results for part, _, error in _failures(r))
    if failures:
        print(f"{failures.total()} candidates failed and were passed over, such as:")
    for failure, _ in failures.most_common(_SHOWN_FAILURES):
        print(f"  {failure}")
    mean = statistics.geometric_mean(map(_speedup, results))
    count = sum(result.entry.evaluations for result in results)
    print(f"Mean speed-up {mean:.2f}x at a short context; {count:,} candidates in {seconds:.0f} s")
    print(f"LLM takes the results from {tuner.cache.directory}")
    if not _is_complete(tuner):
        print("Tuning was cut short. Run the same command again to continue.")


def bucket_name(bucket: range) -> str:
    return str(bucket[0]) if len(bucket) == 1 else f"{bucket[0]}-{bucket[-1]}"


def _is_complete(tuner: ModelTuner) -> bool:
    return sum(result.entry.complete for result in tuner.results) == len(tuner.plan.buckets)


def _speedup(result: BucketResult) -> float:
    return result.entry.default_time / result.entry.time


def _change(outcome: Outcome | None) -> str:
    if outcome is None:
        return "-"
    before = f"{1e3 * outcome.default_time:,.1f}"
    return f"{before} -> {1e3 * outcome.time:,.1f}" if outcome.choices else before


def _failures(result: BucketResult) -> list[tuple[str, dict[str, Any], str | None]]:
    return [
        (part, one.config, one.error) for part, run in result.runs.items() for one in run.failures
    ]


def _bucket_json(result: BucketResult) -> dict[str, Any]:
    parts = {
        part: {"default_ms": finite_or_none(one.default_time), "tuned_ms": finite_or_none(one.time)}
        for part, one in result.outcomes.items()
    }
    alone = {
        part: {
            "default_ms": finite_or_none(run.entry.default_time),
            "best_ms": run.entry.time,
            "best": run.entry.config,
            "evaluations": run.entry.evaluations,
            "stop_reason": run.entry.stop_reason,
        }
        for part, run in result.runs.items()
    }
    return {
        "min_rows": result.bucket[0],
        "max_rows": result.bucket[-1],
        "choices": result.entry.config,
        "speedup": finite_or_none(_speedup(result)),
        **parts,
        "complete": result.entry.complete,
        "searches": alone,
        "failures": [
            {"part": part, "config": config, "error": error}
            for part, config, error in _failures(result)
        ],
    }
