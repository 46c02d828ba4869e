"""`twinllm tune MODEL`."""

import importlib
import json
import time
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from twinllm.autotune.effort import Strategy
from twinllm.autotune.worker import RestartError, Worker
from twinllm.tuning import report
from twinllm.tuning.model_tuner import ModelTuner, Settings
from twinllm.tuning.plan import Request


def tune_model(request: Request, settings: Settings, plot: Path | None, *, as_json: bool) -> None:
    """Reports the buckets that were stored, also when an error or Ctrl-C then goes on."""
    start, tuner = time.monotonic(), None
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    try:
        with (
            Worker("twinllm.tuning.workbench:Workbench", request) as worker,
            Progress(
                *columns, console=console, transient=True, disable=not console.is_terminal
            ) as bar,
        ):
            task = bar.add_task("Starting", total=None)
            if settings.strategy == Strategy.GUIDED:
                importlib.import_module("twinllm.autotune.guided")  # While the worker loads torch.
            tuner = ModelTuner(worker, settings)
            bar.update(task, total=tuner.searches)

            def on_search(bucket: range, part: str) -> None:
                description = f"Rows {report.bucket_name(bucket):<8} {part:<7}"
                bar.update(task, description=description, advance=1)

            tuner.run(on_search)
    except RestartError as error:
        raise RuntimeError(str(error)) from None
    finally:
        if tuner is not None and tuner.results:
            seconds = time.monotonic() - start
            if as_json:
                print(json.dumps(report.as_json(request.model, tuner, seconds)))
            else:
                report.print_report(request.model, tuner, seconds)
            if plot is not None:
                _plot(plot, tuner)


def _plot(path: Path, tuner: ModelTuner) -> None:
    from twinllm.autotune.plot import Panel, plot_progress

    panels = [
        Panel(
            f"rows {report.bucket_name(result.bucket)}",
            {part: [run.history] for part, run in result.runs.items()},
        )
        for result in tuner.results
    ]
    plot_progress(path, panels)
