"""The tree's splitting lines.

A split is traced as a contour of the tree's coordinate. So the same code draws the straight lines
of a Euclidean tree and the curves that the planes of a haversine tree make on a map.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from kdstore import Store
from kdstore.plot.plane import Plane, Window
from kdstore.plot.style import INK
from kdstore.typing import FloatArray

_SIDE = 256
_SUBSTEPS = 8  # a line is cut at its cell's wall to within this fraction of a grid step

Wall = tuple[int, float, int]  # axis, position, and the side that the cell is on (-1 or 1)


def draw_splits(
    ax: Axes, store: Store, plane: Plane, window: Window, levels: int
) -> list[tuple[Artist, str]]:
    """Draw the first `levels` levels of splits that cross the window, the higher ones heavier."""
    lines: dict[int, list[FloatArray]] = {}
    for level, line in _trace(store.outline(store.info()["depth"] or 1), plane, window, levels):
        lines.setdefault(level, []).extend([line, np.full((1, 2), np.nan)])
    for level, pieces in lines.items():
        weight = 0.72**level
        x, y = np.concatenate(pieces).T
        ax.plot(
            x, y, color=INK, linewidth=0.3 + 1.1 * weight, alpha=0.35 + 0.4 * weight, zorder=4.5
        )
    return [(Line2D([], [], color=INK, linewidth=0.8, alpha=0.6), "tree splits")] if lines else []


def _trace(
    root: Any, plane: Plane, window: Window, levels: int
) -> Iterator[tuple[int, FloatArray]]:
    """Each visible split's level, and its line as (n, 2) positions with NaN outside its cell."""
    x, y = window.grid(_SIDE)
    pending: list[tuple[Any, int, list[Wall], Any]] = [(root, 0, [], np.ones(x.shape, bool))]
    while pending:
        node, level, walls, cell = pending.pop()
        if node is None or node.axis is None or level == levels:
            continue
        position = float(node.point[node.axis])
        beyond = plane.tree_coordinate(node.axis, x, y) - position
        halves = [(node.left, -1, cell & (beyond <= 0)), (node.right, 1, cell & (beyond > 0))]
        halves = [(child, side, part) for child, side, part in halves if part.any()]
        crosses = len(halves) == 2
        if crosses:
            for line in contour_generator(x, y, beyond).lines(0):
                yield level, _within(np.asarray(line), walls, plane)
        for child, side, part in halves:
            pending.append((child, level + crosses, [*walls, (node.axis, position, side)], part))


def _within(line: FloatArray, walls: list[Wall], plane: Plane) -> FloatArray:
    steps = np.arange(len(line))
    fine = np.linspace(0, steps[-1], len(line) * _SUBSTEPS)
    x, y = (np.interp(fine, steps, column) for column in line.T)
    inside = np.ones(len(x), bool)
    for axis, position, side in walls:
        inside &= side * (plane.tree_coordinate(axis, x, y) - position) >= 0
    return np.where(inside[:, np.newaxis], np.column_stack([x, y]), np.nan)
