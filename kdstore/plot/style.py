"""Colours, frames and legends that all the pictures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb

from kdstore.typing import FloatArray

INK = "#1c2430"
MUTED = "#667085"
PLAIN = "#3b6ea5"  # points of a store with neither labels nor values
UNKNOWN = "#b4b9c2"  # points that lack the label or value that others have
VALUES = colormaps["viridis"]
_LONGEST_TEXT = 40


def palette(count: int) -> FloatArray:
    """`count` RGB colours, the most distinct first."""
    first = colormaps["tab10"]([0, 1, 2, 3, 4, 9, 6, 8, 5])[:, :3]  # its grey would mean UNKNOWN
    steps = np.arange(max(count - len(first), 0))
    hues = (0.46 + steps * 0.381966) % 1  # the golden angle keeps successive hues far apart
    dark = steps % 2 == 0
    more = hsv_to_rgb(np.column_stack([hues, np.where(dark, 0.9, 0.6), np.where(dark, 0.52, 0.9)]))
    return np.vstack([first, more])[:count]


def caption(value: Any) -> str:
    """A user's label or name as short text that matplotlib won't read as mathematics."""
    text = str(value)
    if len(text) > _LONGEST_TEXT:
        text = text[: _LONGEST_TEXT - 1] + "…"
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return text.replace("$", r"\$")


def frame(ax: Axes, across: str, up: str) -> None:
    """Name the axes and quieten their furniture."""
    ax.set_xlabel(across, color=INK)
    ax.set_ylabel(up, color=INK)
    ax.tick_params(color=UNKNOWN, labelcolor=MUTED, labelsize="small")
    for spine in ax.spines.values():
        spine.set_color(UNKNOWN)


def title(ax: Axes, heading: str, aside: str) -> None:
    """Put a heading at the top left, and an aside at the top right."""
    ax.set_title(heading, loc="left", color=INK, fontweight="bold")
    ax.set_title(aside, loc="right", color=MUTED, fontsize="small")


def mark(ax: Axes, x: float, y: float) -> Artist:
    """A star on the one spot that the picture is about."""
    return ax.plot(x, y, "*", color=INK, markerfacecolor="gold", markersize=15, zorder=6)[0]


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """List `entries` to the right of the picture."""
    if not entries:
        return
    # Texts are set afterwards, since matplotlib drops an entry whose name starts with `_`.
    box = ax.legend(
        [artist for artist, _ in entries],
        [" "] * len(entries),
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        borderaxespad=0,
        frameon=False,
        fontsize="small",
        labelcolor=INK,
    )
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set_text(name)
