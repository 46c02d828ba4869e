"""`twinllm bench transfer`."""

import json
from typing import Annotated

import typer

from twinllm.cli.flags import JsonFlag
from twinllm.low_vram import LowVramMode


def bench_transfer(
    device: Annotated[str, typer.Option(help="auto is the GPU, if there is one.")] = "auto",
    tokens: Annotated[int, typer.Option(min=1, max=2**20, help="The prompt's length.")] = 4096,
    layers: Annotated[int | None, typer.Option(min=1, help="Of Llama-3-8B's cache: 32.")] = None,
    direct: Annotated[bool, typer.Option(help="Read the sender's pool, or go by gloo.")] = True,
    rounds: Annotated[int, typer.Option(min=1, help="The median is reported.")] = 21,
    as_json: JsonFlag = False,
) -> None:
    """Time a prompt's KV blocks moving from another process, beside one plain copy."""
    from twinllm.bench.transfer import Setup, measure_transfer

    mode = LowVramMode()
    setup = Setup(device, tokens, layers or mode.at_most("layers", 32, 8), direct)
    seconds = measure_transfer(setup, rounds)
    rates = {key: setup.num_bytes / time / 1e9 for key, time in seconds.items()}
    if as_json:
        figures = {f"{key}_gb_per_s": round(rate, 2) for key, rate in rates.items()}
        print(json.dumps({"bytes": setup.num_bytes} | figures | mode.report()))
        return
    mode.announce()
    print(f"{tokens} tokens, {setup.num_bytes / 2**20:.1f} MiB")
    for key, rate in rates.items():
        share = rate / rates["copy"]
        print(f"{key:9} {seconds[key] * 1e3:8.3f} ms {rate:7.1f} GB/s {share:5.0%} of a plain copy")
