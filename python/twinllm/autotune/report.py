"""The figures of replayed searches, as JSON and as a table."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from twinllm.autotune.effort import Strategy
from twinllm.autotune.replay import Replay, Run, Score, score
from twinllm.autotune.result import finite_or_none

FORMAT_VERSION = 1
_FIGURES = ("Evals", "Found\n/ best", "Within\n5%", "Evals\nto 5%", "Own ms\n/ eval")


def replay_json(replays: Sequence[Replay]) -> dict[str, Any]:
    """Every run, the score of each search on each space, and each search's pooled score."""
    return {
        "version": FORMAT_VERSION,
        "spaces": [
            {
                "name": replay.recorded.name,
                "configs": len(replay.recorded.times),
                "best_time": replay.recorded.best_time,
                "choices": replay.recorded.space.choices,
                "blocks": replay.recorded.space.blocks,
                "flat": replay.flat,
                "search": replay.strategy,
                **_score_json(score([replay])),
                "runs": [_run_json(run) for run in replay.runs],
            }
            for replay in replays
        ],
        "pooled": {strategy: _score_json(total) for strategy, total in _pooled(replays).items()},
    }


def replay_table(replays: Sequence[Replay]) -> Table:
    """A row for each search on each space, then pooled rows if there are several spaces."""
    figures = (Column(heading, justify="right") for heading in _FIGURES)
    table = Table(
        Column("Space", overflow="fold"), "Search", *figures, box=box.SIMPLE, collapse_padding=True
    )
    for replay in replays:
        name = replay.recorded.name + (" (flat)" if replay.flat else "")
        table.add_row(Text(name), replay.strategy, *_cells(score([replay])))
    pooled = _pooled(replays)
    if len(replays) > len(pooled):
        table.add_section()
        for strategy, total in pooled.items():
            table.add_row("pooled", strategy, *_cells(total), style="bold")
    return table


def describe_run(replay: Replay, run: Run) -> str:
    """What one run found and why it stopped."""
    result = run.result
    config = " ".join(f"{name}={value!r}" for name, value in result.best_config.items())
    return (
        f"{replay.recorded.name}, {replay.strategy}: {result.best_time:g} ms with {config}\n"
        f"  stopped after {result.evaluations} evaluations: {result.stop_reason}"
    )


def _pooled(replays: Sequence[Replay]) -> dict[Strategy, Score]:
    return {
        strategy: score([replay for replay in replays if replay.strategy == strategy])
        for strategy in dict.fromkeys(replay.strategy for replay in replays)
    }


def _cells(total: Score) -> list[str]:
    return [
        f"{total.evaluations:.0f}",
        f"{total.found_over_best:.3f}",
        f"{total.share_within_5_percent:.0%}",
        f"{total.evaluations_to_5_percent:.0f}",
        f"{total.compute_ms_per_evaluation:.2f}",
    ]


def _score_json(total: Score) -> dict[str, float | None]:
    return {name: finite_or_none(value) for name, value in dataclasses.asdict(total).items()}


def _run_json(run: Run) -> dict[str, Any]:
    return {
        "seed": run.seed,
        "best_config": run.result.best_config,
        "best_time": finite_or_none(run.result.best_time),
        "evaluations": run.result.evaluations,
        "stop_reason": run.result.stop_reason,
        "found_over_best": finite_or_none(run.found_over_best),
        "evaluations_to_5_percent": run.evaluations_to_5_percent,
    }
