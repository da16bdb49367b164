"""The picture of a tuning run: score against k, or against radius."""

from collections.abc import Mapping
from typing import Any, Literal

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from kdstore.learning import Tuning
from kdstore.plot.style import UNKNOWN, caption, frame, legend, mark, palette, title


def plot_tuning(ax: Axes, tuning: Tuning) -> Axes:
    """Draw a curve for each p and weighting on `ax`, mark the winner, and return `ax`.

    If both k and radius were tried, the curves run along the one that won.
    """
    along: Literal["k", "radius"] = "radius" if tuning.best["k"] is None else "k"
    curves: dict[str, list[tuple[float, float]]] = {}
    for row in tuning.scores:
        if (reach := row[along]) is not None:
            curves.setdefault(_name(row), []).append((reach, row["score"]))

    entries: list[tuple[Artist, str]] = []
    for (name, curve), color in zip(curves.items(), palette(len(curves)), strict=True):
        (line,) = ax.plot(*zip(*curve, strict=True), color=color, marker="o", markersize=3.5)
        entries.append((line, name))
    is_share = tuning.target == "label"
    score = format(tuning.score, ".2%" if is_share else ".4g")
    best = tuning.best[along] or 0
    star = mark(ax, best, tuning.score)
    entries.append((star, f"best: {score} at {along} = {best:g}"))
    if tuning.advice:  # otherwise it lies far off, and would flatten the curves
        entries.append((ax.axhline(tuning.baseline, color=UNKNOWN, linestyle="--"), "baseline"))
    legend(ax, entries)

    frame(ax, along, tuning.measure.replace("_", " ") if is_share else tuning.measure.upper())
    ax.grid(axis="y", color=UNKNOWN, linewidth=0.4, alpha=0.6)
    ax.spines[["top", "right"]].set_visible(False)
    if along == "k":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    if is_share:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    title(ax, "Cross-validation", f"{tuning.points:,} points scored")
    return ax


def _name(row: Mapping[str, Any]) -> str:
    name = f"{row['weights']} weights" + ("" if row["p"] is None else f", p = {row['p']:g}")
    return f"{name}, classes {caption(row['class_weight'])}" if row.get("class_weight") else name
