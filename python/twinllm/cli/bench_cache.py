"""`twinllm bench cache`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from twinllm.cli.flags import JsonFlag
from twinllm.low_vram import LowVramMode


def bench_cache(
    trace: Annotated[
        Path,
        typer.Option(
            exists=True, dir_okay=False, help="A Mooncake trace: JSON lines with `hash_ids`."
        ),
    ],
    blocks: Annotated[
        int, typer.Option(min=1, max=2**24, help="The size of the pool, in the trace's blocks.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Replay a trace through the KV cache manager and report its block hit rate."""
    from twinllm.bench.cache import read_trace, replay

    mode = LowVramMode()
    try:
        result = replay(read_trace(trace), blocks)
    except UnicodeDecodeError:
        raise typer.BadParameter("save it as UTF-8 text", param_hint="--trace") from None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--trace") from None
    if as_json:
        print(
            json.dumps(
                {"hit_rate": result.hit_rate, "blocks": blocks, **asdict(result)} | mode.report()
            )
        )
    else:
        mode.announce()
        print(
            f"Hit rate {result.hit_rate:.1%}: {result.reused_blocks:,} of "
            f"{result.listed_blocks:,} blocks in {result.requests:,} requests"
        )
