"""`twinllm bench host`."""

import json
from typing import Annotated, Any

import typer

import twinllm
from twinllm.cli.flags import JsonFlag
from twinllm.low_vram import LowVramMode

DEFAULT_RUNNING = (1, 32, 256, 1024)
DEFAULT_PROMPTS = (4096, 32_768)
TITLES = {
    "decode_step_us": "Plan and commit a decode step, {:,} running",
    "admit_cold_us": "Admit {:,} new tokens",
    "admit_cached_us": "Admit {:,} cached tokens",
    "admit_by_waiting_us": "Admit a prompt, {:,} waiting",
    "admit_by_blocks_us": "Admit a prompt, {:,} blocks",
}


def _numbers(low: int, high: int, description: str) -> Any:
    return typer.Option(min=low, max=high, metavar="N...", help=description)


def bench_host(
    running: Annotated[
        list[int] | None,
        _numbers(1, 8192, f"Requests in a decode step. Default: {DEFAULT_RUNNING}."),
    ] = None,
    prompts: Annotated[
        list[int] | None,
        _numbers(1, 40_959, f"Tokens of an admitted prompt. Default: {DEFAULT_PROMPTS}."),
    ] = None,
    waiting: Annotated[
        list[int] | None, _numbers(0, 10**6, "Also time admission with this many in the queue.")
    ] = None,
    blocks: Annotated[
        list[int] | None, _numbers(256, 2**22, "Also time admission to a full pool of this size.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Time the schedulers and the KV cache manager from Python, with fake tokens."""
    from twinllm.bench.host import admit_at_scale_us, admit_us, decode_step_us

    mode = LowVramMode()
    lengths = prompts or DEFAULT_PROMPTS
    times = {
        "decode_step_us": {n: decode_step_us(n) for n in running or DEFAULT_RUNNING},
        "admit_cold_us": {n: admit_us(n, cached=False) for n in lengths},
        "admit_cached_us": {n: admit_us(n, cached=True) for n in lengths},
        "admit_by_waiting_us": {n: admit_at_scale_us(waiting=n) for n in waiting or ()},
        "admit_by_blocks_us": {n: admit_at_scale_us(blocks=n) for n in blocks or ()},
    }
    if as_json:
        rounded = {
            key: {n: round(time, 2) for n, time in cases.items()}
            for key, cases in times.items()
            if cases
        }
        print(json.dumps(rounded | mode.report()))
        return
    mode.announce()
    print(f"Median microseconds under {twinllm.binding_type}")
    for key, cases in times.items():
        for n, time in cases.items():
            print(f"{TITLES[key].format(n):<48}{time:>9,.1f}")
