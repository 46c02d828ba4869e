"""Draw the chart of docs/benchmarks.md from the output of `twinllm bench throughput --json`."""

import argparse
import json
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

# mini-sglang's tokens a second on an H100; docs/benchmarks.md gives its settings.
PEER = {
    "qwen3-0.6b": {"single": 596, "batch32": 11882, "mixed256": 18535, "shared256": 8484},
    "llama3-8b": {"single": 160, "batch32": 3651, "mixed256": 8491, "shared256": 7662},
}
BAR_HEIGHT = 0.38


def draw(reports: list[dict[str, str | float]]) -> Figure:
    by_case = {(report["model"], report["workload"]): report for report in reports}
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    panels = figure.subplots(1, len(PEER), sharey=True)
    for axes, (shape, peer) in zip(panels, PEER.items(), strict=True):
        cases = [by_case[shape, workload] for workload in peer]
        limits = [float(case["limit_tokens_per_second"]) for case in cases]
        for name, color, offset, rates in [
            ("twinllm", "#1f6fb2", -BAR_HEIGHT / 2, [float(c["tokens_per_second"]) for c in cases]),
            ("mini-sglang", "#b0b0b0", BAR_HEIGHT / 2, list(peer.values())),
        ]:
            shares = [100 * rate / limit for rate, limit in zip(rates, limits, strict=True)]
            places = [row + offset for row in range(len(cases))]
            bars = axes.barh(places, shares, BAR_HEIGHT, color=color, label=name)
            axes.bar_label(bars, [f"{rate:,.0f}" for rate in rates], padding=3)
        axes.set_yticks(range(len(peer)), list(peer))
        axes.set(title=shape, xlim=(0, 110), xlabel="% of the limit (labels: tokens a second)")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON of the eight default cases")
    parser.add_argument("picture", type=Path, help="where to write it, such as docs/throughput.svg")
    args = parser.parse_args()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "twinllm"}):
        draw(json.loads(args.results.read_bytes())).savefig(args.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
