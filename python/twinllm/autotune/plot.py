"""A picture of how the best time fell as searches went on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from twinllm.autotune.result import Measurement

_FORMATS = (".png", ".svg", ".pdf")
_COLUMNS = 3
_PANEL_INCHES = (5.0, 3.5)


@dataclass(frozen=True)
class Panel:
    """One problem, with the history of each run under the label that those runs share."""

    title: str
    runs: Mapping[str, Sequence[Sequence[Measurement]]]


def check_plot_path(path: Path) -> None:
    """Raises ValueError if no plot can go to `path`. Call it before the long work."""
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"the name of the plot {path} must end in one of {', '.join(_FORMATS)}")
    if not path.parent.is_dir():
        raise ValueError(f"the folder of the plot {path} does not exist")


def plot_progress(path: Path, panels: Sequence[Panel]) -> None:
    """Draws the best time so far of each run against its evaluations."""
    check_plot_path(path)
    columns = min(len(panels), _COLUMNS)
    rows = math.ceil(len(panels) / columns)
    width, height = _PANEL_INCHES
    # Titles are users' text, in which a dollar sign must not start a formula.
    with mpl.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
        for index, panel in enumerate(panels, 1):
            _draw(figure.add_subplot(rows, columns, index, title=panel.title), panel)
        figure.savefig(path)


def _draw(axes: Axes, panel: Panel) -> None:
    for colour, (label, histories) in enumerate(panel.runs.items()):
        for number, history in enumerate(histories):
            axes.step(
                range(1, len(history) + 1),
                np.minimum.accumulate([measurement.time for measurement in history]),
                where="post",
                color=f"C{colour}",
                alpha=len(histories) ** -0.4,
                label=None if number else label,
            )
    axes.set(xlabel="evaluations", ylabel="best time so far (ms)", yscale="log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
    axes.legend()
