"""`twinllm tune`."""

import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from twinllm.autotune.recorded import RecordedSpace
    from twinllm.autotune.replay import Replay

_NAMES_HELP = "separated by commas. By default they are told from the column names."


def tune(
    replay: Annotated[
        list[Path],
        typer.Option(metavar="FILE.csv", help="A recorded space, or a folder of them, to search."),
    ],
    more: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE.csv]...", help="More recorded spaces.")
    ] = None,
    search: Annotated[
        Literal["guided", "pattern", "both"], typer.Option(help="Which search to run.")
    ] = "guided",
    effort: Annotated[
        Literal["quick", "normal", "thorough"], typer.Option(help="How long it keeps trying.")
    ] = "normal",
    seed: Annotated[int, typer.Option(min=0, help="The first seed.")] = 0,
    seeds: Annotated[int, typer.Option(min=1, max=10_000, help="Runs on each space.")] = 1,
    choices: Annotated[
        str | None, typer.Option(metavar="NAMES", help=f"Unordered parameters, {_NAMES_HELP}")
    ] = None,
    blocks: Annotated[
        str | None, typer.Option(metavar="NAMES", help=f"Block sizes, {_NAMES_HELP}")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw each run's progress in this .png, .svg or .pdf file.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Search recorded tuning spaces for their fastest config. Needs no GPU."""
    try:
        if plot is not None:
            from twinllm.autotune.plot import check_plot_path

            check_plot_path(plot)
        spaces = _read_spaces([*replay, *(more or [])], _split(choices), _split(blocks))
        replays = _replay_all(spaces, search, effort, range(seed, seed + seeds))
        _print_replays(replays, as_json)
        if plot is not None:
            _plot_replays(plot, replays)
    except (OSError, ValueError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


def _split(names: str | None) -> list[str] | None:
    return None if names is None else [name for name in names.split(",") if name.strip()]


def _read_spaces(
    paths: list[Path], choices: list[str] | None, blocks: list[str] | None
) -> "list[RecordedSpace]":
    from twinllm.autotune.recorded import read_recorded_space
    from twinllm.tables import column_name

    files = dict.fromkeys(file for path in paths for file in _csv_files(path))
    spaces = [read_recorded_space(file, choices, blocks) for file in files]
    known = {name for recorded in spaces for name in recorded.space.parameters}
    for name in [*(choices or []), *(blocks or [])]:
        if column_name(name) not in known:
            raise ValueError(f"no file has the parameter {name!r}, only {', '.join(sorted(known))}")
    return spaces


def _csv_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".csv")
    if not files:
        raise ValueError(f"the folder {path} has no .csv file")
    return files


def _replay_all(
    spaces: "list[RecordedSpace]", search: str, effort: str, seeds: range
) -> "list[Replay]":
    from rich.console import Console
    from rich.progress import Progress

    from twinllm.autotune.effort import Effort, Strategy
    from twinllm.autotune.replay import Replay, replay_once

    strategies = list(Strategy) if search == "both" else [Strategy(search)]
    console = Console(stderr=True)
    replays = []
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Replaying", total=len(spaces) * len(strategies) * len(seeds))
        for recorded, strategy in itertools.product(spaces, strategies):
            runs = []
            for seed in seeds:
                runs.append(replay_once(recorded, strategy, Effort(effort), seed))
                bar.advance(task)
            replays.append(Replay(recorded, strategy, runs))
    return replays


def _print_replays(replays: "list[Replay]", as_json: bool) -> None:
    from rich.console import Console

    from twinllm.autotune.report import describe_run, replay_json, replay_table

    if as_json:
        print(json.dumps(replay_json(replays)))
        return
    for replay in replays:
        if len(replay.runs) == 1:
            print(describe_run(replay, replay.runs[0]))
    Console().print(replay_table(replays))


def _plot_replays(path: Path, replays: "list[Replay]") -> None:
    from twinllm.autotune.plot import Panel, plot_progress

    panels = [
        Panel(recorded.name, {r.strategy: [run.result.history for run in r.runs] for r in group})
        for recorded, group in itertools.groupby(replays, key=lambda replay: replay.recorded)
    ]
    plot_progress(path, panels)
