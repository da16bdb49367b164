"""Draw the sweep from saved results: `python -m benchmarks.chart results.json sweep.png`."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

FASTER, SLOWER = "#2a6fb0", "#d1603d"


def draw(rows: dict[str, dict[str, Any]]) -> Figure:
    panels: dict[str, dict[str, float]] = {}
    for name, row in rows.items():
        varied, _, setting = name.partition(": ")
        panels.setdefault(varied, {})[setting] = row["ratio"]
    ratios = [row["ratio"] for row in rows.values()]
    figure = Figure((10, 7.5), layout="constrained")
    figure.suptitle("kdstore's speed over the fastest in-memory peer's (one thread; 1x is a tie)")
    # Each panel goes under the shorter column, and is as tall as its rows.
    columns: list[list[str]] = [[], []]
    for varied in panels:
        min(columns, key=lambda names: sum(len(panels[name]) + 2 for name in names)).append(varied)
    for side, names in zip(figure.subfigures(1, 2), columns, strict=True):
        heights = [len(panels[name]) for name in names] or [1]
        grid = side.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)
        for axes, name in zip(grid.flat, names, strict=False):
            found = panels[name].values()
            colors = [FASTER if ratio >= 1 else SLOWER for ratio in found]
            bars = axes.barh(list(panels[name]), [r - 1 for r in found], 0.7, 1, color=colors)
            axes.bar_label(
                bars, [f"{r:.{0 if r >= 10 else 1 if r >= 1 else 2}f}x" for r in found], padding=3
            )
            axes.set(xscale="log", xlim=(min(*ratios, 1) / 2.5, max(*ratios, 1) * 2.5))
            axes.set_ylim(len(found) - 0.5, -0.5)
            axes.set_title(name, loc="left", fontweight="bold")
            axes.axvline(1, color="0.3", linewidth=0.8)
            axes.xaxis.set_visible(False)
            axes.tick_params(left=False)
            axes.spines[:].set_visible(False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    draw(json.loads(options.results.read_text())["suites"]["sweep"]).savefig(options.picture)
