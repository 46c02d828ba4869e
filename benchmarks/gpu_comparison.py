"""What the scripts that time a GPU kernel beside FlashInfer's have in common."""

import argparse
import importlib.util
import json
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import torch
from triton.testing import do_bench, do_bench_cudagraph

import twinllm
from twinllm.low_vram import LowVramMode

Row = dict[str, str | float | None]


@cache
def find_flashinfer() -> Any:
    """The module, or None where it is not installed."""
    if importlib.util.find_spec("flashinfer") is None:
        return None
    os.environ.setdefault("FLASHINFER_USE_CUDA_NORM", "1")  # Spares it the CUTLASS DSL package.
    return importlib.import_module("flashinfer")


def parse_args(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds the flags that every such script has, and checks that it can run."""
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument(
        "--compile-only",
        action="store_true",
        help="time nothing, and only have FlashInfer compile the kernels that a run needs",
    )
    args = parser.parse_args()
    if args.json and args.compile_only:
        parser.error("--compile-only gives no figures for --json")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"there is no folder {args.json.parent}")
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    if args.compile_only and find_flashinfer() is None:
        parser.error("FlashInfer is not installed")
    torch.manual_seed(0)
    return args


def eager_micros(call: Callable[[], object]) -> float:
    """The median time from a cold L2 cache."""
    return 1e3 * float(do_bench(call, warmup=1, rep=5, return_mode="median"))


def graph_micros(call: Callable[[], object], graph_ms: float) -> float:
    """The median time of a call in a CUDA graph that repeats it for about `graph_ms`."""
    torch.cuda.synchronize()  # The calls run on a stream of their own.
    return 1e3 * float(do_bench_cudagraph(call, rep=graph_ms, return_mode="median"))


def print_table(rows: Iterable[Row]) -> list[Row]:
    """Prints each row as soon as it is measured, and returns them all."""
    printed: list[Row] = []
    for row in rows:
        if not printed:
            print("\n" + _line({name: name for name in row}))
        print(_line(row), flush=True)
        printed.append(row)
    return printed


def write_json(path: Path | None, tables: Mapping[str, list[Row]], mode: LowVramMode) -> None:
    if path is None:
        return
    report = {
        "version": 1,
        "device": torch.cuda.get_device_name(),
        "binding_type": twinllm.binding_type,
        "torch": torch.__version__,
        "flashinfer": getattr(find_flashinfer(), "__version__", None),
        **mode.report(),
        **tables,
    }
    path.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")


def _line(row: Row) -> str:
    def cell(value: str | float | None) -> str:
        return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)

    return "  ".join(cell(value).rjust(max(len(name), 11)) for name, value in row.items())
