"""The picture of a store: its points, and on request its splits, a query and decision regions."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from kdstore import Field, Neighbors, Store
from kdstore.errors import InputError
from kdstore.plot.plane import Plane, PrincipalPlane, Window, wrap_around
from kdstore.plot.points import Colors, draw_image, draw_points, read_dots
from kdstore.plot.splits import draw_splits
from kdstore.plot.style import INK, caption, frame, legend, mark, title
from kdstore.typing import FloatArray, Point, Target, Weights, Where

_QUERY_K = 5
_MOST_SPOKES, _MOST_NAMES = 40, 20
_MANY_AXES, _SAMPLE = 8, 1000
_REGION_TINT = 0.2
_REGION_BATCH = 2_000_000  # coordinates in one call


def plot_store(
    ax: Axes,
    store: Store,
    *,
    axes: Sequence[int | str] | None = None,
    window: Sequence[float] | None = None,
    where: Where = None,
    color: str | None = None,
    splits: int = 0,
    query: Point | None = None,
    regions: bool = False,
    k: int | None = None,
    radius: float | None = None,
    p: float | None = None,
    weights: Weights | None = None,
    names: str | None = None,
) -> Axes:
    """Draw the points of `store` that match `where` on `ax`, and return `ax`.

    axes: the two to show, by name or index. A haversine store is a map with longitude across,
        and one of 8 axes or more is seen on its principal axes, unless `splits` are drawn.
    window: (left, right, bottom, top). The default is all the points, or the query's surroundings.
    color: any field. The default is the label, or else the value.
    splits: how many levels of splitting lines to draw.
    query: a point to show with its `k` nearest neighbours, or those within `radius`.
    regions: tint the plane by what `classify` or `regress` predicts with k, radius, p and weights.
    names: the field to write beside each neighbour. The default is a meta key "name", or the id.

    With more than two axes, the points are projected, while splits and regions are those of the
    slice through the query or, without one, through the mean point.
    """
    if splits and (not isinstance(splits, int | np.integer) or splits < 0):
        raise InputError(f"splits must be a whole number of 0 or more, not {splits!r}")
    with store.snapshot():
        is_wide = store.dims >= _MANY_AXES and axes is None and not splits and len(store) > 1
        plane = PrincipalPlane(store, _sample(store)) if is_wide else Plane(store, axes)
        colors = Colors(store, _color_field(store, color))
        if regions and colors.field and colors.field.role not in ("label", "value"):
            raise InputError("regions show the label or the value. Colour by one of those")
        shown = None if window is None else _window(window, plane)
        hits, reach = None, 0.0
        if query is not None:
            plane.anchor = _one_point(store, query)
            hits = _search(store, plane.anchor, k, radius, p, where)
            reach = radius if radius is not None else float(hits.distances.max(initial=0))
            x0, y0 = plane.anchor[[plane.across, plane.up or 0]]
            plane.centre_on(wrap_around(x0) if plane.is_map else x0, y0)
        if shown:
            plane.centre_on((shown.left + shown.right) / 2, (shown.bottom + shown.top) / 2)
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
        entries = colors.key(ax)
        if regions:
            _draw_regions(ax, predicted, colors, shown)
        if splits:
            entries += draw_splits(ax, store, plane, shown, splits)
        if hits is not None:
            entries += _draw_query(ax, plane, shown, hits, reach, p, store.unit, radius is not None)
            _name_neighbors(ax, plane, hits, _names(store, hits, names))
        legend(ax, entries)
        part = f"{len(dots.x):,} of " if len(dots.x) < len(store) else ""
        title(ax, caption(Path(store.path).name), f"{part}{len(store):,} points")
    return ax


def _color_field(store: Store, color: str | None) -> Field | None:
    if color in (None, "label", "value"):
        is_plain = color is None and not (store.labelled or store.valued)
        return None if is_plain else Field(store.choose_target(cast(Target | None, color)))
    return store.field(cast(str, color))


def _sample(store: Store) -> FloatArray:
    ids = store.ids
    picks = np.random.default_rng(0).choice(len(ids), min(len(ids), _SAMPLE), replace=False)
    return store.get(ids[picks]).points.astype(np.float64)


def _names(store: Store, hits: Neighbors, name: str | None) -> list[Any]:
    """What to write beside the first few neighbours."""
    usual = next((key for key in store.fields if key.lower() == "name"), None)
    field = store.field(name) if name else Field("id" if usual is None else "meta", usual)
    first = hits[:_MOST_NAMES]
    if field.key is None:
        return getattr(first, f"{field.role}s").tolist()
    return [meta.get(field.key) for meta in first.meta]


def _name_neighbors(ax: Axes, plane: Plane, hits: Neighbors, names: list[Any]) -> None:
    """Write each name on the side away from the query. One that would cover another is left out."""
    ax.apply_aspect()  # so that places on the page are known
    (x0,), _ = plane.project_anchor()
    covered: list[Any] = []
    for x, y, name in zip(*plane.project(hits.points[: len(names)]), names, strict=True):
        side = 1 if x >= x0 else -1
        text = ax.annotate(
            "" if name is None else caption(name),
            (x, y),
            xytext=(7 * side, 0),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            color=INK,
            fontsize="x-small",
            zorder=7,
            in_layout=False,
            path_effects=[withStroke(linewidth=2.5, foreground="white")],
        )
        box = text.get_window_extent()
        if box.count_overlaps(covered):
            text.remove()
        else:
            covered.append(box)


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
    by_radius: bool,
) -> list[tuple[Artist, str]]:
    """The query, spokes to its neighbours, and the circle that no other point is inside."""
    (x0,), (y0,) = plane.project_anchor()
    entries = [(mark(ax, x0, y0), "query")]
    x, y = plane.project(hits.points)
    are_few = len(hits) <= _MOST_SPOKES
    if are_few:  # more would be a blot
        spokes = [[(x0, y0), end] for end in zip(x, y, strict=True)]
        ax.add_collection(LineCollection(spokes, colors=INK, linewidths=0.6, zorder=3), False)
    size, edge = (8, 0.8) if are_few else (float(np.clip(90 / len(hits) ** 0.5, 2, 6)), 0.4)
    style: Any = {"markersize": size, "mew": edge, "rasterized": len(hits) > 5000}
    (rings,) = ax.plot(x, y, "o", color=INK, mfc="none", zorder=5, **style)
    entries.append((rings, f"{len(hits):,} {'within the radius' if by_radius else 'nearest'}"))
    grid = window.grid(400)
    distances = plane.distance(*grid, p)
    if distances.min() < reach < distances.max():
        ax.contourf(*grid, distances, [-1, reach], colors="white", alpha=0.45, zorder=1.5)
        ax.contour(*grid, distances, [reach], colors=INK, linewidths=1.2, linestyles="--", zorder=3)
    circle = Line2D([], [], color=INK, linewidth=1.2, linestyle="--")
    return [*entries, (circle, f"radius {reach:.4g} {unit}".strip())]
