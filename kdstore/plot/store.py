"""The picture of a store: its points, and on request its splits, a query and decision regions."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from kdstore import Neighbors, Store
from kdstore.errors import InputError
from kdstore.plot.plane import Plane, Window, wrap_around
from kdstore.plot.points import Colors, draw_image, draw_points, read_dots
from kdstore.plot.splits import draw_splits
from kdstore.plot.style import INK, caption, frame, legend, mark, title
from kdstore.typing import FloatArray, Point, Target, Weights, Where

_QUERY_K = 5
_MOST_SPOKES = 40
_REGION_TINT = 0.2
_REGION_BATCH = 2_000_000  # coordinates in one call


def plot_store(
    ax: Axes,
    store: Store,
    *,
    axes: Sequence[int | str] | None = None,
    window: Sequence[float] | None = None,
    where: Where = None,
    color: Target | None = None,
    splits: int = 0,
    query: Point | None = None,
    regions: bool = False,
    k: int | None = None,
    radius: float | None = None,
    p: float | None = None,
    weights: Weights | None = None,
) -> Axes:
    """Draw the points of `store` that match `where` on `ax`, and return `ax`.

    axes: the two to show, by name or index. A haversine store is a map with longitude across.
    window: (left, right, bottom, top). The default is all the points, or the query's surroundings.
    color: "label" or "value". The default is whichever the store has, labels first.
    splits: how many levels of splitting lines to draw.
    query: a point to show with its `k` nearest neighbours, or those within `radius`.
    regions: tint the plane by what `classify` or `regress` predicts with k, radius, p and weights.

    With more than two axes, the points are projected, while splits and regions are those of the
    slice through the query or, without one, through the mean point.
    """
    if splits and (not isinstance(splits, int | np.integer) or splits < 0):
        raise InputError(f"splits must be a whole number of 0 or more, not {splits!r}")
    with store.snapshot():
        plane = Plane(store, axes)
        plain = color is None and not (store.labelled or store.valued)
        colors = Colors(store, None if plain else store.choose_target(color))
        shown = None if window is None else _window(window, plane)
        hits, reach = None, 0.0
        if query is not None:
            plane.anchor = _one_point(store, query)
            hits = _search(store, plane.anchor, k, radius, p, where)
            reach = radius if radius is not None else float(hits.distances.max(initial=0))
            plane.meridian = wrap_around(plane.anchor[plane.across])
        if shown:
            plane.meridian = (shown.left + shown.right) / 2
        elif hits is not None:
            shown = plane.around(reach)

        dots, mean = read_dots(store.scan(where=where), plane, colors)
        if hits is None:
            plane.anchor = mean
        if not shown:
            x, y = plane.project_anchor()
            shown = plane.covering(np.append(dots.x, x), np.append(dots.y, y))
        dots = dots.inside(shown)
        voting = {"k": k, "radius": radius, "p": p, "weights": weights, "where": where}
        predicted = _predict(store, plane, shown, colors, voting) if regions else np.empty(0)
        colors.fit(dots.shade, predicted)

        _set_up(ax, plane, shown)
        draw_points(ax, dots, colors, shown)
        entries = colors.key(ax, store.columns.get("value") or "value")
        if regions:
            _draw_regions(ax, predicted, colors, shown)
        if splits:
            entries += draw_splits(ax, store, plane, shown, splits)
        if hits is not None:
            entries += _draw_query(ax, plane, shown, hits, reach, p, store.unit)
        legend(ax, entries)
        part = f"{len(dots.x):,} of " if len(dots.x) < len(store) else ""
        title(ax, caption(Path(store.path).name), f"{part}{len(store):,} points")
    return ax


def _window(edges: Sequence[float], plane: Plane) -> Window:
    if len(edges) == 4:
        left, right, bottom, top = map(float, edges)
        if plane.is_map and right < left:
            right += 360  # across the antimeridian
        if 0 < right - left < np.inf and 0 < top - bottom < np.inf:
            return Window(left, right, bottom, top)
    raise InputError(
        f"the window is {list(edges)}; give left, right, bottom, top, each pair finite and rising"
    )


def _one_point(store: Store, query: Point) -> FloatArray:
    points, single = store.check_queries(query)
    if not single:
        raise InputError(f"a picture takes one query point, not an array of shape {points.shape}")
    return points[0]


def _search(
    store: Store, query: Any, k: int | None, radius: float | None, p: float | None, where: Where
) -> Neighbors:
    if radius is None:
        return store.nearest(query, _QUERY_K if k is None else k, p=p, where=where)
    return store.within(query, radius, limit=k, p=p, where=where)


def _set_up(ax: Axes, plane: Plane, window: Window) -> None:
    ax.set_xlim(window.left, window.right)
    ax.set_ylim(window.bottom, window.top)
    up = "" if plane.up is None else caption(plane.names[plane.up])
    frame(ax, caption(plane.names[plane.across]), up)
    if plane.up is None:
        ax.set_yticks([])
        return
    # Circles look round, unless that would squeeze the picture into a strip.
    aspect = plane.aspect((window.bottom + window.top) / 2)
    if 1 / 3 < aspect * (window.top - window.bottom) / (window.right - window.left) < 2:
        ax.set_aspect(aspect)
    if plane.is_map:
        ax.set(xlabel="longitude", ylabel="latitude")
        ax.xaxis.set_major_formatter(lambda lon, _: _degrees(wrap_around(lon), "W", "E"))
        ax.yaxis.set_major_formatter(lambda lat, _: _degrees(lat, "S", "N"))


def _degrees(angle: float, negative: str, positive: str) -> str:
    angle = round(angle, 8)
    side = "" if abs(angle) in (0, 180) else negative if angle < 0 else positive
    return f"{abs(angle):.10g}°{side}"


def _predict(
    store: Store, plane: Plane, window: Window, colors: Colors, voting: dict[str, Any]
) -> FloatArray:
    """The shade that is predicted in each cell of a square grid over the window."""
    predict = store.regress if colors.by == "value" else store.classify
    side = 700 if store.dims <= 3 else 250 if store.dims <= 32 else 80  # more axes, slower queries
    x, y = (grid.ravel() for grid in window.grid(side, centres=True))
    step = _REGION_BATCH // max(store.dims, voting["k"] or 0, 20) + 1
    return np.concatenate(
        [
            colors.shades(predict(plane.unproject(x[i : i + step], y[i : i + step]), **voting))
            for i in range(0, len(x), step)
        ]
    )


def _draw_regions(ax: Axes, shades: FloatArray, colors: Colors, window: Window) -> None:
    side = math.isqrt(len(shades))
    image = np.column_stack([colors.rgb(shades), np.where(np.isnan(shades), 0, _REGION_TINT)])
    draw_image(ax, image.reshape(side, side, 4), window, zorder=1)


def _draw_query(
    ax: Axes,
    plane: Plane,
    window: Window,
    hits: Neighbors,
    reach: float,
    p: float | None,
    unit: str,
) -> list[tuple[Artist, str]]:
    """The query, spokes to its neighbours, and the circle that no other point is inside."""
    (x0,), (y0,) = plane.project_anchor()
    entries = [(mark(ax, x0, y0), "query")]
    nearest = f"{len(hits):,} nearest"
    if len(hits) > _MOST_SPOKES:  # more would be a blot, and the circle shows them well enough
        entries.append((Line2D([], [], linestyle=""), nearest))
    else:
        x, y = plane.project(hits.points)
        spokes = [[(x0, y0), end] for end in zip(x, y, strict=True)]
        ax.add_collection(
            LineCollection(spokes, colors=INK, linewidths=0.6, zorder=3), autolim=False
        )
        (rings,) = ax.plot(x, y, "o", color=INK, markersize=8, mfc="none", mew=0.8, zorder=5)
        entries.append((rings, nearest))

    grid = window.grid(400)
    distances = plane.distance(*grid, p)
    if distances.min() < reach < distances.max():
        ax.contourf(*grid, distances, [-1, reach], colors="white", alpha=0.45, zorder=1.5)
        ax.contour(*grid, distances, [reach], colors=INK, linewidths=1.2, linestyles="--", zorder=3)
    circle = Line2D([], [], color=INK, linewidth=1.2, linestyle="--")
    return [*entries, (circle, f"radius {reach:.4g} {unit}".strip())]
