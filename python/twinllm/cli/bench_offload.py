"""`twinllm bench offload`."""

import json
from typing import Annotated

import typer

from twinllm.cli.flags import JsonFlag
from twinllm.low_vram import LowVramMode

_LOW_VRAM_KIB = 128 * 1024


def bench_offload(
    device: Annotated[str | None, typer.Option(help="By default the GPU, if there is one.")] = None,
    blocks: Annotated[int | None, typer.Option(min=2, help="Blocks moved at a time: 256.")] = None,
    block_kib: Annotated[int, typer.Option(min=8, help="Llama-3-8B's by default.")] = 2048,
    rounds: Annotated[int, typer.Option(min=1, help="The median is reported.")] = 7,
    as_json: JsonFlag = False,
) -> None:
    """Time scattered KV blocks moving to pinned host memory and back, beside one plain copy."""
    from twinllm.bench.offload import measure_offload

    mode = LowVramMode()
    blocks = blocks or mode.at_most("blocks", 256, max(_LOW_VRAM_KIB // block_kib, 2))
    rates = measure_offload(device, blocks, block_kib, rounds)
    if as_json:
        print(
            json.dumps(
                {f"{key}_gb_per_s": round(rate, 2) for key, rate in rates.items()} | mode.report()
            )
        )
        return
    mode.announce()
    baselines = {"offload": "copy_to_host", "restore": "copy_to_device", "swap": "copy_to_device"}
    for key, baseline in baselines.items():
        share = rates[key] / rates[baseline]
        print(f"{key:8} {rates[key]:.1f} GB/s, {share:.0%} of a plain copy's {rates[baseline]:.1f}")
