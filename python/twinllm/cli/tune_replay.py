"""`twinllm tune --replay`."""

import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from twinllm.autotune.recorded import RecordedSpace
    from twinllm.autotune.replay import Replay


def tune_recorded(
    paths: list[Path],
    *,
    search: str,
    effort: str,
    seeds: range,
    choices: str | None,
    blocks: str | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    replays = _replay_all(
        _read_spaces(paths, _split(choices), _split(blocks)), search, effort, seeds
    )
    _print_replays(replays, as_json)
    if plot is not None:
        _plot_replays(plot, replays)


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
