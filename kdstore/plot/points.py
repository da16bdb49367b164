"""A store's points as coloured dots or, when there are too many for dots, as a density image."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.lines import Line2D

from kdstore import Field, Records, Store
from kdstore.display import as_text
from kdstore.plot.plane import Plane, Window
from kdstore.plot.style import INK, MUTED, PLAIN, UNKNOWN, VALUES, caption, palette
from kdstore.typing import FloatArray

_MOST_DOTS = 60_000
_MOST_VECTOR_DOTS = 5_000  # beyond this an SVG holds the dots as an image
_MOST_IN_LEGEND = 26
_FIXED_COLORS = 9  # up to this many classes, each has the same colour in every picture


class Dots(NamedTuple):
    """Positions in the picture, and what colours each: a class number or a value, NaN for none."""

    x: FloatArray
    y: FloatArray
    shade: FloatArray

    def inside(self, window: Window) -> "Dots":
        """Those that the window shows."""
        kept = window.holds(self.x, self.y)
        return Dots(self.x[kept], self.y[kept], self.shade[kept])


class Colors:
    """Colours by a field: a "label" has classes, a "value" a scale. With no field, all alike."""

    def __init__(self, store: Store, field: Field | None) -> None:
        self.field, self.by = field, field and field.role
        self.classes = store.classes.tolist() if self.by == "label" else []
        if field and field.role in ("meta", "id"):
            kinds = store.fields[field.key] - {"null"} if field.key is not None else {store.id_type}
            self.by = "value" if kinds <= {"number", "int"} else "label"
            if self.by == "label":
                self.classes = sorted(
                    {c for part in store.scan() for c in self.cells(part)} - {None}
                )
        self.name = (field and (field.key or store.columns.get(field.role) or field.role)) or ""
        self._numbers = {label: number for number, label in enumerate(self.classes)}
        self._values = ScalarMappable(Normalize(), VALUES)
        self._table = palette(len(self.classes))
        self._shares = np.zeros(len(self.classes))
        self._unknown = False

    def cells(self, records: Records) -> Any:
        """What each record has in the field. As classes, the cells of a meta key are text."""
        field = self.field
        if field is None or field.key is None:
            return getattr(records, f"{field.role}s" if field else "values")
        cells = [meta.get(field.key) for meta in records.meta]
        return np.array(cells, float) if self.by == "value" else np.array(as_text(cells), object)

    def shades(self, found: Any) -> FloatArray:
        """Number an array of labels; values are their own shades."""
        if self.by != "label":
            return np.asarray(found, float)
        numbers = map(self._numbers.get, found.tolist(), repeat(np.nan))
        return np.fromiter(numbers, float, len(found))

    def fit(self, shades: FloatArray, predicted: FloatArray) -> None:
        """Spend the most distinct colours on the classes with the most points, or the most area."""
        known = shades[~np.isnan(shades)]
        self._unknown = len(known) < len(shades)
        for layer in (known, predicted[~np.isnan(predicted)]):
            if self.by == "label" and len(layer):
                counts = np.bincount(layer.astype(int), minlength=len(self.classes))
                self._shares += counts / len(layer)
        if len(self.classes) > _FIXED_COLORS:
            self._table[self._commonest()] = palette(len(self.classes))
        if self.by == "value" and len(known):
            if known.min() > 0 and known.max() > 20 * np.median(known):  # or nearly all look alike
                self._values.set_norm("log")
            self._values.set_clim(known.min(), known.max())

    def _commonest(self) -> Any:
        return np.argsort(-self._shares, kind="stable")

    def rarity(self, shades: FloatArray) -> FloatArray:
        """A weight for each shade: 1, or more for a class with under a third of an even share."""
        weights, known = np.ones(len(shades)), ~np.isnan(shades)
        if self.by == "label" and known.any():
            counts = np.bincount(shades[known].astype(int))
            even = known.sum() / np.count_nonzero(counts)
            weights[known] = np.maximum(even / 3 / counts[shades[known].astype(int)], 1)
        return weights

    def rgb(self, shades: FloatArray) -> FloatArray:
        """The colour of each shade, as (n, 3)."""
        colors = np.tile(to_rgb(UNKNOWN if self.by else PLAIN), (len(shades), 1))
        known = ~np.isnan(shades)
        if self.by == "label":
            colors[known] = self._table[shades[known].astype(int)]
        elif self.by == "value" and known.any():
            colors[known] = self._values.to_rgba(shades[known])[:, :3]
        return colors

    def key(self, ax: Axes) -> list[tuple[Artist, str]]:
        """Legend entries for the commonest labels; values get a colour bar instead."""
        if self.by == "value":
            bar = ax.figure.colorbar(
                self._values, ax=ax, location="bottom", shrink=0.5, aspect=40, pad=0.03
            )
            bar.set_label(caption(self.name), color=INK)
            bar.ax.tick_params(color=UNKNOWN, labelcolor=MUTED, labelsize="small")
            bar.ax.spines["outline"].set_visible(False)
        present = self._commonest()[: np.count_nonzero(self._shares)]
        named = sorted(
            present if len(present) <= _MOST_IN_LEGEND else present[: _MOST_IN_LEGEND // 2]
        )
        entries = [(_dot(self._table[i]), caption(self.classes[i])) for i in named]
        if len(present) > len(named):
            entries.append((_dot("none"), f"and {len(present) - len(named):,} more"))
        if self.by and self._unknown:
            entries.append((_dot(UNKNOWN), f"no {caption(self.name)}"))
        return entries


def _dot(color: Any) -> Artist:
    return Line2D([], [], linestyle="", marker="o", markersize=6, markeredgewidth=0, color=color)


def read_dots(batches: Iterable[Records], plane: Plane, colors: Colors) -> tuple[Dots, FloatArray]:
    """Keep just what is drawn of each record, so that many axes cost no memory. Also the mean."""
    parts = [np.empty((3, 0))]
    total = np.zeros_like(plane.anchor)
    for records in batches:
        shades = colors.shades(colors.cells(records))
        parts.append(np.stack([*plane.project(records.points), shades]))
        total += records.points.sum(axis=0, dtype=float)
    dots = Dots(*np.concatenate(parts, axis=1))
    return dots, total / max(len(dots.x), 1)


def draw_points(ax: Axes, dots: Dots, colors: Colors, window: Window) -> None:
    """Draw the points, smaller the more there are."""
    count = len(dots.x)
    if count > _MOST_DOTS:
        _draw_density(ax, dots, colors, window)
        return
    order = np.random.default_rng(0).permutation(count)  # or the last class would hide the rest
    order = order[colors.rarity(dots.shade)[order].argsort(kind="stable")]  # rare ones on top
    spots = len(np.unique(dots.x + 1j * dots.y))
    area = float(np.clip(900 / max(spots, 1) ** 0.65, 1.2, 50))
    ax.scatter(
        dots.x[order],
        dots.y[order],
        s=area,
        c=colors.rgb(dots.shade[order]),
        edgecolors="white",
        linewidths=0.4 if area > 8 else 0,
        rasterized=count > _MOST_VECTOR_DOTS,
        zorder=4,
    )


def _draw_density(ax: Axes, dots: Dots, colors: Colors, window: Window) -> None:
    """Each cell has the mean colour of its points, in which rare classes count for more."""
    ax.apply_aspect()
    width, height = (max(int(pixels / 1.5), 1) for pixels in ax.bbox.size)
    column = (dots.x - window.left) / (window.right - window.left) * width
    row = (dots.y - window.bottom) / (window.top - window.bottom) * height
    cell = row.astype(int).clip(max=height - 1) * width + column.astype(int).clip(max=width - 1)
    counts = np.bincount(cell, minlength=width * height)
    image = np.empty((len(counts), 4))
    weights = colors.rarity(dots.shade) ** 2
    total = np.maximum(np.bincount(cell, weights, len(counts)), 1)
    for channel, parts in enumerate(colors.rgb(dots.shade).T):
        image[:, channel] = np.bincount(cell, parts * weights, len(counts)) / total
    crowded = np.percentile(counts[counts > 0], 98)
    image[:, 3] = np.where(counts, 0.3 + 0.7 * np.log1p(total) / np.log1p(crowded), 0)
    draw_image(ax, image.clip(0, 1).reshape(height, width, 4), window, zorder=2)


def draw_image(ax: Axes, image: FloatArray, window: Window, zorder: int) -> None:
    """Fill the window with `image`, bottom row first."""
    ax.imshow(image, extent=window, origin="lower", aspect=ax.get_aspect(), zorder=zorder)
