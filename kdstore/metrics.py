"""What each metric means: where the tree sees a point, how it measures, and what it reports."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kdstore.kernels import distance, sphere
from kdstore.kernels.distance import ABSOLUTES, ARC, AS_IS, FARTHEST, HALF, MAXIMUM, SQRT, SQUARES
from kdstore.typing import Array

ORDERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": math.inf}
FORMS = {"haversine": ARC, "cosine": HALF}  # these go through unit vectors
METRICS = (*ORDERS, *FORMS)
LATITUDES, LONGITUDES = ("lat", "latitude"), ("lon", "lng", "long", "longitude")
# What else a northward and an eastward axis are called, once the metric says they are a sphere's.
NORTHWARD, EASTWARD = ("y", "dec", "de", "declination"), ("x", "ra", "rightascension")
RADII = dict(zip(distance.UNITS, distance.RADII, strict=True))  # of the sphere, in each unit
LARGEST = 1e150  # so that no sum of squares overflows


def _without(name: str, words: Sequence[str]) -> set[tuple[str, str]]:
    """What stands before and after each of these words in a name."""
    name = name.strip().lower()
    return {
        (name[: found.start()], name[found.end() :])
        for word in words
        for found in re.finditer(word, name)
    }


def _find_pair(
    names: Sequence[str], north: Sequence[str], east: Sequence[str]
) -> tuple[int, int] | None:
    for lat, lon in ((0, 1), (1, 0)):
        if len(names) == 2 and _without(names[lat], north) & _without(names[lon], east):
            return lat, lon
    return None


def find_lat_lon(names: Sequence[str]) -> tuple[int, int] | None:
    """Where latitude and longitude are, if two names are equal but for those words."""
    return _find_pair(names, LATITUDES, LONGITUDES)


def is_sky(names: Sequence[str]) -> bool:
    """Whether two names are those of right ascension and declination."""
    return sorted(name.strip().lower() for name in names) == ["dec", "ra"]


def north_east(names: Sequence[str] | None) -> tuple[int, int] | None:
    """Which of two axes goes north and which east, if their names say so in either order."""
    is_told = names and len(names) == 2 and sphere_axes(names) != sphere_axes(names[::-1])
    return sphere_axes(names) if is_told else None


def sphere_axes(names: Sequence[str] | None) -> tuple[int, int]:
    """Where latitude and longitude are under haversine: by their names, or else in that order."""
    if not names:
        return 0, 1
    if pair := find_lat_lon(names) or _find_pair(names, NORTHWARD, EASTWARD):
        return pair
    first, second = (set(re.findall(r"[a-z]+", name.lower())) for name in names)
    swapped = first & {*LONGITUDES, *EASTWARD} or second & {*LATITUDES, "y", "dec", "declination"}
    return (1, 0) if swapped else (0, 1)


def default_axes(dims: int) -> tuple[str, ...]:
    """What the axes are called in tables and plots if the store does not name them."""
    return tuple(f"x{axis + 1}" for axis in range(dims))


class Space:
    """The axes and metric of a store."""

    def __init__(
        self,
        dims: int,
        axes: Sequence[str] | None,
        metric: str,
        scale: Sequence[float] | None,
        dtype: str,
        lat_lon: Sequence[int] | None,
        unit: str | None = None,
        crs: str | None = None,
        period: Sequence[float | None] | None = None,
    ) -> None:
        self.dims, self.metric, self.dtype = dims, metric, np.dtype(dtype)
        self.axes, self.scale = tuple(axes or ()) or None, tuple(scale or ()) or None
        self.period = np.array([one or np.inf for one in period]) if period else None
        self.mapped = metric in FORMS or bool(period)  # the tree has other coordinates
        # The length of each axis on which a box may run past the end and come round again.
        self.turns = {axis: one for axis, one in enumerate(period or ()) if one}
        self.lat_lon = (lat_lon[0], lat_lon[1]) if lat_lon else None
        self.crs = crs  # of a flat store's coordinates, if it is known
        self._form = FORMS.get(metric, SQRT) + (distance.UNITS.index(unit) if unit else 0)
        self.tree_dims = 3 if self.lat_lon else dims
        self.tree_dtype = np.dtype(np.float64) if self.mapped else self.dtype
        self.bounds = LARGEST * np.minimum(scale or [1.0] * dims, 1.0)
        if self.lat_lon:
            self.bounds[self.lat_lon[0]] = 90
            self.turns = {self.lat_lon[1]: 360.0}
        self.safe = float(self.bounds.min())  # a coordinate this small is fine on any axis

    def to_tree(self, points: Array) -> Array:
        """The points as the tree has them."""
        if not self.mapped:
            return points
        if self.period is not None:
            wrapped = np.array(points, np.float64, order="C")
            distance.wrap.typed(None, 3 * wrapped.size, wrapped, self.period)
            return wrapped
        if not self.lat_lon:
            return sphere.directions(points)[0]
        points, out = np.ascontiguousarray(points, np.float64), np.empty((len(points), 3))
        sphere.place_vectors.typed(None, 30 * len(points), points, *self.lat_lon, out)
        return out

    def from_tree(self, vector: Array, hint: Array | None) -> Array:
        """The point that the tree holds as `vector`. `hint` is a damaged copy of it, if any.

        A unit vector has lost some bits, or the length, and a wrapped coordinate its whole turns.
        The hint supplies what it can.
        """
        if not self.mapped:
            return vector
        with np.errstate(all="ignore"):
            if self.period is not None:
                hint = vector if hint is None else hint
                is_intact = self.to_tree(hint[None])[0] == vector
                return np.where(is_intact, hint, vector).astype(self.dtype)
            if self.lat_lon:
                x, y, z = vector
                point = np.degrees([math.atan2(z, math.hypot(x, y)), math.atan2(y, x)])
                point = point[list(self.lat_lon)]
            else:
                ratios = (vector if hint is None else hint)[vector != 0] / vector[vector != 0]
                ratios = ratios[(ratios > 0) & (ratios < LARGEST)]
                point = vector * (np.median(ratios) if len(ratios) else 1.0)
            for digits in range(17):  # most data was typed with few decimals
                guess = point.round(digits).astype(self.dtype)
                if hint is not None:
                    guess = np.where(np.abs(hint - point) <= 1e-12 * np.abs(point), hint, guess)
                for candidate in (point.round(digits).astype(self.dtype), guess):
                    if candidate.any() and (self.to_tree(candidate[None])[0] == vector).all():
                        return candidate
        return (point.round().clip(0, 255) if self.dtype == np.uint8 else point).astype(self.dtype)

    def measure(self, p: float | None = None) -> tuple[distance.MetricParams | None, int]:
        """How kernels measure and report distances of order `p`, by default the metric's."""
        if self.metric in FORMS:
            return None, self._form
        p, scale = p or ORDERS[self.metric], np.array(self.scale or [], np.float64)
        params = distance.MetricParams(SQUARES, scale, 0.0, 1.0, self.period)
        if p == 2:
            return (params if self.scale or self.mapped else None), SQRT
        if p in (1, math.inf):
            return params._replace(reduction=ABSOLUTES if p == 1 else MAXIMUM), AS_IS
        stretch = max(1.0, self.dims ** (0.5 - 1 / p)) * (1 + 1e-9)
        reduction = SQUARES if p < 6 else MAXIMUM
        return params._replace(reduction=reduction, p=p, euclidean_ratio=stretch), AS_IS


def limit_of(radius: float, report_as: int) -> float:
    """The largest sum that is reported as at most `radius`."""
    if distance.report(FARTHEST, report_as) <= radius:
        return FARTHEST
    side = radius
    if report_as >= ARC:
        side = 2 * math.sin(radius / (2 * distance.RADII[report_as - ARC]))
    limit = {AS_IS: radius, HALF: 2 * radius}.get(report_as, side * side)
    while distance.report(limit, report_as) > radius:
        limit = math.nextafter(limit, 0)
    while distance.report(above := math.nextafter(limit, math.inf), report_as) <= radius:
        limit = above
    return limit


def centred(values: Array, turn: float = 360.0) -> Array:
    """The same angles, exactly, from above minus half a turn up to half a turn."""
    rest = np.fmod(values, turn)
    return np.where(rest > turn / 2, rest - turn, np.where(rest <= -turn / 2, rest + turn, rest))


class Box(NamedTuple):
    """A box in a store's own coordinates.

    In longitude, and on any axis that wraps, it runs up from `low` until it comes to `high`.
    """

    space: Space
    low: Array
    high: Array

    def holds(self, points: Array) -> Array:
        inside = (points >= self.low) & (points <= self.high)
        for axis in self.space.turns:
            inside[:, axis] = self._spans(points[:, axis].astype(np.float64), axis)
        return np.asarray(inside.all(axis=1))

    def _ends(self, axis: int) -> tuple[float, float]:
        """The first and last value on an axis that wraps, each within half a turn of 0."""
        turn, ends = self.space.turns[axis], np.array([self.low[axis], self.high[axis]])
        ends = ends.clip(-2 * LARGEST, 2 * LARGEST)
        first, last = (-turn / 2, turn / 2) if ends[1] - ends[0] >= turn else centred(ends, turn)
        return first, last

    def _spans(self, values: Array, axis: int) -> Array:
        (first, last), x = self._ends(axis), centred(values, self.space.turns[axis])
        return (x >= first) & (x <= last) if first <= last else (x >= first) | (x <= last)

    def cover(self) -> tuple[Array, Array]:
        """A box in the tree's coordinates that holds at least the same points."""
        space = self.space
        if space.metric == "cosine":  # any direction may have a point in the box
            return np.full(space.dims, -np.inf), np.full(space.dims, np.inf)
        if not space.lat_lon:
            low, high = self.low.copy(), self.high.copy()
            for axis, turn in space.turns.items():
                (first, last), rounding = self._ends(axis), 1e-12 * turn
                low[axis], high[axis] = first - rounding, last + turn * (first > last) + rounding
            return low, high
        lat, lon = space.lat_lon
        # Each coordinate of a unit vector is extreme at an edge, the equator or a quarter meridian.
        quarters = np.array([-90.0, 0.0, 90.0, 180.0])
        edges = np.clip([self.low[lon], self.high[lon]], -LARGEST, LARGEST)
        lats = np.clip([-90.0, 0.0, 90.0], self.low[lat], self.high[lat]).clip(-90, 90)
        lons = *edges, *quarters[self._spans(quarters, lon)]
        grid = np.array([(a, b) for a in lats for b in lons])
        vectors = space.to_tree(grid[:, [lat, lon]])
        return vectors.min(axis=0) - 1e-12, vectors.max(axis=0) + 1e-12
