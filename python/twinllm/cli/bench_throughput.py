"""`twinllm bench throughput`."""

import json
import time
from functools import partial
from itertools import product
from typing import Annotated, Any

import typer

from twinllm.cli.engine_options import with_engine_options
from twinllm.low_vram import LowVramMode

_GPU_SHAPES = ["qwen3-0.6b", "llama3-8b"]
_CPU_SHAPES = ["smollm2-135m"]
_CPU_BATCHES = [1, 16]
# Heading, key and format.
_COLUMNS = [
    ("workload", "workload", "{}"),
    ("tokens/s", "tokens_per_second", "{:,.0f}"),
    ("limit", "limit_tokens_per_second", "{:,.0f}"),
    ("share", "share_of_limit", "{:.0%}"),
    ("first token\nms, median", "time_to_first_token_ms_median", "{:,.1f}"),
    ("per token\nms, median", "time_per_token_ms_median", "{:,.2f}"),
    ("per token\nms, p99", "time_per_token_ms_p99", "{:,.2f}"),
]


def _repeatable(description: str, **settings: Any) -> Any:
    return typer.Option(help=f"{description} Repeatable.", **settings)


@with_engine_options
def throughput(
    *,
    shape: Annotated[
        list[str] | None,
        _repeatable("A built-in shape with random weights, such as qwen3-0.6b or llama3-8b."),
    ] = None,
    model: Annotated[list[str] | None, _repeatable("A hub id or a folder.")] = None,
    workload: Annotated[
        list[str] | None, _repeatable("single, batch32, mixed256 or shared256.")
    ] = None,
    batch: Annotated[list[int] | None, _repeatable("Requests at once.", min=1)] = None,
    input_len: Annotated[list[int] | None, _repeatable("Tokens in a prompt.", min=1)] = None,
    output_len: Annotated[list[int] | None, _repeatable("Tokens to generate.", min=1)] = None,
    prefix_len: Annotated[
        list[int] | None, _repeatable("Shared tokens before each prompt.", min=0)
    ] = None,
    temperature: Annotated[float, typer.Option(help="0 is greedy.")] = 0.6,
    top_k: Annotated[int, typer.Option(help="0 keeps every token.")] = 0,
    top_p: Annotated[float, typer.Option(help="1 keeps every token.")] = 1.0,
    repeat: Annotated[int, typer.Option(min=1, help="Runs of each; the median is shown.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON list.")] = False,
    engine_options: dict[str, Any],
) -> None:
    """Measure output tokens a second through LLM.generate, prefill included.

    Every combination of batch and lengths (by default 1, 128 in, 64 out) is a workload, and each
    model is loaded once for all of them. With no choice, a GPU runs the four named workloads on
    qwen3-0.6b and llama3-8b, and a CPU runs batches of 1 and 16 on smollm2-135m.
    """
    import torch  # noqa: F401 - start-up is counted from here.

    since = time.perf_counter()
    from twinllm.bench.shapes import shape_spec
    from twinllm.bench.throughput import ThroughputBench
    from twinllm.bench.workloads import WORKLOAD_NAMES, named_workload, uniform_workload
    from twinllm.engine.device import choose_device
    from twinllm.engine.sampling_params import SamplingParams

    mode = LowVramMode(engine_options.get("low_vram"))
    is_gpu = choose_device(engine_options.get("device", "auto")).type == "cuda"
    if not (shape or model):
        shape = _GPU_SHAPES if is_gpu else _CPU_SHAPES
    for name in shape or ():
        shape_spec(name)  # A misspelt name must not wait for the shapes before it.
    is_sweep = any((batch, input_len, output_len, prefix_len))
    if not (workload or is_sweep):
        workload, batch = (list(WORKLOAD_NAMES), None) if is_gpu else (None, _CPU_BATCHES)
    workloads = [named_workload(name).shrunk(mode) for name in workload or ()]
    if is_sweep or batch:
        sizes = product(batch or [1], input_len or [128], output_len or [64], prefix_len or [0])
        workloads += [uniform_workload(*size) for size in sizes]
    params = SamplingParams(temperature=temperature, top_k=top_k, top_p=top_p, ignore_eos=True)
    bench = ThroughputBench(
        workloads=workloads, params=params, engine_options=engine_options, repeat=repeat, mode=mode
    )

    runs = [partial(bench.run_shape, name) for name in shape or ()]
    runs += [partial(bench.run_model, name) for name in model or ()]
    reports = []
    for run in runs:
        rows = run(since)
        reports += rows
        if not as_json:
            _print_table(rows)
        since = time.perf_counter()
    if as_json:
        print(json.dumps(reports, indent=2))


def _print_table(rows: list[dict[str, Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading, key, _ in _COLUMNS:
        table.add_column(heading, justify="left" if key == "workload" else "right", overflow="fold")
    for row in rows:
        table.add_row(*("-" if row[k] is None else form.format(row[k]) for _, k, form in _COLUMNS))
    title = "{model}, {dtype} on {device}, {binding_type}; first token {startup_seconds:.1f} s in"
    print(title.format_map(rows[0]))
    LowVramMode(rows[0]["low_vram"], rows[0]["shrunk"]).announce()
    Console(markup=False, highlight=False).print(table)
