"""Imports the module under test and answers requests, or does one task for its parent probe."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import json
import os
import resource
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator

from .describe import Describer
from .execute import run_batch, run_lines, run_to_exit
from .load import load_module, unimported_submodules
from .walk import Surface


def limit_resources(memory_bytes: int) -> None:
    # RLIMIT_DATA leaves out address space that is only reserved, which drivers and allocators take
    # by the gigabyte.
    for limit, value in (
        (resource.RLIMIT_DATA, memory_bytes),
        (resource.RLIMIT_FSIZE, memory_bytes),
    ):
        with contextlib.suppress(ValueError):  # The inherited limit is already lower.
            resource.setrlimit(limit, (value, value))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def answer(module: ModuleType, surface: Surface, job: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A request without batches asks for the surface."""
    has_numpy = importlib.util.find_spec("numpy") is not None
    if "batches" not in job:
        nodes = Surface(module, with_signatures=True).nodes
        yield {"has_numpy": has_numpy, "unimported": unimported_submodules(module), "nodes": nodes}
        return
    if has_numpy and job["preload_numpy"]:
        importlib.import_module("numpy")
    gc.freeze()  # A collection in a child would touch, and so copy, every page.
    describer = Describer(surface, job)
    for lines in job["batches"]:
        yield from run_batch(lines, job, describer)


def serve(module: ModuleType, job: dict[str, Any]) -> None:
    surface = Surface(module, with_signatures=False)
    folder = Path(job["scratch"])
    while os.read(job["bell"], 1):
        request = json.loads((folder / "request").read_text(encoding="utf-8"))
        with (folder / "answers").open("w", buffering=1, encoding="utf-8") as answers:
            for found in answer(module, surface, {**job, **request}):
                print(json.dumps(found), file=answers)
        os.write(job["bell"], b".")


def main(job: dict[str, Any]) -> None:
    sys.dont_write_bytecode = True
    limit_resources(job["memory_bytes"])
    module = load_module(job["module"], job["other_module"], job["folders"])
    if "exit_line" in job:
        run_to_exit(job["exit_line"], job["descriptor"])
    elif "lines" in job:
        describer = Describer(Surface(module, with_signatures=False), job)
        run_lines(job["lines"], job["shared"], describer, job["descriptor"])
    else:
        serve(module, job)


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")))
