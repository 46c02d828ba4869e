"""`twinllm bench all-reduce`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from twinllm.cli.flags import JsonFlag
from twinllm.low_vram import LowVramMode

_SIZES_KIB = (4, 16, 64, 256, 1024)
_TARGET_SPEEDUP = 2


def bench_all_reduce(
    ranks: Annotated[int, typer.Option(min=2, max=16, help="Processes on this host.")] = 2,
    kib: Annotated[
        list[int] | None,
        typer.Option(min=1, max=2**20, help="A tensor's size. Repeatable; by default 4 to 1024."),
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Turns of 20 calls for each size.")] = 25,
    as_json: JsonFlag = False,
) -> None:
    """Time an all-reduce of CPU ranks through user buffers, beside gloo's."""
    from twinllm.bench.all_reduce import measure_all_reduce

    mode = LowVramMode()
    timings = measure_all_reduce(ranks, [size * 1024 for size in kib or _SIZES_KIB], rounds)
    if as_json:
        rows = [asdict(timing) | {"speedup": timing.speedup} for timing in timings]
        figures = {"ranks": ranks, "target_speedup": _TARGET_SPEEDUP, "sizes": rows}
        print(json.dumps(figures | mode.report()))
        return
    mode.announce()
    print(f"{'size':>11} {'user buffers':>14} {'gloo':>14}  speedup (target {_TARGET_SPEEDUP}x)")
    for timing in timings:
        print(
            f"{timing.size_bytes // 1024:7} KiB {timing.user_buffers_us:11.1f} us "
            f"{timing.gloo_us:11.1f} us  {timing.speedup:6.1f}x"
        )
