"""`twinllm tune`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from twinllm.cli.flags import JsonFlag, flag_of
from twinllm.cli.tune_replay import tune_recorded

_NAMES_HELP = "separated by commas. By default they are told from the column names."


def _for_model(description: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=description, rich_help_panel="Model", **settings)


def _for_replay(description: str, **settings: Any) -> Any:
    return typer.Option(help=description, rich_help_panel="Recorded spaces", **settings)


def tune(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODEL",
            help="A hub id, a folder, or a built-in shape such as qwen2.5-7b. "
            "After --replay, more recorded spaces.",
        ),
    ] = None,
    *,
    search: Annotated[
        Literal["guided", "pattern", "both"],
        typer.Option(help="Which search to run; both needs --replay."),
    ] = "guided",
    effort: Annotated[
        Literal["quick", "normal", "thorough"], typer.Option(help="How long it keeps trying.")
    ] = "normal",
    seed: Annotated[int, typer.Option(min=0, help="The search's seed, or the first of them.")] = 0,
    plot: Annotated[
        Path | None, typer.Option(help="Draw each run's progress in this .png, .svg or .pdf file.")
    ] = None,
    as_json: JsonFlag = False,
    device: Annotated[str | None, _for_model("By default the GPU, if there is one.")] = None,
    dtype: Annotated[str | None, _for_model("By default the checkpoint's.")] = None,
    revision: Annotated[str | None, _for_model("A branch, tag or commit on the hub.")] = None,
    max_rows: Annotated[
        int | None, _for_model("Leave out the buckets of more tokens a step.", min=1)
    ] = None,
    time_budget: Annotated[
        float | None, _for_model("Seconds: 40 on a GPU, 240 on a CPU. inf is no limit.", min=0)
    ] = None,
    retune: Annotated[bool | None, _for_model("Forget earlier measurements.", "--retune")] = None,
    low_vram: Annotated[
        bool | None, _for_model("Fit in 4 GiB. By default TWINLLM_DEV_LOW_VRAM decides.")
    ] = None,
    replay: Annotated[
        list[Path] | None,
        _for_replay("Search this file, or a folder of them. Needs no GPU.", metavar="FILE.csv"),
    ] = None,
    seeds: Annotated[int | None, _for_replay("Runs on each space: 1.", min=1, max=10_000)] = None,
    choices: Annotated[
        str | None, _for_replay(f"Unordered parameters, {_NAMES_HELP}", metavar="NAMES")
    ] = None,
    blocks: Annotated[
        str | None, _for_replay(f"Block sizes, {_NAMES_HELP}", metavar="NAMES")
    ] = None,
) -> None:
    """Tune the kernels for a model on this device. LLM then uses the results.

    Only the model's config is read. Ctrl-C keeps the best so far, and a rerun continues.
    """
    if plot is not None:
        from twinllm.autotune.plot import check_plot_path

        check_plot_path(plot)
    if replay:
        _refuse("a model, not --replay", device=device, dtype=dtype, revision=revision)
        _refuse("a model, not --replay", max_rows=max_rows, time_budget=time_budget)
        _refuse("a model, not --replay", retune=retune, low_vram=low_vram)
        tune_recorded(
            [*replay, *map(Path, targets or [])],
            search=search,
            effort=effort,
            seeds=range(seed, seed + (seeds or 1)),
            choices=choices,
            blocks=blocks,
            plot=plot,
            as_json=as_json,
        )
        return
    if targets is None or len(targets) != 1:
        raise ValueError("name one model to tune, or recorded spaces with --replay FILE.csv")
    _refuse("--replay", seeds=seeds, choices=choices, blocks=blocks)
    if search == "both":
        raise ValueError("--search both needs --replay")

    from twinllm.autotune.effort import Effort, Strategy
    from twinllm.cli.tune_model import tune_model
    from twinllm.low_vram import is_low_vram
    from twinllm.tuning.model_tuner import Settings
    from twinllm.tuning.plan import Request

    request = Request(
        model=targets[0],
        revision=revision,
        device=device or "auto",
        dtype=dtype or "auto",
        low_vram=is_low_vram(low_vram),
        max_rows=max_rows,
    )
    settings = Settings(
        effort=Effort(effort),
        strategy=Strategy(search),
        seed=seed,
        time_budget=time_budget,
        retune=bool(retune),
    )
    tune_model(request, settings, plot, as_json=as_json)


def _refuse(needed: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{flag_of(name)} needs {needed}")
