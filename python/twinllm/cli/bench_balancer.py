"""`twinllm bench balancer`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from twinllm.cli.flags import JsonFlag
from twinllm.low_vram import LowVramMode


def bench_balancer(
    experts: Annotated[int, typer.Option(min=1, help="The experts of a layer.")] = 256,
    ranks: Annotated[int, typer.Option(min=1, help="The ranks that share them.")] = 32,
    redundant: Annotated[int, typer.Option(min=0, help="Spare slots on all ranks.")] = 32,
    rounds: Annotated[int, typer.Option(min=1, help="Sets of random loads.")] = 300,
    as_json: JsonFlag = False,
) -> None:
    """Time the load balancer for experts, and show how even its placements are."""
    from twinllm.bench.balancer import measure_balancer

    mode = LowVramMode()
    result = measure_balancer(experts, ranks, redundant, rounds)
    if as_json:
        sizes = {"experts": experts, "ranks": ranks, "redundant": redundant}
        print(json.dumps(sizes | asdict(result) | mode.report()))
        return
    mode.announce()
    print(f"{experts} experts on {ranks} ranks: median time, and the busiest rank over the mean")
    print(f"Unplanned{result.imbalance_unplanned:>28.3f}")
    for label, time, imbalance in [
        ("One rebalancing", result.rebalance_us_median, result.imbalance_rebalanced),
        ("A whole plan", result.plan_us_median, result.imbalance_planned),
    ]:
        print(f"{label:<16}{time:>9,.0f} µs{imbalance:>9.3f}")
